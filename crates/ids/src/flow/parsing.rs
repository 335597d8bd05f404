//! A flow's parser, and how far its transactions have been inspected.

use sanitizer_signatures::{AppProtocol, Buffer, Direction};

use super::Parties;
use crate::app::{Context, Parser, Status};
use crate::detector::RuleId;

pub struct Parsing {
    pub protocol: AppProtocol,
    pub parser: Box<dyn Parser>,
    /// One for each of the parser's transactions, in its order.
    pub reviews: Vec<(u64, [Review; 2])>,
    /// By direction.
    pub(super) closed: [bool; 2],
    /// A direction was closed in the middle of a message.
    pub(super) was_cut: bool,
    /// What the server has sent behind its consent to another protocol.
    pub rest: Vec<u8>,
}

/// How far one direction of one transaction has been inspected.
#[derive(Default)]
pub struct Review {
    pub revision: u32,
    pub is_done: bool,
    /// The parser skips the rest of the message, so its raw bytes do not count either.
    pub is_past_payload: bool,
    /// A bit for each buffer that is final and has been searched.
    pub searched: u64,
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
}

impl Parsing {
    pub(super) fn new(protocol: AppProtocol, parties: &Parties, context: &Context) -> Option<Self> {
        let parser = context.parser(protocol, &parties.endpoints(), parties.is_inline())?;
        let (reviews, closed, was_cut, rest) = Default::default();
        Some(Self { protocol, parser, reviews, closed, was_cut, rest })
    }

    pub(super) fn feed(
        &mut self,
        direction: Direction,
        lost: u64,
        data: &[u8],
        context: &mut Context,
    ) {
        if lost > 0 {
            self.parser.gap(direction, lost, context);
        }
        if !data.is_empty() {
            self.parser.feed(direction, data, context);
            if direction == Direction::ToClient && self.parser.status() == Status::Switched {
                self.rest.extend(&data[data.len() - self.parser.unread()..]);
            }
        }
    }

    /// Gives each of the parser's transactions its review.
    pub fn align_reviews(&mut self) {
        let mut position = 0;
        while let Some(id) = self.parser.transaction(position).map(|it| it.id()) {
            while self.reviews.get(position).is_some_and(|(known, _)| *known < id) {
                self.reviews.remove(position);
            }
            if self.reviews.get(position).is_none_or(|(known, _)| *known != id) {
                self.reviews.reserve_exact(usize::from(self.reviews.is_empty()));
                self.reviews.insert(position, (id, Default::default()));
            }
            position += 1;
        }
        self.reviews.truncate(position);
    }

    pub fn has_news(&self, direction: Direction) -> bool {
        self.reviews.iter().enumerate().any(|(position, (_, both))| {
            let review = &both[direction.index()];
            !review.is_done
                && self.parser.transaction(position).is_some_and(|transaction| {
                    transaction.revision(direction) != review.revision
                        || transaction.is_complete(direction)
                })
        })
    }
}
