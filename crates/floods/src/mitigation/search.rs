//! Finds the rules for one service's flood.
//!
//! It takes the largest part of the flood, adds traits until no usual packet has them all, narrows
//! the rule by all else that the part has in common, and goes on with the rest.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use sanitizer_policy::names::flag::{ACK, SYN};
use sanitizer_policy::{Match, NumberField, Numbers, State};

use super::Circumstances;
use super::baseline::Baseline;
use super::matcher::Matcher;
use super::period::{MAIN_PROTOCOLS, Service, Suspect, TCP, packets};
use super::traits::{self, Trait, match_of};

/// The share of a service's usual packets that a rule which drops may hit.
const TOLERANCE: f64 = 0.005;
/// Likewise of those that are yet to come, if the only other way is a limit.
const LAST_TOLERANCE: f64 = 0.5;
/// The share of a flood that a trait must have: to tell it from usual traffic, and to narrow a rule.
const TELLING: f64 = 0.2;
const NEARLY_ALL: f64 = 0.998;
/// With more, it would be chance that tells a flood from a few hundred examples.
const MAX_TELLING_TRAITS: usize = 3;
/// The run of payload bytes that narrows a rule.
const MARK_BYTES: std::ops::RangeInclusive<usize> = 4..=16;
/// A part of a flood gets a rule from this share of the least flood on.
pub const LEAST_PART: f64 = 0.2;
/// What rules leave of a flood gets one too: from this share of it on, and from so many samples.
const LEAST_REST: f64 = 0.003;
const LEAST_SAMPLES: f64 = 20.0;
/// How much more of a flood must be unlike usual packets than has a trait of its own, for a rule
/// to go by that.
const UNLIKE_HANDICAP: f64 = 0.05;
/// The open ports that a rule for all other ports leaves out.
const MAX_OPEN_PORTS: usize = 1000;
const MAX_PARTS: usize = 8;

pub enum Remedy {
    Drop,
    /// The SYN proxy tells real clients from forged ones.
    Challenge,
    /// In packets a second.
    Limit {
        rate: f64,
        is_per_source: bool,
    },
}

pub struct Finding {
    pub matches: Match,
    pub remedy: Remedy,
    pub packets_per_second: f64,
    /// Among the samples.
    pub sources: usize,
    pub usual_share: f64,
}

pub struct Search<'a> {
    pub service: Service,
    pub baseline: &'a Baseline,
    pub usual_sources: &'a BTreeSet<IpAddr>,
    /// The time that the suspects are from.
    pub seconds: f64,
    /// In packets a second: the least that counts as a flood, and what is none at this service.
    pub flood_rate: f64,
    pub calm_rate: f64,
    pub circumstances: &'a Circumstances,
    /// The flood has got past narrow rules before.
    pub keeps_changing: bool,
    /// In packets a second: the least that gets a rule.
    pub least_part: f64,
}

