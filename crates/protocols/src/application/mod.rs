//! The application layer of one flow: gives its bytes to the recognition, and then to its parser.

mod announced;
mod doubt;
mod opening;
mod parsing;
mod recognition;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use sanitizer_flows::{Delivery, Flow, Parties};

use self::doubt::Doubt;
use self::opening::Opening;
pub use self::parsing::{Finding, Parsing, Update};
pub use self::recognition::Recognition;
use self::recognition::SEEKING_BYTES;
use crate::{
    Announcements, AppProtocol, Counters, Direction, Needs, Parser, RecognitionAnomaly, Status,
    Transport, Upgrade, registry,
};

/// The longest start of a message that is looked for in bytes which the parser had skipped. The
/// kernel's history reaches so far back.
const LOOKBACK: u64 = 4_096;

/// What the flows of one worker have in common.
#[derive(Default)]
pub struct Workspace {
    pub counters: Counters,
    pub needs: Needs,
    pub announcements: Arc<Announcements>,
    /// The parsers that were given up with transactions still open, which are yet to be logged.
    pub discarded: Vec<Parsing>,
}

#[derive(Default)]
pub struct Application {
    pub recognition: Recognition,
    /// How many its parsers have begun.
    pub transactions: u64,
    /// What the flow spoke before it switched.
    pub original: Option<AppProtocol>,
    /// The `flow_id` of the flow that has announced it.
    pub parent: Option<NonZeroU64>,
    /// What it has agreed to speak from its next bytes on.
    upgrade: Option<Box<Upgrade>>,
    /// Present if this direction's first bytes were of another protocol than the flow's, or of none.
    pub dissent: Option<(Direction, Recognition)>,
    /// What was odd about the recognition in the latest delivery.
    pub anomaly: Option<RecognitionAnomaly>,
    /// The flow's beginning was not seen, which explains any such anomaly.
    pub was_picked_up: bool,
    /// The end whose first bytes are yet to be held against the protocol.
    unheard: Option<usize>,
    /// The end that has not yet answered the bytes by which the protocol was recognised.
    unconfirmed_by: Option<usize>,
    pub is_encrypted: bool,
    stage: Stage,
    /// Present if the flow was picked up: in how many more bytes a message is looked for.
    seeking: Option<u64>,
    doubt: Option<Box<Doubt>>,
    /// When the last bytes came that it could not have done without.
    pub last_needed: Duration,
}

enum Stage {
    /// By end.
    Detecting([Opening; 2]),
    Parsing(Parsing),
    /// The parser has been freed, and another goes on at the next message. With `is_lost`, the next
    /// bytes may be the rest of an earlier one.
    Paused {
        protocol: AppProtocol,
        is_lost: bool,
    },
    Over,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Detecting(Default::default())
    }
}

impl Application {
    pub fn parsing(&self) -> Option<&Parsing> {
        if let Stage::Parsing(parsing) = &self.stage { Some(parsing) } else { None }
    }

    pub fn parsing_mut(&mut self) -> Option<&mut Parsing> {
        if let Stage::Parsing(parsing) = &mut self.stage { Some(parsing) } else { None }
    }

    pub fn parser(&self) -> Option<&dyn Parser> {
        Some(&*self.parsing()?.parser)
    }

    /// Whether the receiver has answered the bytes by which the protocol was recognised, or need not.
    pub fn is_confirmed(&self, flow: &Flow) -> bool {
        self.unconfirmed_by.is_none()
            || flow.parties.is_inline()
            || (flow.is_established() && !flow.is_two_sided())
    }

    /// Whether it wants a delivery without bytes, to go on with those of the last.
    pub fn has_backlog(&self) -> bool {
        self.parsing().is_some_and(Parsing::has_backlog)
    }

    /// Whether the flow will be parsed no further.
    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// Whether there is a parser that expects more bytes.
    pub fn is_open(&self) -> bool {
        matches!(&self.stage, Stage::Parsing(parsing) if parsing.closed != [true; 2])
    }

    /// How many of an end's next bytes it can do without.
    pub fn skippable(&self, parties: &Parties, end: usize) -> u64 {
        match &self.stage {
            _ if self.doubt.as_ref().is_some_and(|doubt| doubt.speaker != end) => 0,
            Stage::Detecting(openings) if parties.transport == Some(Transport::Tcp) => {
                let has_given_up = self.seeking == Some(0) && !openings[end].is_unused();
                if has_given_up { u64::MAX } else { 0 }
            }
            Stage::Parsing(parsing) => parsing.parser.skippable(parties.direction(end)),
            Stage::Paused { .. } => 0,
            Stage::Detecting(_) | Stage::Over => u64::MAX,
        }
    }

