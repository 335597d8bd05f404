//! What the kernel does for the signatures on events, and for flows' records.

use sanitizer_abi::prefilter::{
    self as abi, CHECK_CHECKSUMS, CHECK_HEADERS, CHECK_HOLDS_NON_IP, CHECK_MALFORMED,
    CHECK_SEGMENTS,
};
use sanitizer_signatures::{Action, PacketEvent, Signature};

/// The `CHECK_` bits that a signature needs.
pub fn of(signature: &Signature) -> u32 {
    let of_event = |event: PacketEvent| match event.checksum() {
        Some(true) => 0,
        Some(false) => CHECK_HEADERS | CHECK_CHECKSUMS,
        // A timestamp may hide among unusual options.
        None if event.is_of_stream() => CHECK_HEADERS | CHECK_SEGMENTS,
        None if signature.action == Action::Drop && may_be_without_ip(event) => {
            CHECK_HEADERS | CHECK_HOLDS_NON_IP
        }
        None => CHECK_HEADERS,
    };
    let is_on_headers = signature.payload().is_none() && signature.applications.is_empty();
    signature.packet_events().map(of_event).fold(0, |all, bits| all | bits)
        | if is_on_headers { CHECK_MALFORMED } else { 0 }
}

fn family(event: PacketEvent) -> &'static str {
    event.name().split(['.', ':']).next().unwrap_or_default()
}

fn may_be_without_ip(event: PacketEvent) -> bool {
    matches!(family(event), "ethernet" | "vlan" | "arp" | "pppoe")
}

/// Whether a signature needs the history of what has passed unseen, to compare a segment with.
pub fn compares_segments(signature: &Signature) -> bool {
    signature.packet_events().any(|it| it.name() == "stream.reassembly_overlap_different_data")
}

/// Whether a packet of a protocol, with a plain IP header, can raise all of a signature's events.
pub fn concern(signature: &Signature, protocol: u8) -> bool {
    signature.packet_events().all(|event| match (family(event), event.name()) {
        (_, "ipv4-csum:valid" | "ipv6.unknown_next_header") => true,
        ("icmpv4" | "icmpv4-csum", _) | (_, "ipv6.icmpv4") => protocol == 1,
        ("icmpv6" | "icmpv6-csum", _) | (_, "ipv4.icmpv6") => protocol == 58,
        ("tcp", _) => protocol == 6,
        ("udp", _) => protocol == 17,
        ("esp", _) => protocol == 50,
        ("sctp", _) => protocol == 132,
        (_, "ipv6.data_after_none_header") => protocol == 59,
        // The kernel takes mobility, HIP and Shim6 for protocols, and not for extensions.
        ("ipv6", _) => matches!(protocol, 135 | 139 | 140),
        _ => false,
    })
}

pub fn punt_protocol(header: &mut abi::Prefilter, protocol: u8) {
    header.protocols[usize::from(protocol / 64)] |= 1 << (protocol % 64);
}
