//! Finds the rules on decoder events, stream events and checksums by a packet's events.

use rustc_hash::FxHashMap;
use sanitizer_signatures::{PacketEvent, Signature};

use super::RuleId;
use crate::facts::Facts;

/// Each rule is filed under the first event that it asks for.
#[derive(Default)]
pub struct EventRules(FxHashMap<PacketEvent, Vec<RuleId>>);

impl EventRules {
    /// Takes the rules that ask for an event out of `rules`.
    pub fn take_from(rules: &mut Vec<(&Signature, RuleId)>) -> Self {
        let mut index = Self::default();
        rules.retain(|(signature, id)| {
            let event = signature.packet_events().next();
            event.inspect(|event| index.0.entry(*event).or_default().push(*id)).is_none()
        });
        index
    }

    pub fn find(&self, facts: &Facts<'_>, found: &mut Vec<RuleId>) {
        let events = facts.packet.map_or(&[][..], |(packet, _)| packet.events);
        found.extend(events.iter().filter_map(|event| self.0.get(event)).flatten());
    }
}
