//! A rule against a flood, for as long as that lasts.

use std::sync::Arc;

use sanitizer_abi::named_enum;
use sanitizer_policy::{Action, Limit, Per, Rule, Unit};

use super::matcher::Matcher;
use super::period::Service;
use super::search::{Finding, Remedy};

/// For how many seconds a rule stays after its flood; longer if that has come back before.
pub const HOLD: f64 = 10.0;

named_enum! {
    enum MeasureState {
        Suggested = "suggested",
        Enforced = "enforced",
        /// An operator has said that its traffic is no flood.
        Dismissed = "dismissed",
    }
}

pub struct Measure {
    /// Its description has the evidence.
    pub rule: Arc<Rule>,
    pub state: MeasureState,
    /// In seconds.
    pub age: f64,
    /// What it matches now.
    pub packets_per_second: f64,
    /// The share of its service's usual packets that it would hit, if that is known.
    pub usual_share: Option<f64>,
    pub(super) service: Option<Service>,
    pub(super) matcher: Matcher,
    /// What it matched when it was made.
    pub(super) first_rate: f64,
    /// An operator has chosen its state.
    pub(super) is_settled: bool,
    /// For how many seconds its flood has been over, and after how many it is withdrawn.
    pub(super) quiet: f64,
    pub(super) hold: f64,
}

impl Measure {
    pub(super) fn of_rule(rule: Arc<Rule>, state: MeasureState) -> Self {
        Self {
            matcher: Matcher::new(&rule.matches),
            rule,
            state,
            age: 0.0,
            first_rate: f64::INFINITY,
            packets_per_second: 0.0,
            usual_share: None,
            service: None,
            is_settled: false,
            quiet: 0.0,
            hold: HOLD,
        }
    }

    pub(super) fn new(name: String, service: Service, usual_rate: f64, finding: Finding) -> Self {
        let Finding { matches, remedy, packets_per_second, sources, usual_share } = finding;
        let (action, limit, upshot) = match remedy {
            Remedy::Drop => (Action::Drop, None, "usual traffic does not look like this"),
            Remedy::Challenge => (Action::SynProxy, None, "few of these handshakes are completed"),
            Remedy::Limit { rate, is_per_source } => {
                let per = is_per_source.then_some(Per::Src);
                let limit = Limit {
                    unit: Unit::Packets,
                    rate,
                    burst: None,
                    per,
                    ipv4_prefix: None,
                    ipv6_prefix: None,
                    ban: None,
                };
                (
                    Action::Pass,
                    Some(Box::new(limit)),
                    "nothing tells them from usual traffic, so the service is limited",
                )
            }
        };
        let from =
            if sources == 1 { "one source".into() } else { format!("{sources} or more sources") };
        let description = format!(
            "{packets_per_second:.0} packets a second to {service} from {from}, where {usual_rate:.0} are usual; {upshot}"
        );
        let rule = Rule { name, description, limit, ..Rule::new(matches, action) };
        let measure = Self::of_rule(Arc::new(rule), MeasureState::Suggested);
        Self {
            packets_per_second,
            first_rate: packets_per_second,
            usual_share: Some(usual_share),
            service: Some(service),
            ..measure
        }
    }

    /// Whether good packets are lost to it along with the flood.
    pub fn is_limit(&self) -> bool {
        self.rule.limit.is_some()
    }

    /// Whether its packets need no other rule. Under a limit, a better one may yet be found.
    pub(super) fn settles_its_packets(&self) -> bool {
        !self.is_limit() || self.state == MeasureState::Dismissed
    }

    /// Rules are tried in this order.
    pub(super) fn order(&self) -> (bool, bool, bool) {
        let is_per_source = self.rule.limit.as_ref().is_some_and(|limit| limit.is_per_source());
        (is_per_source, self.is_limit(), self.rule.action != Action::Drop)
    }

    /// The packets a second from which on its flood still goes on.
    pub(super) fn least_rate(&self, flood_rate: f64) -> f64 {
        match (&self.rule.limit, self.rule.action) {
            (Some(limit), _) => limit.rate,
            (None, Action::Drop) => flood_rate.min(self.first_rate) / 4.0,
            (None, _) => flood_rate / 5.0,
        }
    }
}
