//! Translates a rule's match fields into regions of the key space.

use std::net::IpAddr;
use std::sync::Arc;

use sanitizer_abi::ProtocolClass;
use sanitizer_abi::contents::DNS_PORT;
use sanitizer_abi::key::{Field, HAS_ICMP, HAS_MAC, HAS_PORTS, HAS_TCP, HAS_UDP, Key, VLAN_TAGGED};
use sanitizer_policy::names::{AH, protocol_of};
use sanitizer_policy::{
    AddressField, Fragment, FragmentPosition, Host, MacField, Match, NumberField, Numbers, Rule,
    Ruleset,
};
use sanitizer_text::quoted;

use crate::contents::{self, Content};
use crate::values::{Pattern, SetTest, Values};

/// An IP version, or all other frames. Each has its own graph of steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    V4,
    V6,
    NonIp,
}

/// The EtherTypes that no frame of [`Family::NonIp`] has: the two of IP, and those of VLAN tags.
const PARSED_ETHER_TYPES: [u32; 4] = [0x0800, 0x86dd, 0x8100, 0x88a8];

impl Family {
    pub const ALL: [Self; 3] = [Self::V4, Self::V6, Self::NonIp];

    pub fn address_fields(self) -> [Field; 2] {
        match self {
            Self::V4 | Self::NonIp => [Field::Src4, Field::Dst4],
            Self::V6 => [Field::Src6, Field::Dst6],
        }
    }

    fn number(self, address: IpAddr) -> Option<u128> {
        match (self, address) {
            (Self::V4, IpAddr::V4(address)) => Some(address.to_bits().into()),
            (Self::V6, IpAddr::V6(address)) => Some(address.to_bits()),
            _ => None,
        }
    }

    fn carries(self, class: ProtocolClass) -> bool {
        !matches!(
            (self, class),
            (Self::V4, ProtocolClass::Icmpv6) | (Self::V6, ProtocolClass::Icmp)
        )
    }
}

/// Finds a set of the rule's owner by its name.
pub type Sets<'a> = dyn Fn(&str) -> Option<usize> + 'a;

/// The values that one field may have. Of several for one field, the last is the one that is hashed.
pub type Constraint = (Field, Values);

/// The packets of one family that meet all of some constraints. A rule matches any of its regions.
#[derive(Clone, Debug)]
pub struct Region {
    pub rank: u32,
    pub family: Family,
    pub constraints: Vec<Constraint>,
    pub contents: Option<Arc<[Content]>>,
}

/// Why no packet can match a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmatchable {
    Headers,
    Protocol,
    Addresses,
    LaterFragment,
    EtherType,
    Ports,
    /// The rule with this rank comes first.
    Shadowed(usize),
}

impl Unmatchable {
    pub(crate) fn explain(self, ruleset: &Ruleset, owner: &str, sees_all: bool) -> String {
        match self {
            Self::Headers => "it has fields of different protocols' headers".into(),
            Self::Protocol => "its protocol has no header with the fields that it names".into(),
            Self::LaterFragment => {
                "a later fragment has no ports, flags, ICMP header or payload".into()
            }
            Self::EtherType => "its ether_type leaves no frame that has its other fields, or that \
                its limit can count; a VLAN tag is matched by vlan"
                .into(),
            Self::Ports => "it rules out every port that it lists".into(),
            Self::Addresses => {
                "its address fields leave no IPv4 and no IPv6 packet of its protocol".into()
            }
            Self::Shadowed(rank) => {
                let earlier = &ruleset.rules[rank];
                let name = quoted(&earlier.rule.name);
                if &*earlier.owner == owner {
                    format!("the earlier rule {name} takes its packets")
                } else if sees_all {
                    format!(
                        "the earlier rule {name} of the owner \"{}\" takes its packets",
                        earlier.owner
                    )
                } else {
                    "an earlier rule of another owner takes its packets".into()
                }
            }
        }
    }
}

impl Region {
    pub fn value_count(&self) -> usize {
        let of_contents = self.contents().iter().map(|it| it.values().map_or(1, Values::len));
        self.constraints.iter().map(|(_, values)| values.len()).chain(of_contents).sum()
    }

    pub fn contents(&self) -> &[Content] {
        self.contents.as_deref().unwrap_or_default()
    }

