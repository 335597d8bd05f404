//! A frame, and what the kernel knows of it.

use std::time::Duration;

use crate::PacketEvent;

/// A frame to inspect.
#[derive(Clone, Copy, Debug, Default)]
pub struct Packet<'a> {
    /// Since the Unix epoch.
    pub time: Duration,
    /// From the Ethernet header on.
    pub frame: &'a [u8],
    /// How much longer the packet was on its link, if that had no Ethernet header. It may be negative.
    pub missing_bytes: i32,
    /// The name of the interface, or empty where there is none.
    pub interface: &'a str,
    /// The position in a capture, from 1.
    pub number: Option<u64>,
    /// Whether the verdict counts. Only then is an alert's action `blocked`.
    pub inline: bool,
    /// Whether the same addresses and ports on another VLAN are another flow.
    pub separate_vlans: bool,
    pub way: Way,
    /// What the kernel knows of the flow. Without it, the tracker takes it that it sees every packet.
    pub progress: Option<Progress<'a>>,
    /// The kernel has dropped it as malformed, so it is part of no flow and no datagram.
    pub is_discarded: bool,
    /// Its flow has been dropped, so it may be dropped too but raises no alert.
    pub is_muted: bool,
    /// Its transport's checksum is not that of these bytes, as when segments have been merged.
    pub has_partial_checksum: bool,
    /// What the tracker has found in the layer at hand. Its caller leaves this empty.
    pub events: &'a [PacketEvent],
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

/// How far a flow has come, counting the packets that the tracker was not shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress<'a> {
    pub sender: Side,
    pub receiver: Side,
    /// Present when packets of this sender were passed unseen since the last one shown.
    pub resumed: Option<Resumed<'a>>,
    /// Heartbeats are always shown, and which packets they are depends on their times alone.
    pub is_heartbeat: bool,
    pub place: Place,
    /// What this packet has added to the sender's bytes.
    pub frame_bytes: u32,
    /// For how long packets have passed unseen after the last one shown, if the kernel keeps that.
    pub unseen_for: Duration,
}

impl Progress<'_> {
    /// Each packet of a flow is a heartbeat, or comes within this time of one.
    pub const HEARTBEAT: Duration = Duration::from_secs(30);

    pub(crate) fn by_end(&self, sender: usize) -> [Side; 2] {
        if sender == 0 { [self.sender, self.receiver] } else { [self.receiver, self.sender] }
    }
}

/// Where the kernel keeps a flow. It means nothing to the tracker.
pub type Place = [u32; 2];

/// Asks the kernel how far a flow has come, between packets.
pub type Recall = Box<dyn Fn(Place) -> Option<Recalled> + Send>;

/// What [`Progress`] would tell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recalled {
    /// The flow's lower end, and its higher one.
    pub sides: [Side; 2],
    pub unseen_for: Duration,
}

/// One end of a flow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Side {
    /// TCP: the end of the data that this side has sent unseen since its last packet shown, if any.
    pub next_sequence: Option<u32>,
    /// Sent by this side, this packet included.
    pub packets: u64,
    pub bytes: u64,
    /// Present if that has passed unseen, and the kernel keeps it.
    pub last_segment: Option<LastSegment>,
}

/// The numbers in a side's last TCP segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastSegment {
    /// The sequence number behind it.
    pub end: u32,
    pub acknowledgement: u32,
    /// The timestamp option's value if that comes first, behind two NOPs; or else 0.
    pub timestamp: u32,
    pub window: u16,
    /// Of all segments since the last one shown.
    pub flags: u8,
}

/// What the kernel kept of the packets that it passed unseen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resumed<'a> {
    /// The last of those bytes, as far back as a signature can look from the sender's `next_sequence`.
    pub history: &'a [u8],
    /// The bytes that the sender has sent since the other side last sent data.
    pub message_bytes: u32,
}
