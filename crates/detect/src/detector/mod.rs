//! Signatures, indexed so that a packet meets only the few that it might match.

mod endpoints;
mod event_rules;
mod gates;
mod grams;
mod patterns;
mod reach;
mod rule;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sanitizer_protocols::{File, Needs};
use sanitizer_signatures::{
    AddressSet, AppCondition, AppProtocol, Buffer, Checks, Direction, Protocol, ProtocolSet,
    Signature, ThresholdConfig, Transform,
};

use self::endpoints::EndpointIndex;
use self::event_rules::EventRules;
use self::gates::Gates;
pub use self::patterns::{Hits, Matcher};
pub use self::rule::{Anchor, Rule, RuleId, Scope};
use crate::facts::Facts;
use crate::matching::Regexes;
use sanitizer_flows::decode::TCP;

/// A set of signatures, ready for use by any number of engines.
pub struct Detector {
    signatures: Vec<Signature>,
    /// By [`RuleId`].
    rules: Vec<Rule>,
    thresholds: ThresholdConfig,
    pub home_net: AddressSet,
    /// What the signatures need of the parsers.
    pub needs: Needs,
    pub(crate) regexes: Regexes,
    /// The flow bits and counters without which some rule on raw packets cannot match.
    pub(crate) required_variables: FxHashSet<u64>,
    gates: Gates,
    /// What the tracker has to look for on the signatures' behalf.
    pub checks: Checks,
    /// The kernel punts only the first packet of each side for some rule.
    pub(crate) awaits_first_packets: bool,

    pub(crate) first_packet_rules: EndpointIndex,
    pub(crate) event_rules: EventRules,
    /// The other rules that need neither a payload nor a transaction.
    pub(crate) header_rules: EndpointIndex,
    /// The rules on the raw payload that have no pattern worth searching for.
    pub(crate) patternless_rules: EndpointIndex,
    /// For TCP to the server, TCP to the client, and the other protocols.
    payload_matchers: [Matcher; 3],
    /// By protocol and direction.
    applications: Vec<[ApplicationRules; 2]>,
}

/// The rules for one direction of one application protocol.
#[derive(Default)]
pub(crate) struct ApplicationRules {
    pub buffers: Vec<(Buffer, Vec<Arc<BufferRules>>)>,
    pub patternless: Vec<RuleId>,
}

/// The rules whose pattern is in one buffer, after the same transforms. Protocols share them.
pub(crate) struct BufferRules {
    pub transforms: Vec<Transform>,
    pub matcher: Matcher,
}

/// One without signatures.
impl Default for Detector {
    fn default() -> Self {
        Self::new(Vec::new(), &ThresholdConfig::default(), AddressSet::default())
    }
}

impl Detector {
    pub fn new(
        mut signatures: Vec<Signature>,
        thresholds: &ThresholdConfig,
        home_net: AddressSet,
    ) -> Self {
        signatures.shrink_to_fit();
        let mut order: Vec<_> = (0..signatures.len()).collect();
        order.sort_by_cached_key(|&position| rule::rank(&signatures[position]));
        let required_variables = required_variables(&signatures);
        let rule = |&it: &usize| Rule::new(it, &signatures[it], thresholds, &required_variables);
        let rules: Vec<_> = order.iter().map(rule).collect();

        let [mut first_packet, mut header, mut patternless] = [const { Vec::new() }; 3];
        let mut in_payload = [const { Vec::new() }; 3];
        let mut in_buffers: FxHashMap<_, (ProtocolSet, Vec<_>)> = FxHashMap::default();
        let mut applications: Vec<[ApplicationRules; 2]> =
            AppProtocol::all().map(|_| Default::default()).collect();
        for (id, rule) in (0..).map(RuleId).zip(&rules) {
            let signature = &signatures[rule.signature as usize];
            let protocols = signature.applications.iter();
            let messages = protocols.flat_map(|it| rule.directions().map(move |way| (it, way)));
            match (rule.pattern(signature), rule.scope) {
                (Some((inspection, pattern)), _) if inspection.buffer.is_parsed => {
                    for (protocol, direction) in messages {
                        let buffer = searched_for(inspection.buffer, protocol);
                        let key = (direction, buffer, &inspection.transforms);
                        let (protocols, patterns) = in_buffers.entry(key).or_default();
                        *protocols = protocols.union([protocol].into_iter().collect());
                        if patterns.last().is_none_or(|(_, latest)| *latest != id) {
                            patterns.push((pattern.clone(), id));
                        }
                    }
                }
                (Some((_, pattern)), _) => payload_matchers_of(rule, signature.protocol)
                    .for_each(|matcher| in_payload[matcher].push((pattern.clone(), id))),
                (None, Scope::Transaction) => messages.for_each(|(protocol, direction)| {
                    applications[protocol.index()][direction.index()].patternless.push(id);
                }),
                (None, Scope::FirstPackets) => first_packet.push((signature, id)),
                (None, _) if rule.has_payload => patternless.push((signature, id)),
                (None, _) => header.push((signature, id)),
            }
        }
        let mut regexes = Regexes::new(&signatures);
        for ((direction, buffer, transforms), (protocols, patterns)) in in_buffers {
            let (transforms, matcher) = (transforms.clone(), Matcher::new(patterns));
            regexes.add_transforms(&transforms);
            let group = Arc::new(BufferRules { transforms, matcher });
            for protocol in protocols.iter() {
                let buffers = &mut applications[protocol.index()][direction.index()].buffers;
                match buffers.iter_mut().find(|(known, _)| *known == buffer) {
                    Some((_, groups)) => groups.push(group.clone()),
                    None => buffers.push((buffer, vec![group.clone()])),
                }
            }
        }

        Self {
            rules,
            thresholds: thresholds.clone(),
            home_net,
            needs: needs(&signatures),
            regexes,
            required_variables,
            awaits_first_packets: signatures.iter().any(|it| it.tests_only_reputation),
            first_packet_rules: EndpointIndex::new(&first_packet),
            gates: Gates::new(&signatures),
            checks: Checks::for_events(signatures.iter().flat_map(Signature::packet_events)),
            event_rules: EventRules::take_from(&mut header),
            header_rules: EndpointIndex::new(&header),
            patternless_rules: EndpointIndex::new(&patternless),
            payload_matchers: in_payload.map(Matcher::new),
            applications,
            signatures,
        }
    }

