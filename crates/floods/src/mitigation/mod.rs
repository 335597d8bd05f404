//! Learns what is usual for each service, and finds rules against what leaves that.
//!
//! The kernel marks the packets that may be part of a flood as *suspects*: all but those of proven
//! connections, the answers to the host's own, and those from `never_ban`. Only these are counted
//! here, and only these meet the rules.

mod baseline;
mod matcher;
mod measure;
mod period;
mod search;
mod traits;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use sanitizer_abi::samples::{SUSPICION_MATCHED, SUSPICION_SUSPECT};
use sanitizer_policy::sets::Set;
use sanitizer_policy::{
    Action, Address, DropReason, MITIGATION_OWNER, Match, Mitigation, MitigationMode, NumberField,
    Policy, Rule, State,
};

use crate::sample::Sample;
use baseline::Baseline;
use matcher::USUAL_SOURCES;
use measure::HOLD;
pub use measure::{Measure, MeasureState};
use period::{Period, Service, Suspect, TCP, UDP, packets};
use search::{LEAST_PART, Search};

/// How often [`Mitigator::end_period`] is to be called.
pub const PERIOD: Duration = Duration::from_millis(500);

/// For so many seconds from the start, all is usual but TCP that leads to no connection.
const LEARNING: f64 = 5.0;
/// For how many seconds a flood must last: the first, and one beside others that have rules.
const FIRST_PATIENCE: f64 = 1.9;
const PATIENCE: f64 = 0.9;
/// One that is so many times the least need last only half as long.
const STRONG: f64 = 4.0;
/// A period is learned from only if this many behind it are calm too. Rules are sought in as many.
const RECENT_PERIODS: usize = 2;
/// And so many, if it has twice the usual and this many packets a second more. That may be a flood's start.
const PROBATION_PERIODS: usize = 12;
const LEAST_RISE: f64 = 20.0;
/// By how much it may have grown meanwhile.
const SWELLING: f64 = 1.25;
const MAX_MEASURES: usize = 32;
/// A rule that is needed again within this many seconds is held twice as long, up to that.
const MAX_HOLD: f64 = 320.0;
const MAX_SERVED: usize = 4096;

/// What the daemon knows of the host.
#[derive(Clone, Default)]
pub struct Circumstances {
    pub addresses: HashSet<IpAddr>,
    pub gateways: Vec<IpAddr>,
    /// Each with its protocol.
    pub open_ports: BTreeSet<(u8, u16)>,
    /// Whether the SYN proxy can work.
    pub can_challenge: bool,
}

pub struct Mitigator {
    pub settings: Mitigation,
    pub circumstances: Circumstances,
    baseline: Baseline,
    /// The hosts behind, known by the connections that they have.
    served: HashSet<IpAddr>,
    current: Period,
    /// The latest first, each with whether it and all later ones were calm.
    recent: VecDeque<(Period, bool)>,
    /// The seconds of flood, with those of a strong one twice, less a quarter of those of calm.
    alarm: f64,
    measures: Vec<Measure>,
    /// Rules of late, each with its hold and the seconds since it was withdrawn.
    withdrawn: Vec<(Match, f64, f64)>,
    /// The set of usual sources, as of the last new rule.
    spared: Option<Arc<Set>>,
    serial: u64,
    random: StdRng,
}

impl Mitigator {
    /// Goes on with the rules of `in_force`, if that is an automatic policy.
    pub fn new(settings: Mitigation, in_force: &Policy, seed: u64) -> Self {
        let rules = in_force.rules.iter().filter(|_| in_force.automatic);
        let is_settled = settings.mode == MitigationMode::Suggest;
        let adopt = |rule: &Arc<Rule>| Measure {
            is_settled,
            ..Measure::of_rule(rule.clone(), MeasureState::Enforced)
        };
        Self {
            settings,
            circumstances: Circumstances::default(),
            baseline: Baseline::default(),
            served: HashSet::new(),
            current: Period::default(),
            recent: VecDeque::new(),
            alarm: 0.0,
            serial: rules
                .clone()
                .filter_map(|it| it.name.strip_prefix("flood-")?.parse().ok())
                .max()
                .unwrap_or(0),
            measures: rules.map(adopt).collect(),
            withdrawn: Vec::new(),
            spared: in_force.sets.get(USUAL_SOURCES).cloned(),
            random: StdRng::seed_from_u64(seed),
        }
    }

