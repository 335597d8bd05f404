//! Says when the signatures in force cannot do their job.

use ipnet::IpNet;
use sanitizer_abi::steering::Placement;
use sanitizer_signatures::{Action, AddressSet, Loaded, Signature, ThresholdKind, about};
use sanitizer_text::printable;

/// Where the signatures run.
#[derive(Clone, Default, PartialEq)]
pub struct Surroundings {
    /// Whether packets wait for the IDS's verdict on some interface.
    pub can_drop: bool,
    pub interfaces: Vec<Monitored>,
}

#[derive(Clone, PartialEq)]
pub struct Monitored {
    pub name: String,
    pub placement: Placement,
    pub addresses: Vec<IpNet>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Findings {
    /// What the operator has asked for and does not get.
    pub problems: Vec<String>,
    /// What any published rule set brings with it, or what may be meant.
    pub warnings: Vec<String>,
}

/// What one load needs of its surroundings, and what is amiss with it anywhere.
pub struct Needs {
    anywhere: Findings,
    /// The problem to report if no interface can drop.
    only_alerts: Option<String>,
    /// `HOME_NET`, if the user has set it and there are signatures.
    home_net: Option<AddressSet>,
}

impl Needs {
    pub fn of(loaded: &Loaded, home_net: Option<AddressSet>) -> Self {
        let drops = |signature: &&Signature| {
            let kind = loaded.thresholds.threshold(signature).map(|threshold| threshold.kind);
            signature.action == Action::Drop
                || matches!(kind, Some(ThresholdKind::RateFilter { action: Action::Drop, .. }))
        };
        let only_alerts = about(
            "no interface is inline, so `drop` only alerts; give `--ids inline` to block these",
            loaded.signatures.iter().filter(drops).map(Signature::id),
        );
        let mut lines = loaded.refused.iter().filter(|refused| refused.is_threshold);
        let refused_line = lines.next().map(|first| {
            let more = match lines.count() {
                0 => String::new(),
                more => format!(" (and {more} more)"),
            };
            format!("a threshold or suppress line is refused, and has no effect: {first}{more}")
        });
        let anywhere = Findings {
            problems: Vec::from_iter(refused_line),
            warnings: loaded.refusal_summary().into_iter().chain(loaded.warnings()).collect(),
        };
        Self { anywhere, only_alerts, home_net: home_net.filter(|_| !loaded.signatures.is_empty()) }
    }

    pub fn findings(&self, surroundings: &Surroundings) -> Findings {
        let mut findings = self.anywhere.clone();
        findings.problems.extend(self.only_alerts.clone().filter(|_| !surroundings.can_drop));
        for interface in &surroundings.interfaces {
            let outside = self.home_net.as_ref().and_then(|home| interface.outside_of(home));
            match interface.placement {
                Placement::Host => findings.problems.extend(outside),
                // An inline host may guard the networks behind it, and not itself.
                Placement::Inline => findings.warnings.extend(outside),
                Placement::Mirror | Placement::Off => {}
            }
        }
        findings
    }
}

impl Monitored {
    fn outside_of(&self, home: &AddressSet) -> Option<String> {
        let is_link_local = |prefix: &IpNet| match prefix {
            IpNet::V4(prefix) => prefix.addr().is_link_local(),
            IpNet::V6(prefix) => prefix.addr().is_unicast_link_local(),
        };
        let addresses = || self.addresses.iter().filter(|prefix| !is_link_local(prefix));
        let example = addresses().next()?.addr();
        (!addresses().any(|&prefix| home.overlaps(prefix))).then(|| {
            format!(
                "HOME_NET holds none of the addresses of {}, such as {example}, so most signatures \
                 cannot match its traffic; add them to --var HOME_NET",
                self.name
            )
        })
    }
}

impl Findings {
    /// All problems, and the warnings that `before` does not have.
    pub fn for_answer(self, before: &Self) -> impl Iterator<Item = String> {
        let is_new = |warning: &String| !before.warnings.contains(warning);
        self.problems.into_iter().chain(self.warnings.into_iter().filter(is_new))
    }

    /// Logs the findings that `before` does not have.
    pub fn log_since(&self, before: &Self) {
        let known = Vec::from_iter(before.problems.iter().chain(&before.warnings));
        for new in self.problems.iter().chain(&self.warnings).filter(|it| !known.contains(it)) {
            tracing::warn!("{}", printable(new));
        }
    }
}
