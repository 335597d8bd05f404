//! Writes policies in one canonical form, a rule a line, which reads back as the same policy.

use std::io;

use sanitizer_abi::Named;
use sanitizer_text::is_unprintable;
use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Map, Value, json};

use super::VERSION;
use super::contents::{dns_value, payload_value};
use crate::names::TCP_FLAGS;
use crate::sets::Set;
use crate::{
    AlertBan, Ban, DEFAULT_OWNER, Fragment, Limit, Match, Mitigation, Normalization, NumberField,
    Numbers, Policy, Rule,
};

/// An object under construction, which leaves out what is `None`.
#[derive(Default)]
pub(super) struct Object(pub Map<String, Value>);

impl Object {
    pub fn put(&mut self, key: &str, value: Option<impl Into<Value>>) {
        self.0.extend(value.map(|value| (key.to_owned(), value.into())));
    }

    fn put_text(&mut self, key: &str, text: &str) {
        self.put(key, Some(text).filter(|text| !text.is_empty()));
    }

    pub fn put_any_of<T>(&mut self, key: &str, list: &[T], write: impl Fn(&T) -> Value) {
        let value = match list {
            [only] => write(only),
            _ => list.iter().map(write).collect(),
        };
        self.put(key, Some(value));
    }

    fn put_match(&mut self, matches: &Match) {
        self.put("direction", matches.direction.map(Named::name));
        if let Some(names) = &matches.interfaces {
            self.put_any_of("interface", names, |name| json!(name));
        }
        for (field, list) in &matches.macs {
            self.put_any_of(field.name(), list, |address| json!(address.to_string()));
        }
        let (outer, inner): (Vec<_>, Vec<_>) =
            matches.numbers.iter().partition(|(field, _)| **field <= NumberField::Protocol);
        self.put_numbers(outer);
        for (field, list) in &matches.addresses {
            self.put_any_of(field.name(), list, |address| json!(address.to_string()));
        }
        self.put_numbers(inner);
        let fragment = matches.fragment.map(|fragment| match fragment {
            Fragment::Is(wanted) => json!(wanted),
            Fragment::Only(position) => json!(position.name()),
        });
        self.put("fragment", fragment);
        if let Some(states) = &matches.states {
            self.put_any_of("state", states, |state| json!(state.name()));
        }
        if let Some(payloads) = &matches.payloads {
            self.put_any_of("payload", payloads, payload_value);
        }
        self.put("dns", matches.dns.as_deref().map(dns_value));
    }

    fn put_numbers(&mut self, fields: Vec<(&NumberField, &Vec<Numbers>)>) {
        for (&field, list) in fields {
            self.put_any_of(field.name(), list, |&item| numbers(field, item));
        }
    }

    fn put_normalization(&mut self, normalization: &Normalization) {
        let operators: Vec<_> =
            normalization.operators.iter().map(|operator| operator.name()).collect();
        self.put("profile", normalization.profile.map(Named::name));
        self.put("normalize", Some(operators).filter(|names| !names.is_empty()));
        for (parameter, &value) in &normalization.parameters {
            self.put(parameter.name(), Some(value));
        }
        self.put("allowed_options", normalization.allowed_options.clone());
    }
}

fn numbers(field: NumberField, item: Numbers) -> Value {
    match item {
        Numbers::One(number) => match field.names().iter().find(|(_, known)| *known == number) {
            Some((name, _)) => json!(name),
            None if field == NumberField::EtherType => json!(format!("{number:#06x}")),
            None => json!(number),
        },
        Numbers::Range { first, last } if field == NumberField::EtherType => {
            json!(format!("{first:#06x}-{last:#06x}"))
        }
        Numbers::Range { first, last } => json!(format!("{first}-{last}")),
        Numbers::Masked { value, mask } if field == NumberField::TcpFlags && mask != 0 => {
            let mut object = Object::default();
            for (key, bits) in [("set", value), ("clear", mask & !value)] {
                let flags = TCP_FLAGS.iter().filter(|(_, bit)| bits & bit != 0);
                object.put(
                    key,
                    (bits != 0).then(|| flags.map(|(name, _)| *name).collect::<Vec<_>>()),
                );
            }
            object.0.into()
        }
        Numbers::Masked { value, mask } => json!({"value": value, "mask": mask}),
    }
}

/// A rule as a JSON object.
pub fn rule_value(rule: &Rule) -> Value {
    let mut object = Object::default();
    object.put_text("name", &rule.name);
    object.put_text("description", &rule.description);
    object.put("priority", rule.priority);
    object.put("enabled", rule.enabled);
    object.put("audit", rule.audit);
    object.put_match(&rule.matches);
    object.put("limit", rule.limit.as_deref().map(limit_value));
    object.put_text("action", rule.action.name());
    object.put("log", rule.log);
    object.put_normalization(&rule.normalization);
    object.0.into()
}

