//! Brings a flow up to date with a packet, and tries the signatures on what is new.

mod payload;
mod report;
mod segment;
mod state;
mod transactions;
mod view;

use std::time::Duration;

use sanitizer_signatures::AppProtocol;

use self::payload::Occasion;
use self::report::Match;
pub use self::segment::catch_up;
use self::view::StreamView;
use crate::app::{self, Transport};
use crate::decode::Datagram;
use crate::detector::{Hits, RuleId};
use crate::facts::{Facts, FlowFacts, Recognition};
use crate::flow::{Arrival, Flow, Half, NEAR, Pool, Stale, Verdict};
use crate::matching::Evaluator;
use crate::{Counters, Detector, Packet, Settings, Shared, Sink};

/// Lists that are used afresh for each packet.
#[derive(Default)]
pub struct Scratch {
    hits: Hits,
    candidates: Vec<RuleId>,
    patternless: Vec<RuleId>,
    /// The rules on transactions whose pattern is in the raw payload.
    transaction_candidates: Vec<RuleId>,
    matches: Vec<Match>,
}

pub struct Inspector<'a> {
    pub detector: &'a Detector,
    pub shared: &'a Shared,
    pub settings: &'a Settings,
    pub counters: &'a mut Counters,
    pub parsers: &'a mut app::Context,
    pub scratch: &'a mut Scratch,
    pub sink: Sink<'a>,
}

/// A reason to look at what one end has sent.
#[derive(Clone, Copy, Default)]
struct Event<'a> {
    time: Duration,
    packet: Option<(&'a Packet<'a>, &'a Datagram<'a>)>,
    arrival: Arrival,
    /// The packet has no data, and the handshake was not over before it.
    is_in_handshake: bool,
    /// The packet has the numbers of its connection, which a forger does not know.
    has_right_numbers: bool,
    /// The message under way will get no longer.
    settles: bool,
    /// Nor will there be another.
    closes: bool,
    /// There is no packet, but an inline one that has brought these bytes waits for its verdict.
    holds_packet: bool,
}

impl Event<'_> {
    fn at(time: Duration) -> Self {
        Self { time, ..Self::default() }
    }

    /// For further bytes that this one has brought.
    fn sequel(&self) -> Self {
        let is_inline = self.packet.is_some_and(|(packet, _)| packet.inline);
        Self { holds_packet: self.holds_packet || is_inline, ..Self::at(self.time) }
    }
}

