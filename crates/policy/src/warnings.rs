//! What is allowed in a policy but probably not meant, or harms live connections.

use std::fmt;

use sanitizer_abi::{Named, Operator, ProtocolClass};

use crate::names::{flag, protocol_of};
use crate::text::quoted;
use crate::{Address, Match, Normalization, NumberField, Numbers, Parameter, Policy, Rule};

/// Something that the author of a policy should know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// The rule's name; `None` for `scrub`.
    pub rule: Option<String>,
    pub message: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rule {
            Some(name) => write!(f, "rule {}: {}", quoted(name), self.message),
            None => write!(f, "scrub: {}", self.message),
        }
    }
}

impl Policy {
    /// What can be said of each rule by itself. The compiler finds those that never match.
    pub fn warnings(&self) -> Vec<Warning> {
        let scrub = of_operators(&self.settings.scrub, &Match::default());
        let scrub = scrub.into_iter().map(|message| Warning { rule: None, message });
        let rules = self.rules.iter().filter(|rule| rule.is_enabled()).flat_map(|rule| {
            of_rule(rule)
                .into_iter()
                .map(|message| Warning { rule: Some(rule.name.clone()), message })
        });
        scrub.chain(rules).collect()
    }
}

fn of_rule(rule: &Rule) -> Vec<String> {
    let matches = &rule.matches;
    let mut messages = of_operators(&rule.normalization, matches);

    let tcp = ProtocolClass::Tcp;
    let meets_tcp = protocol_of(tcp).is_some_and(|protocol| matches.allows_protocol(protocol))
        && matches.transports().is_none_or(|transports| transports.contains(&tcp));
    if !meets_tcp && !rule.normalization.operators.is_empty() {
        messages
            .push("its operators have no effect: they work on TCP, and it matches no TCP".into());
    }
    messages.extend(rule.limit_warning());
    for address in matches.addresses.values().flatten() {
        if let Address::Prefix(prefix) = address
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

fn of_operators(normalization: &Normalization, matches: &Match) -> Vec<String> {
    let listed = Operator::ALL.iter().filter(|&&operator| normalization.has(operator));
    let harms = listed.filter_map(|&operator| {
        harm(operator, normalization, matches).map(|harm| format!("{operator} {harm}"))
    });
    let parameters = normalization.parameters.keys();
    let unused = parameters.filter(|parameter| !normalization.has(parameter.operator()));
    let unused = unused.map(|parameter| {
        format!("{parameter} has no effect without {} in \"normalize\"", parameter.operator())
    });
    harms.chain(unused).collect()
}

/// What an operator does to live connections, and what is safe instead.
fn harm(
    operator: Operator,
    normalization: &Normalization,
    matches: &Match,
) -> Option<&'static str> {
    match operator {
        Operator::ClearEcn if !only_pure_syns(matches) => Some(
            "hides congestion from live connections and slows them; the safe form is a rule for \
             pure SYNs alone: \"tcp_flags\": {\"set\": [\"syn\"], \"clear\": [\"ack\"]}",
        ),
        Operator::EnforceAck => Some(
            "hangs a connection whose true acknowledgment number is 0; it has no safe form, so \
             leave it out on live traffic",
        ),
        Operator::EnforceWscale => Some(
            "slows or stalls live connections, whose ends then disagree on the scale; the safe way \
             is to remove the option from a pure SYN, or to cap the window with clamp_window_max",
        ),
        Operator::ZeroTimestamps => Some(
            "stalls open connections and fails under SYN cookies; the safe way is to remove the \
             option from a pure SYN, or to set net.ipv4.tcp_timestamps to 0",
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