/// A rule on one line. Names made from content hash this text, so it must not change.
pub fn write_rule(rule: &Rule) -> String {
    one_line(&rule_value(rule))
}

/// A whole policy, ending in a newline.
pub fn write_policy(policy: &Policy) -> String {
    let (settings, mut head, mut scrub) = (&policy.settings, Object::default(), Object::default());
    head.put_text("version", VERSION);
    head.put("owner", Some(policy.owner.as_str()).filter(|owner| *owner != DEFAULT_OWNER));
    head.put("metadata", (!policy.metadata.is_empty()).then(|| json!(policy.metadata)));
    head.put("audit", policy.audit);
    head.put("default_action", settings.default_action.map(Named::name));
    head.put("default_action_out", settings.default_action_out.map(Named::name));
    head.put("non_ip", settings.non_ip.map(Named::name));
    head.put("essentials", settings.essentials);
    head.put("tracking", settings.tracking.map(Named::name));
    head.put("log", policy.log);
    head.put("automatic", policy.automatic.then_some(true));
    head.put("mitigation", settings.mitigation.map(mitigation_value));
    scrub.put("audit", settings.audit_scrub);
    scrub.put_normalization(&settings.scrub);
    head.put("scrub", Some(scrub.0).filter(|scrub| !scrub.is_empty()));

    let head: String =
        head.0.iter().map(|(key, value)| format!("  \"{key}\": {},\n", one_line(value))).collect();
    let mut text = format!("{{\n{head}");
    if !policy.sets.is_empty() {
        let set = |(name, set): (_, &std::sync::Arc<_>)| {
            format!("\"{name}\": {}", one_line(&set_value(set)))
        };
        text += &format!("  \"sets\": {{{}}},\n", lines(policy.sets.iter().map(set)));
    }
    if !policy.alert_bans.is_empty() {
        let bans = policy.alert_bans.iter().map(|ban| one_line(&alert_ban_value(ban)));
        text += &format!("  \"alert_bans\": [{}],\n", lines(bans));
    }
    format!(
        "{text}  \"rules\": [{}]\n}}\n",
        lines(policy.rules.iter().map(|rule| write_rule(rule)))
    )
}

/// What stands between the brackets of a list with an item a line.
fn lines(items: impl Iterator<Item = String>) -> String {
    let lines: Vec<_> = items.map(|item| format!("\n    {item}")).collect();
    lines.join(",") + if lines.is_empty() { "" } else { "\n  " }
}

fn set_value(set: &Set) -> Value {
    let mut object = Object::default();
    let entries = set.entries.as_ref();
    object
        .put("entries", entries.map(|all| all.iter().map(ToString::to_string).collect::<Value>()));
    object.put("files", Some(set.files.clone()).filter(|files| !files.is_empty()));
    object.put("skip_bad_lines", set.skip_bad_lines.then_some(true));
    object.0.into()
}

fn limit_value(limit: &Limit) -> Value {
    let mut object = Object::default();
    let rate = if limit.rate.fract() == 0.0 { json!(limit.rate as u64) } else { json!(limit.rate) };
    object.put(limit.unit.name(), Some(rate));
    object.put("burst", limit.burst);
    object.put("per", limit.per.map(Named::name));
    object.put("ipv4_prefix", limit.ipv4_prefix);
    object.put("ipv6_prefix", limit.ipv6_prefix);
    object.put("ban", limit.ban.as_ref().map(|ban| with_ban(Object::default(), ban)));
    object.0.into()
}

fn mitigation_value(mitigation: Mitigation) -> Value {
    let mut object = Object::default();
    object.put_text("mode", mitigation.mode.name());
    object.put("packets_per_second", mitigation.packets_per_second);
    object.0.into()
}

fn alert_ban_value(alert_ban: &AlertBan) -> Value {
    let mut object = Object::default();
    object.put("sids", Some(alert_ban.sids.clone()));
    object.put("ipv6_prefix", alert_ban.ipv6_prefix);
    with_ban(object, &alert_ban.ban)
}

fn with_ban(mut object: Object, ban: &Ban) -> Value {
    object.put("set", Some(ban.set.as_str()));
    object.put("seconds", Some(ban.seconds));
    object.put("even_if_forged", ban.even_if_forged.then_some(true));
    object.0.into()
}

/// Any value on one line, spaced for reading and safe to show in a terminal.
pub fn one_line(value: &Value) -> String {
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), OneLine);
    value.serialize(&mut serializer).expect("a value can be written to memory");
    String::from_utf8(serializer.into_inner()).expect("JSON is UTF-8")
}

struct OneLine;

impl Formatter for OneLine {
    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.chars().try_for_each(|character| {
            if is_unprintable(character) {
                write!(out, "\\u{:04x}", u32::from(character))
            } else {
                out.write_all(character.encode_utf8(&mut [0; 4]).as_bytes())
            }
        })
    }
}
