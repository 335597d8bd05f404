//! A flow's parser, and what the later stages have been shown of its transactions.

use std::collections::VecDeque;

use sanitizer_flows::Parties;

use crate::{Anomaly, AppProtocol, Counters, Direction, FileState, Parser, Status, Transaction};

/// One direction of a transaction has something new, or has become complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    pub transaction: u64,
    pub direction: Direction,
}

/// A part of a transaction that has a record of its own.
#[derive(Clone, Copy)]
pub enum Finding {
    Anomaly(Anomaly),
    /// The file at this position has ended.
    File(usize),
}

/// A transaction as of its last [`Update`]s. The arrays are by direction.
#[derive(Default)]
struct Shown {
    id: u64,
    revisions: [u32; 2],
    is_complete: [bool; 2],
    /// How many of these have been [found](Parsing::list_findings).
    anomalies: [u16; 2],
    files: [u16; 2],
}

pub struct Parsing {
    pub protocol: AppProtocol,
    pub parser: Box<dyn Parser>,
    /// One for each of the parser's transactions, in its order.
    shown: VecDeque<Shown>,
    /// By direction.
    pub(super) closed: [bool; 2],
    /// A direction was closed in the middle of a message.
    pub(super) was_cut: bool,
    /// How many bytes the server has sent behind its consent to another protocol.
    pub rest: u64,
    backlog: Option<Box<Backlog>>,
}

struct Backlog {
    direction: Direction,
    bytes: Vec<u8>,
    /// So many at their end are unread.
    left: usize,
}

impl Parsing {
    pub(super) fn new(protocol: AppProtocol, parties: &Parties) -> Option<Self> {
        let parser = protocol.descriptor().parser?(&parties.endpoints(), parties.is_inline());
        let (shown, closed, was_cut, rest, backlog) = Default::default();
        Some(Self { protocol, parser, shown, closed, was_cut, rest, backlog })
    }

    pub(super) fn feed(
        &mut self,
        direction: Direction,
        gap: u64,
        data: &[u8],
        counters: &mut Counters,
    ) {
        if gap == 0 && data.is_empty() {
            return;
        }
        while self.has_backlog() {
            self.resume(counters);
        }
        if gap > 0 {
            self.parser.gap(direction, gap, counters);
        }
        if !data.is_empty() {
            let left = self.read(direction, data, counters);
            let bytes = data[data.len() - left..].to_vec();
            self.backlog = (left > 0).then(|| Backlog { direction, bytes, left }.into());
        }
    }

    /// Returns how many bytes are left for the parser's next batch.
    fn read(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) -> usize {
        let unread = self.parser.feed(direction, data, counters);
        match self.parser.status() {
            Status::Parsing => return unread,
            Status::Switched if direction == Direction::ToClient => self.rest += unread as u64,
            _ => {}
        }
        0
    }

    /// Whether bytes wait until the transactions that have been shown are released.
    pub fn has_backlog(&self) -> bool {
        self.backlog.is_some()
    }

    /// Parses the next batch of those.
    pub(super) fn resume(&mut self, counters: &mut Counters) {
        let Some(mut backlog) = self.backlog.take() else { return };
        let Backlog { direction, bytes, left } = &mut *backlog;
        *left = self.read(*direction, &bytes[bytes.len() - *left..], counters);
        self.backlog = (*left > 0).then_some(backlog);
    }

    /// Lists what has changed since the last call, oldest transaction first.
    pub fn list_updates(&mut self, updates: &mut Vec<Update>) {
        updates.clear();
        for position in self.parser.take_changed() {
            let Some(transaction) = self.parser.transaction(position) else { break };
            let id = transaction.id();
            if position == self.shown.len() {
                self.shown.reserve_exact(usize::from(position == 0));
                self.shown.push_back(Shown { id, ..Shown::default() });
            }
            let Shown { revisions, is_complete, .. } = &mut self.shown[position];
            for direction in Direction::BOTH {
                let side = direction.index();
                let now = (transaction.revision(direction), transaction.is_complete(direction));
                if !is_complete[side] && now != (revisions[side], false) {
                    (revisions[side], is_complete[side]) = now;
                    updates.push(Update { transaction: id, direction });
                }
            }
        }
    }

    fn position(&self, id: u64) -> Option<usize> {
        self.shown.binary_search_by_key(&id, |shown| shown.id).ok()
    }

    pub fn transaction(&self, id: u64) -> Option<&dyn Transaction> {
        self.parser.transaction(self.position(id)?)
    }

    /// Those that are not yet released, oldest first.
    pub fn transactions(&self) -> impl Iterator<Item = &dyn Transaction> {
        (0..).map_while(|position| self.parser.transaction(position))
    }

    /// Gives what these updates have brought to light.
    pub fn list_findings(
        &mut self,
        updates: &[Update],
        mut found: impl FnMut(&dyn Transaction, Direction, Finding),
    ) {
        for &Update { transaction, direction } in updates {
            if let Some(position) = self.position(transaction) {
                self.findings_of(position, direction, false, &mut found);
            }
        }
    }

    /// Gives all that is left, with the files that have not ended. It is for a parser that is given up.
    pub fn list_last_findings(
        &mut self,
        mut found: impl FnMut(&dyn Transaction, Direction, Finding),
    ) {
        self.list_updates(&mut Vec::new());
        for position in 0..self.shown.len() {
            Direction::BOTH
                .into_iter()
                .for_each(|it| self.findings_of(position, it, true, &mut found));
        }
    }

    fn findings_of(
        &mut self,
        position: usize,
        direction: Direction,
        is_last: bool,
        found: &mut impl FnMut(&dyn Transaction, Direction, Finding),
    ) {
        let Some(transaction) = self.parser.transaction(position) else { return };
        let Shown { anomalies, files, .. } = &mut self.shown[position];
        let (anomalies, files) = (&mut anomalies[direction.index()], &mut files[direction.index()]);
        while let Some(&anomaly) = transaction.anomalies(direction).get(usize::from(*anomalies)) {
            found(transaction, direction, Finding::Anomaly(anomaly));
            *anomalies += 1;
        }
        while let Some(transfer) = transaction.file(direction, usize::from(*files))
            && (is_last || transfer.file.state != FileState::Open)
        {
            found(transaction, direction, Finding::File(usize::from(*files)));
            *files += 1;
        }
    }

    /// Frees the transactions that these updates have completed, once `ended` has seen each.
    pub fn release(&mut self, updates: &[Update], mut ended: impl FnMut(&dyn Transaction)) {
        for update in updates {
            if let Some(position) = self.position(update.transaction)
                && self.shown[position].is_complete == [true; 2]
            {
                self.parser.transaction(position).into_iter().for_each(&mut ended);
                self.parser.release(update.transaction);
                self.shown.remove(position);
            }
        }
        if self.shown.is_empty() {
            self.shown.shrink_to(1);
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.parser.memory() + self.shown.capacity() * size_of::<Shown>()
    }
}