    /// False if it plainly has no packet in common with `other`.
    pub fn may_meet(&self, other: &Self) -> bool {
        self.family == other.family
            && self.constraints.iter().all(|(field, values)| {
                let mut same_field = other.constraints.iter().filter(|(other, _)| other == field);
                same_field.all(|(_, others)| values.may_meet(others, field.highest()))
            })
    }

    /// The key of some packet in it.
    pub fn example(&self) -> Key {
        let mut key = Key::default();
        for (field, values) in &self.constraints {
            field.put(&mut key, values.example().unwrap_or_default());
        }
        key
    }

    /// Whether all of `other`, a region of the same family, is plainly in it.
    pub fn covers(&self, other: &Self) -> bool {
        self.constraints.iter().all(|(field, values)| {
            let mut same_field = other.constraints.iter().filter(|(other, _)| other == field);
            same_field.any(|(_, narrower)| values.covers(narrower, field.highest()))
        }) && self.contents().iter().all(|test| other.contents().contains(test))
    }
}

/// The regions of a rule. It may have none on this host, yet be able to match on another.
pub fn regions(
    rank: u32,
    rule: &Rule,
    host: &Host,
    sets: &Sets,
) -> Result<Vec<Region>, Unmatchable> {
    let matches = &rule.matches;
    let transports = matches.transports();
    if transports.as_ref().is_some_and(Vec::is_empty) {
        return Err(Unmatchable::Headers);
    }
    if transports.is_some() && matches.fragment == Some(Fragment::Only(FragmentPosition::Later)) {
        return Err(Unmatchable::LaterFragment);
    }
    let mut protocols = Family::ALL.map(|family| match family {
        Family::NonIp => Vec::from_iter(other_ether_types(rule)),
        _ => protocols(family, matches, transports.as_deref()),
    });
    if protocols.iter().all(Vec::is_empty) {
        return Err(Unmatchable::Protocol);
    }
    for (protocols, ether_type) in protocols.iter_mut().zip(&PARSED_ETHER_TYPES[..2]) {
        protocols.retain(|_| matches.allows(NumberField::EtherType, *ether_type));
    }
    if protocols.iter().all(Vec::is_empty) {
        return Err(Unmatchable::EtherType);
    }

    let common = common_constraints(matches, transports.as_deref(), host);
    if common.iter().any(|(field, values)| *field != Field::Interface && values.is_empty()) {
        return Err(Unmatchable::Ports);
    }
    let (mut regions, alternatives) = (Vec::new(), alternatives(matches));
    for (family, protocols) in Family::ALL.into_iter().zip(protocols) {
        let addresses = addresses(family, matches, host, sets);
        if addresses.iter().any(|(_, values)| values.is_empty()) {
            continue;
        }
        let ways =
            protocols.iter().flat_map(|it| alternatives.iter().map(move |other| (it, other)));
        for (protocol, (port, contents)) in ways {
            let mut all =
                Vec::from_iter(common.iter().chain(&addresses).chain([protocol]).cloned());
            port.inspect(|&field| narrow(&mut all, field, DNS_PORT.into()));
            all.retain(|(field, values)| values.spans != [(0, field.highest())]);
            regions.push(Region { rank, family, constraints: all, contents: contents.clone() });
        }
    }
    if regions.is_empty() && !matches.names_own_addresses() {
        return Err(Unmatchable::Addresses);
    }
    regions.retain(|region| region.constraints.iter().all(|(_, values)| !values.is_empty()));
    Ok(regions)
}

/// Tests of a packet's contents, behind the field in which it must have DNS's port.
type Alternative = (Option<Field>, Option<Arc<[Content]>>);

fn alternatives(matches: &Match) -> Vec<Alternative> {
    if !matches.has_contents() {
        return vec![(None, None)];
    }
    let ports = match matches.implies_dns_port() {
        true => &[Some(Field::SrcPort), Some(Field::DstPort)][..],
        false => &[None],
    };
    let tests = contents::alternatives(matches).into_iter().map(Arc::<[Content]>::from);
    tests.flat_map(|it| ports.iter().map(move |&port| (port, Some(it.clone())))).collect()
}

