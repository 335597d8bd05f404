//! Tries the signatures on what a protocol's parser has found.
//!
//! A rule becomes *pending* for one direction of a transaction when its pattern turns up, and is
//! tried at each revision until it has matched, or no longer can.

use sanitizer_protocols::{File, Parsing, Readiness, Transaction, Transfer};
use sanitizer_signatures::{AppCondition, Buffer, Direction, Inspection, Signature};

use super::Inspector;
use super::lack::Lack;
use super::report::Hit;
use super::view::StreamView;
use crate::detector::{ApplicationRules, Rule, RuleId};
use crate::facts::Facts;
use crate::matching::{
    Octets, fits_endpoints, fits_flow, fits_packet, has_size, header_buffer, holds_for, transform,
};
use crate::review::{Pending, Review};
use crate::variables::Variables;

/// Each try reads a buffer from its start. A rule that has read so many bytes of one message is from
/// then on tried only when the number of changes has doubled, and at the end.
const EFFORT_LIMIT: u32 = 16 << 20;

/// From so many on, a rule is not tried while it [lacks](Lack) a content.
const THRIFT_BYTES: u32 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Attempt {
    Matched,
    Later,
    Never,
}

/// One direction of one transaction.
#[derive(Clone, Copy)]
struct Subject<'a> {
    transaction: &'a dyn Transaction,
    direction: Direction,
    facts: &'a Facts<'a>,
    view: Option<&'a StreamView<'a>>,
    sees_payload: bool,
    /// The only one of its files that is seen.
    file: Option<usize>,
}

impl<'a> Subject<'a> {
    fn values(self, buffer: Buffer, from: usize) -> impl Iterator<Item = &'a [u8]> {
        let Self { transaction, direction, file, .. } = self;
        let file = file.filter(|_| File::BUFFERS.contains(&buffer));
        (from..).map_while(move |position| match file {
            Some(file) => transaction.of_file(buffer, direction, file, position),
            None => transaction.buffer(buffer, direction, position),
        })
    }
}