    pub fn is_learning(&self) -> bool {
        self.baseline.seconds < LEARNING
    }

    /// What the policy drops by itself is no flood, unless that is by a limit which good packets share.
    pub fn add(&mut self, sample: &Sample, payload: &[u8]) {
        let is_suspect = sample.suspicion & SUSPICION_SUSPECT != 0;
        let is_shared =
            matches!(sample.drop_reason, Some(DropReason::RateLimit | DropReason::ConnectionLimit));
        if sample.drop_reason.is_some()
            && !(is_suspect && (is_shared || sample.suspicion & SUSPICION_MATCHED != 0))
        {
            return;
        }
        if !self.circumstances.addresses.contains(&sample.dst) && !self.served.contains(&sample.dst)
        {
            if sample.state() != State::Established || sample.fragment().is_some() {
                return;
            }
            if self.served.len() >= MAX_SERVED {
                self.served.clear();
            }
            self.served.insert(sample.dst);
        }
        let (service, is_stranger) =
            (self.baseline.service_of(sample), !self.baseline.sources.contains_key(&sample.src));
        self.current.add(service, sample, payload, is_stranger, &mut self.random);
    }

    /// Draws the conclusions from the samples since the last call, which took this long.
    pub fn end_period(&mut self, length: Duration) {
        let period = Period { seconds: length.as_secs_f64(), ..std::mem::take(&mut self.current) };
        self.follow_measures(&period);
        let raised = self.raised_services(&period);
        let is_flood = |excess: fn(&Excess) -> f64| {
            raised.values().map(excess).sum::<f64>() >= self.flood_rate()
        };
        let (is_alarming, is_calm) = (is_flood(|it| it.all), !is_flood(|it| it.unanswered));
        let pace = match is_alarming {
            true if is_flood(|it| it.all / STRONG) => 2.0,
            true => 1.0,
            false => -0.25,
        };
        self.alarm = (self.alarm + period.seconds * pace).clamp(0.0, FIRST_PATIENCE);
        self.recent.push_front((period, is_calm));
        self.recent.iter_mut().for_each(|(_, was_calm)| *was_calm &= is_calm);

        if is_alarming
            && self.alarm >= if self.measures.is_empty() { FIRST_PATIENCE } else { PATIENCE }
        {
            self.seek_rules(raised.into_keys());
        }
        self.learn_from_recent();
        let state = match self.settings.mode {
            MitigationMode::Suggest => MeasureState::Suggested,
            MitigationMode::Enforce => MeasureState::Enforced,
        };
        self.measures.iter_mut().filter(|it| !it.is_settled).for_each(|it| it.state = state);
    }

    /// In the order in which they are tried.
    pub fn measures(&self) -> &[Measure] {
        &self.measures
    }

    /// Takes an operator's word for a rule.
    pub fn settle(&mut self, name: &str, state: MeasureState) {
        for measure in self.measures.iter_mut().filter(|it| it.rule.name == name) {
            (measure.state, measure.is_settled) = (state, true);
            measure.hold = if state == MeasureState::Dismissed { MAX_HOLD } else { HOLD };
        }
    }

    /// The rules that are to be in force.
    pub fn policy(&self) -> Policy {
        let enforced = self.measures.iter().filter(|it| it.state == MeasureState::Enforced);
        let rules = Vec::from_iter(enforced.map(|it| it.rule.clone()));
        let spared =
            self.spared.clone().filter(|_| rules.iter().any(|rule| rule.uses_set(USUAL_SOURCES)));
        let sets = spared.into_iter().map(|set| (USUAL_SOURCES.into(), set)).collect();
        Policy { automatic: !rules.is_empty(), rules, sets, ..Policy::empty(MITIGATION_OWNER) }
    }

