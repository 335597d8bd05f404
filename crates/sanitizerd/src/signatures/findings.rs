//! Says when the signatures in force cannot do their job.

use ipnet::IpNet;
use sanitizer_abi::steering::Placement;
use sanitizer_indicators::NamedSet;
use sanitizer_signatures::{Action, AddressSet, Loaded, Refused, Signature, ThresholdKind, about};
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
    /// The sets that signatures name, each with the gid and sid of one.
    sets: Vec<(NamedSet, (u32, u32))>,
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
        let refused = |statement: &str, is_such: fn(&&Refused) -> bool| {
            let mut all = loaded.refused.iter().filter(is_such);
            let first = all.next()?;
            let more = match all.count() {
                0 => String::new(),
                more => format!(" (and {more} more)"),
            };
            Some(format!("{statement}: {first}{more}"))
        };
        let problems = [
            refused("a threshold or suppress line is refused, and has no effect", |it| {
                it.is_threshold
            }),
            refused("a rule is refused for its indicator list", |it| it.is_for_list()),
        ];
        let sets =
            loaded.signatures.iter().flat_map(|it| it.sets().map(|set| (set.clone(), it.id())));
        let anywhere = Findings {
            problems: problems.into_iter().flatten().collect(),
            warnings: loaded.refusal_summary().into_iter().chain(loaded.warnings()).collect(),
        };
        Self {
            anywhere,
            only_alerts,
            sets: sets.collect(),
            home_net: home_net.filter(|_| !loaded.signatures.is_empty()),
        }
    }

    pub fn findings(&self, surroundings: &Surroundings) -> Findings {
        let mut findings = self.anywhere.clone();
        findings.problems.extend(self.only_alerts.clone().filter(|_| !surroundings.can_drop));
        let mut missing = self.sets.iter().filter(|(set, _)| !set.exists()).peekable();
        if let Some((set, _)) = missing.peek() {
            let statement = format!(
                "these cannot match, since they name a set such as {set:?} that does not exist; \
                 declare it in the policy, or load a list into it"
            );
            findings.problems.extend(about(&statement, missing.map(|(_, id)| *id)));
        }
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
