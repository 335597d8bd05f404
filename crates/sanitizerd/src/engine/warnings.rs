//! What a writer is told about a policy, beside its being accepted.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};

use sanitizer_dataplane::Hooks;
use sanitizer_dataplane::host::{Interface, Kind};
use sanitizer_policy::{
    Action, Address, AddressField, Host, Match, Operator, Policy, Rule, Ruleset, Warning,
    interface_prefix,
};
use sanitizer_text::quoted;

use super::attachments::is_set;
use crate::packet_io::{InterfaceIo, PacketIo};

const MAX_WARNINGS: usize = 100;
/// How many of the rules that one write adds are compared with all that stand in front of them.
const MAX_COMPARED: usize = 16;

/// The warnings that fit in an answer, and how many more there are.
pub fn listed(mut all: impl Iterator<Item = Warning>) -> (Vec<Warning>, u32) {
    (all.by_ref().take(MAX_WARNINGS).collect(), all.count() as u32)
}

/// Warns of added rules that drop, behind one that passes some of the same packets. A rule that
/// drops all that is left is meant so, and one that has a `known` warning needs no other.
pub fn late_drops(
    owner: &str,
    added: &[&str],
    known: &[Warning],
    ruleset: &Ruleset,
    host: &Host,
    sees_all: bool,
) -> Vec<Warning> {
    let is_picky = |rule: &Rule| {
        rule.matches != Match { direction: rule.matches.direction, ..Match::default() }
    };
    let (rules, mut added) = (&ruleset.rules, HashSet::<&str>::from_iter(added.iter().copied()));
    known.iter().filter_map(|it| it.rule.as_deref()).for_each(|name| _ = added.remove(name));
    let drops = ruleset
        .deciding()
        .filter(|(_, rule)| rule.action.drops() && added.contains(&*rule.name) && is_picky(rule));
    let own = drops.map(|(rank, _)| rank).filter(|&rank| &*rules[rank].owner == owner);
    let ranks = Vec::from_iter(own.take(MAX_COMPARED));
    let warning = |(&rank, ahead): (&usize, Option<usize>)| {
        let ahead = &rules[ahead?];
        let (which, advice) = match (quoted(&ahead.rule.name), &*ahead.owner) {
            (name, its) if its == owner => {
                (format!("the rule {name}"), "add it with --first or --before")
            }
            (name, its) if sees_all => {
                (format!("the rule {name} of \"{its}\""), "give it a lower priority")
            }
            _ => ("another owner's rule".into(), "give it a lower priority"),
        };
        let message = format!(
            "{which} comes first, and passes some of its packets; to drop those too, {advice}"
        );
        Some(Warning { rule: Some(rules[rank].rule.name.clone()), message })
    };
    ranks
        .iter()
        .zip(sanitizer_compiler::passing_ahead(ruleset, host, &ranks))
        .filter_map(warning)
        .collect()
}

/// Warns of the interfaces on which rules can match nothing.
pub fn idle_interfaces(policy: &Policy, host: &Host, hooks: &Hooks) -> Vec<Warning> {
    let mut causes = BTreeMap::new();
    let cause = |name: &String| {
        let mut found = host.named(name).peekable();
        match found.peek() {
            // A wildcard is for devices that come and go.
            None if interface_prefix(name).is_some() => None,
            None => Some(format!("this host has no interface {} at present", quoted(name))),
            Some(_) => found.all(|(name, _)| hooks.leaves_out(name)).then(|| {
                format!("{} is not filtered; see `sanctl interface attach`", quoted(name))
            }),
        }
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

/// Warns of what a policy asks for in vain for the traffic that this host routes or bridges.
pub fn passing_traffic(policy: &Policy, host: &Host, hooks: &Hooks) -> Vec<Warning> {
    const NO_COOKIES: &str = "syn_cookie protects only this host's own listeners, and passes every \
        SYN that it forwards, bridges or translates to another address; use syn_proxy for those";
    const NO_ROUTES: &str = "drop_spoofed has no effect on what a bridge passes on, since no route \
        says where that comes from; match \"interface\" and \"not_src\" for it";
    let snapshot = hooks.host();
    let is_bridged = |device: &Interface| {
        let is_bridge = |it: &&Interface| matches!(it.kind, Kind::Bridge { .. });
        let mut bridges = snapshot.with_uppers(device).into_iter().filter(is_bridge);
        bridges.any(|bridge| snapshot.members(bridge).len() > 1)
    };
    let is_routed = |device: &Interface| {
        let forwards = |family, name| is_set(&format!("{family}/conf/{name}/forwarding"), "1");
        forwards("ipv6", "all")
            || snapshot.with_uppers(device).iter().any(|it| forwards("ipv4", &it.name))
    };
    let devices_where = |test: &dyn Fn(&Interface) -> bool| {
        let hooked = hooks.hooked().into_iter().map(|it| it.device);
        Vec::from_iter(hooked.filter(test).map(|device| device.index))
    };
    let bridged = LazyCell::new(|| devices_where(&is_bridged));
    let routed = LazyCell::new(|| devices_where(&is_routed));
    let meets = |rule: &Rule, devices: &[u32]| match &rule.matches.interfaces {
        None => !devices.is_empty(),
        Some(names) => {
            let mut named = names.iter().flat_map(|name| host.named(name));
            named.any(|(_, indexes)| indexes.iter().any(|index| devices.contains(index)))
        }
    };
    let is_own = |item: &Address| {
        let ranges = item.ranges(&host.addresses);
        let is_one = |&(first, last): &(_, _)| {
            first == last && host.addresses.iter().any(|it| it.addr() == first)
        };
        !ranges.is_empty() && ranges.iter().all(is_one)
    };
    let of_rule = |rule: &Rule| {
        let destinations = rule.matches.addresses.get(&AddressField::Dst);
        let is_for_host = || destinations.is_some_and(|list| list.iter().all(is_own));
        if rule.defends_with(Action::SynCookie) && !is_for_host() {
            return (meets(rule, &routed) || meets(rule, &bridged)).then_some(NO_COOKIES);
        }
        (rule.runs(Operator::DropSpoofed) && !is_for_host() && meets(rule, &bridged))
            .then_some(NO_ROUTES)
    };
    let of_scrub = (policy.settings.scrub.has(Operator::DropSpoofed) && !bridged.is_empty())
        .then(|| Warning { rule: None, message: format!("scrub: {NO_ROUTES}") });
    let enabled = policy.rules.iter().filter(|rule| rule.is_enabled());
    let of_rules = enabled.filter_map(|rule| {
        Some(Warning { message: of_rule(rule)?.into(), rule: Some(rule.name.clone()) })
    });
    of_scrub.into_iter().chain(of_rules).collect()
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
