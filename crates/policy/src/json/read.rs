//! Reads policies and rules.

use std::sync::Arc;

use sanitizer_abi::Named;
use sanitizer_abi::limits::MAX_RULES;
use sanitizer_text::quoted;

use super::node::{Member, Node};
use super::values::{self, any_of, variant};
use super::{Error, VERSION, contents, floods};
use crate::names::{PROTOCOLS, look_up};
use crate::{
    Action, AddressField, DEFAULT_OWNER, Invalid, MacField, Match, Normalization, NumberField,
    Numbers, Parameter, Policy, Rule,
};

/// The keys of one kind of object.
struct Keys(Vec<&'static str>);

impl Keys {
    fn of_policy() -> Self {
        let known = [
            "version",
            "owner",
            "metadata",
            "default_action",
            "default_action_out",
            "non_ip",
            "essentials",
            "audit",
            "tracking",
            "log",
            "mitigation",
            "automatic",
            "scrub",
            "sets",
            "alert_bans",
            "rules",
            "tcp_rules",
            "udp_rules",
        ];
        Self(known.into())
    }

    fn of_scrub() -> Self {
        let known = names::<Parameter>()
            .chain(["normalize", "profile", "allowed_options", "audit"])
            .collect();
        Self(known)
    }

    fn of_rule() -> Self {
        let own = [
            "name",
            "description",
            "priority",
            "enabled",
            "direction",
            "interface",
            "fragment",
            "limit",
            "state",
            "payload",
            "dns",
            "log",
            "action",
        ];
        let mut known = Self::of_scrub().0;
        known.extend(names::<MacField>());
        known.extend(names::<AddressField>().chain(names::<NumberField>()).chain(own));
        Self(known)
    }

    /// The members of `node`, if all their keys are known.
    fn members<'a>(&self, node: Node<'a>) -> Result<Vec<Member<'a>>, Error> {
        let members = node.members()?;
        match members.iter().find(|member| !self.0.contains(&member.name.as_str())) {
            Some(member) => Err(member.unknown(self.0.iter().copied())),
            None => Ok(members),
        }
    }
}

fn names<T: Named>() -> impl Iterator<Item = &'static str> {
    T::ALL.iter().map(|variant| variant.name())
}

fn called<T: Named>(name: &str) -> Option<T> {
    T::ALL.iter().copied().find(|variant| variant.name() == name)
}

