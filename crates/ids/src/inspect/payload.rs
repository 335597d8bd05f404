//! Tries the signatures on a packet's headers, its payload, and the stream that it belongs to.

use std::borrow::Cow;
use std::time::Duration;

use sanitizer_signatures::{Action, Buffer, Signature};

use super::report::Match;
use super::{Event, Inspector};
use crate::detector::{Anchor, Rule, RuleId, STAND_IN, Scope};
use crate::facts::Facts;
use crate::flow::{Arrival, CHUNK, Half, Placement, Stream, Variables, WINDOW, Watch, Watched};
use crate::matching::{fits_endpoints, fits_flow, fits_packet, header_buffer};

/// Which kinds of rule have their turn.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub is_first: bool,
    pub is_recognition: bool,
    pub reads_payload: bool,
}

/// One direction of a stream, at the moment of an event.
pub struct StreamView<'a> {
    stream: &'a mut Stream,
    watch: &'a mut Watch,
    /// The offset of the first byte that has not been searched.
    fresh: u64,
    arrival: Arrival,
    settles: bool,
    /// The watched rules are to be tried.
    is_due: bool,
}

impl<'a> StreamView<'a> {
    pub fn new(Half { stream, watch }: &'a mut Half, event: &Event<'_>, mut settles: bool) -> Self {
        let fresh = watch.delivered.max(stream.start());
        let is_due =
            fresh < stream.next() || event.packet.is_none() || (settles && watch.is_undecided());
        if fresh < stream.next() {
            watch.slide(fresh);
            settles |= watch.is_overdue(fresh);
        }
        Self { stream, watch, fresh, arrival: event.arrival, settles, is_due }
    }

    pub fn has_fresh_bytes(&self) -> bool {
        self.fresh < self.stream.next()
    }

    /// All that is kept of the message under way, or for a rule with `Anchor::Fixed` nothing
    /// unless that is the whole message.
    pub fn message(&self, anchor: Anchor) -> Option<&[u8]> {
        let start =
            if anchor == Anchor::None { self.watch.fence } else { self.watch.message_start };
        (anchor != Anchor::Fixed || start >= self.stream.start()).then(|| self.stream.since(start))
    }

    fn window_start(&self) -> u64 {
        self.watch.window_start.max(self.stream.start())
    }

    /// Where a watched rule starts to read, if it can.
    fn floor(&self, rule: &Rule, pattern_start: u64) -> Option<u64> {
        let Watch { message_start, fence, .. } = *self.watch;
        let window_start =
            if rule.only_counts_bytes { self.watch.window_start } else { self.window_start() };
        let earliest = window_start.max(self.watch.consumed(rule.key));
        let start = match rule.anchor {
            Anchor::Fixed => return Some(message_start).filter(|&start| start >= earliest),
            Anchor::Skips => message_start,
            // What an earlier message holds must not keep a negated content from matching.
            Anchor::None if rule.is_provisional => message_start.min(pattern_start),
            Anchor::None => fence.min(pattern_start),
        };
        Some(start.max(earliest))
    }

    /// The stream from an offset on, with a stand-in for each byte that went by unseen.
    fn bytes_from(&self, floor: u64) -> Cow<'_, [u8]> {
        match self.stream.start().saturating_sub(floor).min(2 * WINDOW) as usize {
            0 => self.stream.since(floor).into(),
            unseen => [&vec![STAND_IN; unseen], self.stream.since(floor)].concat().into(),
        }
    }

    /// Whether a rule should be tried on the packet alone, besides the stream.
    fn needs_lone_try(&self, rule: &Rule) -> bool {
        let Arrival { placement, start, overlaps, conflicts } = self.arrival;
        let is_anchored = rule.scope == Scope::Anchored;
        let is_unreported = || !overlaps || self.watch.consumed(rule.key) <= start;
        match placement {
            Placement::Outside | Placement::Refused => true,
            Placement::Late => is_unreported(),
            Placement::Queued if self.stream.may_be_behind => is_unreported(),
            Placement::Appended | Placement::Queued => is_anchored && is_unreported(),
            Placement::Repeated => is_anchored && conflicts,
        }
    }

    /// Records a match, and says whether it should be reported.
    fn mark(&mut self, rule: &Rule, end: u64, time: Duration, inline: bool) -> bool {
        let is_first_of_chunk = self.watch.mark(rule.key, end, self.fresh, time);
        is_first_of_chunk || inline || rule.scope != Scope::Stream || rule.threshold.is_some()
    }

    /// Ends the event, after which the stream needs to keep only `kept` bytes.
    pub fn conclude(self, ends_message: bool, kept: u64) {
        let next = self.stream.next();
        self.watch.delivered = next;
        if self.settles {
            self.watch.watched.iter_mut().for_each(|watched| watched.undecided_since = None);
        }
        if ends_message && self.watch.fence < next {
            self.watch.set_fence(next);
        }
        if !self.watch.is_undecided() {
            self.stream.forget_before(next.saturating_sub(kept));
        }
    }
}

