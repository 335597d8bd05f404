//! What a signature means, with nothing left of the dialect that it was written in.

mod condition;
mod lookup;
mod network;
mod payload;
mod regex;
mod sets;
mod state;
mod text;
mod threshold;
mod transform;

use std::sync::Arc;

pub use condition::{
    AppCondition, Bits, BitsMode, FieldTest, FlowConditions, HeaderCondition, HeaderField, Numbers,
    ProtocolView, StreamSide, StreamSize,
};
pub use lookup::{Ends, Indicators, Lookup, LookupTest, Reputation};
pub use network::{Checks, FlowMeasure, PacketEvent, VlanLayer};
pub use payload::{
    Asn1, Base64Decode, ByteExtract, ByteJump, ByteMath, ByteRead, ByteTest, Content, Encoding,
    Entropy, FastPattern, Inspection, JumpOrigin, MathOperator, Operation, TestOperator, Value,
    Variable,
};
pub use regex::{Capture, Keeper, Regex, RegexFlags};
pub use sanitizer_protocols::{AppProtocol, Buffer, Direction, Field, ProtocolSet};
pub use sets::{AddressSet, PortSet, Ranges};
pub use state::{BitChange, FlowIntOperand, HostBit, HostKey, Relation, StateChange, StateTest};
pub use text::RuleText;
pub use threshold::{
    Rate, Suppression, Threshold, ThresholdConfig, ThresholdKind, ThresholdOverride, Track,
};
pub use transform::{Base64Mode, Transform};

/// One rule. It matches when its header and all of its conditions and inspections do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    pub action: Action,
    pub rejection: Rejection,
    pub protocol: Protocol,
    /// Unless it is empty, the flow must speak one of these: that of the header, or those that have
    /// the signature's buffers and fields.
    pub applications: ProtocolSet,
    /// Snort 3's `service`: on a flow known to speak one of these, the ports do not matter.
    pub services: Vec<AppProtocol>,
    pub source: Endpoint,
    pub destination: Endpoint,
    /// `<>`: the endpoints also match the other way round.
    pub bidirectional: bool,
    /// `=>`: it is tried on a response, and sees the request too. The source is the server.
    pub is_two_way: bool,
    /// A `!` is in either list of addresses, or in a variable that it uses.
    pub negates_addresses: bool,

    pub gid: u32,
    pub sid: u32,
    pub rev: u32,
    pub message: String,
    pub text: RuleText,
    pub class: Option<Arc<Class>>,
    /// The `priority` option, else that of the class, else 3. EVE calls it `severity`.
    pub priority: u8,
    pub metadata: Metadata,
    pub target: Option<Target>,
    /// A match changes state and takes its action, but raises no alert.
    pub no_alert: bool,
    /// The keyword `alert`: a `pass` raises one too.
    pub alerts_on_pass: bool,
    /// The keyword `bypass`: after a match, the flow is inspected no further.
    pub bypasses: bool,
    /// It looks for files, and its header asks for them in a protocol that is not parsed.
    pub wants_unseen_files: bool,
    /// It asks for a file or a certificate to be kept on disk.
    pub wants_storing: bool,
    /// It has `iprep` and no other test, so it is tried only on the first packet of each side.
    pub tests_only_reputation: bool,
    pub reputations: Vec<Reputation>,

    pub flow: FlowConditions,
    pub header_conditions: Vec<HeaderCondition>,
    pub app_conditions: Vec<AppCondition>,
    pub stream_sizes: Vec<StreamSize>,
    pub state_tests: Vec<StateTest>,
    /// Made in this order, once everything else has matched.
    pub state_changes: Vec<StateChange>,
    /// From `threshold` or `detection_filter`.
    pub threshold: Option<Threshold>,
    /// In the order written. A buffer comes twice only with different transforms, or if it
    /// [repeats](field@Buffer::repeats): then each inspection may match another instance.
    pub inspections: Vec<Inspection>,
    /// How many [`Variable`]s the inspections use. They are shared by all of them.
    pub variables: u8,
}

impl Signature {
    /// Its gid and sid.
    pub fn id(&self) -> (u32, u32) {
        (self.gid, self.sid)
    }

