//! How long the tracker remembers what is idle. The values are netfilter's defaults.

use crate::flows::TICK_SHIFT;

/// At least so many seconds, in ticks.
pub const fn ticks(seconds: u64) -> u32 {
    (seconds * 1_000_000_000).div_ceil(1 << TICK_SHIFT) as u32
}

shared_constants! {
    SYN_SENT_TICKS: u32 = ticks(120);
    SYN_RECEIVED_TICKS: u32 = ticks(60);
    ESTABLISHED_TICKS: u32 = ticks(5 * 24 * 60 * 60);
    /// For a TCP connection on which one side waits for the other, which may have vanished.
    UNACKNOWLEDGED_TICKS: u32 = ticks(300);
    FIN_WAIT_TICKS: u32 = ticks(120);
    CLOSE_WAIT_TICKS: u32 = ticks(60);
    LAST_ACK_TICKS: u32 = ticks(30);
    TIME_WAIT_TICKS: u32 = ticks(120);
    RESET_TICKS: u32 = ticks(10);

    /// For ICMP, and for UDP, GRE and SCTP until they are more than a query and its answer.
    QUERY_TICKS: u32 = ticks(30);
    /// The age from which UDP counts as a stream.
    UDP_STREAM_AGE: u32 = ticks(2);
    UDP_STREAM_TICKS: u32 = ticks(120);
    GRE_STREAM_TICKS: u32 = ticks(180);
    SCTP_TICKS: u32 = ticks(210);
    OTHER_PROTOCOL_TICKS: u32 = ticks(600);

    /// Pressure on the table never leaves a connection less than this.
    PRESSED_TICKS: u32 = ticks(60);
    /// How long the fragments of a datagram may take.
    FRAGMENT_TICKS: u32 = ticks(30);
}