impl Inspector<'_> {
    pub(super) fn match_payload(
        &mut self,
        facts: &Facts<'_>,
        occasion: Occasion,
        mut variables: Option<&mut Variables>,
        mut view: Option<&mut StreamView<'_>>,
    ) {
        let mut candidates = std::mem::take(&mut self.scratch.candidates);
        if facts.packet.is_some() {
            self.detector.header_rules.find(facts, &mut candidates);
        }
        if occasion.is_first {
            self.detector.first_packet_rules.find(facts, &mut candidates);
        }
        if occasion.reads_payload {
            self.search_payload(facts, view.as_deref_mut(), &mut candidates);
        }
        candidates.sort_unstable();
        candidates.dedup();

        self.scratch.transaction_candidates.clear();
        for id in candidates.drain(..) {
            let (rule, signature) = self.detector.rule(id);
            if rule.scope == Scope::Transaction {
                self.scratch.transaction_candidates.push(id);
                continue;
            }
            let in_stream = view.as_ref().is_some_and(|view| view.is_due);
            if (rule.scope == Scope::Recognition && !occasion.is_recognition)
                || !fits_endpoints(rule, signature, facts)
                || !fits_packet(signature, facts)
                || !fits_flow(rule, signature, facts, in_stream)
            {
                continue;
            }
            if !self.state_allows(signature, facts, variables.as_deref()) {
                if let Some(watched) = view.as_mut().and_then(|view| view.watch.find(id)) {
                    // State that a later message sets is no reason to match these bytes.
                    watched.ends_with_message = true;
                    watched.undecided_since = None;
                }
                continue;
            }
            let found = match (&mut view, rule.scope) {
                (Some(view), Scope::Anchored | Scope::Stream) => self.try_stream(id, facts, view),
                _ => {
                    let is_allowed =
                        signature.flow.stream != Some(true) || (in_stream && !rule.has_payload);
                    (is_allowed && self.try_packet(signature, facts)).then(|| Match::of_packet(id))
                }
            };
            if let Some(found) = found {
                self.change_state(signature, facts, variables.as_deref_mut());
                self.scratch.matches.push(found);
            }
        }
        self.scratch.candidates = candidates;
    }

    /// Finds the rules whose pattern is in the packet or in the stream's window.
    fn search_payload(
        &mut self,
        facts: &Facts<'_>,
        view: Option<&mut StreamView<'_>>,
        candidates: &mut Vec<RuleId>,
    ) {
        let (payload, matcher) = (facts.payload(), self.detector.payload_matcher(facts));
        let (mut is_searched, mut are_places_searched) = (false, false);
        if let Some(view) = view.filter(|view| view.is_due) {
            if view.has_fresh_bytes() || view.watch.is_stale {
                self.search_stream(facts, view, candidates);
                is_searched =
                    view.arrival.placement == Placement::Appended && !view.arrival.overlaps;
                are_places_searched = is_searched && view.arrival.start == view.watch.message_start;
            }
            candidates.extend(view.watch.watched.iter().map(|watched| watched.rule));
        }
        if payload.is_empty() {
            return;
        }
        let hits = &mut self.scratch.hits;
        if !is_searched {
            matcher.search(payload, 0, hits);
            self.detector.patternless_rules.find(facts, candidates);
        }
        if !are_places_searched {
            matcher.search_places(payload, 0, hits);
        }
        candidates.extend(hits.found.drain(..).map(|hit| hit.rule));
    }

    /// Searches a stream's new bytes, and watches the rules that turn up.
    fn search_stream(
        &mut self,
        facts: &Facts<'_>,
        view: &mut StreamView<'_>,
        candidates: &mut Vec<RuleId>,
    ) {
        let (detector, hits) = (self.detector, &mut self.scratch.hits);
        let matcher = detector.payload_matcher(facts);
        let (start, next) = (view.window_start(), view.stream.next());
        let is_stale = std::mem::take(&mut view.watch.is_stale);
        let known = if is_stale { start.max(view.watch.fence) } else { view.fresh };
        let message_start = view.watch.message_start;
        let mut watch = |id: RuleId, first: u64| {
            let (rule, signature) = detector.rule(id);
            // Whether the ports matter may depend on a protocol that is not known yet.
            if !fits_endpoints(rule, signature, facts) && signature.services.is_empty() {
                return;
            }
            if rule.scope == Scope::Packet {
                candidates.push(id);
            } else {
                let ends_with_message = rule.is_anchored();
                let undecided_since = None;
                view.watch.add(Watched {
                    rule: id,
                    first,
                    last: next,
                    ends_with_message,
                    undecided_since,
                });
            }
        };

        matcher.search(view.stream.since(start), known.saturating_sub(start) as usize, hits);
        hits.found.drain(..).for_each(|hit| watch(hit.rule, start + hit.start as u64));
        if message_start >= start {
            let known = known.saturating_sub(message_start) as usize;
            matcher.search_places(view.stream.since(message_start), known, hits);
            hits.found.drain(..).for_each(|hit| watch(hit.rule, message_start));
        }
        let patternless = &mut self.scratch.patternless;
        detector.patternless_rules.find(facts, patternless);
        patternless.drain(..).for_each(|id| watch(id, known));
    }

    fn try_packet(&mut self, signature: &Signature, facts: &Facts<'_>) -> bool {
        let Some(datagram) = facts.datagram() else { return false };
        let mut evaluator = self.evaluator(signature.variables);
        signature.inspections.iter().all(|inspection| {
            let buffer = match inspection.buffer {
                Buffer::Payload => datagram.payload().filter(|payload| !payload.is_empty()),
                header => header_buffer(header, datagram),
            };
            buffer.is_some_and(|buffer| evaluator.matches(inspection, buffer))
        })
    }

    fn try_stream(
        &mut self,
        id: RuleId,
        facts: &Facts<'_>,
        view: &mut StreamView<'_>,
    ) -> Option<Match> {
        let (rule, signature) = self.detector.rule(id);
        let (Arrival { placement, start, .. }, next) = (view.arrival, view.stream.next());
        let end = start + facts.payload().len() as u64;
        let is_tried_alone = signature.flow.stream != Some(true) && view.needs_lone_try(rule);
        if is_tried_alone && self.try_packet(signature, facts) {
            if placement == Placement::Outside {
                return Some(Match::of_packet(id));
            }
            return Some(Match::of_stream(id, view.mark(rule, end, facts.time, facts.inline)));
        }

        let watched = view.watch.find(id).filter(|_| view.is_due)?;
        let (first, undecided_since) = (watched.first, watched.undecided_since.take());
        let floor = view.floor(rule, first).filter(|&floor| floor < next)?;
        let is_the_packet = placement == Placement::Appended && (floor, next) == (start, end);
        if is_the_packet && is_tried_alone && !view.arrival.conflicts {
            return None;
        }
        let mut evaluator = self.evaluator(signature.variables);
        let bytes = view.bytes_from(floor);
        if !signature.inspections.iter().all(|inspection| evaluator.matches(inspection, &bytes)) {
            return None;
        }
        // A `pass` must be in time to silence the rules that match with it.
        let may_wait = rule.is_provisional && !facts.inline && signature.action != Action::Pass;
        let since = undecided_since.unwrap_or(next);
        if may_wait && !view.settles && next < since + CHUNK {
            view.watch.find(id)?.undecided_since = Some(since);
            return None;
        }
        view.watch.remove(id);
        Some(Match::of_stream(id, view.mark(rule, next, facts.time, facts.inline)))
    }
}