impl Search<'_> {
    pub fn run(mut self, mut left: Vec<&Suspect>) -> Vec<Finding> {
        let share = LEAST_REST.max(LEAST_SAMPLES / left.len().max(1) as f64);
        let least_rest = (share * self.rate(&left)).max(3.0 * self.calm_rate).min(self.least_part);
        let mut findings = Vec::new();
        for _ in 0..MAX_PARTS {
            let (seed, part) = self.largest_part(&left);
            let is_raised = self.rate(&left) - self.calm_rate >= self.least_part / 2.0;
            if !is_raised || !self.is_worth_a_rule(&part) {
                break;
            }
            let found = self.challenge(&seed, &part).or_else(|| self.drop(&seed, &part));
            let dealt_with =
                Matcher::new(found.as_ref().map_or(&match_of(&seed), |it| &it.matches));
            match found {
                Some(finding) => {
                    findings.push(finding);
                    self.least_part = least_rest;
                }
                None => findings.extend(self.limits(&seed, part)),
            }
            left.retain(|suspect| !dealt_with.matches(suspect));
        }
        findings
    }

    fn rate(&self, suspects: &[&Suspect]) -> f64 {
        packets(suspects) / self.seconds
    }

    fn is_worth_a_rule(&self, suspects: &[&Suspect]) -> bool {
        self.rate(suspects) >= self.least_part
    }

    /// Packets that no one rule should mix: by their kind, and away from services by their ports.
    fn largest_part<'a>(&self, suspects: &[&'a Suspect]) -> (Vec<Trait>, Vec<&'a Suspect>) {
        let Service { protocol, port } = self.service;
        let kind = |it: &Suspect| (it.sample.fragment(), it.sample.is_syn());
        let largest =
            traits::common(suspects, 0.0, |it| [kind(it)]).first().copied().unwrap_or_default();
        let mut part = Vec::from_iter(suspects.iter().copied().filter(|it| kind(it) == largest));
        let mut seed = vec![self.protocol_of(&mut part)];
        seed.extend(
            port.map(|port| Trait::Number(NumberField::DstPort, Numbers::One(port.into()))),
        );
        seed.extend(largest.0.map(Trait::Fragment));
        if largest.1 {
            let syn = Numbers::Masked { value: SYN.into(), mask: (SYN | ACK).into() };
            seed.push(Trait::Number(NumberField::TcpFlags, syn));
        } else if protocol == TCP
            && largest.0.is_none()
            && part.iter().all(|it| it.sample.state() == State::Invalid)
        {
            seed.push(Trait::State(State::Invalid));
        }
        if port.is_some() || !part.iter().all(|it| it.sample.ports().is_some()) {
            return (seed, part);
        }

        let mut split_by = |field| {
            let commonest = traits::numbers(&part, TELLING, field).into_iter().next()?;
            part = Some(having(&commonest, &part)).filter(|it| self.is_worth_a_rule(it))?;
            Some(commonest)
        };
        let open =
            self.circumstances.open_ports.iter().filter(|it| it.0 == protocol).map(|it| it.1);
        let services =
            BTreeSet::from_iter(self.baseline.ports(protocol).chain(open.take(MAX_OPEN_PORTS)));
        let elsewhere = (!services.is_empty()).then(|| Trait::OtherPort(Vec::from_iter(services)));
        seed.extend(split_by(NumberField::DstPort).or(elsewhere));
        seed.extend((protocol != TCP).then(|| split_by(NumberField::SrcPort)).flatten());
        (seed, part)
    }

    /// Of unusual protocols it keeps the commonest one's packets, unless none stands out.
    fn protocol_of(&self, part: &mut Vec<&Suspect>) -> Trait {
        let one = Trait::Number(NumberField::Protocol, Numbers::One(self.service.protocol.into()));
        if self.service != Service::OTHER_PROTOCOLS {
            return one;
        }
        if let Some(commonest) =
            traits::numbers(part, TELLING, NumberField::Protocol).into_iter().next()
        {
            *part = having(&commonest, part);
            return commonest;
        }
        let known = self.baseline.services.keys().filter(|&&it| it != Service::OTHER_PROTOCOLS);
        let known = BTreeSet::from_iter(known.map(|it| it.protocol).chain(MAIN_PROTOCOLS));
        Trait::Protocols((0..=u8::MAX).filter(|it| !known.contains(it)).collect())
    }

    /// It harms no real client, so it need leave no port out.
    fn challenge(&self, seed: &[Trait], part: &[&Suspect]) -> Option<Finding> {
        let traits = seed.iter().filter(|it| !matches!(it, Trait::OtherPort(_)));
        let (matches, syn) = (match_of(traits), part.first()?);
        let mut reached = self.baseline.services.iter().filter(|(service, _)| {
            service.protocol == TCP
                && service.port.is_none_or(|it| matches.allows(NumberField::DstPort, it.into()))
        });
        let is_possible =
            self.circumstances.can_challenge && !reached.any(|(_, usual)| usual.is_seen_one_way());
        (is_possible && syn.sample.is_syn() && syn.sample.fragment().is_none())
            .then(|| Finding { usual_share: 0.0, ..self.finding(matches, Remedy::Challenge, part) })
    }

    fn drop(&self, seed: &[Trait], part: &[&Suspect]) -> Option<Finding> {
        let (mut traits, part, novel) = (self.tell_apart(seed, part, TOLERANCE))
            .or_else(|| self.tell_by_source(seed, part))
            .or_else(|| self.tell_apart(seed, part, LAST_TOLERANCE))?;
        let telling = traits.clone();
        self.narrow(&mut traits, &part);
        let talking = Vec::from_iter(part.iter().copied().filter(|it| it.is_of_conversation()));
        if packets(&talking) > packets(&part) / 2.0 && !self.has_foreign_mark(seed, &traits, &part)
        {
            return None;
        }
        if self.keeps_changing {
            traits.retain(|it| {
                telling.contains(it) || matches!(it, Trait::Stranger | Trait::Unsolicited)
            });
        }
        let finding = self.finding(match_of(&traits), Remedy::Drop, &part);
        Some(Finding { usual_share: finding.usual_share.max(novel), ..finding })
    }

    /// The examples that a rule with these traits would hit, and how many there are in all. Stray
    /// segments and packets to no service are noise.
    fn usual(&self, traits: &[Trait]) -> (Vec<&Suspect>, f64) {
        let is_meant = |it: &&Suspect| {
            (self.service.port.is_some() || it.sample.ports().is_none())
                && it.sample.state() != State::Invalid
        };
        let examples =
            self.baseline.services.get(&self.service).into_iter().flat_map(|it| &it.examples);
        let all = Vec::from_iter(examples.filter(is_meant));
        (Matcher::new(&match_of(traits)).among(&all), all.len().max(1) as f64)
    }

    /// Returns the traits, the packets that have them, and the share of usual traffic that may come to.
    fn tell_apart<'a>(
        &self,
        seed: &[Trait],
        part: &[&'a Suspect],
        tolerance: f64,
    ) -> Option<(Vec<Trait>, Vec<&'a Suspect>, f64)> {
        let (mut traits, mut part, mut novel) = (seed.to_vec(), part.to_vec(), 0.0);
        let (mut usual, all_usual) = self.usual(seed);
        while usual.len() as f64 / all_usual > TOLERANCE {
            if traits.len() - seed.len() == MAX_TELLING_TRAITS {
                return None;
            }
            let reach = traits::reach(&traits);
            let bytes = traits::of_payloads(&part, TELLING)
                .into_iter()
                .filter(|(at, _)| reach.contains(at));
            let plain = [traits::of_headers(&part, TELLING), traits::of_lengths(&usual)]
                .concat()
                .into_iter();
            let bytes = bytes.map(|(at, byte)| Trait::Byte(at, byte));
            let unlike = traits::unlike(&usual).filter(|_| reach == traits::reach(&[]));
            let plain = plain.chain(bytes).chain(unlike).map(|it| (it, 0.0));
            let questions = traits::of_questions(&part, TELLING, &usual, &traits);
            let scored =
                questions.into_iter().filter(|it| it.1 <= tolerance).chain(plain).filter_map(
                    |(it, novel)| {
                        let (flood, spared) = (having(&it, &part), having(&it, &usual));
                        let (covered, hit) = (
                            packets(&flood) / packets(&part),
                            spared.len() as f64 / usual.len() as f64,
                        );
                        let handicap =
                            if matches!(it, Trait::Unlike(..)) { UNLIKE_HANDICAP } else { 0.0 };
                        (self.is_worth_a_rule(&flood) && covered >= TELLING && hit <= covered / 2.0)
                            .then_some((covered - hit - handicap, it, flood, spared, novel))
                    },
                );
            let best =
                scored.reduce(|best, next| if next.0 > best.0 + 1e-9 { next } else { best })?;
            traits.push(best.1);
            (part, usual, novel) = (best.2, best.3, best.4.max(novel));
        }
        Some((traits, part, novel))
    }

    /// A source is heavy if it alone sends several times what all usual ones do.
    fn tell_by_source<'a>(
        &self,
        seed: &[Trait],
        part: &[&'a Suspect],
    ) -> Option<(Vec<Trait>, Vec<&'a Suspect>, f64)> {
        let (usual, _) = self.usual(seed);
        let sources = HashSet::<_>::from_iter(usual.iter().map(|it| it.sample.src)).len().max(1);
        let heavy =
            (4.0 * self.baseline.peak(self.service) / sources as f64).max(10.0) * self.seconds;
        let all = traits::of_sources(part, TELLING, heavy, self.usual_sources)
            .into_iter()
            .map(|it| (having(&it, part), it));
        let (flood, best) =
            all.reduce(
                |best, next| if packets(&next.0) > 1.01 * packets(&best.0) { next } else { best },
            )?;
        self.is_worth_a_rule(&flood).then(|| ([seed, &[best]].concat(), flood, 0.0))
    }

    /// Adds what nearly all of the packets have in common.
    fn narrow(&self, traits: &mut Vec<Trait>, part: &[&Suspect]) {
        let mut more = traits::of_headers(part, NEARLY_ALL);
        if self.service.port.is_none() && self.service.protocol != TCP {
            more.push(Trait::Unsolicited);
        }
        let questions = traits::of_questions(part, NEARLY_ALL, &[], &[&traits[..], &more].concat());
        if questions.is_empty() || traits.iter().any(|it| matches!(it, Trait::Byte(..))) {
            more.extend(mark(traits, part));
        }
        // A domain that tells the flood apart has its exceptions, and otherwise the longest is first.
        let has_domain = traits.iter().any(|it| matches!(it, Trait::Domain(..)));
        let (domains, plain): (Vec<_>, _) =
            questions.into_iter().map(|it| it.0).partition(|it| matches!(it, Trait::Domain(..)));
        more.extend(plain.into_iter().chain(domains.into_iter().take((!has_domain).into())));
        more.retain(|it| {
            !traits.contains(it) && packets(&having(it, part)) >= NEARLY_ALL * packets(part)
        });
        traits.extend(more);
        // What usual sources add to the part may be their usual packets.
        let of_strangers = self.rate(&having(&Trait::Stranger, part));
        let is_usual = self.rate(part) - of_strangers <= 2.0 * self.calm_rate;
        traits.extend(
            (is_usual || of_strangers >= NEARLY_ALL * self.rate(part)).then_some(Trait::Stranger),
        );
    }

    /// Whether the payload tells a flood from the conversations of a known service. A connection's
    /// own identifier is a mark too, but that is random, and in no other sender's packets.
    fn has_foreign_mark(&self, seed: &[Trait], traits: &[Trait], part: &[&Suspect]) -> bool {
        const SENDERS: usize = 8;
        const FULL_SIZE: u32 = 1000;
        let is_of_contents = |it: &&Trait| {
            matches!(
                it,
                Trait::Byte(..) | Trait::Unlike(..) | Trait::Number(NumberField::IpLength, _)
            )
        };
        let contents = Vec::from_iter(traits.iter().filter(is_of_contents).cloned());
        let bytes =
            Vec::from_iter(traits.iter().filter(|it| matches!(it, Trait::Byte(..))).cloned());
        let is_plain = |it: &Trait| matches!(it, Trait::Byte(_, b' '..=b'~' | u8::MAX));
        let is_small = part.iter().all(|it| it.sample.get(NumberField::IpLength) < Some(FULL_SIZE));
        let is_readable =
            is_small && bytes.len() > *MARK_BYTES.start() && bytes.iter().all(is_plain);
        let is_foreign = |marks: &[Trait]| {
            !self.usual(seed).0.is_empty() && self.usual(&[seed, marks].concat()).0.is_empty()
        };
        // Usual sources may well begin to send larger packets.
        let strangers = having(&Trait::Stranger, part);
        (is_foreign(&bytes) && (is_readable || sources(part) >= SENDERS))
            || (is_foreign(&contents)
                && traits.contains(&Trait::Stranger)
                && sources(&strangers) >= SENDERS)
    }

    /// Strangers share one rate. Each usual source has a whole flood's to itself.
    fn limits(&self, seed: &[Trait], mut part: Vec<&Suspect>) -> Vec<Finding> {
        part.retain(|suspect| !suspect.is_of_conversation());
        let (strangers, known): (Vec<_>, Vec<_>) = part.into_iter().partition(|it| it.is_stranger);
        let limit = |traits: &[Trait], flood: &[&Suspect], rate: f64, is_per_source| {
            let remedy = Remedy::Limit { rate: rate.ceil(), is_per_source };
            (self.rate(flood) - self.calm_rate >= self.flood_rate.max(rate) / 2.0
                && self.rate(flood) > rate)
                .then(|| self.finding(match_of(traits), remedy, flood))
        };
        let shared = (2.0 * self.calm_rate).max(self.flood_rate / 10.0);
        let of_strangers = limit(&[seed, &[Trait::Stranger]].concat(), &strangers, shared, false);
        let of_known = limit(seed, &known, (2.0 * self.calm_rate).max(self.flood_rate), true);
        of_strangers.into_iter().chain(of_known).collect()
    }

    fn finding(&self, matches: Match, remedy: Remedy, flood: &[&Suspect]) -> Finding {
        let ((usual, all_usual), matcher) = (self.usual(&[]), Matcher::new(&matches));
        let usual_share = matcher.among(&usual).len() as f64 / all_usual;
        Finding {
            matches,
            remedy,
            packets_per_second: self.rate(flood),
            sources: sources(flood),
            usual_share,
        }
    }
}

