//! What is allowed in a policy but probably not meant, or harms live connections.

use std::fmt;

use sanitizer_abi::{Direction, Named, Operator, ProtocolClass};
use sanitizer_text::quoted;

use crate::names::{flag, protocol_of};
use crate::{
    Action, Address, AddressField, FragmentPosition, Match, Normalization, NumberField, Numbers,
    Parameter, Policy, Rule, Ruleset, State, misplaced,
};

/// Samples of the ephemeral ports from which a host opens connections.
const EPHEMERAL_PORTS: [u32; 2] = [50_000, 60_000];

const NO_ANSWERS: &str = "default_action: no rule of this policy passes the answers to the host's \
    own connections; add one with \"state\": [\"established\", \"related\"] and \"action\": \"pass\"";
const NO_REPLIES: &str = "default_action_out: no rule of this policy lets the host answer those who \
    connect to it; add one with \"direction\": \"out\", \"state\": [\"established\", \"related\"] and \
    \"action\": \"pass\"";
const NO_ARP: &str = "non_ip: without the essentials this drops ARP, so IPv4 works only with static \
    neighbours, and spanning tree, LACP and 802.1X stop too; add a rule that passes \"ether_type\": \"arp\"";
const ANY_PORT: &str = "it passes first fragments to any port, so a datagram that is cut up reaches \
    closed ports too; delete it, since fragments reach open ports without it, or give it \
    \"fragment\": \"later\"";
const NO_DISCOVERY: &str = "essentials: no rule of this policy passes neighbour discovery, which IPv6 \
    needs; add one with \"protocol\": \"icmpv6\", \"icmp_type\": \"133-137\" and \"ttl\": 255";
const NO_PATH_MTU: &str = "essentials: no rule of this policy passes \"packet too big\", without which \
    connections hang on a path with a lower MTU; add one with \"state\": \"related\", or for ICMP type 3 \
    and ICMPv6 type 2";