/// Leaves a field one value, or none if its spans lack that.
fn narrow(constraints: &mut Vec<Constraint>, field: Field, value: u128) {
    let mut own = constraints.extract_if(.., |(own, _)| *own == field);
    let is_allowed = own.all(|(_, values)| values.covers(&Values::one(value), field.highest()));
    drop(own);
    constraints.push((field, if is_allowed { Values::one(value) } else { Values::default() }));
}

/// The frames that a rule matches although they are not IP.
fn other_ether_types(rule: &Rule) -> Option<Constraint> {
    if !rule.sees_non_ip() {
        return None;
    }
    let values = match rule.matches.numbers.get(&NumberField::EtherType) {
        Some(list) => {
            let parsed = numbers(Field::EtherType, &PARSED_ETHER_TYPES.map(Numbers::One));
            numbers(Field::EtherType, list).without(&parsed)
        }
        None => everything(Field::EtherType),
    };
    (!values.is_empty()).then_some((Field::EtherType, values))
}

/// The ways that a packet can have the right protocol: by number, or in IPv6 by a header on the way.
fn protocols(
    family: Family,
    matches: &Match,
    transports: Option<&[ProtocolClass]>,
) -> Vec<Constraint> {
    let listed = matches.numbers.get(&NumberField::Protocol);
    let by_number = match (transports, listed) {
        (Some(classes), _) => {
            let carried = classes.iter().filter(|&&class| family.carries(class));
            let numbers = carried.filter_map(|&class| protocol_of(class));
            let allowed = numbers.filter(|&number| matches.allows_protocol(number));
            Values::from_spans(allowed.map(|number| (number.into(), number.into())))
        }
        (None, Some(list)) => numbers(Field::Protocol, list),
        (None, None) => everything(Field::Protocol),
    };
    // The header bits imply a transport, so three protocols need not triple the rule's entries.
    let implied =
        transports.is_some_and(|classes| classes.len() > 1 && classes.len() == by_number.len());
    let by_number = if implied { everything(Field::Protocol) } else { by_number };

    let by_header = family == Family::V6 && listed.is_some() && matches.allows_protocol(AH);
    let by_number = Some((Field::Protocol, by_number)).filter(|(_, values)| !values.is_empty());
    by_number.into_iter().chain(by_header.then(|| (Field::Authenticated, Values::one(1)))).collect()
}

fn addresses(family: Family, matches: &Match, host: &Host, sets: &Sets) -> Vec<Constraint> {
    let listed = |field: AddressField| {
        let ranges =
            matches.addresses.get(&field)?.iter().flat_map(|item| item.ranges(&host.addresses));
        Some(Values::from_spans(
            ranges.filter_map(|(first, last)| family.number(first).zip(family.number(last))),
        ))
    };
    let tests = |field, negated| {
        matches.sets_in(field).filter_map(sets).map(move |index| SetTest { index, negated })
    };
    let constraints = |field, wanted, unwanted| {
        let mut plain = listed(wanted).unwrap_or_else(|| everything(field));
        let (sets, mut clauses) = (tests(wanted, false).collect::<Vec<_>>(), Vec::new());
        if !sets.is_empty() {
            clauses.push(Values { sets, ..std::mem::replace(&mut plain, everything(field)) });
        }
        clauses.extend(
            tests(unwanted, true).map(|test| Values { sets: vec![test], ..Values::default() }),
        );
        clauses.push(match listed(unwanted) {
            Some(unwanted) => plain.without(&unwanted),
            None => plain,
        });
        clauses.into_iter().map(move |values| (field, values))
    };
    let [src, dst] = family.address_fields();
    constraints(src, AddressField::Src, AddressField::NotSrc)
        .chain(constraints(dst, AddressField::Dst, AddressField::NotDst))
        .collect()
}

