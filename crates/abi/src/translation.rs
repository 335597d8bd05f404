//! Translation of TCP's numbers, for `syn_proxy` and `modulate_sequence`.
//!
//! One end of a translated connection is the *outside*. Its packets are translated as they are
//! received, ahead of everything else, and those to it as the last thing before they leave. So the
//! tracker, the rules, the IDS and the host all see the numbers that the inside uses.

use crate::timeouts::ticks;

shared_constants! {
    /// In [`Translation::flags`]: the proxy has made the outside's handshake.
    TRANSLATION_PROXIED: u8 = 1;
    /// Likewise: the server has yet to answer, so what is to be added to its numbers is not known.
    TRANSLATION_CONNECTING: u8 = 2;
    /// Likewise: `modulate_sequence` has chosen numbers.
    TRANSLATION_MODULATED: u8 = 4;
    /// Likewise: the client was offered SACK, and the server has refused it.
    TRANSLATION_BLANKS_SACK: u8 = 8;

    /// The window scale that clients are told: windows of up to 32 MiB, in steps of 512 bytes.
    PROXY_SCALE: u8 = 9;
    /// A cookie is good in the period of 2^shift ticks in which it was made, and in the next.
    COOKIE_PERIOD_SHIFT: u32 = 6;
    /// For how long it is remembered what a server's SYN-ACK has lacked.
    SERVER_TICKS: u32 = ticks(600);
    /// For how long a connection that was reset in its handshake is known to have been, so that a
    /// router can send that RST on.
    REFUSED_TICKS: u32 = 2;
}

shared_struct! {
    /// How a proxied client's last ACK has come, so that user space can write to that client.
    struct WayBack as way_back {
        device: u32,
        /// The VLAN tag that was taken off the frame before the hook, as on the wire; or zeros.
        lifted_tag: [u16; 2],
        /// The start of the frame, and how much of it is Ethernet's. That is 0 on a tunnel.
        start: [u8; 23],
        link_bytes: u8,
    }
}

shared_struct! {
    /// One for each place in the flow table, in a table of its own.
    struct Translation as translation {
        /// What is added to the outside's sequence numbers, and to the inside's.
        to_inside: u32,
        to_outside: u32,
        /// What is added to the inside's timestamps. While connecting, the one the client was told.
        timestamps: u32,
        /// The initial sequence number that the client was told.
        cookie: u32,
        /// The side of the flow that is the outside.
        outside: u8,
        flags: u8,
        /// The scale of the inside's windows, and the scale that the outside was told.
        inside_scale: u8,
        told_scale: u8,
        /// The scale of the outside's windows, if the inside takes them for unscaled.
        unheeded_scale: u8,
        padding: [u8; 3],
        way_back: WayBack,
    }
}