/// Something that the author of a policy should know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// The rule's name; `None` for a setting, with whose name the message then begins.
    pub rule: Option<String>,
    pub message: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rule {
            Some(name) => write!(f, "rule {}: {}", quoted(name), self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl Policy {
    /// What can be said of the settings, and of each rule by itself. The compiler finds the rules
    /// that never match.
    pub fn warnings(&self) -> Vec<Warning> {
        let is_tracked = Ruleset::new([self]).tracks_connections();
        let scrub = of_operators(&self.settings.scrub, &Match::default(), is_tracked);
        let scrub = scrub.into_iter().map(|message| format!("scrub: {message}"));
        let settings = self.lockout_warnings().chain(scrub);
        let settings = settings.map(|message| Warning { rule: None, message });
        let rules = self.rules.iter().filter(|rule| rule.is_enabled()).flat_map(|rule| {
            (of_rule(rule, is_tracked).into_iter().chain(misplaced::parts_of(rule, &self.settings)))
                .map(|message| Warning { rule: Some(rule.name.clone()), message })
        });
        settings.chain(rules).collect()
    }

    fn lockout_warnings(&self) -> impl Iterator<Item = String> {
        let settings = &self.settings;
        let passes_none = |direction, may_match: fn(&Match) -> bool| {
            let passes =
                |rule: &Rule| rule.is_enabled() && rule.audit != Some(true) && !rule.action.drops();
            let mut own = self.rules.iter().filter(|rule| rule.direction() == direction);
            !own.any(|rule| passes(rule) && may_match(&rule.matches))
        };
        let drops_all = |direction, may_match| {
            settings.drops_by_default(direction) && passes_none(direction, may_match)
        };
        let is_bare = !settings.passes_essentials();
        let lacks =
            |may_match| is_bare && Direction::ALL.iter().any(|&it| drops_all(it, may_match));
        let drops_arp =
            settings.drops_non_ip(Direction::In) && passes_none(Direction::In, may_match_arp);
        let warnings = [
            (drops_all(Direction::In, may_match_answers), NO_ANSWERS),
            (drops_all(Direction::Out, may_match_answers), NO_REPLIES),
            (is_bare && drops_arp, NO_ARP),
            (lacks(may_match_discovery), NO_DISCOVERY),
            (is_bare && drops_all(Direction::In, may_match_too_big), NO_PATH_MTU),
        ];
        warnings.into_iter().filter(|(is_due, _)| *is_due).map(|(_, message)| message.into())
    }
}

fn may_match_arp(matches: &Match) -> bool {
    matches.is_of_link_layer() && matches.allows(NumberField::EtherType, 0x0806)
}

/// Whether IPv6's neighbour discovery could match. Its packets are never established.
fn may_match_discovery(matches: &Match) -> bool {
    const SOLICITATION_AND_ADVERTISEMENT: [u32; 2] = [135, 136];
    let has_ipv6 = |field| {
        let is_ipv4 = |it: &Address| it.ranges(&[]).first().is_some_and(|(low, _)| low.is_ipv4());
        matches.addresses.get(&field).is_none_or(|list| !list.iter().all(is_ipv4))
    };
    meets(matches, ProtocolClass::Icmpv6)
        && [AddressField::Src, AddressField::Dst].into_iter().all(has_ipv6)
        && matches.fragment.is_none_or(|wanted| wanted.matches(None))
        && allows_all(matches, NumberField::Ttl, [255; 2])
        && allows_all(matches, NumberField::IcmpType, SOLICITATION_AND_ADVERTISEMENT)
        && matches.states.as_ref().is_none_or(|states| states.contains(&State::New))
}

/// Whether "packet too big" could match, in either family. It may come from any router.
fn may_match_too_big(matches: &Match) -> bool {
    let allows = |(class, kind)| {
        meets(matches, class) && allows_all(matches, NumberField::IcmpType, [kind; 2])
    };
    [(ProtocolClass::Icmp, 3), (ProtocolClass::Icmpv6, 2)].into_iter().any(allows)
        && matches.fragment.is_none_or(|wanted| wanted.matches(None))
        && matches.states.as_ref().is_none_or(|states| states.contains(&State::Related))
}

/// Whether what some TCP or UDP server sends back to its client could match.
fn may_match_answers(matches: &Match) -> bool {
    (meets(matches, ProtocolClass::Tcp) || meets(matches, ProtocolClass::Udp))
        && matches.states.as_ref().is_none_or(|states| states.contains(&State::Established))
        && allows_all(matches, NumberField::DstPort, EPHEMERAL_PORTS)
        && matches.fragment.is_none_or(|wanted| wanted.matches(None))
        && !only_pure_syns(matches)
        && !matches.has_contents()
}

fn allows_all(matches: &Match, field: NumberField, values: [u32; 2]) -> bool {
    values.into_iter().all(|value| matches.allows(field, value))
}

/// Whether a packet of this transport can match.
pub(crate) fn meets(matches: &Match, class: ProtocolClass) -> bool {
    protocol_of(class).is_some_and(|protocol| matches.allows_protocol(protocol))
        && [0x0800, 0x86dd].into_iter().any(|ip| matches.allows(NumberField::EtherType, ip))
        && matches.transports().is_none_or(|transports| transports.contains(&class))
}

fn names_first_fragments_to_any_port(matches: &Match) -> bool {
    use ProtocolClass::{Sctp, Tcp, Udp};
    matches.fragment.is_some_and(|wanted| wanted.matches(Some(FragmentPosition::First)))
        && [Tcp, Udp, Sctp].into_iter().any(|class| meets(matches, class))
        && allows_all(matches, NumberField::DstPort, [1, 0xffff])
        && matches.states.as_ref().is_none_or(|states| states.contains(&State::New))
}

fn of_rule(rule: &Rule, is_tracked: bool) -> Vec<String> {
    let matches = &rule.matches;
    let mut messages = of_operators(&rule.normalization, matches, is_tracked);

    if !meets(matches, ProtocolClass::Tcp)
        && !rule.normalization.is_idle()
        && rule.normalization.running().all(Operator::is_for_tcp)
    {
        messages
            .push("its operators have no effect: they work on TCP, and it matches no TCP".into());
    }
    // An audited rule may be there only to count.
    if rule.action == Action::Apply
        && rule.normalization == Normalization::default()
        && rule.limit.is_none()
        && rule.audit != Some(true)
    {
        messages.push(
            r#"it has no operators to apply, so it only passes; give it the "action" pass or drop"#
                .into(),
        );
    }
    let reassembles = rule.runs(Operator::Reassemble);
    if !rule.action.drops() && !reassembles && names_first_fragments_to_any_port(matches) {
        messages.push(ANY_PORT.into());
    }
    if rule.limit.is_some() && rule.action.drops() {
        let message = "it drops the packets within its limit too; with \"action\": \"pass\" only \
                       the excess is dropped";
        messages.push(message.into());
    }
    for address in matches.addresses.values().flatten() {
        if let Some(mistake) = address.mapped_length_mistake() {
            messages.push(mistake);
        } else if let Address::Prefix(prefix) = address
            && prefix.trunc() != *prefix
        {
            messages.push(format!(
                "{prefix} has bits below its prefix, and means all of {}",
                prefix.trunc()
            ));
        }
    }
    messages
}

fn of_operators(normalization: &Normalization, matches: &Match, is_tracked: bool) -> Vec<String> {
    let harms = normalization.running().filter_map(|operator| {
        harm(operator, normalization, matches, is_tracked).map(|harm| format!("{operator} {harm}"))
    });
    let parameters = normalization.parameters.keys();
    let parameters = parameters.map(|parameter| (parameter.name(), parameter.operators()));
    let list = ("allowed_options", &[Operator::RemoveUnlistedOptions][..]);
    let unused = parameters
        .chain(normalization.allowed_options.is_some().then_some(list))
        .filter(|(_, readers)| !readers.iter().any(|&reader| normalization.has(reader)))
        .map(|(name, readers)| {
            format!("{name} has no effect without {} in \"normalize\"", readers[0])
        });
    harms.chain(unused).collect()
}

/// What an operator does to live connections, and what is safe instead.
fn harm(
    operator: Operator,
    normalization: &Normalization,
    matches: &Match,
    is_tracked: bool,
) -> Option<&'static str> {
    match operator {
        Operator::ClearEcn if !only_pure_syns(matches) => Some(
            "hides congestion from live connections and slows them; the safe form is remove_ecn",
        ),
        Operator::ClearDf if !normalization.has(Operator::RandomId) => Some(
            "lets packets with one and the same id be fragmented, and then put together wrongly; \
             the safe form has random_id beside it",
        ),
        Operator::RemoveUnlistedOptions
            if !only_pure_syns(matches)
                && [3, 8, 30].iter().any(|kind| !normalization.options_left().contains(kind)) =>
        {
            Some(
                "can stall connections that have agreed on window scale (3), timestamps (8) or \
                 MPTCP (30); the safe way is to allow those, and to add remove_wscale, \
                 remove_timestamps or remove_mptcp",
            )
        }
        Operator::EnforceAck => Some(
            "hangs a connection whose true acknowledgment number is 0; it has no safe form, so \
             leave it out on live traffic",
        ),
        Operator::EnforceWscale if !is_tracked => Some(
            "slows or stalls live connections, whose ends then disagree on the scale; the safe way \
             is to add \"tracking\": \"strict\", which rescales their windows, or to use remove_wscale",
        ),
        Operator::ZeroTimestamps => Some(
            "stalls open connections and fails under SYN cookies; the safe form is remove_timestamps",
        ),
        Operator::ClampWindow if normalization.parameter(Parameter::ClampWindowMin) > 0 => Some(
            "with a minimum overruns a slow reader, which causes retransmissions and time-outs; \
             the safe form is clamp_window_max alone",
        ),
        Operator::ForceWindow => Some(
            "overruns a slow reader, which causes retransmissions and time-outs; the safe form is \
             clamp_window with clamp_window_max alone",
        ),
        _ => None,
    }
}

fn only_pure_syns(matches: &Match) -> bool {
    let (syn, both) = (u32::from(flag::SYN), u32::from(flag::SYN | flag::ACK));
    let pure = |item: &Numbers| matches!(*item, Numbers::Masked { value, mask } if mask & both == both && value & both == syn);
    matches.numbers.get(&NumberField::TcpFlags).is_some_and(|list| list.iter().all(pure))
}
