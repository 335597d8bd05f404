//! Works out which patterns and heads can apply to a flow.
//!
//! Addresses, direction, application protocol and flow bits change only in user space. So user
//! space tests them once, when it bypasses the flow, and the kernel only tests a bit.

use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sanitizer_abi::prefilter::{SCOPE_READS_STREAM, Scope};
use sanitizer_signatures::trigger::rarity;
use sanitizer_signatures::{
    AddressSet, AppProtocol, Direction, Endpoint, HeaderCondition, PortSet, ProtocolSet, Signature,
    StreamSide, StreamSize, state,
};

use super::clue::Window;
use super::{LANDMARK_SID, TRANSPORTS};

/// The classes with the weakest patterns have a bit each, and the rest share these.
const OWN_CLASS_BITS: usize = 48;
const SHARED_CLASS_BITS: usize = 16;

/// What decides the signatures that can still apply to a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowFacts {
    pub protocol: u8,
    pub client: SocketAddr,
    pub server: SocketAddr,
    pub application: Option<AppProtocol>,
    /// No signature looks at its payload any more.
    pub ignores_payload: bool,
    /// The [`state::mask`] of its flow bits and counters.
    pub variables: u64,
    /// At least this much payload has gone each way, by [`Direction::index`].
    pub sent: [u32; 2],
}

/// The scopes for one set of signatures.
#[derive(Default)]
pub struct Scopes {
    /// For each section and direction.
    sections: Vec<[Vec<Choice>; 2]>,
    /// The sizes at which a stream leaves some signature behind, in rising order.
    thresholds: Vec<u32>,
}

/// What a reach adds to a scope, behind a quick test that follows no pointer.
struct Choice {
    bits: Scope,
    /// The [`port_bit`]s of its source ports, and of its destination ports.
    ports: [u64; 2],
    reach: Arc<Reach>,
}

fn port_bit(port: u16) -> u64 {
    1 << (port % 61)
}

impl Choice {
    fn new(reach: &Arc<Reach>, bits: Scope) -> Self {
        let ports_hold = !reach.terms.bidirectional && reach.terms.services.is_empty();
        let bits_of = |end: &Endpoint| {
            let ranges = end.ports.ranges().iter();
            let ports = ranges.flat_map(|&(first, last)| (first..=last).take(u64::BITS as usize));
            if ports_hold { ports.map(port_bit).fold(0, |all, bit| all | bit) } else { u64::MAX }
        };
        Self { bits, ports: reach.ends.each_ref().map(bits_of), reach: reach.clone() }
    }
}

/// The flows that a signature can apply to.
#[derive(Clone)]
struct Reach {
    ends: [Endpoint; 2],
    terms: Terms,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Terms {
    bidirectional: bool,
    same_address: bool,
    reads_payload: bool,
    /// Only until a packet has gone the same way.
    first_packets: bool,
    direction: Option<Direction>,
    applications: ProtocolSet,
    services: Vec<AppProtocol>,
    /// Unless it is 0, a flow's variables must share a bit with it.
    variables: u64,
    max_sent: [u32; 2],
}

/// Tells reaches apart by their terms, and by which shared sets they have.
type Identity = (Terms, [(*const AddressSet, *const PortSet); 2]);

impl Reach {
    fn of(signature: &Signature) -> Self {
        let mut max_sent = [u32::MAX; 2];
        for condition in signature.stream_sizes.iter().filter(|it| !it.size.negated) {
            let directions = match condition.side {
                StreamSide::Client => &[Direction::ToServer][..],
                StreamSide::Server => &[Direction::ToClient],
                StreamSide::Both => &Direction::BOTH,
                StreamSide::Either => &[],
            };
            for direction in directions {
                let max = &mut max_sent[direction.index()];
                *max = condition.size.max.min((*max).into()) as u32;
            }
        }
        let terms = Terms {
            bidirectional: signature.bidirectional,
            same_address: signature.header_conditions.contains(&HeaderCondition::SameIp),
            reads_payload: signature.payload().is_some(),
            first_packets: signature.tests_only_reputation,
            direction: signature.flow.direction,
            applications: signature.applications,
            services: signature.services.clone(),
            variables: match signature.sid {
                LANDMARK_SID => state::SEEKING,
                _ => state::mask(signature.required_variables()),
            },
            max_sent,
        };
        Self { ends: [signature.source.clone(), signature.destination.clone()], terms }
    }