impl Inspector<'_> {
    /// Returns whether a rule has changed what some rule on the raw payload requires.
    pub(super) fn match_transactions(
        &mut self,
        facts: &Facts<'_>,
        parsing: &Parsing,
        reviews: &mut Vec<Review>,
        variables: &mut Variables,
        view: Option<&StreamView<'_>>,
    ) -> bool {
        let Some(direction) = facts.direction().filter(|_| !reviews.is_empty()) else {
            return false;
        };
        let (skips, mut wakes_others) = (parsing.parser.skippable(direction) > 0, false);
        let rules = self.detector.application_rules(parsing.protocol, direction);
        reviews.retain_mut(|review| {
            let Some(transaction) = parsing.transaction(review.transaction) else { return false };
            let sees_payload = !review.is_past_payload;
            let subject = Subject { transaction, direction, facts, view, sees_payload, file: None };
            wakes_others |= self.match_message(rules, subject, review, variables);
            review.is_past_payload |= skips || transaction.has_ended(direction);
            !transaction.is_complete(direction)
        });
        // An idle connection holds no memory.
        if reviews.is_empty() {
            *reviews = Vec::new();
        }
        wakes_others
    }

    /// Tries the rules on one message. Returns as [`Self::match_transactions`] does.
    fn match_message(
        &mut self,
        rules: &ApplicationRules,
        subject: Subject<'_>,
        review: &mut Review,
        variables: &mut Variables,
    ) -> bool {
        let Subject { transaction, direction, facts, view, .. } = subject;
        let (revision, is_complete) =
            (transaction.revision(direction), transaction.is_complete(direction));
        let has_changed = revision != review.revision || is_complete;
        let is_worth_a_retry = has_changed && self.search_buffers(rules, subject, review);
        let has_ended = transaction.has_ended(direction);
        let has_news = is_worth_a_retry || is_complete || (has_changed && has_ended);
        review.changes = review.changes.saturating_add(has_changed.into());
        let is_milestone = has_ended || (has_changed && review.changes.is_power_of_two());
        (review.revision, variables.transaction) = (revision, review.transaction);
        for index in 0..self.scratch.transaction_candidates.len() {
            self.nominate(self.scratch.transaction_candidates[index], facts, review);
        }
        let (has_fresh_bytes, mut wakes_others) =
            (view.is_some_and(StreamView::has_fresh_bytes), false);
        review.pending.retain_mut(|pending| {
            if pending.effort > EFFORT_LIMIT && !is_milestone {
                pending.is_new = true;
                return true;
            }
            let is_new = std::mem::take(&mut pending.is_new);
            if !(has_news || is_new || (has_fresh_bytes && pending.lacks_payload)) {
                return true;
            }
            let attempt = self.attempt(pending, subject, variables);
            if attempt == Attempt::Matched {
                let (rule, _) = self.detector.rule(pending.rule);
                self.keep(
                    Hit::of_transaction(pending.rule, review.transaction),
                    facts,
                    Some(variables),
                );
                review.matched.push(rule.key);
                wakes_others |= rule.wakes_others;
            }
            // What a later message does to a flow bit is no reason to match this one.
            let (_, signature) = self.detector.rule(pending.rule);
            attempt == Attempt::Later && (!has_ended || !signature.app_conditions.is_empty())
        });
        wakes_others
    }

    /// Nominates the rules whose pattern is in the new parts of the buffers. Returns whether the
    /// rules that were pending before should be tried again.
    fn search_buffers(
        &mut self,
        rules: &ApplicationRules,
        subject: Subject<'_>,
        review: &mut Review,
    ) -> bool {
        let (mut has_grown_a_little, mut has_changed_much) = (false, false);
        for (place, (buffer, groups)) in rules.buffers.iter().enumerate() {
            let (buffer, bit) = (*buffer, 1 << place);
            if review.searched & bit != 0 {
                continue;
            }
            let readiness = subject.transaction.readiness(buffer, subject.direction);
            if readiness == Readiness::Pending {
                continue;
            }
            let earlier = review.grown.iter().position(|grown| grown.0 == buffer);
            let (_, first, mut known) =
                earlier.map_or((buffer, 0, 0), |it| review.grown.swap_remove(it));
            let mut values = subject.values(buffer, first).zip(first..).peekable();
            while let Some((value, position)) = values.next() {
                let is_growing = readiness == Readiness::Growing && values.peek().is_none();
                // Going over a long body again each time that it has doubled takes linear time.
                let is_little =
                    is_growing && known > 0 && known.leading_zeros() == value.len().leading_zeros();
                has_grown_a_little |= is_little;
                has_changed_much |= !is_little;
                for group in groups.iter().filter(|group| group.transforms.is_empty() || !is_little)
                {
                    let known = if group.transforms.is_empty() { known } else { 0 };
                    let value = transform(value, &group.transforms, &self.detector.regexes);
                    group.matcher.search(&value, known, &mut self.scratch.hits);
                    group.matcher.search_places(&value, known, &mut self.scratch.hits);
                }
                if is_growing {
                    review.grown.push((buffer, position, value.len()));
                }
                known = 0;
            }
            if readiness == Readiness::Final {
                review.searched |= bit;
            }
        }
        while let Some(hit) = self.scratch.hits.found.pop() {
            self.nominate(hit.rule, subject.facts, review);
        }
        if review.revision == 0 {
            rules.patternless.iter().for_each(|&id| self.nominate(id, subject.facts, review));
        }
        has_changed_much || !has_grown_a_little || subject.facts.inline
    }

    fn nominate(&self, id: RuleId, facts: &Facts<'_>, review: &mut Review) {
        let (rule, signature) = self.detector.rule(id);
        let spoken = facts.recognition().protocol();
        if !spoken.is_some_and(|it| signature.applications.contains(it))
            || review.matched.contains(&rule.key)
            || !fits_endpoints(rule, signature, facts)
        {
            return;
        }
        match review.pending.binary_search_by_key(&id, |pending| pending.rule) {
            Ok(place) => review.pending[place].is_new = true,
            Err(place) => {
                let pending = Pending {
                    rule: id,
                    is_new: true,
                    lacks_payload: rule.has_payload,
                    effort: 0,
                    lack: None,
                };
                review.pending.insert(place, pending);
            }
        }
    }

    fn attempt(
        &mut self,
        pending: &mut Pending,
        subject: Subject<'_>,
        variables: &Variables,
    ) -> Attempt {
        let (rule, signature) = self.detector.rule(pending.rule);
        let Subject { transaction, direction, facts, .. } = subject;
        let satisfies = |condition| holds_for(condition, transaction, direction, facts.time);
        if !fits_flow(rule, signature, facts, subject.view.is_some())
            || !fits_packet(signature, facts)
            || !self.state_allows(signature, facts, Some(variables))
            || !signature.app_conditions.iter().all(satisfies)
        {
            return Attempt::Later;
        }
        if pending.effort > THRIFT_BYTES && !pending.lacks_payload {
            let lack =
                pending.lack.take().and_then(|it| it.renewed(signature, transaction, direction));
            pending.lack =
                lack.or_else(|| Lack::find(signature, transaction, direction)).map(Box::new);
            if pending.lack.is_some() {
                return Attempt::Later;
            }
        }
        let attempt = match transaction.of_file(Buffer::FILE_NAME, direction, 1, 0) {
            Some(_) if relates_parts_of_a_file(signature) => self.try_each_file(pending, subject),
            _ => self.try_buffers(pending, subject),
        };
        // A match in the raw stream is noted now, since its bytes may be gone when the buffers are ready.
        if attempt == Attempt::Later
            && pending.lacks_payload
            && !rule.is_provisional
            && signature.variables == 0
        {
            let mut evaluator = self.evaluator(0);
            let mut raw = signature.inspections.iter().filter(|it| it.buffer == Buffer::PAYLOAD);
            pending.lacks_payload = !raw.all(|inspection| {
                payloads(rule, subject).any(|payload| evaluator.matches(inspection, payload))
            });
        }
        attempt
    }

    /// The name, the size and the contents that a rule asks for must be those of one file.
    fn try_each_file(&mut self, pending: &mut Pending, subject: Subject<'_>) -> Attempt {
        let (Subject { transaction, direction, .. }, (_, signature)) =
            (subject, self.detector.rule(pending.rule));
        let mut best =
            if transaction.has_ended(direction) { Attempt::Never } else { Attempt::Later };
        for (place, Transfer { file, .. }) in
            (0..).map_while(|it| transaction.file(direction, it)).enumerate()
        {
            let fits =
                |it: &_| !matches!(*it, AppCondition::FileSize(sizes, _) if !has_size(file, sizes));
            if best != Attempt::Matched && signature.app_conditions.iter().all(fits) {
                best =
                    best.min(self.try_buffers(pending, Subject { file: Some(place), ..subject }));
            }
        }
        best
    }

    fn try_buffers(&mut self, pending: &mut Pending, subject: Subject<'_>) -> Attempt {
        let ((rule, signature), skips_payload) =
            (self.detector.rule(pending.rule), !pending.lacks_payload);
        let mut evaluator = self.evaluator(signature.variables);
        let mut attempt = |inspection: &Inspection| {
            let direction = inspection.direction.unwrap_or(subject.direction);
            evaluator.is_little_endian =
                inspection.buffer.is_parsed && subject.transaction.is_little_endian(direction);
            let mut matches = |value: &[u8]| {
                pending.effort = pending.effort.saturating_add(value.len() as u32);
                evaluator.matches(inspection, value)
            };
            let (is_match, is_final) = match inspection.buffer {
                Buffer::PAYLOAD => (skips_payload || payloads(rule, subject).any(matches), false),
                address if address.is_address() => {
                    (Octets::of_buffer(address, subject.facts).is_some_and(|it| matches(&it)), true)
                }
                header if !header.is_parsed => {
                    let header = subject.facts.datagram().and_then(|it| header_buffer(header, it));
                    (header.is_some_and(matches), false)
                }
                buffer => {
                    let readiness = subject.transaction.readiness(buffer, direction);
                    let mut values = Subject { direction, ..subject }.values(buffer, 0).peekable();
                    let is_match = match readiness {
                        Readiness::Pending => false,
                        Readiness::Final if values.peek().is_none() => inspection.accepts_absence(),
                        _ => values.any(&mut matches),
                    };
                    (is_match, readiness == Readiness::Final)
                }
            };
            match (is_match, is_final) {
                (true, _) => Attempt::Matched,
                (false, true) => Attempt::Never,
                (false, false) => Attempt::Later,
            }
        };
        let mut attempts = signature.inspections.iter().map(&mut attempt);
        attempts.find(|&attempt| attempt != Attempt::Matched).unwrap_or(Attempt::Matched)
    }
}

fn relates_parts_of_a_file(signature: &Signature) -> bool {
    let buffers = signature.inspections.iter().filter(|it| File::BUFFERS.contains(&it.buffer));
    let sizes =
        signature.app_conditions.iter().filter(|it| matches!(it, AppCondition::FileSize(..)));
    !signature.is_two_way && buffers.count() + sizes.count() > 1
}

/// The raw bytes that a rule on a transaction may search: the message, and the packet alone.
fn payloads<'a>(rule: &Rule, subject: Subject<'a>) -> impl Iterator<Item = &'a [u8]> {
    let message = subject.view.and_then(|view| view.message(rule.anchor));
    let packet = subject.facts.payload();
    let is_tried_alone =
        message.is_none_or(|message| rule.is_anchored() && message.len() != packet.len());
    let both = message.into_iter().chain(is_tried_alone.then_some(packet));
    both.filter(move |bytes| subject.sees_payload && !bytes.is_empty())
}
