//! What makes a policy acceptable, whether it came as JSON or through the API.

mod invalid;
mod limit;
mod sets;

use std::collections::HashSet;

use sanitizer_abi::Named;
use sanitizer_abi::limits::{MAX_MASKS, MAX_PAYLOADS, MAX_RULES};
use sanitizer_text::quoted;

pub use self::invalid::Invalid;
use crate::identifier::check_identifier;
use crate::{
    Action, DEFAULT_OWNER, Direction, Match, Normalization, NumberField, Numbers, Operator,
    Parameter, Payload, Policy, Rule, interface_prefix,
};

const MAX_NAME_BYTES: usize = 256;
const MAX_TEXT_BYTES: usize = 4096;
const MAX_METADATA_ENTRIES: usize = 256;
const MAX_INTERFACE_BYTES: usize = 15;
/// Below this, a few clients would be a flood.
const MIN_FLOOD_RATE: u32 = 10;

type Checked = Result<(), Invalid>;

impl Policy {
    /// Finds the first thing that is wrong with it.
    pub fn validate(&self) -> Checked {
        validate_owner(&self.owner)?;
        self.validate_metadata()?;
        self.validate_settings()?;
        self.validate_sets()?;
        self.validate_automatic()?;
        if self.rules.len() > MAX_RULES {
            let cause =
                format!("{} rules are more than the limit of {MAX_RULES}", self.rules.len());
            return Err(Invalid::new("rules", cause));
        }
        let mut names = HashSet::new();
        for (index, rule) in self.rules.iter().enumerate() {
            let checked = rule.validate().and_then(|()| self.validate_sets_of(rule));
            checked.map_err(|invalid| invalid.in_rule(index))?;
            if !rule.name.is_empty() && !names.insert(&rule.name) {
                return Err(Invalid::new("name", "an earlier rule has this name").in_rule(index));
            }
        }
        Ok(())
    }

    fn validate_automatic(&self) -> Checked {
        let is_measure = |rule: &Rule| {
            matches!(rule.action, Action::Drop | Action::Pass | Action::SynProxy)
                && rule.direction() == Direction::In
                && (rule.audit.is_none() && rule.ban().is_none() && !rule.limits_connections())
        };
        if !self.automatic || (self.audit.is_none() && self.rules.iter().all(|it| is_measure(it))) {
            return Ok(());
        }
        let cause = "such a policy can only drop, limit or proxy received packets";
        Err(Invalid::new("automatic", cause))
    }

    fn validate_metadata(&self) -> Checked {
        if self.metadata.len() > MAX_METADATA_ENTRIES {
            let cause = format!("more entries than the limit of {MAX_METADATA_ENTRIES}");
            return Err(Invalid::new("metadata", cause));
        }
        self.metadata.iter().try_for_each(|(key, value)| {
            within_length("metadata", key, MAX_NAME_BYTES)?;
            within_length("metadata", value, MAX_TEXT_BYTES)
        })
    }

    fn validate_settings(&self) -> Checked {
        let settings = &self.settings;
        let given = [
            ("default_action", settings.default_action.is_some()),
            ("default_action_out", settings.default_action_out.is_some()),
            ("non_ip", settings.non_ip.is_some()),
            ("essentials", settings.essentials.is_some()),
            ("scrub", settings.scrub != Normalization::default() || settings.audit_scrub.is_some()),
            ("tracking", settings.tracking.is_some()),
            ("mitigation", settings.mitigation.is_some()),
        ];
        if let Some((field, _)) = given.iter().find(|(_, given)| *given)
            && self.owner != DEFAULT_OWNER
        {
            let cause =
                format!("a host-wide setting, which only the owner \"{DEFAULT_OWNER}\" can make");
            return Err(Invalid::new(field, cause));
        }
        if let Some(rate @ ..MIN_FLOOD_RATE) = settings.mitigation.map(|it| it.flood_rate()) {
            let cause = format!("{rate} is below the least, which is {MIN_FLOOD_RATE}");
            return Err(Invalid::new("mitigation.packets_per_second", cause));
        }
        settings.scrub.validate().map_err(|invalid| invalid.within("scrub"))
    }
}

/// Checks the name of an owner.
pub fn validate_owner(owner: &str) -> Checked {
    check_identifier(owner).map_err(|cause| Invalid::new("owner", cause))
}

impl Rule {
    /// Finds the first thing that is wrong with it.
    pub fn validate(&self) -> Checked {
        within_length("name", &self.name, MAX_NAME_BYTES)?;
        within_length("description", &self.description, MAX_TEXT_BYTES)?;
        self.matches.validate()?;
        self.matches.validate_set_count()?;
        self.validate_limit()?;
        if !self.action.normalizes() && !self.normalization.is_idle() {
            let cause = format!("the action \"{}\" does not normalize; use \"apply\"", self.action);
            return Err(Invalid::new("normalize", cause));
        }
        if self.action == Action::OffloadAfXdp && self.direction() == Direction::Out {
            return Err(Invalid::new("action", "only received packets can be offloaded"));
        }
        for (index, &operator) in self.normalization.operators.iter().enumerate() {
            let checked = self.check_operator(operator);
            checked.map_err(|cause| Invalid::new("normalize", cause).at_item(index))?;
        }
        self.normalization.validate()
    }