    fn identity(&self) -> Identity {
        let sets = |end: &Endpoint| (Arc::as_ptr(&end.addresses), Arc::as_ptr(&end.ports));
        (self.terms.clone(), self.ends.each_ref().map(sets))
    }

    fn covers(&self, facts: &FlowFacts, [from, to]: [SocketAddr; 2]) -> bool {
        let Self { ends: [source, destination], terms } = self;
        let any_port = facts.application.is_some_and(|spoken| terms.services.contains(&spoken));
        let joins = |from: SocketAddr, to: SocketAddr| {
            (any_port
                || destination.ports.contains(to.port()) && source.ports.contains(from.port()))
                && source.addresses.contains(from.ip())
                && destination.addresses.contains(to.ip())
        };
        (terms.applications.is_empty()
            || facts.application.is_some_and(|it| terms.applications.contains(it)))
            && !(terms.reads_payload && facts.ignores_payload)
            && (terms.variables == 0 || terms.variables & facts.variables != 0)
            && (!terms.same_address || from.ip() == to.ip())
            && facts.sent.iter().zip(terms.max_sent).all(|(sent, max)| *sent <= max)
            && (joins(from, to) || terms.bidirectional && joins(to, from))
    }
}

/// A guess at the share of flows that a signature applies to.
pub fn exposure(signature: &Signature) -> f64 {
    let of_ports = |ports: &PortSet| match ports {
        _ if ports.contains(50_000) => 1.0,
        _ if ports.contains(80) || ports.contains(443) => 0.3,
        _ => 0.01,
    };
    let of_addresses = |set: &AddressSet| {
        let is_a_list = set.v4.ranges().iter().all(|(first, last)| last - first < 1 << 12);
        if is_a_list && set.v6.is_empty() { 1e-5 } else { 1.0 }
    };
    let ends = [&signature.source, &signature.destination];
    let share: f64 =
        ends.iter().map(|end| of_ports(&end.ports) * of_addresses(&end.addresses)).product();
    let ends_early = |it: &StreamSize| !it.size.negated && it.size.max < u32::MAX.into();
    let share = if signature.stream_sizes.iter().any(ends_early) { share * 0.25 } else { share };
    let share = if signature.required_variables().next().is_some() { share * 0.01 } else { share };
    match signature.applications {
        any if any.is_empty() => share,
        some if some.iter().any(|it| it.descriptor().is_common) => share * 0.1,
        _ => share * 0.01,
    }
}

/// Collects the reaches of one section.
#[derive(Default)]
pub struct ScopeBuilder {
    reaches: Vec<(Reach, Scope)>,
    known: FxHashMap<Identity, usize>,
}

impl ScopeBuilder {
    fn scope(&mut self, reach: Reach) -> &mut Scope {
        let index = *self.known.entry(reach.identity()).or_insert_with(|| {
            self.reaches.push((reach, Scope::default()));
            self.reaches.len() - 1
        });
        &mut self.reaches[index].1
    }

    pub fn add_head(&mut self, signature: &Signature, bit: usize) {
        self.scope(Reach::of(signature)).heads |= 1 << bit;
    }

    /// Has the streams of the signature's flows followed, and their last bytes kept. It may
    /// look back from the moment when a bit is set.
    pub fn add_stream(&mut self, signature: &Signature) {
        let mut reach = Reach::of(signature);
        reach.terms.variables &= state::SEEKING;
        self.scope(reach).flags |= SCOPE_READS_STREAM;
    }

    /// Has the signature's flows searched for the group of pairs that has this bit.
    pub fn add_pairs(&mut self, signature: &Signature, group: u8) {
        self.scope(Reach::of(signature)).pairs |= group;
    }

