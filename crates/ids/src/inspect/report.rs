//! Turns the matches of one event into alerts and a verdict.

use sanitizer_signatures::Action;

use super::Inspector;
use crate::Alert;
use crate::alert::Details;
use crate::detector::RuleId;
use crate::facts::Facts;
use crate::flow::{Flow, Verdict};
use crate::shared::Admission;

pub struct Match {
    pub rule: RuleId,
    /// It is in bytes that a retransmission would not bring up again.
    is_in_stream: bool,
    /// It is not just the last alert over again.
    is_news: bool,
    /// A position among the parser's transactions.
    transaction: Option<usize>,
}

impl Match {
    pub fn of_packet(rule: RuleId) -> Self {
        Self { rule, is_in_stream: false, is_news: true, transaction: None }
    }

    pub fn of_stream(rule: RuleId, is_news: bool) -> Self {
        Self { is_in_stream: true, is_news, ..Self::of_packet(rule) }
    }

    pub fn of_transaction(rule: RuleId, position: usize) -> Self {
        Self { transaction: Some(position), ..Self::of_packet(rule) }
    }
}

impl Inspector<'_> {
    /// Returns whether to drop the packet.
    pub(super) fn report(&mut self, facts: &Facts<'_>, mut flow: Option<&mut Flow>) -> bool {
        if self.scratch.matches.is_empty() {
            return false;
        }
        let mut matches = std::mem::take(&mut self.scratch.matches);
        matches.sort_by_key(|found| found.rule);
        let mut drop = false;
        for found in matches.drain(..) {
            let (rule, signature) = self.detector.rule(found.rule);
            let admission = match rule.threshold {
                _ if self.detector.suppresses(signature, facts) => Admission::Silent,
                Some(threshold) => self.shared.admit(rule.key, threshold, facts, self.counters),
                None => Admission::Alert,
            };
            let (admission, action) = match admission {
                Admission::As(action) => (Admission::Alert, action),
                admission => (admission, signature.action),
            };
            let is_wanted = !signature.no_alert
                && found.is_news
                && (action != Action::Pass || signature.alerts_on_pass);
            self.counters.alerts_suppressed +=
                u64::from(is_wanted && admission != Admission::Alert);
            if admission == Admission::Ignored {
                continue;
            }
            // Between packets there is nothing to drop but the flow's future.
            let can_drop = facts.inline
                || (facts.packet.is_none() && facts.flow.is_some_and(|it| it.sends_inline));
            let blocked = action == Action::Drop && can_drop;
            drop |= blocked;
            // The data in a SYN may never be accepted, and must not exempt the connection.
            let is_early = action == Action::Pass && facts.flow.is_some_and(|it| !it.established);
            let is_lasting = rule.acts_on_flow || (found.is_in_stream && !is_early);
            if let Some(flow) = flow.as_mut().filter(|_| is_lasting) {
                if blocked && signature.action == Action::Drop {
                    flow.dropped_by = signature.sid;
                }
                flow.verdict = match action {
                    Action::Pass => Verdict::Pass,
                    Action::Drop if blocked => Verdict::Drop,
                    Action::Drop if signature.inspections.is_empty() => Verdict::WouldDrop,
                    // An attack that was not stopped is no reason to look away from its flow.
                    Action::Drop | Action::Alert | Action::Log => flow.verdict,
                };
            }
            if is_wanted && admission == Admission::Alert {
                self.alert(&found, blocked, facts, flow.as_deref());
            }
            if action == Action::Pass {
                break;
            }
        }
        self.scratch.matches = matches;
        drop
    }

    fn alert(&mut self, found: &Match, blocked: bool, facts: &Facts<'_>, flow: Option<&Flow>) {
        let parser = flow.and_then(|flow| flow.application.parser());
        let transaction = parser.and_then(|parser| match found.transaction {
            Some(position) => parser.transaction(position),
            // With only one, there is no doubt which transaction the bytes belong to.
            None => parser
                .transaction(0)
                .filter(|_| found.is_in_stream && parser.transaction(1).is_none()),
        });
        let packet = facts.packet.map(|(packet, _)| packet);
        let icmp = facts.datagram().and_then(|datagram| datagram.icmp_header());
        self.counters.alerts += 1;
        (self.sink)(&Alert {
            signature: self.detector.rule(found.rule).1,
            time: facts.time,
            source: facts.source,
            destination: facts.destination,
            protocol: facts.protocol,
            blocked,
            established_tcp: facts.flow.is_some_and(|flow| flow.verified),
            interface: packet
                .map(|it| it.interface)
                .or(flow.map(|it| &*it.interface))
                .unwrap_or_default(),
            details: Details {
                packet_number: packet.and_then(|packet| packet.number),
                origin: facts.context.origin,
                vlans: facts.context.vlans.ids(),
                has_ports: facts.has_ports,
                icmp_type_and_code: icmp.map(|header| (header[0], header[1])),
                flow: facts.flow.map(|flow| flow.summary),
                transaction,
            },
        });
    }
}