    fn flood_rate(&self) -> f64 {
        self.settings.flood_rate().into()
    }

    /// Measures what each rule matches, and withdraws those whose flood is over.
    fn follow_measures(&mut self, period: &Period) {
        let mut left = Vec::from_iter(period.services.values().flat_map(|heard| &heard.suspects));
        let flood_rate = self.flood_rate();
        for measure in &mut self.measures {
            let own = Vec::from_iter(left.extract_if(.., |it| measure.matcher.matches(it)));
            let is_reached = |service: &Service| {
                measure.rule.action == Action::SynProxy
                    && service.port.is_none_or(|port| {
                        measure.rule.matches.allows(NumberField::DstPort, port.into())
                    })
            };
            let real = period
                .services
                .iter()
                .filter(|it| is_reached(it.0))
                .map(|(_, heard)| heard.completions);
            let flood = (packets(&own) - real.sum::<f64>()) / period.seconds;
            measure.quiet = if flood >= measure.least_rate(flood_rate) {
                0.0
            } else {
                measure.quiet + period.seconds
            };
            measure.packets_per_second = packets(&own) / period.seconds;
            measure.age += period.seconds;
        }
        self.withdrawn.iter_mut().for_each(|(.., age)| *age += period.seconds);
        self.withdrawn.retain(|(.., age)| *age < MAX_HOLD);
        let over = self.measures.extract_if(.., |it| it.quiet >= it.hold);
        self.withdrawn.extend(over.map(|it| (it.rule.matches.clone(), it.hold, 0.0)));
    }

