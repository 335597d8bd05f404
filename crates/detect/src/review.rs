//! How far the signatures have come with the messages that a parser has begun to show.

use sanitizer_protocols::{Buffer, Direction, Parsing, Update};

use crate::detector::RuleId;
use crate::inspect::lack::Lack;

/// One direction of one transaction, from its first revision until it is complete.
#[derive(Default)]
pub struct Review {
    pub transaction: u64,
    pub revision: u32,
    /// How many revisions it has seen.
    pub changes: u32,
    /// The parser skips the rest of the message, so its raw bytes do not count either.
    pub is_past_payload: bool,
    /// A bit for each of the protocol's buffers that is final and has been searched.
    pub searched: u128,
    /// For each buffer that is growing: the position and length of its last value when searched.
    pub grown: Vec<(Buffer, usize, usize)>,
    /// The rules that may yet match, in order.
    pub pending: Vec<Pending>,
    /// The keys of the rules that have matched.
    pub matched: Vec<u64>,
}

pub struct Pending {
    pub rule: RuleId,
    /// It has not been tried since its pattern last turned up.
    pub is_new: bool,
    /// Its inspection of the raw payload has not matched yet.
    pub lacks_payload: bool,
    /// The bytes that its tries have read.
    pub effort: u32,
    pub lack: Option<Box<Lack>>,
}

/// By direction, oldest first. A message that is only awaited, or complete, has none. So a packet
/// costs the same however many transactions are open.
#[derive(Default)]
pub struct Reviews(pub [Vec<Review>; 2]);

impl Reviews {
    /// Opens one for each message that an update shows for the first time.
    pub fn open(&mut self, parsing: &Parsing, updates: &[Update]) {
        for &Update { transaction, direction } in updates {
            let reviews = &mut self.0[direction.index()];
            if let Err(place) = reviews.binary_search_by_key(&transaction, |it| it.transaction)
                && parsing.transaction(transaction).is_some_and(|it| it.revision(direction) > 0)
            {
                reviews.reserve_exact(usize::from(reviews.is_empty()));
                reviews.insert(place, Review { transaction, ..Review::default() });
            }
        }
    }

    pub fn has_news(&self, parsing: &Parsing, direction: Direction) -> bool {
        self.0[direction.index()].iter().any(|review| {
            parsing.transaction(review.transaction).is_some_and(|transaction| {
                transaction.revision(direction) != review.revision
                    || transaction.is_complete(direction)
            })
        })
    }

    pub fn forget_rules(&mut self) {
        for review in self.0.iter_mut().flatten() {
            let Review { transaction, matched, is_past_payload, .. } = std::mem::take(review);
            *review = Review { transaction, matched, is_past_payload, ..Review::default() };
        }
    }

    pub fn memory(&self) -> usize {
        let lists = self.0.iter().flatten().map(|review| {
            review.pending.capacity() * size_of::<Pending>()
                + review.matched.capacity() * size_of::<u64>()
        });
        self.0.iter().map(Vec::capacity).sum::<usize>() * size_of::<Review>() + lists.sum::<usize>()
    }
}
