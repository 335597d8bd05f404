//! The part of the policy format that means something on a socket.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sanitizer_abi::socket_filter::MAX_CHECKS_IN_TURN;
use sanitizer_policy::{Action, AddressField, Direction, Match, NumberField, json};
use sanitizer_text::quoted;
use serde_json::Value;

use crate::rules::{self, Rule, always};

// What is allowed is listed, so a field that the format gains is refused until it is handled here.
const POLICY_FIELDS: &[&str] = &["version", "owner", "metadata", "default_action", "rules"];
const RULE_FIELDS: &[&str] = &[
    "name",
    "description",
    "priority",
    "enabled",
    "interface",
    "protocol",
    "src",
    "not_src",
    "src_port",
    "dst_port",
    "action",
];

/// Its rules in the order in which they are tried, and then its default.
pub fn read(path: &Path) -> Result<Vec<Rule>> {
    let mut policy = json::read_file(sanitizer_files::open(path)?)?;
    let written = std::mem::take(&mut policy.rules);
    check_fields(&serde_json::from_str(&json::write_policy(&policy))?, POLICY_FIELDS)?;

    let mut rules = Vec::new();
    for (position, rule) in (1..).zip(&written) {
        let context = || format!("rule {position} ({})", quoted(&rule.name));
        check(rule).with_context(context)?;
        if rule.is_enabled() {
            rules.push((rule.effective_priority(), convert(rule).with_context(context)?));
        }
    }
    rules.sort_by_key(|(priority, _)| *priority);
    let default = Rule::for_all(vec![always(!policy.settings.drops_by_default(Direction::In))]);
    Ok(rules.into_iter().map(|(_, rule)| rule).chain([default]).collect())
}

fn check_fields(object: &Value, allowed: &[&str]) -> Result<()> {
    let mut fields = object.as_object().into_iter().flat_map(|object| object.keys());
    match fields.find(|field| !allowed.contains(&field.as_str())) {
        Some(field) => bail!(
            "{} cannot be used on a socket; the fields that can are {}",
            quoted(field),
            allowed.join(", ")
        ),
        None => Ok(()),
    }
}

fn check(rule: &sanitizer_policy::Rule) -> Result<()> {
    check_fields(&json::rule_value(rule), RULE_FIELDS)?;
    ensure!(
        matches!(rule.action, Action::Pass | Action::Apply | Action::Drop),
        "the action \"{}\" cannot be used on a socket; use pass or drop",
        rule.action
    );
    let mut addresses = rule.matches.addresses.values().flatten().map(ToString::to_string);
    if let Some(name) = addresses.find(|address| address.starts_with('@')) {
        bail!("{} cannot be used on a socket; list the addresses", quoted(&name));
    }
    let protocols = [nix::libc::IPPROTO_TCP, nix::libc::IPPROTO_UDP];
    ensure!(
        protocols.into_iter().any(|protocol| rule.matches.allows_protocol(protocol as u8)),
        "its \"protocol\" never reaches a socket; use tcp or udp"
    );
    Ok(())
}

fn convert(rule: &sanitizer_policy::Rule) -> Result<Rule> {
    let Match { interfaces, addresses, numbers, .. } = &rule.matches;
    let ports = numbers.get(&NumberField::SrcPort);
    let pairs = interfaces.as_ref().map_or(1, Vec::len) * ports.map_or(1, Vec::len);
    ensure!(
        pairs < MAX_CHECKS_IN_TURN,
        "it has {pairs} pairs of interface and source port, and the limit is {}; use ranges",
        MAX_CHECKS_IN_TURN - 1
    );
    let mut checks = vec![always(rule.action != Action::Drop)];
    if let Some(names) = interfaces {
        let indexes = rules::interfaces(names)?;
        checks = indexes.into_iter().map(|span| rules::on_interfaces(checks[0], span)).collect();
    }
    if let Some(ports) = ports {
        let with_ports = |check| ports.iter().map(move |&ports| rules::from_ports(check, ports));
        checks = checks.into_iter().flat_map(with_ports).collect();
    }
    let listed = |field| addresses.get(&field).map(|list| rules::sources(list));
    let all = Rule::for_all(checks);
    Ok(Rule {
        scope: Match { numbers: numbers.clone(), ..Match::default() },
        sources: rules::without(
            listed(AddressField::Src).unwrap_or(all.sources),
            listed(AddressField::NotSrc).unwrap_or_default(),
        ),
        checks: all.checks,
    })
}