    /// In the order given.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    pub(crate) fn rule(&self, id: RuleId) -> (&Rule, &Signature) {
        let rule = &self.rules[id.0 as usize];
        (rule, &self.signatures[rule.signature as usize])
    }

    pub(crate) fn payload_matcher(&self, facts: &Facts<'_>) -> &Matcher {
        let direction = facts.direction().filter(|_| facts.protocol == TCP);
        &self.payload_matchers[direction.map_or(NOT_TCP, Direction::index)]
    }

    pub(crate) fn application_rules(
        &self,
        protocol: AppProtocol,
        direction: Direction,
    ) -> &ApplicationRules {
        &self.applications[protocol.index()][direction.index()]
    }

    pub(crate) fn suppresses(&self, signature: &Signature, facts: &Facts<'_>) -> bool {
        self.thresholds.suppressions(signature.gid, signature.sid).any(|suppression| {
            suppression.sources.contains(facts.source.ip())
                || suppression.destinations.contains(facts.destination.ip())
        })
    }
}

/// The buffer in which a pattern is searched for. Two with the same bytes are searched once.
fn searched_for(buffer: Buffer, protocol: AppProtocol) -> Buffer {
    let mut pairs = protocol.descriptor().same_bytes.iter();
    pairs.find(|(part, _)| *part == buffer).map_or(buffer, |&(_, whole)| whole)
}

fn needs(signatures: &[Signature]) -> Needs {
    let mut inspections = signatures.iter().flat_map(|it| &it.inspections);
    let mut conditions = signatures.iter().flat_map(|it| &it.app_conditions);
    // Whether what is inspected of a file does not tell.
    let asks_size = |condition: &_| {
        let is_beyond = |size| (File::INSPECTED_BYTES as u64..u64::MAX).contains(&size);
        matches!(condition, AppCondition::FileSize(it, _) if it.negated || is_beyond(it.min) || is_beyond(it.max))
    };
    let on_transactions = signatures.iter().filter(|it| it.needs_parser());
    let searches_files =
        |it: &&Signature| it.inspections.iter().any(|it| it.buffer == Buffer::FILE_DATA);
    Needs {
        transactions: on_transactions.clone().flat_map(|it| it.applications.iter()).collect(),
        file_data: on_transactions
            .filter(searches_files)
            .flat_map(|it| it.applications.iter())
            .collect(),
        file_sizes: conditions.clone().any(asks_size),
        whole_files: inspections.any(|it| Buffer::FILE_HASHES.contains(&it.buffer)),
        anomalies: conditions.any(|it| matches!(it, AppCondition::Anomaly(..))),
    }
}

const NOT_TCP: usize = 2;

fn payload_matchers_of(rule: &Rule, protocol: Protocol) -> impl Iterator<Item = usize> {
    let covers_tcp = protocol.covers(TCP, false) || protocol.covers(TCP, true);
    let for_tcp = rule.directions().filter(move |_| covers_tcp).map(Direction::index);
    for_tcp.chain((protocol != Protocol::Tcp).then_some(NOT_TCP))
}

fn required_variables(signatures: &[Signature]) -> FxHashSet<u64> {
    let raw = signatures.iter().filter(|signature| !signature.needs_parser());
    raw.flat_map(Signature::required_variables).collect()
}
