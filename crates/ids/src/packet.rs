//! What goes into an engine with each packet, and what comes back.

use std::net::SocketAddr;
use std::time::Duration;

use sanitizer_signatures::AppProtocol;

/// A frame to inspect.
#[derive(Clone, Copy, Debug, Default)]
pub struct Packet<'a> {
    /// Since the Unix epoch.
    pub time: Duration,
    /// From the Ethernet header on.
    pub frame: &'a [u8],
    /// The name of the interface, or empty where there is none.
    pub interface: &'a str,
    /// The position in a capture, from 1.
    pub number: Option<u64>,
    /// Whether the verdict counts. Only then is an alert's action `blocked`.
    pub inline: bool,
    /// Whether the same addresses and ports on another VLAN are another flow.
    pub separate_vlans: bool,
    pub way: Way,
    /// What the kernel knows of the flow. Without it, the engine takes it that it sees every packet.
    pub progress: Option<Progress<'a>>,
}

/// How a packet has reached the sensor. A forger can write both ends' addresses, but not choose this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    /// Both directions come alike, as on a mirror port or in a capture.
    #[default]
    Unknown,
    /// The host has sent it.
    Sent,
    /// From the link with this number.
    Link(u32),
}

impl Way {
    /// Whether a packet that came by `answer` can be from the peer of one that came by this.
    pub(crate) fn may_answer(self, answer: Self) -> bool {
        self == Self::Unknown || self != answer
    }
}

/// How far a flow has come, counting the packets that the engine was not shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress<'a> {
    pub sender: Side,
    pub receiver: Side,
    /// Present when packets of this sender were passed unseen since the last one shown.
    pub resumed: Option<Resumed<'a>>,
    /// Which packets are depends on their times alone, and they are always shown.
    pub is_heartbeat: bool,
    pub place: Place,
}

/// Where the kernel keeps a flow. It means nothing to the engine.
pub type Place = [u32; 2];

/// Gives the [`Side::next_sequence`] of a flow's lower end and of its higher one, between packets.
pub type Recall = Box<dyn Fn(Place) -> [Option<u32>; 2] + Send>;

impl Progress<'_> {
    /// Each packet of a flow is a heartbeat, or comes within this time of one.
    pub const HEARTBEAT: Duration = Duration::from_secs(30);
}

/// One end of a flow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Side {
    /// TCP: the end of the data that this side has sent unseen since its last packet shown, if any.
    pub next_sequence: Option<u32>,
    /// Sent by this side, this packet included.
    pub packets: u64,
    pub bytes: u64,
}

/// What the kernel kept of the packets that it passed unseen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resumed<'a> {
    /// The last of those bytes, as far back as a signature can look from the sender's `next_sequence`.
    pub history: &'a [u8],
    /// The bytes that the sender has sent since the other side last sent data.
    pub message_bytes: u32,
}

/// What to do with a packet and its flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Never set unless the packet is `inline`.
    pub drop: bool,
    /// Present when the engine can do without the flow from here on.
    pub release: Option<Release>,
    pub ruling: Option<Ruling>,
}

/// A TCP or UDP flow, on whichever VLAN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowId {
    pub protocol: u8,
    /// The lower comes first.
    pub ends: [SocketAddr; 2],
    /// The tunnels around it.
    pub depth: u8,
}

/// What has been decided for a whole flow, and should outlast the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// It is dropped until it has been silent for so long. With the `sid` 0, no signature is to blame.
    Blocked { flow: FlowId, sid: u32, lasts: Duration },
    /// A SYN has been answered, so any earlier connection between these ports is over.
    Renewed(FlowId),
}

/// What the kernel needs in order to watch a flow on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// TCP: of the sender, and of the receiver, unless their bytes are of no interest.
    pub streams: [Option<Onward>; 2],
    pub sender_is_client: bool,
    /// What the flow speaks, if that was recognised.
    pub app_protocol: Option<AppProtocol>,
    /// No signature looks at this flow's payload any more: it is encrypted, or a rule passed it.
    pub ignores_payload: bool,
    /// The [mask](sanitizer_signatures::state::mask) of its variables that some signature requires,
    /// and the bit that has the kernel search for [`LANDMARKS`](crate::LANDMARKS).
    pub variables: u64,
}

/// How one direction of a connection goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Onward {
    /// If the kernel expects another, a forged segment may have misled it.
    pub next_sequence: u32,
    /// The length of the message under way, on which the kernel must agree too.
    pub message_bytes: u64,
    /// How many of the next bytes need not be shown, unless they hold a trigger.
    pub skippable: u64,
}