    /// A service's suspects that no rule has dealt with.
    fn unsettled<'a>(&self, period: &'a Period, service: Service) -> Vec<&'a Suspect> {
        let is_settled = |suspect| {
            self.measures.iter().any(|it| it.settles_its_packets() && it.matcher.matches(suspect))
        };
        let all = period.services.get(&service).into_iter().flat_map(|heard| &heard.suspects);
        all.filter(|suspect| !is_settled(suspect)).collect()
    }

    /// The suspects a second that are no cause for alarm. A real client's SYN is none.
    fn calm_rate(&self, period: &Period, service: Service) -> f64 {
        let handshakes =
            period.services.get(&service).map_or(0.0, |heard| heard.handshakes(service));
        self.baseline.peak(service) + handshakes / period.seconds
    }

    /// A rise waits, and is learned only if it has neither become a flood nor gone on swelling.
    fn learn_from_recent(&mut self) {
        while self.recent.len() > RECENT_PERIODS {
            let oldest = || self.recent.iter().rev().take(RECENT_PERIODS).map(|(period, _)| period);
            let rate = |period: &Period, service| {
                packets(&self.unsettled(period, service)) / period.seconds
            };
            let has_risen = |&(period, service): &(&Period, Service)| {
                rate(period, service) >= 2.0 * self.calm_rate(period, service) + LEAST_RISE
            };
            let heard =
                oldest().flat_map(|period| period.services.keys().map(move |&it| (period, it)));
            let rises = heard.filter(has_risen).map(|(_, service)| service);
            let risen = Vec::from_iter(rises.filter(|_| !self.is_learning()));
            if !risen.is_empty() && self.recent.len() <= PROBATION_PERIODS {
                return;
            }
            let swells = risen.into_iter().any(|service| {
                let now: f64 =
                    self.recent.iter().take(RECENT_PERIODS).map(|(it, _)| rate(it, service)).sum();
                now > SWELLING * oldest().map(|it| rate(it, service)).sum::<f64>()
            });
            self.recent
                .pop_back()
                .filter(|it| it.1 && !swells)
                .inspect(|(period, _)| self.learn(period));
        }
    }

    /// The services that get twice what is usual, or more.
    fn raised_services(&self, period: &Period) -> BTreeMap<Service, Excess> {
        let excess = |&service: &Service| {
            let (suspects, calm) =
                (self.unsettled(period, service), self.calm_rate(period, service));
            let rate = packets(&suspects) / period.seconds;
            let is_raised = rate >= 2.0 * calm && rate - calm >= self.flood_rate() / 10.0;
            (is_raised && (service.protocol == TCP || !self.is_learning())).then(|| {
                let unanswered =
                    packets(suspects.iter().filter(|it| !it.is_of_conversation())) / period.seconds;
                (service, Excess { all: rate - calm, unanswered: (unanswered - calm).max(0.0) })
            })
        };
        period.services.keys().filter_map(excess).collect()
    }

    fn seek_rules(&mut self, services: impl Iterator<Item = Service>) {
        let gateways = self.circumstances.gateways.iter();
        let usual_sources = BTreeSet::from_iter(self.baseline.sources.keys().copied());
        let unblockable = BTreeSet::from_iter(usual_sources.iter().chain(gateways).copied());
        let mut found = Vec::new();
        for service in services {
            let periods = self.recent.iter().take(RECENT_PERIODS).map(|(period, _)| period);
            let calm_rate = self.calm_rate(&self.recent[0].0, service);
            let search = Search {
                least_part: LEAST_PART * self.flood_rate(),
                service,
                baseline: &self.baseline,
                usual_sources: &unblockable,
                seconds: periods.clone().map(|period| period.seconds).sum(),
                flood_rate: self.flood_rate(),
                calm_rate,
                circumstances: &self.circumstances,
                keeps_changing: self
                    .measures
                    .iter()
                    .filter(|it| it.service == Some(service) && it.quiet > 0.0)
                    .count()
                    >= 2,
            };
            let suspects = periods.flat_map(|period| self.unsettled(period, service)).collect();
            found.extend(search.run(suspects).into_iter().map(|it| (service, calm_rate, it)));
        }
        found.retain(|(.., new)| self.measures.iter().all(|it| it.rule.matches != new.matches));
        for (service, usual_rate, finding) in found {
            let earlier = self.withdrawn.iter().rfind(|(matches, ..)| *matches == finding.matches);
            let hold = earlier.map_or(HOLD, |(_, hold, _)| (2.0 * hold).min(MAX_HOLD));
            self.serial += 1;
            self.add_measure(Measure {
                hold,
                ..Measure::new(format!("flood-{}", self.serial), service, usual_rate, finding)
            });
            let entries = Some(usual_sources.iter().copied().map(Address::One).collect());
            (self.spared, self.alarm) = (Some(Arc::new(Set { entries, ..Set::default() })), 0.0);
        }
    }

    /// With no room left, it takes the place of the one that matches least.
    fn add_measure(&mut self, new: Measure) {
        if self.measures.len() >= MAX_MEASURES {
            let rate = |index: &usize| self.measures[*index].packets_per_second as u64;
            self.measures.remove((0..self.measures.len()).min_by_key(rate).unwrap_or(0));
        }
        self.measures.push(new);
        self.measures.sort_by_key(Measure::order);
    }

    /// What rules leave of a flood is not usual. Nor, even at the start, is much traffic to no service.
    fn learn(&mut self, period: &Period) {
        let is_flooded = |service| {
            self.measures
                .iter()
                .any(|it| it.service == Some(service) && it.state != MeasureState::Dismissed)
        };
        let all = period
            .services
            .iter()
            .filter(|it| !is_flooded(*it.0))
            .flat_map(|(_, heard)| &heard.suspects);
        let suspects = Vec::from_iter(
            all.filter(|suspect| !self.measures.iter().any(|it| it.matcher.matches(suspect))),
        );
        let (is_learning, harmless) = (self.is_learning(), self.flood_rate() / 2.0);
        let is_open = |it: Service| it.port.is_some() || ![TCP, UDP].contains(&it.protocol);
        let free_peak =
            |service| if is_learning && is_open(service) { f64::INFINITY } else { harmless };
        self.baseline.learn(
            period,
            &suspects,
            &self.circumstances.open_ports,
            free_peak,
            &mut self.random,
        );
    }
}

/// In packets a second beyond the usual: all, and those of no conversation.
struct Excess {
    all: f64,
    unanswered: f64,
}