/// Reads and validates a policy, and names its nameless rules.
pub fn read_policy(text: &str) -> Result<Policy, Error> {
    let root = Node::parse(text)?;
    let members = Keys::of_policy().members(root)?;
    let version = members.iter().find(|member| member.name == "version");
    let version =
        version.ok_or_else(|| root.error(r#"the key "version" is missing; add "version": "1""#))?;
    if version.value.string().ok().as_deref() != Some(VERSION) {
        return Err(
            version.blame(version.value.expected(r#""1", the only one that this version reads"#))
        );
    }

    let mut policy = Policy::empty(DEFAULT_OWNER);
    let mut rules = Vec::new();
    for member in &members {
        if member.name.ends_with("rules") {
            let list = member.value.list().map_err(|error| member.blame(error))?;
            let protocol = member.name.strip_suffix("_rules");
            rules.extend(list.into_iter().map(|node| (node, protocol)));
        } else {
            read_setting(&mut policy, member).map_err(|error| member.blame(error))?;
        }
    }
    if let Some((first_too_many, _)) = rules.get(MAX_RULES) {
        let cause = format!("{} rules are more than the limit of {MAX_RULES}", rules.len());
        return Err(first_too_many.error(cause));
    }
    let keys = Keys::of_rule();
    for (index, &(node, protocol)) in rules.iter().enumerate() {
        let rule = rule(node, &keys, protocol).map_err(|error| in_rule(error, node, index))?;
        policy.rules.push(Arc::new(rule));
    }

    policy.validate().map_err(|invalid| match invalid.rule {
        Some(index) => in_rule(locate(&invalid, rules[index].0), rules[index].0, index),
        None => locate(&invalid, root),
    })?;
    policy.name_rules();
    Ok(policy)
}

/// Reads and validates one rule, which may be nameless.
pub fn read_rule(text: &str) -> Result<Rule, Error> {
    let node = Node::parse(text)?;
    let rule = rule(node, &Keys::of_rule(), None)?;
    rule.validate().map_err(|invalid| locate(&invalid, node))?;
    Ok(rule)
}

fn read_setting(policy: &mut Policy, member: &Member) -> Result<(), Error> {
    let (node, settings) = (member.value, &mut policy.settings);
    match member.name.as_str() {
        "owner" => policy.owner = node.string()?,
        "metadata" => {
            for entry in node.members()? {
                policy.metadata.insert(entry.name, entry.value.string()?);
            }
        }
        "default_action" => settings.default_action = Some(variant("verdict", node)?),
        "default_action_out" => settings.default_action_out = Some(variant("verdict", node)?),
        "non_ip" => settings.non_ip = Some(variant("verdict", node)?),
        "essentials" => settings.essentials = Some(node.boolean()?),
        "sets" => policy.sets = floods::read_sets(node)?,
        "alert_bans" => policy.alert_bans = any_of(node, floods::read_alert_ban)?,
        "audit" => policy.audit = Some(node.boolean()?),
        "log" => policy.log = Some(node.boolean()?),
        "automatic" => policy.automatic = node.boolean()?,
        "mitigation" => settings.mitigation = Some(floods::read_mitigation(node)?),
        "tracking" => settings.tracking = Some(variant("kind of tracking", node)?),
        "scrub" => {
            for inner in Keys::of_scrub().members(node)? {
                match inner.name.as_str() {
                    "audit" => inner.value.boolean().map(|is| settings.audit_scrub = Some(is)),
                    _ => read_normalization(&mut settings.scrub, &inner),
                }
                .map_err(|error| inner.blame(error))?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// `implied` is the protocol of the list that the rule stands in.
fn rule(node: Node, keys: &Keys, implied: Option<&str>) -> Result<Rule, Error> {
    let mut rule = Rule::new(Match::default(), Action::Apply);
    for member in keys.members(node)? {
        read_rule_member(&mut rule, &member).map_err(|error| member.blame(error))?;
    }
    if let Some(name) = implied {
        let number = look_up("protocol", name, PROTOCOLS).map_err(|cause| node.error(cause))?;
        let only = vec![Numbers::One(number)];
        if *rule.matches.numbers.entry(NumberField::Protocol).or_insert(only.clone()) != only {
            let cause = format!("a rule in \"{name}_rules\" is for {name}; move it to \"rules\"");
            return Err(locate(&Invalid::new("protocol", cause), node));
        }
    }
    Ok(rule)
}

fn read_rule_member(rule: &mut Rule, member: &Member) -> Result<(), Error> {
    let (node, matches) = (member.value, &mut rule.matches);
    match member.name.as_str() {
        "name" => {
            rule.name = node.string()?;
            if rule.name.is_empty() {
                return Err(node.error("it is empty; give a name, or leave the key out"));
            }
        }
        "description" => rule.description = node.string()?,
        "priority" => rule.priority = Some(node.number()?),
        "enabled" => rule.enabled = Some(node.boolean()?),
        "limit" => rule.limit = Some(Box::new(floods::read_limit(node)?)),
        "action" => rule.action = variant("action", node)?,
        "audit" => rule.audit = Some(node.boolean()?),
        "log" => rule.log = Some(node.boolean()?),
        "payload" => matches.payloads = Some(any_of(node, contents::read_payload)?),
        "dns" => matches.dns = Some(Box::new(contents::read_dns(node)?)),
        "state" => matches.states = Some(any_of(node, |item| variant("state", item))?),
        "direction" => matches.direction = Some(variant("direction", node)?),
        "interface" => matches.interfaces = Some(any_of(node, Node::string)?),
        "fragment" => matches.fragment = Some(values::fragment(node)?),
        name => {
            if let Some(field) = called(name) {
                matches
                    .addresses
                    .insert(field, any_of(node, |item| item.parse_string(str::parse))?);
            } else if let Some(field) = called(name) {
                matches.macs.insert(field, any_of(node, |item| item.parse_string(str::parse))?);
            } else if let Some(field) = called(name) {
                matches.numbers.insert(field, any_of(node, |item| values::numbers(field, item))?);
            } else {
                read_normalization(&mut rule.normalization, member)?;
            }
        }
    }
    Ok(())
}

fn read_normalization(normalization: &mut Normalization, member: &Member) -> Result<(), Error> {
    match called(&member.name) {
        Some(parameter) => _ = normalization.parameters.insert(parameter, member.value.number()?),
        None if member.name == "profile" => {
            normalization.profile = Some(variant("profile", member.value)?)
        }
        None if member.name == "allowed_options" => {
            normalization.allowed_options = Some(any_of(member.value, Node::number)?)
        }
        None => normalization.operators = values::operators(member.value)?,
    }
    Ok(())
}

/// Finds the place of a validation error in the object that it is about.
fn locate(invalid: &Invalid, object: Node) -> Error {
    let steps = invalid.field.split(['.', '[']);
    let value = steps.fold(object, |node, step| {
        let index = step.strip_suffix(']').and_then(|index| index.parse::<usize>().ok());
        index.map_or(node.get(step), |index| node.items().get(index).copied()).unwrap_or(node)
    });
    let item = invalid.item.and_then(|index| value.items().get(index).copied());
    item.unwrap_or(value).error(invalid.to_string())
}

fn in_rule(error: Error, rule: Node, index: usize) -> Error {
    let name = rule.get("name").and_then(|name| name.string().ok());
    let label =
        name.filter(|name| !name.is_empty()).map_or((index + 1).to_string(), |name| quoted(&name));
    Error { rule: Some(label), ..error }
}