    fn check_operator(&self, operator: Operator) -> Result<(), &'static str> {
        let matches = &self.matches;
        let tells_fragments_apart = matches.tells_first_fragments_apart()
            || matches!(matches.fragment, Some(crate::Fragment::Only(_)));
        match operator {
            Operator::ClampSentMss => Err(
                r#"clamp_sent_mss belongs in "scrub"; a rule has clamp_mss with "direction": "out""#,
            ),
            Operator::Reassemble if self.runs(operator) && tells_fragments_apart => Err(
                "reassemble needs every fragment of a datagram, and this rule would match only \
                 some; put it in \"scrub\", or in a rule without ports, states and lengths",
            ),
            _ => Ok(()),
        }
    }
}

impl Match {
    fn validate(&self) -> Checked {
        if let Some(names) = &self.interfaces {
            each_item("interface", names, |name| check_interface(name))?;
        }
        if let Some(payloads) = &self.payloads {
            each_item("payload", payloads, Payload::check)?;
            if payloads.len() > MAX_PAYLOADS {
                let cause = format!("{} are more than the limit of {MAX_PAYLOADS}", payloads.len());
                return Err(Invalid::new("payload", cause));
            }
        }
        if let Some(dns) = &self.dns {
            dns.check().map_err(|cause| Invalid::new("dns", cause))?;
        }
        if let Some(states) = &self.states {
            each_item("state", states, |_| Ok(()))?;
        }
        for (field, list) in &self.addresses {
            each_item(field.name(), list, |_| Ok(()))?;
        }
        for (field, list) in &self.macs {
            each_item(field.name(), list, |_| Ok(()))?;
        }
        for (&field, list) in &self.numbers {
            each_item(field.name(), list, |&item| check_numbers(field, item))?;
            let masks = list.iter().filter(|item| matches!(item, Numbers::Masked { .. })).count();
            if masks > MAX_MASKS {
                let cause =
                    format!("{masks} values with a mask are more than the limit of {MAX_MASKS}");
                return Err(Invalid::new(field, cause));
            }
        }
        Ok(())
    }
}

impl Normalization {
    fn validate(&self) -> Checked {
        for (parameter, value) in &self.parameters {
            let bounds = parameter.bounds();
            if !bounds.contains(value) {
                let cause = format!("{value} is not from {} to {}", bounds.start(), bounds.end());
                return Err(Invalid::new(parameter, cause));
            }
        }
        for (index, &operator) in self.operators.iter().enumerate() {
            let own =
                Parameter::ALL.iter().filter(|parameter| parameter.operators().contains(&operator));
            let names: Vec<_> = own.clone().map(|parameter| format!("\"{parameter}\"")).collect();
            if !names.is_empty() && !own.into_iter().any(|own| self.parameters.contains_key(own)) {
                let cause = format!("{operator} needs {}", names.join(" or "));
                return Err(Invalid::new("normalize", cause).at_item(index));
            }
        }
        let allowed = self.allowed_options.as_deref();
        if allowed.is_some_and(<[u32]>::is_empty) {
            let cause = "the list is empty; give [1] to leave no option, or leave the key out";
            return Err(Invalid::new("allowed_options", cause));
        }
        if let Some((index, kind)) =
            allowed.into_iter().flatten().enumerate().find(|(_, kind)| **kind > 255)
        {
            let cause = format!("{kind} is not from 0 to 255");
            return Err(Invalid::new("allowed_options", cause).at_item(index));
        }
        let [lowest, highest] = [Parameter::ClampWindowMin, Parameter::ClampWindowMax]
            .map(|bound| self.parameter(bound));
        if lowest > highest {
            let cause = format!("{lowest} is above clamp_window_max, which is {highest}");
            return Err(Invalid::new(Parameter::ClampWindowMin, cause));
        }
        Ok(())
    }
}

fn each_item<T>(field: &str, list: &[T], check: impl Fn(&T) -> Result<(), String>) -> Checked {
    if list.is_empty() {
        let cause = "the list is empty; give a value, or leave the field out to match anything";
        return Err(Invalid::new(field, cause));
    }
    list.iter().enumerate().try_for_each(|(index, item)| {
        check(item).map_err(|cause| Invalid::new(field, cause).at_item(index))
    })
}

fn check_interface(name: &str) -> Result<(), String> {
    let forbidden = |character: char| character.is_whitespace() || "/:\0".contains(character);
    let fixed = interface_prefix(name).unwrap_or(name);
    if !name.is_empty() && fixed.len() <= MAX_INTERFACE_BYTES && !name.contains(forbidden) {
        return Ok(());
    }
    Err(format!(
        "{} is not an interface name: 1 to {MAX_INTERFACE_BYTES} bytes with no space, slash or colon",
        quoted(name)
    ))
}

fn check_numbers(field: NumberField, item: Numbers) -> Result<(), String> {
    let largest = match item {
        Numbers::One(number) => number,
        Numbers::Range { first, last } => first.max(last),
        Numbers::Masked { value, mask } => value.max(mask),
    };
    match item {
        _ if !field.takes(item) => Err(format!("expected {}", field.forms())),
        _ if largest > field.highest() => {
            Err(format!("{largest} is not from 0 to {}", field.highest()))
        }
        Numbers::Range { first, last } if first > last => {
            Err(format!("the range {first}-{last} ends before it begins"))
        }
        Numbers::Masked { value, mask } if value & !mask != 0 => Err(format!(
            "the value {value} has bits outside the mask {mask}, so it can never match"
        )),
        _ => Ok(()),
    }
}

fn within_length(field: &str, text: &str, limit: usize) -> Checked {
    if text.len() <= limit {
        return Ok(());
    }
    Err(Invalid::new(field, format!("{} bytes are more than the limit of {limit}", text.len())))
}
