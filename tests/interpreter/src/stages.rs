//! What is remembered of a packet, on both sides of the policy and whichever way it goes.

use sanitizer_abi::DropReason;
use sanitizer_policy::State;

use super::connection::Role;
use super::fragments::{Fragment, Verdict};
use super::packet::Packet;
use super::{Decided, Run, drop_if};

impl Run<'_> {
    /// Gives the packet its state. Returns what a fragment takes from the others of its datagram.
    pub(super) fn recognize(&mut self, packet: &Packet) -> Option<Decided> {
        let (ruleset, is_loose, notes) = (self.ruleset, self.is_loose(), &mut self.notes);
        let (connections, datagrams) = (&self.memory.connections, &self.memory.datagrams);
        let meets_rules = !self.arrival.sent || ruleset.filters_sent();
        let sent_by = if self.arrival.sent { self.arrival.interface } else { 0 };
        notes.fragment = Fragment::of(packet, &self.frame, sent_by)
            .filter(|_| meets_rules && ruleset.remembers_fragments());
        notes.overlaps = notes.fragment.is_some_and(|fragment| datagrams.overlaps(fragment));

        let follower = notes.fragment.filter(|_| packet.later_fragment && !notes.overlaps);
        let first = follower.and_then(|fragment| datagrams.verdict_of_first(fragment));
        notes.has_leeway = follower.is_some_and(|fragment| match first {
            Some(verdict) => verdict != Verdict::Dropped,
            None => datagrams.has_room_ahead(fragment, self.tick),
        });

        // An early fragment could replace the header that the rules would judge.
        let is_undercut =
            !packet.later_fragment && notes.overlaps && datagrams.had_early(notes.fragment);
        let mut inherited = is_undercut.then_some(Err(DropReason::OverlappingFragment));
        if !ruleset.tracks_connections() {
            return inherited;
        }
        let state = if packet.later_fragment {
            inherited = first.map(|verdict| {
                drop_if(verdict == Verdict::Dropped, DropReason::FirstFragmentDropped)
                    .and(Ok(verdict))
            });
            match inherited {
                Some(Ok(_)) => State::Established,
                None if !notes.overlaps => State::New,
                _ => State::Invalid,
            }
        } else {
            let (state, message) = connections.judge(packet, &self.frame, self.arrival, is_loose);
            let state = if notes.is_for_proxy && message.is_some() { State::New } else { state };
            notes.judged = message.map(|message| (message, state));
            notes.proves_source = message.is_some_and(|it| connections.proves_source(it));
            let has_socket = self.arrival.has_socket && self.arrival.forwarded_from == 0;
            match message {
                Some(message) if self.arrival.sent => {
                    connections.state_of_sent(message, state, has_socket)
                }
                _ => state,
            }
        };
        notes.state = Some(state).filter(|_| meets_rules);
        inherited
    }

    /// Takes note of what the policy has done with it.
    pub(super) fn conclude(&mut self, decided: Decided) {
        if decided == Ok(Verdict::ToJoin) {
            return;
        }
        if let Some(fragment) = self.notes.fragment {
            let verdict = decided.unwrap_or(Verdict::Dropped);
            self.memory.datagrams.remember(fragment, verdict, self.notes.took_leeway, self.tick);
        }
        if decided.is_ok() {
            self.modulate();
        }
        let Some((mut message, state)) = self.notes.judged.filter(|_| decided.is_ok()) else {
            return;
        };
        if let Role::Segment(syn) = &mut message.role
            && let Some((scale, limit)) = syn.scale.zip(self.notes.scale_limit)
            && !self.arrival.sent
        {
            syn.excess = scale.saturating_sub(limit);
        }
        let (connections, lingers) = (
            &mut self.memory.connections,
            self.ruleset.filters_sent() || self.ruleset.translates(),
        );
        connections.remember(message, state, self.tick, lingers);
        if let Some(connection) = connections.get_mut(message.flow) {
            let claim = &mut connection.claims[self.direction as usize];
            *claim = self.notes.claim.or(*claim);
            connection.translation = self.notes.translation.or(connection.translation);
        }
    }
}