/// The constraints that are the same for all families.
fn common_constraints(
    matches: &Match,
    transports: Option<&[ProtocolClass]>,
    host: &Host,
) -> Vec<Constraint> {
    let mut constraints = Vec::new();
    for (&field, list) in &matches.numbers {
        match field {
            NumberField::Protocol | NumberField::EtherType => {}
            NumberField::NotSrcPort | NumberField::NotDstPort => {
                rule_out(&mut constraints, key_field(field), list);
            }
            _ => constraints.push((key_field(field), numbers(key_field(field), list))),
        }
    }
    for (field, list) in &matches.macs {
        let placed = |address| u128::from(HAS_MAC | address);
        let spans =
            list.iter().map(|it| it.range()).map(|(first, last)| (placed(first), placed(last)));
        let field = if *field == MacField::Src { Field::SrcMac } else { Field::DstMac };
        constraints.push((field, Values::from_spans(spans)));
    }
    if let Some(classes) = transports {
        let bits: &[u8] = match classes {
            [ProtocolClass::Tcp] => &[HAS_PORTS | HAS_TCP],
            [ProtocolClass::Udp] => &[HAS_PORTS | HAS_UDP],
            [ProtocolClass::Icmp, ..] => &[HAS_ICMP],
            _ if classes.contains(&ProtocolClass::Icmp) => &[HAS_PORTS, HAS_ICMP],
            _ => &[HAS_PORTS],
        };
        let patterns =
            bits.iter().map(|&it| Pattern { value: it.into(), mask: it.into() }).collect();
        constraints.push((Field::Headers, Values { patterns, ..Values::default() }));
    }
    if let Some(names) = &matches.interfaces {
        let indexes =
            names.iter().flat_map(|name| host.named(name)).flat_map(|(_, indexes)| indexes);
        let indexes = Values::from_spans(indexes.map(|&index| (index.into(), index.into())));
        constraints.push((Field::Interface, indexes));
    }
    if let Some(states) = &matches.states {
        let spans = states.iter().map(|&state| (state as u128, state as u128));
        constraints.push((Field::State, Values::from_spans(spans)));
    }
    if let Some(fragment) = matches.fragment {
        let is_fragment = !fragment.matches(None);
        constraints.push((Field::Fragment, Values::one(is_fragment.into())));
    }
    if let Some(Fragment::Only(position)) = matches.fragment {
        let is_later = position == FragmentPosition::Later;
        constraints.push((Field::LaterFragment, Values::one(is_later.into())));
    }
    constraints
}

/// A test step holds one range of a field, so plain values that are wanted must lose the unwanted.
/// They are the last constraint so far, if there are any.
fn rule_out(constraints: &mut Vec<Constraint>, field: Field, unwanted: &[Numbers]) {
    let wanted = constraints.pop_if(|(last, values)| *last == field && values.patterns.is_empty());
    let wanted = wanted.map_or_else(|| everything(field), |(_, values)| values);
    constraints.push((field, wanted.without(&numbers(field, unwanted))));
}

fn key_field(field: NumberField) -> Field {
    match field {
        NumberField::EtherType => Field::EtherType,
        NumberField::Vlan => Field::Vlan,
        NumberField::Protocol => Field::Protocol,
        NumberField::SrcPort | NumberField::NotSrcPort | NumberField::IcmpType => Field::SrcPort,
        NumberField::DstPort | NumberField::NotDstPort | NumberField::IcmpCode => Field::DstPort,
        NumberField::TcpFlags => Field::TcpFlags,
        NumberField::Window | NumberField::UdpLength => Field::Extent,
        NumberField::UdpChecksum => Field::UdpChecksum,
        NumberField::IpLength => Field::IpLength,
        NumberField::Ttl => Field::Ttl,
        NumberField::Dscp => Field::Dscp,
    }
}

fn numbers(field: Field, list: &[Numbers]) -> Values {
    let tag = if field == Field::Vlan { VLAN_TAGGED.into() } else { 0 };
    let (mut spans, mut patterns) = (Vec::new(), Vec::new());
    for &item in list {
        match item {
            Numbers::One(one) => spans.push((u128::from(tag | one), u128::from(tag | one))),
            Numbers::Range { first, last } => {
                spans.push((u128::from(tag | first), u128::from(tag | last)))
            }
            Numbers::Masked { value, mask } => {
                let pattern = Pattern { value: value.into(), mask: mask.into() };
                let span = pattern.span(field.highest());
                if Pattern::around(span, field.highest()) == pattern {
                    spans.push(span);
                } else {
                    patterns.push(pattern);
                }
            }
        }
    }
    Values { patterns, ..Values::from_spans(spans) }
}

fn everything(field: Field) -> Values {
    Values::from_spans([(0, field.highest())])
}