fn having<'a>(wanted: &Trait, suspects: &[&'a Suspect]) -> Vec<&'a Suspect> {
    match *wanted {
        // There may be hundreds of these to try.
        Trait::Byte(at, byte) => {
            suspects.iter().copied().filter(|it| it.payload.get(at) == Some(&byte)).collect()
        }
        _ => Matcher::new(&match_of([wanted])).among(suspects),
    }
}

fn sources(suspects: &[&Suspect]) -> usize {
    HashSet::<_>::from_iter(suspects.iter().map(|it| it.sample.src)).len()
}

/// The run of constant bytes from the first among `traits` on, or else the payload's first such run.
fn mark(traits: &[Trait], part: &[&Suspect]) -> Vec<Trait> {
    let (constant, reach) = (traits::of_payloads(part, NEARLY_ALL), traits::reach(traits));
    let known =
        traits.iter().find_map(|it| if let Trait::Byte(at, _) = it { Some(*at) } else { None });
    let mut runs = constant.chunk_by(|left, right| left.0 + 1 == right.0);
    let run = runs.find(|run| match known {
        Some(known) => run.iter().any(|(at, _)| *at == known),
        None => run.len() >= *MARK_BYTES.start(),
    });
    let start = known.map_or(0, |known| known.saturating_sub(*MARK_BYTES.start()));
    let bytes = run.into_iter().flatten().filter(|(at, _)| *at >= start && reach.contains(at));
    bytes.take(*MARK_BYTES.end()).map(|&(at, byte)| Trait::Byte(at, byte)).collect()
}
