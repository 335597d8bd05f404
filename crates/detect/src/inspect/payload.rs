//! Tries the signatures on a packet's headers, its payload, and the stream that it belongs to.

use sanitizer_flows::{Arrival, Disposition};
use sanitizer_protocols::Recognition;
use sanitizer_signatures::trigger::HEAD_BYTES;
use sanitizer_signatures::{Action, Buffer, Operation, Signature};

use super::Inspector;
use super::report::Hit;
use super::view::StreamView;
use crate::detector::{Rule, RuleId, Scope};
use crate::facts::Facts;
use crate::matching::{Octets, find, fits_endpoints, fits_flow, fits_packet, header_buffer};
use crate::variables::Variables;
use crate::watch::{CHUNK, NEAR, Stale};

/// Which kinds of rule have their turn.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub is_first: bool,
    pub is_recognition: bool,
    pub reads_payload: bool,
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
            self.detector.event_rules.find(facts, &mut candidates);
        }
        if occasion.is_first {
            self.detector.first_packet_rules.find(facts, &mut candidates);
        }
        if occasion.reads_payload {
            self.search_payload(facts, view.as_deref_mut(), &mut candidates);
        }
        self.scratch.transaction_candidates.clear();
        self.try_candidates(&mut candidates, facts, occasion, &mut variables, &mut view);

        // A rule that has just set a bit lets those that require it see the message so far.
        if let Some(stream) = &mut view
            && stream.watch.stale == Stale::WithState
            && occasion.reads_payload
        {
            stream.is_due = true;
            self.search_again(facts, stream, &mut candidates);
            let matches = &self.scratch.matches;
            candidates.retain(|&id| !matches.iter().any(|found| found.rule == id));
            self.try_candidates(&mut candidates, facts, occasion, &mut variables, &mut view);
        }
        self.scratch.candidates = candidates;
    }

    fn try_candidates(
        &mut self,
        candidates: &mut Vec<RuleId>,
        facts: &Facts<'_>,
        occasion: Occasion,
        variables: &mut Option<&mut Variables>,
        view: &mut Option<&mut StreamView<'_>>,
    ) {
        candidates.sort_unstable();
        candidates.dedup();
        let in_stream = view.as_ref().is_some_and(|view| view.is_due);
        for id in candidates.drain(..) {
            let (rule, signature) = self.detector.rule(id);
            if rule.scope == Scope::Transaction {
                self.scratch.transaction_candidates.push(id);
                continue;
            }
            let fits = (rule.scope != Scope::Recognition || occasion.is_recognition)
                && fits_endpoints(rule, signature, facts)
                && fits_packet(signature, facts)
                && fits_flow(rule, signature, facts, in_stream);
            if !fits || !self.state_allows(signature, facts, variables.as_deref()) {
                // The protocol may yet turn out to be the rule's.
                let may_fit = !fits && facts.recognition() == Recognition::Pending;
                if let Some(view) = view.as_mut().filter(|_| in_stream && !may_fit) {
                    view.watch.remove(id);
                }
                continue;
            }
            let found = match view {
                Some(view) if rule.scope.reads_stream() => self.try_stream(id, facts, view),
                _ => {
                    let is_allowed =
                        signature.flow.stream != Some(true) || (in_stream && !rule.has_payload);
                    (is_allowed && self.try_packet(signature, facts)).then(|| Hit::of_packet(id))
                }
            };
            if let Some(found) = found {
                self.keep(found, facts, variables.as_deref_mut());
                if let Some(view) = view.as_mut().filter(|_| rule.wakes_others) {
                    view.watch.stale = view.watch.stale.max(Stale::WithState);
                }
            }
        }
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
            if view.watch.stale != Stale::None {
                self.search_again(facts, view, candidates);
            }
            if view.has_fresh_bytes() {
                self.search_stream(facts, view, view.fresh, |_| true, candidates);
                is_searched =
                    view.arrival.disposition == Disposition::Appended && !view.arrival.overlaps;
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

    /// Searches the last bytes again, for the rules that could make nothing of them when they came.
    fn search_again(
        &mut self,
        facts: &Facts<'_>,
        view: &mut StreamView<'_>,
        candidates: &mut Vec<RuleId>,
    ) {
        let is_for_all = std::mem::take(&mut view.watch.stale) == Stale::All;
        // State that a later message sets is no reason to match an earlier one.
        let start = if is_for_all { view.watch.boundary } else { view.watch.message_start };
        let from = start.max(view.fresh.saturating_sub(NEAR)).max(view.stream.start());
        let is_wanted = |it: &Signature| is_for_all || !it.state_tests.is_empty();
        if from < view.stream.next() {
            self.search_stream(facts, view, from, is_wanted, candidates);
        }
        candidates.retain(|&id| is_for_all || self.detector.rule(id).0.scope != Scope::Packet);
    }

    /// Searches a stream for the triggers that end after an offset, and watches their rules.
    fn search_stream(
        &mut self,
        facts: &Facts<'_>,
        view: &mut StreamView<'_>,
        from: u64,
        is_wanted: impl Fn(&Signature) -> bool,
        candidates: &mut Vec<RuleId>,
    ) {
        let (detector, hits) = (self.detector, &mut self.scratch.hits);
        let matcher = detector.payload_matcher(facts);
        let start = from.saturating_sub(NEAR).max(view.watch.boundary).max(view.stream.start());
        let message_start = view.watch.message_start;
        matcher.search(view.stream.since(start), from.saturating_sub(start) as usize, hits);
        let anywhere = hits.found.len();
        if message_start >= view.stream.start() {
            // The kernel passes the beginning of a head unseen, while it is too short to tell.
            let known = from.saturating_sub(message_start) as usize;
            let known = if known < HEAD_BYTES { 0 } else { known };
            matcher.search_places(view.stream.since(message_start), known, hits);
        }
        let patternless = &mut self.scratch.patternless;
        detector.patternless_rules.find(facts, patternless);

        let found = hits.found.drain(..).enumerate().map(|(index, hit)| {
            (hit.rule, hit.end as u64 + if index < anywhere { start } else { message_start })
        });
        for (id, end) in found.chain(patternless.drain(..).map(|id| (id, from))) {
            let (rule, signature) = detector.rule(id);
            // Whether the ports matter may depend on a protocol that is not known yet.
            let may_fit = fits_endpoints(rule, signature, facts) || !signature.services.is_empty();
            if may_fit && is_wanted(signature) {
                candidates.push(id);
                if rule.scope != Scope::Packet {
                    view.begin_watch(id, rule, rule.trigger(signature), end);
                }
            }
        }
    }

    fn try_packet(&mut self, signature: &Signature, facts: &Facts<'_>) -> bool {
        let Some(datagram) = facts.datagram() else { return false };
        let mut evaluator = self.evaluator(signature.variables);
        signature.inspections.iter().all(|inspection| {
            let address = Octets::of_buffer(inspection.buffer, facts);
            let buffer = match inspection.buffer {
                _ if address.is_some() => address.as_deref(),
                Buffer::PAYLOAD => datagram.payload().filter(|payload| !payload.is_empty()),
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
    ) -> Option<Hit> {
        let (rule, signature) = self.detector.rule(id);
        let (Arrival { disposition, start, .. }, next) = (view.arrival, view.stream.next());
        let end = start + facts.payload().len() as u64;
        let is_tried_alone = signature.flow.stream != Some(true) && view.needs_lone_try(rule);
        if is_tried_alone && self.try_packet(signature, facts) {
            if disposition == Disposition::Outside {
                return Some(Hit::of_packet(id));
            }
            return Some(Hit::of_stream(id, view.mark(rule, end, facts.time, facts.inline)));
        }

        let watched = *view.watch.find(id).filter(|_| view.is_due)?;
        let is_the_packet = |floor| {
            disposition == Disposition::Appended
                && (floor, next) == (start, end)
                && is_tried_alone
                && !view.arrival.conflicts
        };
        let operations = signature.raw_operations();
        let still_lacks = watched.lacks.is_some_and(|it| !is_in(&operations[it], view, view.fresh));
        let is_match = !still_lacks
            && view.floors(rule, &watched).any(|floor| {
                let (mut evaluator, bytes) =
                    (self.evaluator(signature.variables), view.stream.since(floor));
                !is_the_packet(floor)
                    && signature.inspections.iter().all(|it| {
                        let address = Octets::of_buffer(it.buffer, facts);
                        evaluator.matches(it, address.as_deref().unwrap_or(bytes))
                    })
            });
        if !is_match {
            let refutes = |floor| rule.is_refuted_by(signature, view.stream.since(floor));
            if next >= watched.until || view.floors(rule, &watched).any(refutes) {
                view.watch.remove(id);
            } else if !still_lacks {
                // Until that content comes, only the new bytes need to be searched.
                let lacks = operations.iter().position(|it| !is_in(it, view, watched.floor));
                let watched = view.watch.find(id)?;
                (watched.lacks, watched.undecided_since) = (lacks, None);
            }
            return None;
        }
        let since = watched.undecided_since.unwrap_or(next);
        if may_wait(rule, signature, facts)
            && !view.settles
            && next < since + rule.reach.after.max(CHUNK)
        {
            let watched = view.watch.find(id)?;
            (watched.lacks, watched.undecided_since) = (None, Some(since));
            return None;
        }
        view.watch.remove(id);
        Some(Hit::of_stream(id, view.mark(rule, next, facts.time, facts.inline)))
    }
}

/// A `pass` must be in time to silence the rules that match with it.
fn may_wait(rule: &Rule, signature: &Signature, facts: &Facts<'_>) -> bool {
    rule.is_provisional && !facts.inline && signature.action != Action::Pass
}

/// Whether a content that must be there ends after an offset. Any other operation counts as there.
fn is_in(operation: &Operation, view: &StreamView<'_>, after: u64) -> bool {
    match operation {
        Operation::Content(content) if !content.negated => {
            let start = after.saturating_sub(content.bytes.len() as u64);
            find(view.stream.since(start), &content.bytes, content.nocase).is_some()
        }
        _ => true,
    }
}
