//! Joins the IDS's two stages: gives an engine what the kernel knows, and the kernel its answer.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use sanitizer_abi::flows::{self, FinalCounts, NO_FLOW, SIDE_CLOSING, SIDE_IN_SEQUENCE};
use sanitizer_abi::history::{LONG_HISTORY_BYTES, SHORT_MESSAGE_BYTES};
use sanitizer_abi::steering::{
    COPY_OF_MALFORMED, METADATA_HEARTBEAT, METADATA_NEEDED, METADATA_SECOND_SIDE, METADATA_SENT,
    Metadata,
};
use sanitizer_compiler::prefilter::{FlowFacts, Prefilter, Scopes};
use sanitizer_dataplane::{Error, Flows, HistorySize, PrefilterTables, Steering};
use sanitizer_ids::{
    Bypass, Detector, Engine, FLOW_PROTOCOLS, LastSegment, Outcome, Packet, Progress, Recall,
    Recalled, Records, Resumed, Side, Sink, StreamBypass,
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
        records: Records,
        (steering, flows): (&Steering, &Flows),
    ) -> Result<Self, Error> {
        if records.types.flows {
            prefilter.record_flows(&FLOW_PROTOCOLS);
            flows.keep_final_counts(steering)?;
        }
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
        let state = (application, ignores_payload, variables, bypass.is_passed);
        let changing = (self.number, metadata.first_serial, client, sent, state);
        flow.set_scopes(digest(changing), || {
            if bypass.is_passed {
                return Default::default();
            }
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
        for (side, scale) in
            [sender, 1 - sender].into_iter().zip(bypass.window_scales.into_iter().flatten())
        {
            flow.set_window_scale(side, scale);
        }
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
        let FinalCounts { sides, ledger } = flows.counts(number, first_serial)?;
        let [punted_at, unseen_at] = [ledger.punted_at, ledger.unseen_at].map(|it| it / 1_000);
        Some(Recalled {
            sides: [0, 1].map(|it| side(sides[it].progress, sides[it].unseen, ledger.segments[it])),
            unseen_for: Duration::from_micros(unseen_at.saturating_sub(punted_at)),
        })
    })
}

fn side(progress: flows::Progress, unseen: u16, last: flows::LastSegment) -> Side {
    Side {
        next_sequence: (unseen > 0).then_some(progress.next_sequence),
        packets: progress.packets.into(),
        bytes: progress.bytes,
        last_segment: (last.unseen_flags != 0).then_some(LastSegment {
            end: last.end,
            acknowledgement: last.acknowledgment,
            timestamp: last.timestamp,
            window: last.window,
            flags: last.unseen_flags,
        }),
    }
}

/// Inspects a packet that was punted with `metadata`.
pub fn inspect(
    engine: &mut Engine,
    flows: Option<&Flows>,
    metadata: &Metadata,
    packet: Packet,
    sink: Sink<'_>,
) -> Outcome {
    let flow = flows.filter(|_| metadata.sender_unseen > 0).and_then(|flows| flows.of(metadata));
    let history = flow.map(|flow| {
        flow.unseen_bytes(
            sender_of(metadata),
            metadata.sender.next_sequence,
            metadata.sender_unseen.into(),
        )
    });
    let progress = (metadata.flow != NO_FLOW).then(|| Progress {
        sender: side(metadata.sender, metadata.sender_unseen, metadata.sender_segment),
        receiver: side(metadata.receiver, metadata.receiver_unseen, metadata.receiver_segment),
        is_heartbeat: metadata.flags & METADATA_HEARTBEAT != 0,
        place: [metadata.flow, metadata.first_serial],
        frame_bytes: metadata.frame_bytes,
        unseen_for: Duration::from_micros(metadata.unseen_microseconds.into()),
        resumed: (metadata.sender_unseen > 0).then(|| Resumed {
            history: history.as_deref().unwrap_or_default(),
            message_bytes: metadata.sender.message_bytes,
        }),
    });
    let is_discarded = metadata.purpose == COPY_OF_MALFORMED;
    let has_partial_checksum = packet.has_partial_checksum
        || metadata.segment_bytes != 0
        || metadata.flags & METADATA_SENT != 0;
    engine.inspect(&Packet { progress, is_discarded, has_partial_checksum, ..packet }, sink)
}
