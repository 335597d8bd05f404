//! Turns the matches of one delivery or packet into alerts and a verdict.

use sanitizer_flows::decode::UDP;
use sanitizer_flows::{Flow, FlowVerdict};
use sanitizer_protocols::{Application, Transaction};
use sanitizer_signatures::{Action, Rejection, Signature, ThresholdKind};

use super::Inspector;
use crate::cross_flow::Admission;
use crate::detector::RuleId;
use crate::variables::Variables;
use crate::{Facts, Notes};

/// The most bytes of a stream that an alert shows, unless its packet has more.
const PAYLOAD_BYTES: usize = 4_096;

/// A match that is to be reported.
pub struct Match<'a> {
    pub signature: &'a Signature,
    pub facts: &'a Facts<'a>,
    /// The signature has dropped the packet.
    pub blocked: bool,
    /// The name of the interface, or empty where there is none.
    pub interface: &'a str,
    /// That of the flow, even where the signature has not counted the packet as one of its protocol.
    pub application: Option<&'a Application>,
    pub variables: Option<&'a Variables>,
    /// The end of the stream's message, if it was the stream that matched.
    pub stream: Option<&'a [u8]>,
    pub transaction: Option<&'a dyn Transaction>,
    pub notes: &'a Notes,
}

/// What the earlier stages and the signatures know of a match's flow.
#[derive(Clone, Copy, Default)]
pub struct Surroundings<'a> {
    pub application: Option<&'a Application>,
    pub variables: Option<&'a Variables>,
    /// The offset at which the sender's message began.
    pub message_start: u64,
}

/// A match, before thresholds and `pass` rules have had their say.
pub struct Hit {
    pub rule: RuleId,
    /// It is in bytes that a retransmission would not bring up again.
    is_in_stream: bool,
    /// It is not just the last alert over again.
    is_news: bool,
    /// Its id.
    transaction: Option<u64>,
    notes: Notes,
}

impl Hit {
    pub fn of_packet(rule: RuleId) -> Self {
        Self {
            rule,
            is_in_stream: false,
            is_news: true,
            transaction: None,
            notes: Notes::default(),
        }
    }

    pub fn of_stream(rule: RuleId, is_news: bool) -> Self {
        Self { is_in_stream: true, is_news, ..Self::of_packet(rule) }
    }

    pub fn of_transaction(rule: RuleId, id: u64) -> Self {
        Self { transaction: Some(id), ..Self::of_packet(rule) }
    }
}

impl Inspector<'_> {
    /// Keeps the match of the signature that was tried last, and changes all that it says.
    pub(super) fn keep(
        &mut self,
        found: Hit,
        facts: &Facts<'_>,
        mut variables: Option<&mut Variables>,
    ) {
        self.change_state(self.detector.rule(found.rule).1, facts, variables.as_deref_mut());
        self.scratch
            .matches
            .push(Hit { notes: self.scratch.effects.carry_out(variables), ..found });
    }

    /// Returns whether to drop the packet.
    pub(super) fn act(
        &mut self,
        facts: &Facts<'_>,
        mut flow: Option<&mut Flow>,
        surroundings: Surroundings<'_>,
    ) -> bool {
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
                Some(threshold) => self.cross_flow.admit(rule.key, threshold, facts, self.counters),
                None => Admission::Alert,
            };
            let rejection = match (admission, rule.threshold.map(|it| it.kind)) {
                (Admission::As(_), Some(ThresholdKind::RateFilter { rejects, .. })) => {
                    Rejection { sender: rejects, receiver: rejects }
                }
                _ => signature.rejection,
            };
            let (admission, action) = match admission {
                Admission::As(action) => (Admission::Alert, action),
                admission => (admission, signature.action),
            };
            let is_wanted = !signature.no_alert
                && found.is_news
                && !facts.packet.is_some_and(|(packet, _)| packet.is_muted)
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
            // An answer to the outer packet would be about the tunnel.
            if blocked && facts.packet.is_some_and(|(_, datagram)| datagram.context.depth == 0) {
                self.rejection.sender |= rejection.sender;
                self.rejection.receiver |= rejection.receiver;
            }
            // The data in a SYN may never be accepted, and must not exempt the connection.
            let is_early = action == Action::Pass && facts.flow.is_some_and(|it| !it.established);
            let is_lasting = rule.acts_on_flow || (found.is_in_stream && !is_early);
            if let Some(flow) = flow.as_mut().filter(|_| is_lasting) {
                if blocked && signature.action == Action::Drop {
                    flow.dropped_by = signature.sid;
                }
                flow.verdict = match action {
                    Action::Pass => FlowVerdict::Pass,
                    Action::Drop if blocked => FlowVerdict::Drop,
                    Action::Drop if signature.inspections.is_empty() => FlowVerdict::WouldDrop,
                    // An attack that was not stopped is no reason to look away from its flow.
                    Action::Drop | Action::Alert | Action::Log => flow.verdict,
                };
            }
            if let Some(flow) = &mut flow {
                flow.has_alerted |= is_wanted && admission == Admission::Alert;
                if signature.bypasses && !drop {
                    flow.bypass();
                }
            }
            if is_wanted && admission == Admission::Alert {
                self.alert(&found, blocked, facts, flow.as_deref(), surroundings);
            }
            if action == Action::Pass {
                break;
            }
        }
        self.scratch.matches = matches;
        drop
    }

    fn alert(
        &mut self,
        found: &Hit,
        blocked: bool,
        facts: &Facts<'_>,
        flow: Option<&Flow>,
        Surroundings { application, variables, message_start }: Surroundings<'_>,
    ) {
        let parsing = application.and_then(Application::parsing);
        let transaction = parsing.and_then(|parsing| match found.transaction {
            Some(id) => parsing.transaction(id),
            // With only one, there is no doubt which transaction the bytes belong to.
            None => {
                let is_of_datagram = facts.protocol == UDP
                    && !self.detector.rule(found.rule).1.applications.is_empty();
                let is_only = parsing.parser.transaction(1).is_none();
                parsing
                    .parser
                    .transaction(0)
                    .filter(|_| is_only && (found.is_in_stream || is_of_datagram))
            }
        });
        let is_in_stream = found.is_in_stream || found.transaction.is_some();
        let stream =
            flow.filter(|_| is_in_stream).and_then(|it| message_end(it, facts, message_start));
        let interface = facts.packet.map(|(packet, _)| packet.interface);
        self.counters.alerts += 1;
        (self.report)(&Match {
            signature: self.detector.rule(found.rule).1,
            facts,
            blocked,
            interface: interface.or(flow.map(|it| &*it.interface)).unwrap_or_default(),
            application,
            variables,
            stream,
            transaction,
            notes: &found.notes,
        });
    }
}

/// The last bytes of the message under way, or else of the one before, if the packet is not ahead of them.
fn message_end<'a>(flow: &'a Flow, facts: &Facts<'_>, start: u64) -> Option<&'a [u8]> {
    let stream = flow.streams().get(usize::from(flow.parties.ends[0] != facts.source))?;
    let first = stream.next().saturating_sub(PAYLOAD_BYTES.max(facts.payload().len()) as u64);
    let bytes = stream.since(if start < stream.next() { start.max(first) } else { first });
    Some(bytes).filter(|bytes| !bytes.is_empty() && bytes.ends_with(facts.payload()))
}
