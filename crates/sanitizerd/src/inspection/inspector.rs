//! Joins the IDS's two stages: gives an engine what the kernel knows, and the kernel its answer.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use sanitizer_abi::Shared as _;
use sanitizer_abi::flows::{self, NO_FLOW, TAIL_BYTES, WATCH_IN_SEQUENCE, WATCH_UNSEEN};
use sanitizer_abi::steering::{HINT_IN_SEQUENCE, HINT_SECOND_SIDE, Hint};
use sanitizer_compiler::prefilter::{FlowFacts, Prefilter, Scopes};
use sanitizer_dataplane::{Error, Flows, PrefilterTables};
use sanitizer_ids::{Alert, Detector, Engine, Outcome, Packet, Progress, Release, Resumed, Side};
use sanitizer_signatures::Direction;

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

        let sender = usize::from(hint.flags & HINT_SECOND_SIDE != 0);
        let client = if release.sender_is_client { sender } else { 1 - sender };
        let mut sent = [hint.sender, hint.receiver].map(|it| self.scopes.rounded(it.stream_bytes));
        if !release.sender_is_client {
            sent.reverse();
        }
        let Release { app_protocol: application, ignores_payload, .. } = release;
        let changing = (self.number, hint.first_serial, client, sent, application, ignores_payload);
        flow.set_scopes(digest(changing), || {
            let (protocol, sides) = flow.endpoints();
            let (client_address, server) = (sides[client], sides[1 - client]);
            let facts = FlowFacts {
                protocol,
                client: client_address,
                server,
                application,
                ignores_payload,
                sent,
            };
            [0, 1].map(|side| self.scopes.of(&facts, Direction::BOTH[usize::from(side != client)]))
        });
        flow.hand_back(self.number, hint.serial);
    }
}

/// Whether both stages expect the same bytes next, wherever both expect any.
fn is_in_step(hint: &Hint, release: &Release) -> bool {
    let expected = [
        Some(hint.sequence_after).filter(|_| hint.flags & HINT_IN_SEQUENCE != 0),
        Some(hint.receiver.next_sequence).filter(|_| hint.receiver_flags & WATCH_IN_SEQUENCE != 0),
    ];
    let mut both = expected.into_iter().zip(release.next_sequences);
    both.all(|(kernel, engine)| kernel.zip(engine).is_none_or(|(kernel, engine)| kernel == engine))
}

pub fn digest(value: impl Hash) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(value)
}

/// Inspects a packet that came up with `hint`.
pub fn inspect(
    engine: &mut Engine,
    hint: &Hint,
    packet: Packet,
    sink: &mut impl FnMut(&Alert),
) -> Outcome {
    let side = |progress: flows::Progress, flags: u8| Side {
        next_sequence: (flags & WATCH_UNSEEN != 0).then_some(progress.next_sequence),
        packets: progress.packets.into(),
        bytes: progress.bytes,
    };
    let mut tail = [0; TAIL_BYTES];
    hint.tail.write(&mut tail);
    let progress = (hint.flow != NO_FLOW).then(|| Progress {
        sender: side(hint.sender, hint.sender_flags),
        receiver: side(hint.receiver, hint.receiver_flags),
        resumed: (hint.sender_flags & WATCH_UNSEEN != 0).then(|| Resumed {
            tail: &tail[TAIL_BYTES.saturating_sub(hint.tail_length.into())..],
            message_bytes: hint.sender.message_bytes,
        }),
    });
    engine.inspect(&Packet { progress, ..packet }, sink)
}
