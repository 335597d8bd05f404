//! What a writer is told about a policy, beside its being accepted.

use std::collections::BTreeMap;

use sanitizer_dataplane::Hooks;
use sanitizer_policy::{Action, Host, Policy, Warning};
use sanitizer_text::quoted;

use crate::packet_io::{InterfaceIo, PacketIo};

const MAX_WARNINGS: usize = 100;

/// The warnings that fit in an answer, and how many more there are.
pub fn listed(mut all: impl Iterator<Item = Warning>) -> (Vec<Warning>, u32) {
    (all.by_ref().take(MAX_WARNINGS).collect(), all.count() as u32)
}

/// Warns of the interfaces on which rules can match nothing.
pub fn idle_interfaces(policy: &Policy, host: &Host, hooks: &Hooks) -> Vec<Warning> {
    let mut causes = BTreeMap::new();
    let cause = |name: &String| match host.interfaces.contains_key(name) {
        false => Some(format!("this host has no interface {} at present", quoted(name))),
        true => hooks
            .leaves_out(name)
            .then(|| format!("{} is not filtered; see `sanctl interface attach`", quoted(name))),
    };
    let named = policy
        .rules
        .iter()
        .flat_map(|rule| rule.matches.interfaces.iter().flatten().map(move |name| (rule, name)));
    let warnings = named.filter_map(|(rule, name)| {
        let message = causes.entry(name).or_insert_with(|| cause(name)).clone()?;
        Some(Warning { rule: Some(rule.name.clone()), message })
    });
    warnings.collect()
}

/// Warns of the first rule that offloads, if no interface would take its packets.
pub fn absent_consumer(policy: &Policy, packet_io: &PacketIo) -> Option<Warning> {
    let mut enabled = policy.rules.iter().filter(|rule| rule.is_enabled());
    let rule = enabled.find(|rule| rule.action == Action::OffloadAfXdp)?;
    // At the start no interface is attached yet, and nothing can be said.
    let interfaces = &packet_io.status().interfaces;
    let is_idle = |io: &InterfaceIo| io.offload.is_none() && io.sockets.is_empty();
    (!interfaces.is_empty() && interfaces.values().all(is_idle)).then(|| Warning {
        rule: Some(rule.name.clone()),
        message: "no interface offloads, so nothing takes its packets; see `sanctl offload start`"
            .into(),
    })
}
