//! The flow table: buckets of eight flows. A flow lives in one of the two that its hash names.

use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use crate::connections::Connection;
use crate::prefilter::Scope;

shared_constants! {
    /// Flows in a bucket. A flow's number is its bucket's times this, plus its place there.
    FLOW_WAYS: usize = 8;
    /// The number of a flow that found no room.
    NO_FLOW: u32 = u32::MAX;
    /// Flows age in ticks of about a second: nanoseconds shifted down by this.
    TICK_SHIFT: u32 = 30;
    /// A flow's first packet is a *heartbeat*, and so is the next after more than so many ticks.
    /// Those are always punted, and user space times the flow by them.
    HEARTBEAT_TICKS: u32 = 26;
    /// The end of what each side has sent is searched again with its next segment: so many bytes.
    TAIL_BYTES: usize = 64;

    /// Where [`FlowKey::rest`] has the protocol, above the first side's port and the second's.
    KEY_PROTOCOL_SHIFT: u32 = 32;
    /// Where it has a bit that is set for IPv6.
    KEY_IPV6_SHIFT: u32 = 40;
    /// Where it has the tunnels around a blocked flow. The kernel sees only flows without any.
    KEY_DEPTH_SHIFT: u32 = 41;
    /// Where it has the VLAN.
    KEY_VLAN_SHIFT: u32 = 48;

    /// The flows that the kernel keeps blocked.
    MAX_BLOCKED_FLOWS: usize = 1 << 15;

    /// In [`FlowSide::flags`]: its next sequence number is known.
    SIDE_IN_SEQUENCE: u8 = 1;
    /// In [`FlowSide::flags`]: it has sent a FIN or a RST.
    SIDE_CLOSING: u8 = 4;
}

/// The tick in which a time of the kernel program's clock lies.
pub const fn tick_at(time: Duration) -> u32 {
    (time.as_nanos() >> TICK_SHIFT) as u32
}

shared_struct! {
    /// What both directions of a flow have in common. The lower endpoint comes first.
    struct FlowKey as flow_key {
        /// Two words for each endpoint. IPv4 uses the first of them.
        addresses: [u64; 4],
        /// The ports, the protocol, the family, and the VLAN where that tells flows apart.
        rest: u64,
    }
}

impl FlowKey {
    /// `ends` are of one family, and the lower comes first.
    pub fn new(protocol: u8, ends: [SocketAddr; 2], depth: u8) -> Self {
        let [[a, b], [c, d]] = ends.map(|end| match end.ip() {
            IpAddr::V4(address) => [address.to_bits().into(), 0],
            IpAddr::V6(address) => [(address.to_bits() >> 64) as u64, address.to_bits() as u64],
        });
        let rest = u64::from(ends[0].port())
            | u64::from(ends[1].port()) << 16
            | u64::from(protocol) << KEY_PROTOCOL_SHIFT
            | u64::from(ends[0].is_ipv6()) << KEY_IPV6_SHIFT
            | u64::from(depth) << KEY_DEPTH_SHIFT;
        Self { addresses: [a, b, c, d], rest }
    }

    /// Its IP protocol, and its two sides.
    pub fn endpoints(&self) -> (u8, [SocketAddr; 2]) {
        let Self { addresses, rest } = *self;
        let address = |side: usize| -> IpAddr {
            let (high, low) = (addresses[2 * side], addresses[2 * side + 1]);
            match rest >> KEY_IPV6_SHIFT & 1 {
                0 => Ipv4Addr::from_bits(high as u32).into(),
                _ => Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).into(),
            }
        };
        let side = |side| SocketAddr::new(address(side), (rest >> (16 * side)) as u16);
        ((rest >> KEY_PROTOCOL_SHIFT) as u8, [side(0), side(1)])
    }

    pub fn depth(&self) -> u8 {
        (self.rest >> KEY_DEPTH_SHIFT) as u8 & 0x7f
    }
}

shared_struct! {
    /// A flow that a signature has dropped. Upgrades keep these, so this and [`FlowKey`] must stay
    /// as they are.
    struct BlockedFlow as blocked_flow {
        /// In ticks. Each packet that is dropped sets it a lifetime ahead.
        expires: u32,
        lifetime: u32,
        /// The sid of the signature that blocked the flow, or 0 if the IDS itself dropped the flow.
        sid: u32,
    }
}

