//! What a tracker hands to the later stages.

use std::time::Duration;

use crate::decode::Datagram;
use crate::{Arrival, Flow, Packet};

/// Takes a tracker's output, in the order in which things have happened.
///
/// It answers only through the flow: with a verdict, and by letting go of a stream's bytes.
pub trait NextStage {
    type State: FlowState;
    /// What the kernel must know to pass a flow without showing its packets.
    type Bypass;

    /// Sees each IP packet once, also those inside others, before any other call about it.
    fn datagram(&mut self, datagram: &Datagram<'_>);

    /// Takes a packet that has no flow, or a frame that has events and no IP header, and
    /// returns whether to drop it.
    fn lone_packet(&mut self, packet: &Packet<'_>, datagram: &Datagram<'_>) -> bool;

    /// Takes an ICMP error that one end has sent about a flow, and returns whether to drop it.
    fn related_packet(
        &mut self,
        flow: &Flow,
        state: &mut Self::State,
        sender: usize,
        packet: (&Packet<'_>, &Datagram<'_>),
    ) -> bool;

    /// Returns whether to drop the packet that has brought the delivery.
    fn deliver(&mut self, flow: &mut Flow, state: &mut Self::State, delivery: Delivery<'_>)
    -> bool;

    fn notify(&mut self, flow: &mut Flow, state: &mut Self::State, notice: Notice<'_>);

    /// Present if it can do without the flow's next packets. `sender` has sent the last one.
    fn bypass(&self, flow: &Flow, state: &Self::State, sender: usize) -> Option<Self::Bypass>;
}

/// What flows hold memory for.
#[derive(Clone, Copy)]
pub enum Pool {
    Streams,
    Parsers,
}

/// What the next stage keeps with each flow.
pub trait FlowState: Default {
    /// The bytes that it holds. The tracker asks after each packet.
    fn memory(&self, pool: Pool) -> usize;

    /// Whether it has something to decide if the flow falls silent.
    fn is_waiting(&self, flow: &Flow) -> bool;

    /// The state for a connection that goes on between the same ends with other numbers.
    fn continued(&self) -> Self;
}

/// A packet of one end of a flow, the next bytes of its stream, or both.
#[derive(Clone, Copy, Default)]
pub struct Delivery<'a> {
    pub sender: usize,
    pub time: Duration,
    /// Absent for bytes that had waited behind a hole.
    pub packet: Option<(&'a Packet<'a>, &'a Datagram<'a>)>,
    /// The offset at which the stream's new bytes begin. They reach to its end.
    pub fresh: u64,
    /// How many bytes in front of those were lost, or passed unseen.
    pub gap: u64,
    /// Where the packet's data went.
    pub arrival: Arrival,
    /// The packet has no data, and the handshake was not over before it.
    pub is_in_handshake: bool,
    /// The packet has the numbers of its connection, which a forger does not know.
    pub has_right_numbers: bool,
    /// The stream is closed, so no further bytes can arrive on it.
    pub closes: bool,
    /// There is no packet, but an inline one that has brought these bytes waits for its verdict.
    pub holds_packet: bool,
}

impl Delivery<'_> {
    /// One with no packet and no new bytes.
    pub fn empty(flow: &Flow, sender: usize, time: Duration) -> Self {
        let fresh = flow.streams().get(sender).map_or(0, |stream| stream.next());
        Self { sender, time, fresh, ..Self::default() }
    }

    /// Whether a packet waits for the verdict on it.
    pub fn is_inline(&self) -> bool {
        self.holds_packet || self.packet.is_some_and(|(packet, _)| packet.inline)
    }
}

/// Something that has happened to a flow, other than a [`Delivery`].
#[derive(Clone, Copy)]
pub enum Notice<'a> {
    /// The connection's handshake was not seen, so its streams may begin within a message.
    PickedUp,
    /// The handshake has gone another way than it seemed, so what has been delivered is void.
    Restarted,
    /// The kernel has passed bytes unseen. The last of their messages began at `message_start`.
    Bypassed { sender: usize, message_start: u64 },
    /// This end is about to send after the other has, which ends the other's message.
    Turn { sender: usize, time: Duration },
    /// This segment is about to join its stream.
    Arriving { sender: usize, time: Duration, start: u64, data: &'a [u8] },
    /// The message under way gets no longer: a gap or the flow's end follows, or it has fallen silent.
    Pause { sender: usize, time: Duration },
    /// The flow is ending, and this end has had its last delivery.
    Closed { sender: usize },
    /// A packet has been dealt with, and may have acknowledged bytes that nobody needs any more.
    PacketDone,
    /// Memory is short, so all that is not needed should be freed.
    MemoryShort,
    /// The streams have lost their bytes, and the state should free all that it holds too.
    Evicted,
    /// The flow is over. One that has timed out may go on, and then ends again with another id.
    Ended(EndReason),
}

/// Why a flow has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    Timeout,
    /// Another connection has its ports.
    Reuse,
    /// Another flow has its place in a full table.
    Forced,
    Shutdown,
}