    /// The content to search for first, and the inspection that it is in: the one marked
    /// `fast_pattern`, else the best, with application buffers preferred to the raw payload.
    pub fn fast_pattern(&self) -> Option<(&Inspection, &Content)> {
        let candidates = self.inspections.iter().rev();
        candidates.filter_map(|within| Some((within, within.fast_pattern()?))).max_by_key(
            |(within, content)| {
                (content.fast_pattern.is_some(), selectivity(within.buffer), content.strength())
            },
        )
    }

    /// The inspection of the raw payload, without transforms.
    pub fn payload(&self) -> Option<&Inspection> {
        self.inspections.iter().find(|inspection| inspection.buffer == Buffer::PAYLOAD)
    }

    /// Whether only a protocol's parser can tell if it matches.
    pub fn needs_parser(&self) -> bool {
        self.inspections.iter().any(|inspection| inspection.buffer.is_parsed)
            || self.app_conditions.iter().any(AppCondition::is_on_transaction)
    }

    /// Whether it can match only a packet that a protocol's recognition or parser has needed.
    pub fn needs_no_prefilter(&self) -> bool {
        let is_on_recognition = |it: &AppCondition| matches!(it, AppCondition::Recognition(_));
        self.needs_parser() || self.app_conditions.iter().any(is_on_recognition)
    }
}

/// How good a place for a fast pattern a buffer is.
fn selectivity(buffer: Buffer) -> u8 {
    if buffer.is_uniform { 0 } else { 1 + u8::from(buffer.is_parsed) }
}

/// The ends that are told when a signature drops their packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rejection {
    pub sender: bool,
    pub receiver: bool,
}

impl Rejection {
    pub const BOTH: Self = Self { sender: true, receiver: true };

    pub(crate) fn of_action(word: &str) -> Self {
        match word.to_ascii_lowercase().as_str() {
            "reject" | "rejectboth" => Self::BOTH,
            word => Self { sender: word == "rejectsrc", receiver: word == "rejectdst" },
        }
    }
}

/// `block` and `sdrop` are read as [`Action::Drop`]. So are `reject` and its kin, with a [`Rejection`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Action {
    #[default]
    Alert,
    /// Reported like an alert.
    Log,
    Pass,
    Drop,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alert => "alert",
            Self::Log => "log",
            Self::Pass => "pass",
            Self::Drop => "drop",
        }
    }
}

/// The packets that a signature looks at. `alert http` gives `Tcp`; `alert dns` gives `Ip`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// Any packet. Ports other than `any` then match only packets that have ports.
    #[default]
    Ip,
    Ipv4,
    Ipv6,
    Tcp,
    Udp,
    Sctp,
    /// ICMP and ICMPv6.
    Icmp,
    Icmpv4,
    Icmpv6,
}

impl Protocol {
    /// Whether a packet with this IP protocol number is covered.
    pub fn covers(self, number: u8, is_ipv6: bool) -> bool {
        match self {
            Self::Ip => true,
            Self::Ipv4 => !is_ipv6,
            Self::Ipv6 => is_ipv6,
            Self::Tcp => number == 6,
            Self::Udp => number == 17,
            Self::Sctp => number == 132,
            Self::Icmp => number == 1 || number == 58,
            Self::Icmpv4 => number == 1,
            Self::Icmpv6 => number == 58,
        }
    }
}

/// One side of a header. Signatures that spell a set alike share it, so `Arc::as_ptr` groups them.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub addresses: Arc<AddressSet>,
    pub ports: Arc<PortSet>,
}

impl Default for Endpoint {
    fn default() -> Self {
        Self { addresses: Arc::new(AddressSet::any()), ports: Arc::new(PortSet::any()) }
    }
}

/// A `classtype`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub name: String,
    /// EVE's `category`.
    pub description: String,
    pub priority: u8,
}

/// Which end of the alerting packet is under attack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Source,
    Destination,
}

/// The text of all `metadata` options, which is split only for an alert.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata(pub String);

impl Metadata {
    /// Keys and values in the order written. A key may repeat.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.split(',').filter_map(|entry| entry.trim().split_once(' '));
        pairs.map(|(key, value)| (key, value.trim_start()))
    }
}