    /// Whether it wants the segments of an end in which a message starts, even if it skips others.
    pub fn is_seeking(&self, parties: &Parties, end: usize) -> bool {
        self.doubt.as_ref().is_some_and(|doubt| doubt.is_seeking(end))
            || match &self.stage {
                Stage::Detecting(openings) => {
                    let is_due = |left| left > 0 || openings[1 - end].is_unused();
                    self.seeking.is_some_and(is_due) && openings[end].is_unknown
                }
                Stage::Parsing(parsing) => parsing.parser.is_seeking(parties.direction(end)),
                Stage::Paused { is_lost, .. } => *is_lost,
                Stage::Over => false,
            }
    }

    /// Parses what a delivery has brought. Returns whether that has changed what is known of the
    /// protocol, which may also show who the flow's client is.
    pub fn take(
        &mut self,
        flow: &mut Flow,
        delivery: &Delivery<'_>,
        workspace: &mut Workspace,
    ) -> bool {
        let Delivery { sender, time, packet, fresh, gap, .. } = *delivery;
        self.anomaly = None;
        let segment = packet.and_then(|(_, datagram)| datagram.segment());
        if segment.is_some_and(|it| !it.syn) && self.unconfirmed_by == Some(sender) {
            self.unconfirmed_by = None;
        }
        if let Some(parsing) = self.parsing_mut().filter(|_| flow.is_two_sided()) {
            parsing.parser.hear_both_sides();
        }
        let Flow { parties, connection, context, .. } = flow;
        let (gap, data) = match (connection, packet) {
            (Some(connection), _) => {
                let (stream, mut overhang) = (&connection.streams[sender], 0);
                if fresh < stream.next() && self.is_seeking(parties, sender) {
                    let from = fresh.saturating_sub(LOOKBACK).max(stream.start());
                    let (direction, known) = (parties.direction(sender), (fresh - from) as usize);
                    let only =
                        self.parsing().filter(|_| self.doubt.is_none()).map(|it| it.protocol);
                    overhang =
                        registry::overhang(only, direction, stream.since(from), known) as u64;
                }
                (gap.saturating_sub(overhang), stream.since(fresh - overhang))
            }
            (None, Some((_, datagram))) if parties.transport == Some(Transport::Udp) => {
                (0, datagram.rest)
            }
            (None, _) => return false,
        };
        let is_needed =
            !data.is_empty() && self.skippable(parties, sender) < gap + data.len() as u64;
        let before = workspace.counters.app_transactions;
        self.parsing_mut().into_iter().for_each(|it| it.resume(&mut workspace.counters));
        let is_announced = !data.is_empty()
            && self.claim(parties, context.vlans, (sender, time, data), &workspace.announcements);
        let is_recognised = is_announced
            | ((gap > 0 || !data.is_empty()) && self.feed(parties, sender, (gap, data), workspace));
        let is_recognised = self.refine() || is_recognised;
        self.transactions += workspace.counters.app_transactions - before;
        if is_needed || is_recognised {
            self.last_needed = time;
        }
        if delivery.closes && !self.has_backlog() {
            self.close(parties.direction(sender), workspace);
        }
        self.announce(flow, time, workspace);
        is_recognised
    }

    /// Takes a datagram, or the next bytes of a stream after a gap. Returns as [`Self::take`] does.
    fn feed(
        &mut self,
        parties: &mut Parties,
        end: usize,
        (gap, data): (u64, &[u8]),
        workspace: &mut Workspace,
    ) -> bool {
        self.weigh_doubt(parties, end, (gap, data), workspace);
        let direction = parties.direction(end);
        if self.parsing().is_some_and(|parsing| parsing.closed[direction.index()]) {
            // The end of the stream was forged, and the parser has believed it.
            self.enter(self.paused().unwrap_or_default(), workspace);
        }
        if self.unheard.take_if(|unheard| *unheard == end).is_some() && gap == 0 {
            self.hear_answer(parties, end, data);
        }
        let Workspace { counters, needs, .. } = workspace;
        if let Stage::Paused { protocol, is_lost } = self.stage {
            self.stage = Parsing::new(protocol, parties).map_or(Stage::Over, |mut parsing| {
                for either in Direction::BOTH {
                    parsing.feed(either, is_lost.into(), &[], counters);
                }
                Stage::Parsing(parsing)
            });
        }
        match &mut self.stage {
            Stage::Detecting(_) => return self.recognise(parties, end, (gap, data), workspace),
            Stage::Parsing(parsing) => {
                parsing.parser.provide(*needs);
                parsing.feed(direction, gap, data, counters);
            }
            Stage::Paused { .. } | Stage::Over => {}
        }
        false
    }

