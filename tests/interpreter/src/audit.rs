//! What audited rules and settings would do.

use sanitizer_abi::DropReason;
use sanitizer_abi::audit::MAX_AUDITED_MATCHES;
use sanitizer_dataplane::Findings;
use sanitizer_policy::Action;

use super::Run;
use super::packet::Packet;

impl Run<'_> {
    /// Tries the audited rules in front of the rank `decider`; with none, the default action too.
    pub(super) fn audit(&mut self, packet: &Packet, decider: Option<usize>) -> Findings {
        let (ruleset, mut findings) = (self.ruleset, Findings::default());
        if packet.tiny_fragment && ruleset.audit_inspects(packet.class) {
            return Findings { drop: Some(DropReason::TinyFragment), ..findings };
        }
        let mut frame = self.frame.clone();
        let scrubbed = self.normalize(&ruleset.scrubs()[1], &mut frame, &mut findings.operators);
        let packet = match scrubbed.and_then(|()| Packet::parse(&frame)) {
            Ok(packet) => packet,
            Err(reason) => return Findings { drop: Some(reason), ..findings },
        };

        // Under audit every first fragment passes, so its later ones would follow it.
        let unsure = ruleset.unsure_drops();
        let earlier = ruleset.audited().filter(|(rank, _)| decider.is_none_or(|end| *rank < end));
        for (rank, rule) in Vec::from_iter(earlier.filter(|(rank, _)| self.matches(*rank, &packet)))
        {
            if packet.later_fragment && unsure.has_rule(rank) {
                return findings;
            }
            let (mut frame, operators) = (self.frame.clone(), &mut findings.operators);
            let drop = match rule.action {
                _ if self.exceeds_limit(rank, &packet) => Some(DropReason::RateLimit),
                Action::Drop => Some(DropReason::Rule),
                _ => self.normalize(&rule.normalization, &mut frame, operators).err(),
            };
            findings.drop = findings.drop.or(drop);
            findings.rules.push(rank);
            if ruleset.rules[rank].ends_audit() || findings.rules.len() == MAX_AUDITED_MATCHES {
                return findings;
            }
        }
        let drops = ruleset.audits_settings && ruleset.settings.drops_by_default();
        if decider.is_none() && drops && !(packet.later_fragment && unsure.has_default_action()) {
            findings.drop.get_or_insert(DropReason::DefaultAction);
        }
        findings
    }
}
