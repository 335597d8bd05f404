//! Warnings of the parts of a rule that cannot act where they stand.

use sanitizer_abi::{Direction, Operator, ProtocolClass};

use crate::names::flag::{ACK, SYN};
use crate::warnings::meets;
use crate::{
    Action, Match, NumberField, Numbers, Rule, Settings, State, Tracking, interface_prefix,
};

/// ARP, LACP and 802.1X.
const ESSENTIAL_ETHER_TYPES: [u32; 3] = [0x0806, 0x8809, 0x888e];

/// `settings` are those of the rule's own policy.
pub fn parts_of(rule: &Rule, settings: &Settings) -> Vec<String> {
    let (matches, action, mut messages) = (&rule.matches, rule.action, Vec::new());
    if matches!(action, Action::SynCookie | Action::SynProxy) {
        let cause = match rule.direction() {
            Direction::Out => Some("it answers received SYNs, and the rule is for sent packets"),
            Direction::In if !may_match_syns(matches) => Some("the rule matches no SYN"),
            Direction::In => None,
        };
        messages.extend(cause.map(|cause| format!("{action} only passes here: {cause}")));
    }
    let translates = rule.defends_with(Action::SynProxy) || rule.runs(Operator::ModulateSequence);
    if translates && settings.tracking == Some(Tracking::Loose) {
        messages.push(
            "it has to translate both ends' packets, so it breaks the connections whose way back \
             is another, which \"tracking\": \"loose\" expects"
                .into(),
        );
    }
    for operator in rule.normalization.running().filter(|&operator| !rule.runs(operator)) {
        messages.push(format!("{operator} has no effect: it works on received packets"));
    }
    let is_tcp = meets(matches, ProtocolClass::Tcp);
    if rule.runs(Operator::ModulateSequence) && is_tcp && !may_match_syns(matches) {
        let message = "modulate_sequence has no effect: it begins with a connection's SYN, and \
                       the rule matches none";
        messages.push(message.into());
    }
    if rule.limits_connections() && !may_be_new(matches) {
        let message = "its limit has no effect: it counts connections as they are new, and the rule matches none";
        messages.push(message.into());
    }
    if settings.passes_essentials() && action.drops() && names_essential_frames(matches) {
        let message = "ARP, LACP and 802.1X pass before any rule, unless \"essentials\" is false";
        messages.push(message.into());
    }
    let names = matches.interfaces.iter().flatten();
    for name in
        names.filter(|name| interface_prefix(name).unwrap_or(name).contains(['*', '?', '+']))
    {
        let name = sanitizer_text::quoted(name);
        messages.push(format!("{name} is taken literally: only a * at the end is a wildcard"));
    }
    messages
}

fn may_be_new(matches: &Match) -> bool {
    matches.states.as_ref().is_none_or(|states| states.contains(&State::New))
}

fn may_match_syns(matches: &Match) -> bool {
    let is_syn = |item: &Numbers| match *item {
        Numbers::Masked { value, mask } => value & u32::from(SYN | ACK) == mask & u32::from(SYN),
        _ => false,
    };
    meets(matches, ProtocolClass::Tcp)
        && may_be_new(matches)
        && matches.numbers.get(&NumberField::TcpFlags).is_none_or(|list| list.iter().any(is_syn))
}

fn names_essential_frames(matches: &Match) -> bool {
    let mut listed = matches.numbers.get(&NumberField::EtherType).into_iter().flatten();
    listed.any(|item| ESSENTIAL_ETHER_TYPES.map(Numbers::One).contains(item))
}
