//! What many packets of a flood have in common, and a rule can say.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use sanitizer_abi::contents::DNS_PORT;
use sanitizer_abi::samples::SAMPLED_PAYLOAD_BYTES;
use sanitizer_policy::contents::check_name;
use sanitizer_policy::{
    Address, AddressField, Fragment, FragmentPosition, Match, NumberField, Numbers, Payload,
    PayloadValue, State,
};

use super::matcher::USUAL_SOURCES;
use super::period::{Suspect, packets};

/// The most that the payload's bytes of one rule may lie apart.
const PATTERN_BYTES: usize = 64;
/// Bytes that fewer flows share may be those flows' own.
const LEAST_FLOWS: usize = 4;
const MAX_LISTED_SOURCES: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Trait {
    Number(NumberField, Numbers),
    /// It goes to none of these ports.
    OtherPort(Vec<u16>),
    /// It has one of these protocols.
    Protocols(Vec<u8>),
    Fragment(FragmentPosition),
    /// It is of no connection.
    Unsolicited,
    State(State),
    Dst(IpAddr),
    Sources(Vec<IpNet>),
    /// No usual traffic comes from its source.
    Stranger,
    /// At an offset of the payload.
    Byte(usize, u8),
    /// It has other bytes at this offset than these, which all usual packets have.
    Unlike(usize, [u8; 2]),
    Response(bool),
    QuestionType(u32),
    /// It asks for a name in this domain, and for none of those.
    Domain(String, Vec<String>),
}

/// The match of the packets that have all of some traits.
pub fn match_of<'a>(traits: impl IntoIterator<Item = &'a Trait>) -> Match {
    let (mut matches, mut bytes) = (Match::default(), BTreeMap::new());
    let address = |&net: &IpNet| match net.prefix_len() == net.max_prefix_len() {
        true => Address::One(net.addr()),
        false => Address::Prefix(net),
    };
    for own in traits {
        match own {
            &Trait::Number(field, numbers) => _ = matches.numbers.insert(field, vec![numbers]),
            Trait::OtherPort(ports) => {
                let ports = ports.iter().map(|&port| Numbers::One(port.into()));
                matches.numbers.insert(NumberField::NotDstPort, ports.collect());
            }
            Trait::Protocols(all) => {
                matches.numbers.insert(
                    NumberField::Protocol,
                    all.iter().map(|&it| Numbers::One(it.into())).collect(),
                );
            }
            &Trait::Fragment(position) => matches.fragment = Some(Fragment::Only(position)),
            Trait::Unsolicited => matches.states = Some(vec![State::New, State::Invalid]),
            &Trait::State(state) => matches.states = Some(vec![state]),
            &Trait::Dst(dst) => {
                _ = matches.addresses.insert(AddressField::Dst, vec![Address::One(dst)])
            }
            Trait::Sources(all) => {
                _ = matches.addresses.insert(AddressField::Src, all.iter().map(address).collect())
            }
            Trait::Stranger => {
                matches
                    .addresses
                    .insert(AddressField::NotSrc, vec![Address::Set(USUAL_SOURCES.into())]);
            }
            &Trait::Byte(offset, value) => _ = bytes.insert(offset, value),
            &Trait::Unlike(offset, usual) => {
                let differs = |bit: usize| {
                    let (index, mask) = (bit / 8, 1 << (bit % 8));
                    let value = PayloadValue::Hex(vec![!usual[index] & mask]);
                    Payload { offset: (offset + index) as u32, value, mask: Some(vec![mask]) }
                };
                matches.payloads = Some((0..16).map(differs).collect());
            }
            &Trait::Response(is) => matches.dns.get_or_insert_default().response = Some(is),
            &Trait::QuestionType(kind) => matches.dns.get_or_insert_default().types = vec![kind],
            Trait::Domain(name, except) => {
                let dns = matches.dns.get_or_insert_default();
                (dns.names, dns.except) = (vec![name.clone()], except.clone());
            }
        }
    }
    matches.payloads = pattern_of(&bytes).map(|pattern| vec![pattern]).or(matches.payloads);
    matches
}