shared_struct! {
    /// One side's packets that wait in user space. None does while the two are equal.
    struct Queue as queue {
        /// The low bits of the serial of the last packet that was held.
        held: u16,
        /// The same bits for the last packet that user space has returned or dropped.
        settled: u16,
    }
}

shared_struct! {
    /// How far one side has come.
    struct Progress as progress {
        bytes: u64,
        packets: u32,
        next_sequence: u32,
        /// The payload that it has sent in order. This and the next stop at their maximum.
        stream_bytes: u32,
        /// The payload that it has sent since the other side last sent any.
        message_bytes: u32,
    }
}

shared_struct! {
    /// What the IDS's kernel stage remembers of one side.
    struct FlowSide as flow_side {
        progress: Progress,
        /// The serial of its last packet of interest. Only a bypass from there on counts.
        needed: u32,
        /// The payload that has passed unseen since its last punted packet. It saturates.
        unseen: u16,
        /// How much of the tail is filled, from its end.
        tail_length: u8,
        flags: u8,
    }
}

shared_struct! {
    /// The numbers in one side's last TCP segment.
    struct LastSegment as last_segment {
        /// The sequence number behind it. A SYN and a FIN count.
        end: u32,
        acknowledgment: u32,
        /// The timestamp option's value if that comes first, behind two NOPs; or else 0.
        timestamp: u32,
        window: u16,
        /// The flags of all segments since the side's last punted packet.
        unseen_flags: u8,
        /// The side's window scale, which user space writes.
        scale: u8,
    }
}

shared_struct! {
    /// What flow records and stream events need to know of the packets that pass unseen. It is
    /// kept only under [`crate::prefilter::CHECK_SEGMENTS`].
    struct Ledger as ledger {
        segments: [LastSegment; 2],
        /// When a packet was last punted, in nanoseconds.
        punted_at: u64,
        /// When one has last passed unseen since then, or 0.
        unseen_at: u64,
    }
}

shared_struct! {
    /// What a [`Flow`] has from its `sides` on, and leaves behind when another takes its place.
    struct FinalCounts as final_counts {
        sides: [FlowSide; 2],
        ledger: Ledger,
    }
}

const _: () =
    assert!(offset_of!(Flow, ledger) - offset_of!(Flow, sides) == offset_of!(FinalCounts, ledger));

shared_struct! {
    /// One flow. User space writes `bypass`, `inspected`, the scopes, the window scales and what it
    /// has settled, and may delete the connection; the kernel writes the rest.
    struct Flow as flow {
        key: FlowKey,
        /// Numbers the punted packets. It goes on counting from one flow of a place to the next.
        serial: u32,
        /// The serial of this flow's first packet.
        first_serial: u32,
        /// The signatures' generation, above the serial of the last packet that user space has
        /// seen and after which it can do without the flow. With 0, it cannot.
        bypass: u64,
        /// In ticks.
        last_heartbeat: u32,
        /// The serial of the last packet that user space has seen.
        inspected: u32,

        connection: Connection,

        sides: [FlowSide; 2],

        ledger: Ledger,
        /// For each direction, the number in the [seats](crate::seats) that its connection has, or 0.
        claims: [u32; 2],
        /// For each side: not 0 if its packets are inspected inline as they come in, although by an
        /// interface that is not inline.
        arrives_inline: [u16; 2],
        /// A bit for each side of which a segment is being scanned.
        busy_sides: u32,

        scopes: [Scope; 2],
        /// A digest of what user space derived the scopes from.
        scopes_digest: u64,
        queues: [Queue; 2],

        tails: [[u64; TAIL_BYTES / 8]; 2],
    }
}

shared_struct! {
    /// Flows, behind one cache line that tells which is where.
    struct FlowBucket as flow_bucket {
        /// For each flow some bits of its hash, above the tick at which it expires.
        labels: [u64; FLOW_WAYS],
        flows: [Flow; FLOW_WAYS],
    }
}
