//! Joins the IDS's two stages: gives an engine what the kernel knows, and the kernel its answer.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use sanitizer_abi::flows::{self, NO_FLOW, SIDE_CLOSING, SIDE_IN_SEQUENCE};
use sanitizer_abi::history::{LONG_HISTORY_BYTES, SHORT_MESSAGE_BYTES};
use sanitizer_abi::steering::{
    METADATA_HEARTBEAT, METADATA_NEEDED, METADATA_SECOND_SIDE, Metadata,
};
use sanitizer_compiler::prefilter::{FlowFacts, Prefilter, Scopes};
use sanitizer_dataplane::{Error, Flows, HistorySize, PrefilterTables};
use sanitizer_ids::{
    Bypass, Detector, Engine, Outcome, Packet, Progress, Recall, Resumed, Side, Sink, StreamBypass,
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

    /// Tells the kernel to bypass a packet's flow, as far as `bypass` allows, or to punt all of it.
    pub fn answer(&self, flows: &Flows, metadata: &Metadata, bypass: Option<Bypass>) {
        let Some(flow) = flows.of(metadata) else { return };
        let Some(bypass) = bypass.filter(|it| is_in_step(metadata, it)) else {
            return flow.punt_all();
        };

        let sender = sender_of(metadata);
        let client = if bypass.sender_is_client { sender } else { 1 - sender };
        let mut sent =
            [metadata.sender, metadata.receiver].map(|it| self.scopes.rounded(it.stream_bytes));
        if !bypass.sender_is_client {
            sent.reverse();
        }
        let Bypass { app_protocol: application, ignores_payload, variables, .. } = bypass;
        let state = (application, ignores_payload, variables);
        let changing = (self.number, metadata.first_serial, client, sent, state);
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
        let streams = [sender, 1 - sender].into_iter().zip(bypass.streams);
        let mut is_up_to_date = true;
        for ((side, stream), message_bytes) in streams.zip(kernels_messages(metadata)) {
            let (sequence, bytes) = stream.map_or((0, u64::MAX), |stream| {
                let agrees = message_bytes.is_none_or(|bytes| is_same_message(&stream, bytes));
                (stream.next_sequence, if agrees { stream.skippable } else { 0 })
            });
            is_up_to_date &= flow.set_skippable(side, sequence, bytes);
        }
        if metadata.flags & METADATA_NEEDED != 0 {
            flow.set_history(sender, history_size(metadata, bypass.streams[0]));
        }
        // While bytes that the engine needs are on their way, it may come to need the other side's too.
        if is_up_to_date {
            flow.bypass(self.number, metadata.serial);
        }
    }
}

/// The kernel stage's tables for a detector's signatures.
pub fn prefilter_for(detector: &Detector) -> Prefilter {
    let prefilter = Prefilter::compile(detector.signatures());
    if prefilter.is_everything() {
        tracing::warn!(
            "the signatures on raw payload outgrow the kernel's tables, so user space has to see \
             every packet; load fewer of them"
        );
    }
    prefilter
}

fn sender_of(metadata: &Metadata) -> usize {
    usize::from(metadata.flags & METADATA_SECOND_SIDE != 0)
}

/// The length of the sender's message and of the receiver's, unless only the kernel can know it.
fn kernels_messages(metadata: &Metadata) -> [Option<u32>; 2] {
    let receivers = if metadata.message_after == 0 { metadata.receiver.message_bytes } else { 0 };
    [Some(metadata.message_after), (metadata.receiver_unseen == 0).then_some(receivers)]
}

/// The stages can disagree on where a message began, as after a retransmission out of turn. That
/// no longer matters once no signature can see so far back.
fn is_same_message(stream: &StreamBypass, kernels_bytes: u32) -> bool {
    let most = LONG_HISTORY_BYTES as u64;
    stream.message_bytes.min(most) == u64::from(kernels_bytes).min(most)
}

/// The history that a packet's sender should go on with.
fn history_size(metadata: &Metadata, stream: Option<StreamBypass>) -> Option<HistorySize> {
    let has_sent = metadata.sender.stream_bytes > 0 || metadata.message_after > 0;
    let has_ended = metadata.sender_flags & SIDE_CLOSING != 0
        && metadata.sequence_after == metadata.sender.next_sequence;
    let recent = metadata.message_after.max(metadata.sender_unseen.into()) as usize;
    match stream {
        _ if !has_sent || has_ended => None,
        Some(StreamBypass { skippable: 0, .. }) => None,
        _ if recent <= SHORT_MESSAGE_BYTES => Some(HistorySize::Short),
        _ => Some(HistorySize::Long),
    }
}

/// Whether both stages expect the same bytes next, wherever both expect any.
fn is_in_step(metadata: &Metadata, bypass: &Bypass) -> bool {
    let expected = [
        Some(metadata.sequence_after).filter(|_| metadata.sender_flags & SIDE_IN_SEQUENCE != 0),
        Some(metadata.receiver.next_sequence)
            .filter(|_| metadata.receiver_flags & SIDE_IN_SEQUENCE != 0),
    ];
    let mut both = expected.into_iter().zip(bypass.streams);
    both.all(|(kernel, engine)| {
        kernel.zip(engine).is_none_or(|(it, engine)| it == engine.next_sequence)
    })
}

fn digest(value: impl Hash) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(value)
}

pub fn recall(flows: Arc<Flows>) -> Recall {
    Box::new(move |[number, first_serial]| {
        flows.find(number, first_serial).map(|flow| flow.unseen_ends()).unwrap_or_default()
    })
}

/// Inspects a packet that was punted with `metadata`.
pub fn inspect(
    engine: &mut Engine,
    flows: Option<&Flows>,
    metadata: &Metadata,
    packet: Packet,
    sink: Sink<'_>,
) -> Outcome {
    let side = |progress: flows::Progress, unseen: u16| Side {
        next_sequence: (unseen > 0).then_some(progress.next_sequence),
        packets: progress.packets.into(),
        bytes: progress.bytes,
    };
    let flow = flows.filter(|_| metadata.sender_unseen > 0).and_then(|flows| flows.of(metadata));
    let history = flow.map(|flow| {
        flow.unseen_bytes(
            sender_of(metadata),
            metadata.sender.next_sequence,
            metadata.sender_unseen.into(),
        )
    });
    let progress = (metadata.flow != NO_FLOW).then(|| Progress {
        sender: side(metadata.sender, metadata.sender_unseen),
        receiver: side(metadata.receiver, metadata.receiver_unseen),
        is_heartbeat: metadata.flags & METADATA_HEARTBEAT != 0,
        place: [metadata.flow, metadata.first_serial],
        resumed: (metadata.sender_unseen > 0).then(|| Resumed {
            history: history.as_deref().unwrap_or_default(),
            message_bytes: metadata.sender.message_bytes,
        }),
    });
    engine.inspect(&Packet { progress, ..packet }, sink)
}
