//! The kernel may bypass a flow, wholly or up to a sequence number, once no stage needs its packets.

use sanitizer_detect::Detector;
use sanitizer_flows::{Flow, FlowVerdict, Transport};
use sanitizer_protocols::AppProtocol;
use sanitizer_signatures::state::SEEKING;

use crate::stages::State;

/// What the kernel needs in order to search a flow on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bypass {
    /// TCP: of the sender, and of the receiver, unless their bytes are of no interest.
    pub streams: [Option<StreamBypass>; 2],
    pub sender_is_client: bool,
    /// What the flow speaks, if that was recognised.
    pub app_protocol: Option<AppProtocol>,
    /// No signature looks at this flow's payload any more: it is encrypted, or a rule passed it.
    pub ignores_payload: bool,
    /// A rule has passed or bypassed it and no record needs it, so nothing is searched for.
    pub is_passed: bool,
    /// TCP: of the sender's windows, and of the receiver's, if the connection is observed.
    pub window_scales: Option<[u8; 2]>,
    /// The [mask](sanitizer_signatures::state::mask) of its variables that some signature requires,
    /// and [`SEEKING`].
    pub variables: u64,
}

/// How one direction of a connection goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamBypass {
    /// If the kernel expects another, a forged segment may have misled it.
    pub next_sequence: u32,
    /// The length of the message under way, on which the kernel must agree too.
    pub message_bytes: u64,
    /// How many of the next bytes need not be shown, unless they hold a trigger.
    pub skippable: u64,
}

impl Bypass {
    /// `sender` has sent the flow's last packet.
    pub(crate) fn of(
        flow: &Flow,
        state: &State,
        sender: usize,
        detector: &Detector,
    ) -> Option<Self> {
        let State { application, detection } = state;
        let skippable = [0, 1].map(|end| match flow.parties.transport {
            // Without a connection, a TCP packet is inspected alone.
            Some(Transport::Tcp) if flow.connection.is_none() => u64::MAX,
            Some(_) if flow.is_followed() => application.skippable(&flow.parties, end),
            _ => u64::MAX,
        });
        let is_needed = || skippable == [0, 0] || is_unsettled(flow, state);
        if flow.verdict == FlowVerdict::Drop
            || (flow.is_followed() && is_needed())
            || flow.observer.as_ref().is_some_and(|observer| !observer.allows_bypass())
        {
            return None;
        }
        let connection = flow.connection.as_ref().filter(|_| !flow.ignores_payload());
        let stream = |end: usize| {
            let (connection, stream) = (connection?, &connection?.streams[end]);
            let is_speaking = connection.speaker == Some(end);
            // More data on a closed connection would show that its end was forged.
            let is_awaited = detection.awaits_bytes(end) || connection.is_closed();
            let skippable = if is_awaited { 0 } else { skippable[end] };
            Some(StreamBypass {
                next_sequence: stream.next_sequence()?,
                message_bytes: if is_speaking {
                    stream.next() - detection.message_start(end)
                } else {
                    0
                },
                skippable: skippable.saturating_sub(stream.reached() - stream.next()),
            })
        };
        let is_seeking = [0, 1].iter().any(|&end| application.is_seeking(&flow.parties, end));
        Some(Self {
            streams: [sender, 1 - sender].map(stream),
            sender_is_client: sender == flow.parties.client,
            app_protocol: application.recognition.protocol(),
            ignores_payload: flow.ignores_payload(),
            is_passed: flow.verdict == FlowVerdict::Pass && !flow.is_followed(),
            window_scales: flow
                .observer
                .as_ref()
                .map(|it| [sender, 1 - sender].map(|end| it.scale(end))),
            variables: detection.required_variables(detector)
                | detection.awaited_first_packets(flow, detector)
                | if is_seeking { SEEKING } else { 0 },
        })
    }
}

/// Whether even a packet without data can decide something for a connection.
fn is_unsettled(flow: &Flow, State { application, detection }: &State) -> bool {
    let Some(connection) = &flow.connection else { return false };
    !flow.is_established()
        || connection.streams.iter().any(|it| it.has_hole() || it.is_acknowledged_ahead())
        || (0..2).any(|end| detection.is_undecided(end))
        || !application.is_confirmed(flow)
}
