//! Finds the rules that have no pattern to search for, by a packet's addresses and ports.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rustc_hash::FxHashMap;
use sanitizer_signatures::{AddressSet, Endpoint, PortSet, Protocol, Signature};

use super::RuleId;
use crate::facts::Facts;
use sanitizer_flows::decode::{TCP, UDP};

/// The rules for TCP, those for UDP, and those for any other protocol.
pub struct EndpointIndex([Shelf; 3]);

impl EndpointIndex {
    pub fn new(rules: &[(&Signature, RuleId)]) -> Self {
        let shelf = |is_for: &dyn Fn(Protocol) -> bool| {
            Shelf::new(rules.iter().copied().filter(|(signature, _)| is_for(signature.protocol)))
        };
        let covering =
            |number| move |it: Protocol| it.covers(number, false) || it.covers(number, true);
        let others = shelf(&|protocol| !matches!(protocol, Protocol::Tcp | Protocol::Udp));
        Self([shelf(&covering(TCP)), shelf(&covering(UDP)), others])
    }

    /// Adds every rule that can apply, and some that do not, perhaps more than once.
    pub fn find(&self, facts: &Facts<'_>, found: &mut Vec<RuleId>) {
        let shelf = [TCP, UDP].into_iter().position(|it| it == facts.protocol).unwrap_or(2);
        self.0[shelf].find([facts.source, facts.destination], found);
    }
}

/// Each rule is filed under the narrowest of its four sets.
#[derive(Default)]
struct Shelf {
    /// For the source, then for the destination.
    addresses: [Intervals<u128>; 2],
    ports: [Intervals<u16>; 2],
    /// The rules that share a set.
    groups: Vec<Vec<RuleId>>,
}

impl Shelf {
    fn new<'a>(rules: impl IntoIterator<Item = (&'a Signature, RuleId)>) -> Self {
        let mut index = Self::default();
        let mut groups = FxHashMap::default();
        let mut shares = FxHashMap::default();
        for (signature, rule) in rules {
            let sets = [&signature.source, &signature.destination]
                .into_iter()
                .enumerate()
                .flat_map(|(side, Endpoint { addresses, ports })| {
                    // On a flow of one of its services, a rule's ports do not matter.
                    let ports = signature.services.is_empty().then_some((side, Set::Ports(ports)));
                    ports.into_iter().chain([(side, Set::Addresses(addresses))])
                });
            let mut share =
                |set: Set<'_>| *shares.entry(set.identity()).or_insert_with(|| set.share());
            let narrowest =
                sets.min_by(|(_, left), (_, right)| share(*left).total_cmp(&share(*right)));
            let Some((side, set)) = narrowest else { continue };
            for side in [side, 1 - side].into_iter().take(1 + usize::from(signature.bidirectional))
            {
                let group =
                    *groups.entry((side, set.identity())).or_insert_with(|| index.add(side, set));
                index.groups[group as usize].push(rule);
            }
        }
        index.addresses.iter_mut().for_each(Intervals::arrange);
        index.ports.iter_mut().for_each(Intervals::arrange);
        index
    }

    fn add(&mut self, side: usize, set: Set<'_>) -> u32 {
        let group = self.groups.len() as u32;
        self.groups.push(Vec::new());
        match set {
            Set::Ports(ports) => self.ports[side].extend(ports.ranges().iter().copied(), group),
            Set::Addresses(AddressSet { v4, v6 }) => {
                let mapped = |bits| number(Ipv4Addr::from_bits(bits).into());
                let v4 = v4.ranges().iter().map(|&(first, last)| (mapped(first), mapped(last)));
                self.addresses[side].extend(v4.chain(v6.ranges().iter().copied()), group);
            }
        }
        group
    }

    fn find(&self, ends: [SocketAddr; 2], found: &mut Vec<RuleId>) {
        let mut add = |group: u32| found.extend(&self.groups[group as usize]);
        for (side, end) in ends.into_iter().enumerate() {
            stab(&self.addresses[side].0, number(end.ip()), &mut add);
            stab(&self.ports[side].0, end.port(), &mut add);
        }
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[derive(Clone, Copy)]
enum Set<'a> {
    Addresses(&'a AddressSet),
    Ports(&'a PortSet),
}

impl Set<'_> {
    /// Signatures that spell a set alike share it through an `Arc`.
    fn identity(self) -> usize {
        match self {
            Self::Addresses(set) => std::ptr::from_ref(set).addr(),
            Self::Ports(set) => std::ptr::from_ref(set).addr(),
        }
    }

    /// A guess at the share of packets that it holds.
    fn share(self) -> f64 {
        match self {
            Self::Ports(ports) => {
                let sizes =
                    ports.ranges().iter().map(|(first, last)| f64::from(last - first) + 1.0);
                sizes.sum::<f64>() / 65_536.0
            }
            Self::Addresses(AddressSet { v4, v6 }) => {
                let v4 = v4.ranges().iter().map(|(first, last)| f64::from(last - first) + 1.0);
                let v6 = v6.ranges().iter().map(|(first, last)| (last - first) as f64 + 1.0);
                let share = v4.sum::<f64>() / 2f64.powi(32) + v6.sum::<f64>() / 2f64.powi(128);
                // Traffic is not spread evenly: a small HOME_NET is in every packet.
                share.powf(0.25)
            }
        }
    }
}

struct Interval<T> {
    first: T,
    last: T,
    /// The greatest `last` in the subtree of which this is the root.
    reach: T,
    group: u32,
}

/// A search tree laid out in order of `first`: the root of each slice is its middle.
#[derive(Default)]
struct Intervals<T>(Vec<Interval<T>>);

impl<T: Copy + Ord> Intervals<T> {
    fn extend(&mut self, ranges: impl Iterator<Item = (T, T)>, group: u32) {
        self.0.extend(ranges.map(|(first, last)| Interval { first, last, reach: last, group }));
    }

    fn arrange(&mut self) {
        fn reach<T: Copy + Ord>(tree: &mut [Interval<T>]) -> Option<T> {
            let (left, rest) = tree.split_at_mut(tree.len() / 2);
            let (root, right) = rest.split_first_mut()?;
            root.reach = reach(left).max(reach(right)).map_or(root.last, |it| it.max(root.last));
            Some(root.reach)
        }
        self.0.sort_unstable_by_key(|interval| interval.first);
        self.0.shrink_to_fit();
        reach(&mut self.0);
    }
}

fn stab<T: Copy + Ord>(mut tree: &[Interval<T>], value: T, found: &mut impl FnMut(u32)) {
    while let Some(root) = tree.get(tree.len() / 2).filter(|root| value <= root.reach) {
        let (left, right) = (&tree[..tree.len() / 2], &tree[tree.len() / 2 + 1..]);
        if value < root.first {
            tree = left;
            continue;
        }
        stab(left, value, found);
        if value <= root.last {
            found(root.group);
        }
        tree = right;
    }
}
