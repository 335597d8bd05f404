//! Joins the IDS's two stages: gives an engine what the kernel knows, and the kernel its answer.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use sanitizer_abi::flows::{self, NO_FLOW, WATCH_CLOSING, WATCH_IN_SEQUENCE};
use sanitizer_abi::history::{LONG_HISTORY_BYTES, SHORT_MESSAGE_BYTES};
use sanitizer_abi::steering::{HINT_HEARTBEAT, HINT_NEEDED, HINT_SECOND_SIDE, Hint};
use sanitizer_compiler::prefilter::{FlowFacts, Prefilter, Scopes};
use sanitizer_dataplane::{Error, Flows, HistorySize, PrefilterTables};
use sanitizer_ids::{
    Alert, Detector, Engine, Onward, Outcome, Packet, Progress, Recall, Release, Resumed, Side,
};
use sanitizer_signatures::Direction;

const _: () = assert!(flows::HEARTBEAT_TICKS < flows::tick_at(Progress::HEARTBEAT));

/// One set of signatures, as both stages need it.
pub struct Generation {
    pub number: u32,
    pub detector: Arc<Detector>,
    pub tables: PrefilterTables,
    scopes: Scopes,
}

impl Generation {
    pub fn new(
        number: u32,
        detector: Arc<Detector>,
        mut prefilter: Prefilter,
    ) -> Result<Self, Error> {
        let tables = PrefilterTables::new(prefilter.image(number))?;
        Ok(Self { number, detector, tables, scopes: prefilter.scopes })
    }

    /// Hands a packet's flow back to the kernel, or keeps it.
    pub fn answer(&self, flows: &Flows, hint: &Hint, release: Option<Release>) {
        let Some(flow) = flows.of(hint) else { return };
        let Some(release) = release.filter(|it| is_in_step(hint, it)) else { return flow.keep() };

        let sender = sender_of(hint);
        let client = if release.sender_is_client { sender } else { 1 - sender };
        let mut sent = [hint.sender, hint.receiver].map(|it| self.scopes.rounded(it.stream_bytes));
        if !release.sender_is_client {
            sent.reverse();
        }
        let Release { app_protocol: application, ignores_payload, variables, .. } = release;
        let state = (application, ignores_payload, variables);
        let changing = (self.number, hint.first_serial, client, sent, state);
        flow.set_scopes(digest(changing), || {
            let (protocol, sides) = flow.endpoints();
            let (client_address, server) = (sides[client], sides[1 - client]);
            let facts = FlowFacts {
                protocol,
                client: client_address,
                server,
                application,
                ignores_payload,
                variables,
                sent,
            };
            [0, 1].map(|side| self.scopes.of(&facts, Direction::BOTH[usize::from(side != client)]))
        });
        let streams = [sender, 1 - sender].into_iter().zip(release.streams);
        let mut is_up_to_date = true;
        for ((side, stream), message_bytes) in streams.zip(kernels_messages(hint)) {
            let (sequence, bytes) = stream.map_or((0, u64::MAX), |stream| {
                let agrees = message_bytes.is_none_or(|bytes| is_same_message(&stream, bytes));
                (stream.next_sequence, if agrees { stream.skippable } else { 0 })
            });
            is_up_to_date &= flow.set_skippable(side, sequence, bytes);
        }
        if hint.flags & HINT_NEEDED != 0 {
            flow.set_history(sender, history_size(hint, release.streams[0]));
        }
        // Bytes that the engine waits for may make it want the other side's too.
        if is_up_to_date {
            flow.hand_back(self.number, hint.serial);
        }
    }
}

fn sender_of(hint: &Hint) -> usize {
    usize::from(hint.flags & HINT_SECOND_SIDE != 0)
}

/// The length of the sender's message and of the receiver's, unless only the kernel can know it.
fn kernels_messages(hint: &Hint) -> [Option<u32>; 2] {
    let receivers = if hint.message_after == 0 { hint.receiver.message_bytes } else { 0 };
    [Some(hint.message_after), (hint.receiver_unseen == 0).then_some(receivers)]
}

/// The stages can disagree on where a message began, as after a retransmission out of turn. That
/// no longer matters once no signature can see so far back.
fn is_same_message(stream: &Onward, kernels_bytes: u32) -> bool {
    let most = LONG_HISTORY_BYTES as u64;
    stream.message_bytes.min(most) == u64::from(kernels_bytes).min(most)
}

/// The history that a packet's sender should go on with.
fn history_size(hint: &Hint, stream: Option<Onward>) -> Option<HistorySize> {
    let has_sent = hint.sender.stream_bytes > 0 || hint.message_after > 0;
    let has_ended =
        hint.sender_flags & WATCH_CLOSING != 0 && hint.sequence_after == hint.sender.next_sequence;
    let recent = hint.message_after.max(hint.sender_unseen.into()) as usize;
    match stream {
        _ if !has_sent || has_ended => None,
        Some(Onward { skippable: 0, .. }) => None,
        _ if recent <= SHORT_MESSAGE_BYTES => Some(HistorySize::Short),
        _ => Some(HistorySize::Long),
    }
}

/// Whether both stages expect the same bytes next, wherever both expect any.
fn is_in_step(hint: &Hint, release: &Release) -> bool {
    let expected = [
        Some(hint.sequence_after).filter(|_| hint.sender_flags & WATCH_IN_SEQUENCE != 0),
        Some(hint.receiver.next_sequence).filter(|_| hint.receiver_flags & WATCH_IN_SEQUENCE != 0),
    ];
    let mut both = expected.into_iter().zip(release.streams);
    both.all(|(kernel, engine)| {
        kernel.zip(engine).is_none_or(|(it, engine)| it == engine.next_sequence)
    })
}

pub fn digest(value: impl Hash) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(value)
}

pub fn recall(flows: Arc<Flows>) -> Recall {
    Box::new(move |[number, first_serial]| {
        flows.find(number, first_serial).map(|flow| flow.unseen_ends()).unwrap_or_default()
    })
}

/// Inspects a packet that came up with `hint`.
pub fn inspect(
    engine: &mut Engine,
    flows: Option<&Flows>,
    hint: &Hint,
    packet: Packet,
    sink: &mut impl FnMut(&Alert),
) -> Outcome {
    let side = |progress: flows::Progress, unseen: u16| Side {
        next_sequence: (unseen > 0).then_some(progress.next_sequence),
        packets: progress.packets.into(),
        bytes: progress.bytes,
    };
    let flow = flows.filter(|_| hint.sender_unseen > 0).and_then(|flows| flows.of(hint));
    let history = flow.map(|flow| {
        flow.unseen_bytes(sender_of(hint), hint.sender.next_sequence, hint.sender_unseen.into())
    });
    let progress = (hint.flow != NO_FLOW).then(|| Progress {
        sender: side(hint.sender, hint.sender_unseen),
        receiver: side(hint.receiver, hint.receiver_unseen),
        is_heartbeat: hint.flags & HINT_HEARTBEAT != 0,
        place: [hint.flow, hint.first_serial],
        resumed: (hint.sender_unseen > 0).then(|| Resumed {
            history: history.as_deref().unwrap_or_default(),
            message_bytes: hint.sender.message_bytes,
        }),
    });
    engine.inspect(&Packet { progress, ..packet }, sink)
}