    /// Returns whether the parser had not been told before.
    pub fn close(&mut self, direction: Direction, workspace: &mut Workspace) -> bool {
        let parsing = self.parsing_mut().filter(|parsing| !parsing.closed[direction.index()]);
        let Some(Parsing { parser, closed, was_cut, .. }) = parsing else { return false };
        *was_cut |= !parser.is_idle();
        closed[direction.index()] = true;
        parser.close(direction, &mut workspace.counters);
        true
    }

    /// Does as the parser's [status](Parser::status) says. After a change of protocol, returns how
    /// many of the server's last bytes are the next one's.
    pub fn follow_parser(&mut self, workspace: &mut Workspace) -> u64 {
        let Some(Parsing { parser, rest, .. }) = self.parsing_mut() else { return 0 };
        let (rest, status, upgrade) =
            (std::mem::take(rest), parser.status(), parser.take_upgrade());
        self.is_encrypted |= self.parser().is_some_and(Parser::is_encrypted);
        match status {
            Status::Parsing if !self.is_open() => self.pause(workspace),
            Status::Parsing => {}
            Status::Switched => {
                (self.doubt, self.unheard, self.dissent) = (None, None, None);
                (self.original, self.upgrade) =
                    (self.recognition.protocol(), upgrade.map(Box::new));
                self.enter(Stage::default(), workspace);
            }
            Status::Done => self.abandon(workspace),
            Status::Encrypted => {
                match &mut self.doubt {
                    Some(doubt) => doubt.is_encrypted = true,
                    None => self.is_encrypted = true,
                }
                self.abandon(workspace);
            }
        }
        rest
    }

    /// For a flow whose first bytes may be from the middle of a message.
    pub fn start_midstream(&mut self) {
        (self.stage, self.seeking) = (Stage::default(), Some(SEEKING_BYTES));
        self.was_picked_up = true;
    }

    /// Frees all that it holds, and goes on at the next message if it can.
    pub fn start_over(&mut self, workspace: &mut Workspace) {
        self.upgrade
            .iter_mut()
            .for_each(|upgrade| (upgrade.request, upgrade.early) = Default::default());
        match &self.stage {
            Stage::Detecting(openings) if openings.iter().all(Opening::is_unused) => {}
            Stage::Detecting(_) => self.start_midstream(),
            Stage::Parsing(_) => self.enter(self.paused().unwrap_or(Stage::Over), workspace),
            Stage::Paused { .. } | Stage::Over => {}
        }
    }

    /// Frees the parser, if nothing is lost with it.
    pub fn free_if_idle(&mut self, workspace: &mut Workspace) {
        match self.parser() {
            Some(_) if !self.is_open() => self.start_over(workspace),
            Some(parser) if parser.is_idle() => self.pause(workspace),
            _ => {}
        }
    }

    /// Parses the flow no further.
    pub fn abandon(&mut self, workspace: &mut Workspace) {
        self.enter(Stage::Over, workspace);
    }

    fn pause(&mut self, workspace: &mut Workspace) {
        if let Some(paused) = self.paused() {
            self.enter(paused, workspace);
        }
    }

    /// The stage without the parser, if another can take its place.
    fn paused(&self) -> Option<Stage> {
        let Parsing { protocol, parser, was_cut, .. } = self.parsing()?;
        let is_lost = *was_cut || !parser.is_idle();
        protocol.descriptor().resumes.then_some(Stage::Paused { protocol: *protocol, is_lost })
    }

    fn enter(&mut self, stage: Stage, workspace: &mut Workspace) {
        if let Stage::Parsing(parsing) = std::mem::replace(&mut self.stage, stage)
            && parsing.parser.transaction(0).is_some()
        {
            workspace.discarded.push(parsing);
        }
    }

    pub fn memory(&self) -> usize {
        match &self.stage {
            Stage::Detecting(openings) => {
                let upgrade = self.upgrade.as_deref().map_or(0, Upgrade::memory);
                upgrade + openings.iter().map(|it| it.bytes.capacity()).sum::<usize>()
            }
            Stage::Parsing(parsing) => parsing.memory(),
            Stage::Paused { .. } | Stage::Over => 0,
        }
    }
}