fn pattern_of(bytes: &BTreeMap<usize, u8>) -> Option<Payload> {
    let offsets = *bytes.keys().next()?..=*bytes.keys().next_back()?;
    let (value, mask): (Vec<_>, Vec<_>) =
        offsets.clone().map(|at| bytes.get(&at).map_or((0, 0), |&it| (it, u8::MAX))).unzip();
    let mask = Some(mask).filter(|mask| mask.contains(&0));
    Some(Payload { offset: *offsets.start() as u32, value: PayloadValue::Hex(value), mask })
}

/// The values that at least this share of the packets have, the commonest first.
pub fn common<'a, T: Ord, I: IntoIterator<Item = T>>(
    suspects: &[&'a Suspect],
    share: f64,
    values: impl Fn(&'a Suspect) -> I,
) -> Vec<T> {
    let (mut counts, least) = (BTreeMap::<T, f64>::new(), share * packets(suspects));
    for &suspect in suspects {
        values(suspect)
            .into_iter()
            .for_each(|value| *counts.entry(value).or_default() += suspect.sample.packets);
    }
    let mut found = Vec::from_iter(counts.into_iter().filter(|(_, count)| *count >= least));
    found.sort_by(|left, right| right.1.total_cmp(&left.1));
    found.into_iter().map(|(value, _)| value).collect()
}

pub fn numbers(suspects: &[&Suspect], share: f64, field: NumberField) -> Vec<Trait> {
    let exactly = |value| match field {
        NumberField::TcpFlags => Numbers::Masked { value, mask: field.highest() },
        _ => Numbers::One(value),
    };
    let values = common(suspects, share, |it| it.sample.get(field));
    values.into_iter().map(|value| Trait::Number(field, exactly(value))).collect()
}

/// The values of header fields that this share of the packets have.
pub fn of_headers(suspects: &[&Suspect], share: f64) -> Vec<Trait> {
    use NumberField::{DstPort, IcmpType, IpLength, SrcPort, TcpFlags, Ttl, Window};
    let fields = [DstPort, SrcPort, TcpFlags, IcmpType, IpLength, Window, Ttl];
    let destinations = common(suspects, share, |it| [it.sample.dst]).into_iter().map(Trait::Dst);
    fields
        .into_iter()
        .flat_map(|field| numbers(suspects, share, field))
        .chain(destinations)
        .collect()
}

/// The lengths that lie well beyond the usual ones, on either side. Few examples need a wide margin.
pub fn of_lengths(usual: &[&Suspect]) -> Vec<Trait> {
    let lengths = || usual.iter().filter_map(|it| it.sample.get(NumberField::IpLength));
    let Some((least, most)) = lengths().min().zip(lengths().max()) else { return Vec::new() };
    let margin = 1.25 + 4.0 / usual.len() as f64;
    let [below, above] =
        [f64::from(least) / margin, f64::from(most) * margin + 8.0].map(|it| it as u32);
    let ranges = [(0, below), (above, NumberField::IpLength.highest())];
    let ranges = ranges.into_iter().filter(|(first, last)| first <= last);
    ranges
        .map(|(first, last)| Trait::Number(NumberField::IpLength, Numbers::Range { first, last }))
        .collect()
}

/// The offsets of the bytes that can stand in one rule with those among `traits`.
pub fn reach(traits: &[Trait]) -> RangeInclusive<usize> {
    if traits.iter().any(|it| matches!(it, Trait::Unlike(..))) {
        return RangeInclusive::new(1, 0);
    }
    let offsets = || {
        traits.iter().filter_map(|it| if let Trait::Byte(at, _) = it { Some(*at) } else { None })
    };
    let first = offsets().max().map_or(0, |last| (last + 1).saturating_sub(PATTERN_BYTES));
    first..=offsets().min().map_or(SAMPLED_PAYLOAD_BYTES, |first| first + PATTERN_BYTES - 1)
}

/// The bytes of the payload that this share of the packets have, by their offset.
pub fn of_payloads(suspects: &[&Suspect], share: f64) -> Vec<(usize, u8)> {
    let (mut counts, least) = (vec![[0.0; 256]; SAMPLED_PAYLOAD_BYTES], share * packets(suspects));
    for suspect in suspects {
        for (counts, &byte) in counts.iter_mut().zip(&suspect.payload) {
            counts[usize::from(byte)] += suspect.sample.packets;
        }
    }
    let all = counts
        .iter()
        .enumerate()
        .flat_map(|(at, counts)| counts.iter().zip(0..=u8::MAX).map(move |it| (at, it)));
    all.filter(|(_, (count, _))| **count >= least).map(|(at, (_, byte))| (at, byte)).collect()
}

/// By the middle of the longest run of bytes that usual packets share, which is the least likely to vary.
pub fn unlike(usual: &[&Suspect]) -> Option<Trait> {
    let shared = of_payloads(usual, 1.0 - 1e-9);
    let run =
        shared.chunk_by(|left, right| left.0 + 1 == right.0).rev().max_by_key(|run| run.len())?;
    let &[(offset, first), (_, second)] = run[(run.len() - 1) / 2..].first_chunk()?;
    let flows = BTreeSet::from_iter(usual.iter().map(|it| (it.sample.src, it.sample.ports())));
    (flows.len() >= LEAST_FLOWS).then_some(Trait::Unlike(offset, [first, second]))
}

/// What this share of the packets ask, each with the share of usual traffic that may come to have
/// that too. Of a domain, the names that are usual are left out; names that were met only once
/// tell how many are yet to come.
pub fn of_questions(
    suspects: &[&Suspect],
    share: f64,
    usual: &[&Suspect],
    traits: &[Trait],
) -> Vec<(Trait, f64)> {
    let is_port =
        |it: &Trait| matches!(it, Trait::Number(NumberField::SrcPort | NumberField::DstPort, _));
    let has_dns_port =
        |it: &&Suspect| it.sample.ports().is_some_and(|ports| ports.contains(&DNS_PORT));
    if !traits.iter().any(is_port) && !suspects.iter().all(has_dns_port) {
        return Vec::new();
    }
    let of_domain = |domain: &str| {
        let mut names = BTreeMap::<_, usize>::new();
        for question in usual.iter().filter_map(|it| it.question.as_ref()) {
            if question.domains().any(|it| it == domain) && check_name(&question.name).is_ok() {
                *names.entry(&question.name).or_default() += 1;
            }
        }
        let novel =
            names.values().filter(|&&count| count == 1).count() as f64 / usual.len().max(1) as f64;
        (Trait::Domain(domain.into(), names.into_keys().cloned().collect()), novel)
    };
    let mut domains = common(suspects, share, |it| it.question.iter().flat_map(|it| it.domains()));
    domains.retain(|domain| check_name(domain).is_ok());
    domains.sort_by_key(|domain| std::cmp::Reverse(domain.len()));
    let kinds = common(suspects, share, |it| it.question.as_ref().map(|it| it.is_response));
    let types = common(suspects, share, |it| it.question.as_ref().map(|it| it.kind));
    let plain =
        kinds.into_iter().map(Trait::Response).chain(types.into_iter().map(Trait::QuestionType));
    plain.map(|it| (it, 0.0)).chain(domains.into_iter().map(of_domain)).collect()
}

/// The strangers that each send at least so many packets, and the prefixes that this share of the
/// packets come from. None holds a usual source.
pub fn of_sources(
    suspects: &[&Suspect],
    share: f64,
    heavy: f64,
    usual: &BTreeSet<IpAddr>,
) -> Vec<Trait> {
    let mut counts = HashMap::<_, (usize, f64)>::new();
    for suspect in suspects.iter().filter(|it| it.is_stranger) {
        let count = counts.entry(suspect.sample.src).or_default();
        *count = (count.0 + 1, count.1 + suspect.sample.packets);
    }
    let heavy =
        counts.into_iter().filter(|(_, (samples, packets))| *samples > 1 && *packets >= heavy);
    let heavy = BTreeSet::from_iter(heavy.map(|(source, _)| IpNet::from(source)));
    let listed = Some(heavy).filter(|all| (1..=MAX_LISTED_SOURCES).contains(&all.len()));

    let prefixes = |it: &Suspect| {
        let (src, lengths) =
            (it.sample.src, if it.sample.src.is_ipv4() { [24, 20, 16] } else { [64, 48, 32] });
        lengths.map(|length| IpNet::new_assert(src, length).trunc())
    };
    let mut prefixes = common(suspects, share, prefixes);
    prefixes.retain(|prefix| usual.range(prefix.network()..=prefix.broadcast()).next().is_none());
    prefixes.sort_by_key(|prefix| std::cmp::Reverse(prefix.prefix_len()));
    let listed = listed.map(Vec::from_iter).into_iter();
    listed.chain(prefixes.into_iter().map(|prefix| vec![prefix])).map(Trait::Sources).collect()
}
