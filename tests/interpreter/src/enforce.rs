//! The path of a packet through its chain: scrub, first matching rule, its action.

use std::collections::BTreeSet;

use sanitizer_abi::{Direction, DropReason, Operator, ProtocolClass};
use sanitizer_policy::{Action, Normalization, Parameter, Rule, State};

use super::fragments::Verdict;
use super::ip_operators::{self, Circumstances};
use super::packet::Packet;
use super::{Decided, Demand, Run, drop_if, rules, tcp_operators};

impl<'a> Run<'a> {
    pub(super) fn enforce(&mut self, inherited: Option<Decided>) -> Decided {
        let ruleset = self.ruleset;
        if self.direction == Direction::In && self.apply(&ruleset.scrubs()[0])? == Verdict::ToJoin {
            return Ok(Verdict::ToJoin);
        }
        let packet = Packet::parse(&self.frame)?;
        if let Some(decided) = inherited {
            self.notes.audit = self.audit(&packet, Some(0));
            return decided;
        }

        self.mitigate(&packet)?;
        let first = self.classify(&packet);
        if ruleset.spares_path_mtu(self.direction, first.map(|(_, rule)| rule))
            && self.concerns_passed_flow(&packet)
        {
            self.notes.rule = None;
            return Ok(Verdict::Passed);
        }
        let Some((rank, rule)) = first else { return self.take_default_action() };
        self.check_limit(rank, &packet)?;
        if self.notes.has_leeway && ruleset.unsure_drops().has_rule(rank) {
            (self.notes.took_leeway, self.notes.rule) = (true, None);
            return Ok(Verdict::Passed);
        }
        match rule.action {
            Action::Drop => return Err(DropReason::Rule),
            Action::Reject => return self.reject(&packet),
            _ if rule.defends_with(Action::SynProxy) => self.proxy(&packet)?,
            _ => {}
        }
        Ok(match self.apply(&rule.normalization)? {
            Verdict::Passed if rule.action == Action::OffloadAfXdp => Verdict::Offloaded,
            verdict => verdict,
        })
    }

    pub(super) fn enforce_on_non_ip(&mut self, packet: &Packet) -> Decided {
        let Some((rank, rule)) = self.classify(packet) else {
            let drops = self.ruleset.settings.drops_non_ip(self.direction);
            return drop_if(drops && !self.ruleset.audits_settings, DropReason::NonIp);
        };
        self.check_limit(rank, packet)?;
        match rule.action {
            Action::Drop => Err(DropReason::Rule),
            Action::Reject => Err(DropReason::Reject),
            Action::OffloadAfXdp => Ok(Verdict::Offloaded),
            _ => Ok(Verdict::Passed),
        }
    }

    /// Whether it is a first fragment that ends inside a header which the chain looks at.
    pub(super) fn hides_header(&self, packet: &Packet) -> bool {
        packet.tiny_fragment && self.ruleset.inspects(self.direction, packet.class)
    }

    /// The first enforced rule that matches. The audited ones in front of it have their turn.
    fn classify(&mut self, packet: &Packet) -> Option<(usize, &'a Rule)> {
        let first = self.ruleset.deciding().find(|(rank, _)| self.matches(*rank, packet));
        self.notes.rule = first.map(|(rank, _)| rank);
        self.notes.audit = self.audit(packet, self.notes.rule);
        first
    }

    fn take_default_action(&mut self) -> Decided {
        let (ruleset, notes) = (self.ruleset, &mut self.notes);
        let drops = ruleset.settings.drops_by_default(self.direction) && !ruleset.audits_settings;
        notes.took_leeway =
            drops && notes.has_leeway && ruleset.unsure_drops().has_default_action(self.direction);
        // So a `syn_proxy` rule may match SYNs alone.
        let is_admitted = notes.is_proxied && notes.state == Some(State::Established);
        drop_if(drops && !notes.took_leeway && !is_admitted, DropReason::DefaultAction)
    }

    /// A proxied SYN pays its rate as it comes, and takes its seat once its client has answered.
    pub(super) fn check_limit(&mut self, rank: usize, packet: &Packet) -> Result<(), DropReason> {
        let owned = &self.ruleset.rules[rank];
        let (is_vouched_for, is_audited) = (self.notes.is_vouched_for, owned.is_audited());
        let (has_seat, reason) = if owned.rule.limits_connections() {
            let is_proxied =
                owned.rule.defends_with(Action::SynProxy) && packet.class == ProtocolClass::Tcp;
            let takes = !is_proxied || is_vouched_for || is_audited;
            (self.find_seat(owned, packet, takes), DropReason::ConnectionLimit)
        } else if is_vouched_for && !is_audited {
            return Ok(());
        } else {
            (true, DropReason::RateLimit)
        };
        let demand =
            Demand { rank, src: packet.src, is_proven: self.notes.proves_source, has_seat };
        drop_if(!(self.is_within_limit)(demand), reason).map(drop)
    }

    pub(super) fn matches(&self, rank: usize, packet: &Packet) -> bool {
        self.matches_in(rank, packet, self.notes.state)
    }

    pub(super) fn matches_in(&self, rank: usize, packet: &Packet, state: Option<State>) -> bool {
        self.ruleset.rules[rank].rule.direction() == self.direction
            && rules::matches(self.ruleset, rank, self.host, self.arrival.interface, packet, state)
    }

    /// Runs operators on the frame itself.
    fn apply(&mut self, normalization: &Normalization) -> Decided {
        let (mut frame, mut acted) = (std::mem::take(&mut self.frame), BTreeSet::new());
        let may_join = !self.arrival.cannot_reassemble;
        let result = self.normalize(normalization, may_join, &mut frame, &mut acted);
        if acted.contains(&Operator::EnforceWscale) {
            self.notes.scale_limit = Some(normalization.parameter(Parameter::WindowScaleMax) as u8);
        }
        self.frame = frame;
        self.notes.operators.extend(acted);
        result
    }

    pub(super) fn normalize(
        &self,
        normalization: &Normalization,
        may_join: bool,
        frame: &mut Vec<u8>,
        acted: &mut BTreeSet<Operator>,
    ) -> Decided {
        let circumstances =
            Circumstances { arrival: self.arrival, overlaps: self.notes.overlaps, may_join };
        let verdict = ip_operators::run(normalization, circumstances, frame, acted)?;
        if verdict == Verdict::Passed {
            tcp_operators::run(normalization, frame, acted)?;
        }
        Ok(verdict)
    }
}
