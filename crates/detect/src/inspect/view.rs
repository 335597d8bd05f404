//! What one direction of a stream shows a signature, at the moment of a delivery.
//!
//! That depends on offsets, messages and triggers alone, never on how many bytes happen to be kept.
//! Else the alerts would depend on which segments the kernel has passed unseen.

use std::time::Duration;

use sanitizer_flows::{Arrival, Delivery, Disposition, Stream};

use crate::detector::{Anchor, Rule, RuleId, Scope};
use crate::matching::find;
use crate::watch::{FAR, NEAR, Watch, Watched};

pub struct StreamView<'a> {
    pub stream: &'a mut Stream,
    pub watch: &'a mut Watch,
    /// The offset of the first byte that has not been searched.
    pub fresh: u64,
    pub arrival: Arrival,
    pub settles: bool,
    /// The watched rules are to be tried.
    pub is_due: bool,
    /// How far back the rules on transactions see across messages.
    parser_window: u64,
    /// The parser knows where messages end, so an answer in the middle of one does not end it.
    pub is_framed: bool,
}

impl<'a> StreamView<'a> {
    pub fn new(
        stream: &'a mut Stream,
        watch: &'a mut Watch,
        delivery: &Delivery<'_>,
        settles: bool,
        parser_window: u64,
    ) -> Self {
        let fresh = delivery.fresh.max(stream.start());
        let is_due =
            fresh < stream.next() || delivery.packet.is_none() || (settles && watch.is_undecided());
        if fresh < stream.next() {
            watch.slide(fresh);
        }
        let arrival = delivery.arrival;
        Self { stream, watch, fresh, arrival, settles, is_due, parser_window, is_framed: false }
    }

    pub fn has_fresh_bytes(&self) -> bool {
        self.fresh < self.stream.next()
    }

    /// What a rule on transactions sees of the message under way, or with `Anchor::Fixed` nothing
    /// unless that is the whole message.
    pub fn message(&self, anchor: Anchor) -> Option<&[u8]> {
        let earliest = self.first_for_parser(self.fresh).max(self.stream.start());
        let start =
            if anchor == Anchor::None { self.watch.boundary } else { self.watch.message_start };
        (anchor != Anchor::Fixed || start >= earliest)
            .then(|| self.stream.since(start.max(earliest)))
    }

    fn first_for_parser(&self, offset: u64) -> u64 {
        self.watch.horizon(offset, FAR).min(offset.saturating_sub(self.parser_window))
    }

    /// Watches a rule whose trigger first ends at an offset, unless no match can hold it there.
    pub fn begin_watch(
        &mut self,
        id: RuleId,
        rule: &Rule,
        trigger: Option<(&[u8], bool)>,
        end: u64,
    ) {
        let (reach, next, message_start) =
            (rule.reach, self.stream.next(), self.watch.message_start);
        let ends_within = |bytes: u64| {
            trigger.is_none_or(|(trigger, nocase)| {
                let last = self.stream.since(next.saturating_sub(bytes + trigger.len() as u64));
                find(last, trigger, nocase).is_some()
            })
        };
        if reach.latest_end.is_some_and(|latest| end > message_start + latest)
            || reach.most_following.is_some_and(|most| !ends_within(most))
        {
            return;
        }

        let is_fixed = rule.anchor == Anchor::Fixed;
        let window = if is_fixed && reach.latest_end.is_some() { FAR } else { reach.window };
        let earliest = self.watch.horizon(self.fresh, window).max(self.watch.boundary);
        let floor = match rule.anchor {
            Anchor::None => reach.before.map_or(0, |it| end.saturating_sub(it)).max(earliest),
            Anchor::Skips => message_start.max(earliest),
            Anchor::Fixed if message_start < earliest && rule.scope != Scope::Transaction => return,
            Anchor::Fixed => message_start,
        };
        let until = match trigger {
            None if is_fixed => message_start + reach.after,
            // Most triggers lie so far from the segment's end that it holds all there is to know.
            Some(_) if reach.after < NEAR / 4 && !ends_within(reach.after) => next,
            _ => next + reach.after,
        };
        let watched = Watched {
            rule: id,
            floor,
            message_start: if self.is_framed { self.watch.boundary } else { message_start },
            last: next,
            until: until.min(reach.longest_message.map_or(u64::MAX, |it| message_start + it)),
            ends_with_message: rule.is_anchored(),
            is_for_parser: rule.scope == Scope::Transaction,
            lacks: None,
            undecided_since: None,
        };
        if trigger.is_some() || self.fresh < watched.until {
            let oldest = self.fresh.saturating_sub(window);
            self.watch.add(watched, if rule.is_anchored() { floor } else { oldest });
        }
    }

    /// Where a watched rule starts to read, for each of its tries.
    pub fn floors(&self, rule: &Rule, watched: &Watched) -> impl Iterator<Item = u64> + use<> {
        let (next, earliest) =
            (self.stream.next(), self.stream.start().max(self.watch.consumed(rule.key)));
        let floor = Some(watched.floor.max(earliest))
            .filter(|&floor| rule.anchor != Anchor::Fixed || floor == watched.floor);
        // What an earlier message holds must not keep a negated content from matching.
        let own_message = floor
            .filter(|&floor| rule.is_provisional && floor < watched.message_start)
            .map(|_| watched.message_start);
        own_message.into_iter().chain(floor).filter(move |&floor| floor < next)
    }

    /// Whether a rule should be tried on the packet alone, besides the stream.
    pub fn needs_lone_try(&self, rule: &Rule) -> bool {
        let Arrival { disposition, start, overlaps, conflicts } = self.arrival;
        let is_anchored = rule.scope == Scope::Anchored;
        let is_unreported = || !overlaps || self.watch.consumed(rule.key) <= start;
        match disposition {
            Disposition::Outside | Disposition::Refused => true,
            // What made the rule fail when these bytes first came may have been next to them.
            Disposition::Late => is_unreported() && (is_anchored || !rule.is_provisional),
            Disposition::Queued if self.stream.may_be_behind => is_unreported(),
            Disposition::Appended | Disposition::Queued => is_anchored && is_unreported(),
            Disposition::Repeated => is_anchored && conflicts,
        }
    }

    /// Records a match, and says whether it should be reported.
    pub fn mark(&mut self, rule: &Rule, end: u64, time: Duration, inline: bool) -> bool {
        let is_first_of_chunk = self.watch.mark(rule.key, end, self.fresh, time);
        is_first_of_chunk || inline || rule.scope != Scope::Stream || rule.threshold.is_some()
    }

    /// Ends the delivery, and lets go of the bytes that no rule can ask for any more.
    pub fn conclude(self, is_at_boundary: bool) {
        let next = self.stream.next();
        if self.settles {
            self.watch.watched.iter_mut().for_each(|watched| watched.undecided_since = None);
        }
        if is_at_boundary && self.watch.boundary < next {
            self.watch.set_boundary(next);
        }
        let first = self.watch.first_needed(next, FAR).min(self.first_for_parser(next));
        self.stream.forget_before(first);
    }
}
