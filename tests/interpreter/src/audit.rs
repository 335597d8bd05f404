//! What audited rules and settings would do.

use std::collections::BTreeSet;

use sanitizer_abi::audit::MAX_AUDITED_MATCHES;
use sanitizer_abi::{DropReason, Operator, ProtocolClass};
use sanitizer_dataplane::Findings;
use sanitizer_policy::{Action, Normalization};

use super::Run;
use super::packet::Packet;
use super::send::clamp_sent_mss;
use super::translation::can_modulate;

impl Run<'_> {
    /// Tries the audited rules in front of the rank `decider`; with none, the default action too.
    pub(super) fn audit(&mut self, packet: &Packet, decider: Option<usize>) -> Findings {
        let (ruleset, direction, mut findings) =
            (self.ruleset, self.direction, Findings::default());
        if packet.tiny_fragment && ruleset.audit_inspects(direction, packet.class) {
            return Findings { drop: Some(DropReason::TinyFragment), ..findings };
        }
        let (scrub, operators) = (&ruleset.scrubs()[1], &mut findings.operators);
        let scrubbed = if self.arrival.sent {
            operators.extend(clamp_sent_mss(scrub, packet, &mut self.frame.clone()));
            Ok(packet.clone())
        } else {
            self.rehearse(scrub, packet, operators)
        };
        let scrubbed = match scrubbed {
            Ok(packet) => packet,
            Err(reason) => return Findings { drop: Some(reason), ..findings },
        };

        // Under audit every first fragment passes, so its later ones would follow it, but for empty ones.
        let (unsure, follows) =
            (ruleset.unsure_drops(), packet.later_fragment && !packet.transport.is_empty());
        let earlier = ruleset.audited().filter(|(rank, _)| decider.is_none_or(|end| *rank < end));
        for (rank, rule) in
            Vec::from_iter(earlier.filter(|(rank, _)| self.matches(*rank, &scrubbed)))
        {
            if follows && unsure.has_rule(rank) {
                return findings;
            }
            let drop = self.check_limit(rank, &scrubbed).err().or_else(|| match rule.action {
                Action::Drop => Some(DropReason::Rule),
                Action::Reject => Some(DropReason::Reject),
                _ => self.rehearse(&rule.normalization, packet, &mut findings.operators).err(),
            });
            findings.drop = findings.drop.or(drop);
            findings.rules.push(rank);
            if ruleset.rules[rank].ends_audit() || findings.rules.len() == MAX_AUDITED_MATCHES {
                return findings;
            }
        }
        let (drops, reason) = match packet.class {
            ProtocolClass::NonIp => (ruleset.settings.drops_non_ip(direction), DropReason::NonIp),
            _ => (ruleset.settings.drops_by_default(direction), DropReason::DefaultAction),
        };
        let is_spared = follows && unsure.has_default_action(direction);
        if decider.is_none() && drops && ruleset.audits_settings && !is_spared {
            findings.drop.get_or_insert(reason);
        }
        findings
    }

    /// What operators would make of the packet.
    fn rehearse(
        &self,
        normalization: &Normalization,
        packet: &Packet,
        acted: &mut BTreeSet<Operator>,
    ) -> Result<Packet, DropReason> {
        if packet.class == ProtocolClass::NonIp {
            return Ok(packet.clone());
        }
        let mut frame = self.frame.clone();
        let verdict = self.normalize(normalization, true, &mut frame, acted)?;
        let packet = Packet::parse(&frame)?;
        let modulates =
            normalization.has(Operator::ModulateSequence) && can_modulate(&packet, &frame);
        acted.extend(
            (modulates && verdict == super::Verdict::Passed).then_some(Operator::ModulateSequence),
        );
        Ok(packet)
    }
}
