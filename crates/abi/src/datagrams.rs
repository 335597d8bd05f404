//! What is remembered of datagrams that come in fragments. Units are of 8 bytes.

use crate::timeouts::FRAGMENT_TICKS;

shared_constants! {
    /// Datagrams that are remembered at once, and as many again whose first fragment was dropped.
    MAX_DATAGRAMS: usize = 8192;
    /// Separate runs of fragments that are remembered of a datagram; a power of two. That is enough
    /// for any order of the longest datagram, cut for an MTU of 576.
    DATAGRAM_RUNS: usize = 64;

    /// Fragments that have passed ahead of their first wait in the host's memory, of which Linux
    /// gives reassembly 4 MiB for 30 seconds. They may take this many bytes at once, ...
    EARLY_BYTES: u64 = 2 << 20;
    /// ... and this many more with each tick. That leaves a quarter to datagrams that come in order.
    EARLY_BYTES_PER_TICK: u64 = (1 << 20) / FRAGMENT_TICKS as u64;
    /// About what Linux adds to a fragment's length in that count.
    FRAGMENT_OVERHEAD: u64 = 768;
}

shared_struct! {
    struct DatagramKey as datagram_key {
        /// As in a packet's key.
        addresses: [u64; 4],
        id: u32,
        /// 0 in IPv6, where only the first fragment shows what lies behind the extension headers.
        protocol: u16,
        ipv6: u16,
        /// The interface that it leaves by, or 0 as it is received. A router sees it both ways.
        sent_by: u64,
    }
}

shared_struct! {
    /// A datagram of which a fragment has passed.
    struct Datagram as datagram {
        /// In ticks.
        expires: u32,
        /// What its early fragments hold of [`EARLY_BYTES`].
        early_bytes: u32,
        /// The `enum result` of its first fragment, or 0 until that has come.
        first_result: u8,
        /// Not 0 once a fragment has passed only because the first might.
        had_early: u8,
        run_count: u16,
        /// Its length, or 0 until the last fragment has come.
        units: u16,
        units_seen: u16,
        /// The first unit of each run that has passed, and the one behind its last.
        runs: [[u16; 2]; DATAGRAM_RUNS],
    }
}

shared_struct! {
    /// A datagram whose first fragment was dropped before any had passed.
    struct Refusal as refusal {
        expires: u32,
        units: u32,
        units_seen: u32,
    }
}
