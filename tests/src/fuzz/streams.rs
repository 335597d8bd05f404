//! A TCP conversation. It alerts the same whole, and in segments that overlap and come out of order.

use rand::seq::SliceRandom;
use sanitizer_ids::{Counters, Settings};
use sanitizer_signatures::Direction;

use super::packets::{Alerts, Watcher};
use super::session::Script;
use super::{Target, flagged_pieces, joined, seeds};
use crate::conversation::Conversation;
use crate::packet::{Packet, TCP};
use crate::random::Random;

pub const STREAMS: Target = Target { name: "streams", check, seeds };

/// A match that more bytes could undo waits no longer than this.
const MAX_BYTES: usize = 2560;

/// The lowest flag of a piece is its direction. Pieces of one direction in a row are one message.
pub fn script(input: &[u8]) -> Script {
    let mut script = Script::new();
    for (flags, bytes) in flagged_pieces(input).filter(|(_, bytes)| !bytes.is_empty()) {
        let direction = Direction::BOTH[usize::from(flags & 1)];
        match script.last_mut() {
            Some((last, message)) if *last == direction => message.extend(bytes),
            _ => script.push((direction, bytes.into())),
        }
    }
    script
}

/// `segments` gives the ranges of a message of some length, in the order that they are sent.
fn run(
    script: &Script,
    mut segments: impl FnMut(usize) -> Vec<(usize, usize)>,
) -> (Alerts, Counters) {
    let mut conversation =
        Conversation::open(Packet { sequence: u32::MAX - 40, ..Packet::v4(TCP) });
    for (direction, message) in script {
        let next = conversation.next(direction.index());
        conversation.send(direction.index(), message);
        conversation.frames.pop();
        for (start, end) in segments(message.len()) {
            let (sequence, payload) =
                (next.sequence.wrapping_add(start as u32), message[start..end].into());
            conversation.frames.push(Packet { sequence, payload, ..next.clone() }.frame());
        }
    }
    let mut watcher = Watcher::with_usual_rules(Settings::default());
    conversation.close().iter().for_each(|frame| watcher.inspect(frame));
    watcher.finish()
}

fn check(input: &[u8]) -> bool {
    let Some(&seed) = input.first().filter(|_| input.len() <= MAX_BYTES) else { return false };
    let (script, mut random) = (script(input), Random::new(seed.into()));
    let (longest, is_shuffled) = (random.pick(&[1, 4, 30, 300]), random.one_in(2));
    let whole = run(&script, |length| vec![(0, length)]);
    let cut = run(&script, |length| {
        let (mut start, mut segments) = (0, Vec::new());
        while start < length {
            let end = start + 1 + random.below(longest);
            segments.push((start, length.min(end + random.pick(&[0, 0, 3]))));
            start = end;
        }
        if is_shuffled {
            segments.shuffle(&mut random.0);
        }
        segments
    });
    assert_eq!(
        [cut.1.tracking.stream_gaps, cut.1.tracking.stream_conflicts, cut.1.tracking.stream_strays],
        [0; 3]
    );

    // After a broken message, a parser looks for the next at the start of a segment.
    if whole.1.parsing.app_errors + cut.1.parsing.app_errors > 0 {
        return false;
    }
    // A parser also decides, segment by segment, where raw signatures stop looking.
    let is_parsed = whole.1.parsing.app_transactions + cut.1.parsing.app_transactions > 0;
    let [whole, cut] = [whole.0, cut.0].map(|alerts| {
        Vec::from_iter(
            alerts
                .into_iter()
                .filter(|(sid, _)| (100..if is_parsed { 200 } else { 300 }).contains(sid)),
        )
    });
    assert_eq!(whole, cut);
    !whole.is_empty()
}

/// The first piece's higher flags choose the cuts.
pub fn seeds() -> Vec<Vec<u8>> {
    let with_cuts = |script: Script| {
        let flagged = |cuts: u8| {
            script.iter().map(move |(to, bytes)| (cuts | to.index() as u8, bytes.clone()))
        };
        [2, 4, 6].map(|cuts| joined(flagged(cuts)))
    };
    seeds::conversations().into_iter().flat_map(with_cuts).collect()
}