    /// The class of each signature with a pattern. Ports are left to the pattern where it can test them.
    pub fn classify(&mut self, windows: &[(&Signature, Window)]) -> Vec<u8> {
        let any_port = Arc::new(PortSet::any());
        let reach_of = |signature: &Signature| {
            let mut reach = Reach::of(signature);
            for end in &mut reach.ends {
                if !signature.bidirectional
                    && signature.services.is_empty()
                    && end.ports.ranges().len() == 1
                {
                    end.ports = any_port.clone();
                }
            }
            reach
        };
        let reaches: Vec<_> = windows.iter().map(|(signature, _)| reach_of(signature)).collect();
        let mut members: FxHashMap<Identity, Vec<usize>> = FxHashMap::default();
        for (index, reach) in reaches.iter().enumerate() {
            members.entry(reach.identity()).or_default().push(index);
        }
        let mut members: Vec<_> = members.into_values().collect();
        let weakest =
            |members: &[usize]| members.iter().map(|&it| rarity(windows[it].1.bytes)).min();
        members.sort_by_cached_key(|members| (weakest(members), members[0]));

        let mut classes = vec![0; reaches.len()];
        for (rank, members) in members.iter().enumerate() {
            let class = rank.min(OWN_CLASS_BITS + rank % SHARED_CLASS_BITS);
            self.scope(reaches[members[0]].clone()).classes |= 1 << class;
            members.iter().for_each(|&index| classes[index] = class as u8);
        }
        classes
    }
}

/// Joins the reaches that differ only in one end's addresses, as hundreds of blocklist rules do.
fn join_lists(reaches: Vec<(Reach, Scope)>, end: usize) -> Vec<(Reach, Scope)> {
    let mut alike: FxHashMap<_, Vec<Reach>> = FxHashMap::default();
    for (reach, scope) in reaches {
        let mut identity = reach.identity();
        identity.1[end].0 = std::ptr::null();
        alike.entry((identity, scope)).or_default().push(reach);
    }
    let join = |((_, scope), all): ((Identity, Scope), Vec<Reach>)| {
        let (mut joined, sets) = (all[0].clone(), all.iter().map(|it| &it.ends[end].addresses));
        if all.len() > 1 {
            joined.ends[end].addresses = Arc::new(AddressSet {
                v4: sets.clone().flat_map(|set| set.v4.ranges()).copied().collect(),
                v6: sets.flat_map(|set| set.v6.ranges()).copied().collect(),
            });
        }
        (joined, scope)
    };
    alike.into_iter().map(join).collect()
}

impl Scopes {
    pub(super) fn add_section(&mut self, builder: ScopeBuilder) {
        let limits = builder.reaches.iter().flat_map(|(reach, _)| reach.terms.max_sent);
        self.thresholds.extend(limits.filter_map(|max| max.checked_add(1)));
        self.thresholds.sort_unstable();
        self.thresholds.dedup();
        let joined = join_lists(join_lists(builder.reaches, 0), 1).into_iter();
        let joined: Vec<_> = joined.map(|(reach, bits)| (Arc::new(reach), bits)).collect();
        self.sections.push(Direction::BOTH.map(|direction| {
            let all = joined.iter();
            let own = all.filter(|(it, _)| it.terms.direction.is_none_or(|only| only == direction));
            own.map(|(reach, bits)| Choice::new(reach, *bits)).collect()
        }));
    }

    /// The least size that has the same scopes, so that a flow's facts seldom change.
    pub fn rounded(&self, sent: u32) -> u32 {
        let passed = &self.thresholds[..self.thresholds.partition_point(|&size| size <= sent)];
        passed.last().copied().unwrap_or(0)
    }

    pub fn of(&self, facts: &FlowFacts, direction: Direction) -> Scope {
        let mut sections = TRANSPORTS.iter().zip(&self.sections);
        let section = sections.find(|(protocol, _)| **protocol == facts.protocol);
        let mut scope = Scope::default();
        let ends = match direction {
            Direction::ToServer => [facts.client, facts.server],
            Direction::ToClient => [facts.server, facts.client],
        };
        let [from, to] = ends.map(|end| port_bit(end.port()));
        let choices = section.map_or(&[][..], |(_, both)| &both[direction.index()]);
        for Choice { bits, ports, reach } in choices {
            let wider = Scope {
                classes: scope.classes | bits.classes,
                heads: scope.heads | bits.heads,
                pairs: scope.pairs | bits.pairs,
                flags: scope.flags | bits.flags,
                ..scope
            };
            if ports[0] & from != 0
                && ports[1] & to != 0
                && wider != scope
                && (!reach.terms.first_packets
                    || facts.variables & state::awaiting_first(direction) != 0)
                && reach.covers(facts, ends)
            {
                scope = wider;
            }
        }
        scope
    }
}