impl Inspector<'_> {
    /// Inspects a packet that has no flow. Returns whether to drop it, as does the next.
    pub fn lone_packet(&mut self, packet: &Packet<'_>, datagram: &Datagram<'_>) -> bool {
        let facts = Facts::of(packet, datagram);
        let occasion = Occasion { is_first: true, is_recognition: false, reads_payload: true };
        self.match_payload(&facts, occasion, None, None);
        self.report(&facts, None)
    }

    /// Inspects an ICMP error about a flow. It shares the flow's direction, bits and verdict.
    pub fn related_packet(
        &mut self,
        flow: &mut Flow,
        sender: usize,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
    ) -> bool {
        if !flow.is_inspected() {
            return flow.verdict == Verdict::Drop;
        }
        let mut facts = Facts::of(packet, datagram);
        facts.flow = flow.facts(sender, packet.time, None).flow.map(|flow| FlowFacts {
            verified: false,
            recognition: Recognition::Pending,
            ..flow
        });
        let is_first = !flow.was_introduced[sender];
        let occasion = Occasion { is_first, is_recognition: false, reads_payload: true };
        self.match_payload(&facts, occasion, Some(&mut flow.variables), None);
        self.report(&facts, None)
    }

    pub fn packet(
        &mut self,
        flow: &mut Flow,
        sender: usize,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
    ) -> bool {
        let event = Event { packet: Some((packet, datagram)), ..Event::at(packet.time) };
        let segment = datagram.segment();
        if flow.verdict != Verdict::Drop {
            // What the kernel says of a tunnel's flow is not about the flows inside.
            if let Some(progress) = packet.progress.filter(|_| datagram.context.depth == 0) {
                catch_up(flow, sender, &progress);
            }
            flow.is_dormant &= segment.is_some_and(|it| it.syn);
        } else if flow.may_be_renewed() && segment.is_some_and(|it| it.rst && it.data.is_empty()) {
            // A client that uses the ports again has to end what the server has left of the flow.
            return self.lone_packet(packet, datagram);
        }
        let drop = match segment {
            _ if flow.verdict == Verdict::Drop => true,
            Some(segment) => self.segment(flow, sender, &segment, event),
            None => self.step(flow, sender, event),
        };
        packet.inline && (drop || flow.verdict == Verdict::Drop)
    }

    /// Parses and inspects what has come from `sender`.
    fn step(&mut self, flow: &mut Flow, sender: usize, event: Event<'_>) -> bool {
        if !flow.is_inspected() {
            return false;
        }
        let is_recognised = self.parse(flow, sender, &event);
        let mut drop = self.review(flow, sender, event, is_recognised);
        loop {
            let (rest, server) = (flow.application.tidy(), 1 - flow.parties.client);
            if rest.is_empty() || !flow.is_inspected() {
                break;
            }
            segment::begin_again(flow, server, rest.len());
            let is_recognised =
                flow.application.feed(&mut flow.parties, server, (0, &rest), self.parsers);
            drop |= self.review(flow, server, event.sequel(), is_recognised);
        }
        if flow.ignores_payload() {
            segment::pass_over_queues(flow);
            flow.free(Pool::Streams);
        }
        if matches!(flow.verdict, Verdict::Pass | Verdict::Drop) {
            flow.free(Pool::Parsers);
        }
        drop
    }

    /// Tries the signatures on what has been parsed, which may also concern the peer.
    fn review(
        &mut self,
        flow: &mut Flow,
        sender: usize,
        event: Event<'_>,
        is_recognised: bool,
    ) -> bool {
        let back = flow.parties.direction(1 - sender);
        let has_news_of_peer = flow.application.parsing().is_some_and(|parsing| {
            parsing.align_reviews();
            parsing.has_news(back)
        });
        if has_news_of_peer || (is_recognised && flow.connection.is_some()) {
            self.detect(flow, 1 - sender, Event::at(event.time));
        }
        flow.is_inspected() && self.detect(flow, sender, event)
    }

    /// Returns whether the flow's protocol has just become known.
    fn parse(&mut self, flow: &mut Flow, sender: usize, event: &Event<'_>) -> bool {
        self.parsers.hears_both_sides = flow.is_two_sided();
        let Flow { parties, application, connection, last_parsed, .. } = flow;
        let client = parties.client;
        let (lost, data) = match (connection, event.packet) {
            (Some(connection), _) => {
                let Half { stream, watch } = &connection.halves[sender];
                // The parser has no use for what the kernel has passed unseen, even if it is kept.
                let mut start = stream.start().max(watch.searched);
                if start < stream.next() && application.is_seeking(parties, sender) {
                    let from = start.saturating_sub(NEAR).max(stream.start());
                    let (direction, fresh) = (parties.direction(sender), (start - from) as usize);
                    start -= app::begun(direction, stream.since(from), fresh) as u64;
                }
                (start.saturating_sub(watch.parsed), stream.since(start))
            }
            (None, Some((_, datagram))) if parties.transport == Some(Transport::Udp) => {
                (0, datagram.rest)
            }
            (None, _) => return false,
        };
        if !data.is_empty() && application.skippable(parties, sender) < lost + data.len() as u64 {
            *last_parsed = event.time;
        }
        let is_recognised = (lost > 0 || !data.is_empty())
            && application.feed(parties, sender, (lost, data), self.parsers);
        if event.closes {
            application.close(parties.direction(sender), self.parsers);
        }
        if parties.client != client {
            flow.forget_rules();
        }
        is_recognised
    }

    fn detect(&mut self, flow: &mut Flow, sender: usize, event: Event<'_>) -> bool {
        let mut facts = flow.facts(sender, event.time, event.packet);
        facts.inline |= event.holds_packet;
        if let Some(flow) = &mut facts.flow {
            flow.established &= !event.is_in_handshake;
            flow.verified &= event.packet.is_none() || event.has_right_numbers;
        }
        let is_known = facts.flow.is_some_and(|flow| {
            flow.recognition != Recognition::Pending && flow.recognition_confirmed
        });
        let once = |done: &mut bool| event.packet.is_some() && !std::mem::replace(done, true);
        let occasion = Occasion {
            is_first: once(&mut flow.was_introduced[sender]),
            is_recognition: is_known && once(&mut flow.was_recognised[sender]),
            reads_payload: !flow.ignores_payload(),
        };
        let direction = flow.parties.direction(sender);
        let parsing = flow.application.parsing();
        let ends_message =
            parsing.as_ref().is_some_and(|it| it.parser.is_between_messages(direction));
        let ends_protocol = parsing.as_ref().is_some_and(|it| !it.rest.is_empty());
        // A rule on a certificate may look for the start of a long handshake as well.
        let parser_window = parsing.as_ref().map_or(NEAR, |parsing| match parsing.protocol {
            AppProtocol::Tls => 4 * NEAR,
            _ => NEAR + parsing.rest.len() as u64,
        });
        let is_framed = parsing.as_ref().is_some_and(|it| it.parser.is_in_message(direction));
        let mut view = flow.connection.as_mut().map(|connection| {
            let settles = event.settles || event.closes || ends_message || ends_protocol;
            let half = &mut connection.halves[sender];
            let mut view = StreamView::new(half, &event, settles, parser_window);
            view.is_framed = is_framed || ends_message;
            view
        });

        self.match_payload(&facts, occasion, Some(&mut flow.variables), view.as_mut());
        let wakes_others = parsing.is_some_and(|parsing| {
            self.match_transactions(&facts, parsing, &mut flow.variables, view.as_ref())
        });
        if let Some(view) = view {
            if wakes_others {
                view.watch.stale = view.watch.stale.max(Stale::WithState);
            }
            view.conclude(ends_message);
        }
        self.report(&facts, Some(flow))
    }

    fn evaluator(&mut self, variables: u8) -> Evaluator<'_> {
        Evaluator::new(variables, &self.detector.regexes, self.counters)
    }
}
