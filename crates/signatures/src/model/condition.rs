//! Conditions on a packet's headers, on its flow, and on what a protocol parser found.

use sanitizer_protocols::{Anomaly, Recognition, RecognitionAnomaly};

use super::{
    AppProtocol, Buffer, Direction, Field, FlowMeasure, PacketEvent, ProtocolSet, VlanLayer,
};

/// An inclusive range or its complement. Every `<`, `>=`, `<>` and `!` comes down to this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Numbers {
    pub min: u64,
    pub max: u64,
    pub negated: bool,
}

impl Numbers {
    pub fn contains(self, value: u64) -> bool {
        (self.min..=self.max).contains(&value) != self.negated
    }
}

/// The `flow` keyword. `None` means either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FlowConditions {
    /// Only as written: the buffers may [imply](super::Buffer::direction) one as well.
    pub direction: Option<Direction>,
    pub established: Option<bool>,
    /// Sets no condition, but has a rule on addresses alone match every packet, not only the first.
    pub stateless: bool,
    /// `true`: only the reassembled stream (`only_stream`, `tcp-stream`). `false`: only single
    /// packets (`no_stream`, `tcp-pkt`).
    pub stream: Option<bool>,
    /// `true`: only packets rebuilt from fragments (`only_frag`). `false`: no such (`no_frag`).
    pub defragmented: Option<bool>,
}

/// A condition on one packet. It never matches a packet that lacks the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HeaderCondition {
    Number(HeaderField, Numbers),
    /// `&MASK=VALUE`: the numbers are about these bits of the field.
    Masked(HeaderField, u64, Numbers),
    /// On the flags byte as on the wire: FIN is 0x01 and CWR 0x80.
    TcpFlags(Bits),
    /// On IPv4's three flags: more fragments is 1, don't fragment 2, reserved 4.
    FragmentBits(Bits),
    /// An IPv4 option with this type byte is there; `None` asks for any option.
    IpOption(Option<u8>),
    /// Source and destination address are equal.
    SameIp,
    /// The payload has an FTP `PORT` command that names another address than the source.
    FtpBounce,
    Vlan(VlanLayer, Numbers),
    /// On the packet's flow, with this packet counted.
    Flow(FlowMeasure, StreamSide, Numbers),
    /// The packet has raised a decoder event or a stream event, or its checksum has this result.
    Event(PacketEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HeaderField {
    /// `dsize`: the length of the transport's payload.
    PayloadSize,
    /// Or IPv6's hop limit.
    Ttl,
    /// IPv4 only.
    Tos,
    /// IPv4 only.
    IpId,
    IpProtocol,
    /// 4 or 6.
    IpVersion,
    /// How many tags the frame has.
    VlanLayers,
    /// In bytes: eight times the header's field.
    FragmentOffset,
    TcpSequence,
    TcpAcknowledgement,
    TcpWindow,
    /// The value of the MSS option.
    TcpMss,
    /// The value of the window scale option.
    TcpWindowScale,
    IcmpType,
    IcmpCode,
    IcmpId,
    IcmpSequence,
    /// Of an ICMPv6 "packet too big".
    Icmpv6Mtu,
}

/// A test of flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bits {
    pub bits: u8,
    /// Cleared in the packet's flags before the test.
    pub ignored: u8,
    pub mode: BitsMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BitsMode {
    Exactly,
    /// `+`
    All,
    /// `*`
    Any,
    /// `!`
    NotAll,
}

impl Bits {
    pub fn matches(self, flags: u8) -> bool {
        let flags = flags & !self.ignored;
        match self.mode {
            BitsMode::Exactly => flags == self.bits,
            BitsMode::All => flags & self.bits == self.bits,
            BitsMode::Any => flags & self.bits != 0,
            BitsMode::NotAll => flags & self.bits != self.bits,
        }
    }
}

/// `stream_size`: how far a side's next sequence number is past its initial one, so the SYN counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamSize {
    pub side: StreamSide,
    pub size: Numbers,
}

/// Whose bytes are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StreamSide {
    Client,
    Server,
    Both,
    Either,
}

/// A condition on what is known of a flow's application protocol.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AppCondition {
    /// `app-layer-protocol`. It waits until recognition has ended, unless it asks for `unknown`.
    Protocol { any_of: Vec<Recognition>, negated: bool, view: ProtocolView },
    /// This packet has shown the anomaly.
    Recognition(RecognitionAnomaly),
    /// A transaction has the field, and one of its values passes the test.
    Field(Field, FieldTest),
    /// The time in the field has passed or, with `false`, it has not.
    Passed(Field, bool),
    /// A transaction has the anomaly. `None` is one that only Suricata's parser has.
    Anomaly(AppProtocol, Option<Anomaly>),
    /// A direction of a transaction is in one of these states.
    Progress(AppProtocol, Numbers),
    /// A file has such a size. Of one that is not whole, only a least size is known.
    FileSize(Numbers, Option<Direction>),
}

impl AppCondition {
    pub fn is_on_transaction(&self) -> bool {
        !matches!(self, Self::Protocol { .. } | Self::Recognition(_))
    }

    /// If it is about a transaction: a keyword that writes it, and the protocols that can fulfil it.
    pub fn providers(&self) -> Option<(&'static str, ProtocolSet)> {
        Some(match *self {
            Self::Protocol { .. } | Self::Recognition(_) => return None,
            Self::Field(field, _) | Self::Passed(field, _) => (field.0, field.providers()),
            Self::Anomaly(protocol, _) => {
                let own = protocol.descriptor().anomalies;
                ("app-layer-event", protocol.family().retain(|it| it.descriptor().anomalies == own))
            }
            Self::Progress(protocol, _) => {
                let own = protocol.descriptor().states;
                ("app-layer-state", protocol.family().retain(|it| it.descriptor().states == own))
            }
            Self::FileSize(..) => ("filesize", Buffer::FILE_DATA.providers()),
        })
    }
}

/// Which protocol `app-layer-protocol` asks for. They differ only if a flow has switched, or if its
/// directions disagree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ProtocolView {
    /// That of the packet's direction.
    #[default]
    Sender,
    Of(Direction),
    Either,
    /// The one that is parsed.
    Final,
    /// The one before a switch.
    Original,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FieldTest {
    Among(Numbers),
    /// The bits under the mask are among the numbers.
    Masked(u64, Numbers),
    /// The value is one that is [under this key](Field::keyed), and among the numbers.
    Keyed(u16, Numbers),
    AnyOf {
        values: Vec<u16>,
        negated: bool,
    },
    AnyBit {
        bits: u16,
        negated: bool,
    },
    Listed(sanitizer_protocols::List),
}

impl FieldTest {
    pub fn holds(&self, value: u64) -> bool {
        match self {
            Self::Among(numbers) => numbers.contains(value),
            Self::Masked(mask, numbers) => numbers.contains(value & mask),
            Self::Keyed(key, numbers) => {
                value == Field::keyed(*key, value as u32) && numbers.contains((value as u32).into())
            }
            Self::AnyOf { values, negated } => {
                values.iter().any(|&it| value == u64::from(it)) != *negated
            }
            Self::Listed(list) => list.ranges.iter().any(|it| it.contains(&value)) != list.negated,
            Self::AnyBit { bits, negated } => (value & u64::from(*bits) != 0) != *negated,
        }
    }
}
