//! Converts between the API's messages and the policy model, and validates what comes in.

use std::sync::Arc;

use prost::Message;
use sanitizer_policy::{
    AddressField, DEFAULT_OWNER, Fragment, Invalid, MacField, Match, Named, Normalization,
    NumberField, Numbers, Parameter, Policy, Rule, Settings, Warning,
};

use crate::twin::twin;
pub use crate::twin::{Twin, optional_twin};
use crate::v1::number::Form;
use crate::{Failure, contents, floods, v1};

fn address_slot(matches: &mut v1::Match, field: AddressField) -> &mut Option<v1::StringList> {
    match field {
        AddressField::Src => &mut matches.src,
        AddressField::NotSrc => &mut matches.not_src,
        AddressField::Dst => &mut matches.dst,
        AddressField::NotDst => &mut matches.not_dst,
    }
}

fn mac_slot(matches: &mut v1::Match, field: MacField) -> &mut Option<v1::StringList> {
    match field {
        MacField::Src => &mut matches.src_mac,
        MacField::Dst => &mut matches.dst_mac,
    }
}

fn number_slot(matches: &mut v1::Match, field: NumberField) -> &mut Option<v1::NumberList> {
    match field {
        NumberField::Vlan => &mut matches.vlan,
        NumberField::Protocol => &mut matches.protocol,
        NumberField::SrcPort => &mut matches.src_port,
        NumberField::DstPort => &mut matches.dst_port,
        NumberField::NotSrcPort => &mut matches.not_src_port,
        NumberField::NotDstPort => &mut matches.not_dst_port,
        NumberField::EtherType => &mut matches.ether_type,
        NumberField::TcpFlags => &mut matches.tcp_flags,
        NumberField::Window => &mut matches.window,
        NumberField::UdpLength => &mut matches.udp_length,
        NumberField::UdpChecksum => &mut matches.udp_checksum,
        NumberField::IcmpType => &mut matches.icmp_type,
        NumberField::IcmpCode => &mut matches.icmp_code,
        NumberField::IpLength => &mut matches.ip_length,
        NumberField::Ttl => &mut matches.ttl,
        NumberField::Dscp => &mut matches.dscp,
    }
}

fn parameter_slot(normalization: &mut v1::Normalization, parameter: Parameter) -> &mut Option<u32> {
    match parameter {
        Parameter::MssClamp => &mut normalization.mss_clamp,
        Parameter::WindowScaleMax => &mut normalization.window_scale_max,
        Parameter::ClampWindowMin => &mut normalization.clamp_window_min,
        Parameter::ClampWindowMax => &mut normalization.clamp_window_max,
        Parameter::WindowValue => &mut normalization.window_value,
        Parameter::TtlMin => &mut normalization.ttl_min,
        Parameter::DscpValue => &mut normalization.dscp_value,
    }
}

fn unless_empty<M: Default + PartialEq>(message: M) -> Option<M> {
    (message != M::default()).then_some(message)
}

/// A policy without its rules.
pub fn head_to_api(policy: &Policy) -> v1::Policy {
    let settings = v1::Settings {
        default_action: policy.settings.default_action.map_or(0, Twin::number),
        default_action_out: policy.settings.default_action_out.map_or(0, Twin::number),
        non_ip: policy.settings.non_ip.map_or(0, Twin::number),
        essentials: policy.settings.essentials,
        scrub: normalization_to_api(&policy.settings.scrub),
        audit_scrub: policy.settings.audit_scrub,
        tracking: policy.settings.tracking.map_or(0, Twin::number),
        mitigation: policy.settings.mitigation.map(floods::mitigation_to_api),
    };
    v1::Policy {
        owner: policy.owner.clone(),
        metadata: policy.metadata.clone(),
        audit: policy.audit,
        log: policy.log,
        automatic: policy.automatic,
        settings: unless_empty(settings),
        rules: Vec::new(),
        sets: policy
            .sets
            .iter()
            .map(|(name, set)| (name.clone(), floods::set_to_api(set)))
            .collect(),
        alert_bans: policy.alert_bans.iter().map(floods::alert_ban_to_api).collect(),
    }
}

pub fn policy_to_api(policy: &Policy) -> v1::Policy {
    v1::Policy {
        rules: policy.rules.iter().map(|rule| rule_to_api(rule)).collect(),
        ..head_to_api(policy)
    }
}

/// The encoding of [`policy_to_api`], made a rule at a time to save memory.
pub fn encode_policy(policy: &Policy) -> Vec<u8> {
    // Fields are encoded in the order of their numbers, and these three come before the rules.
    let mut rest = head_to_api(policy);
    let (owner, metadata) = (std::mem::take(&mut rest.owner), std::mem::take(&mut rest.metadata));
    let start =
        v1::Policy { owner, metadata, settings: rest.settings.take(), ..Default::default() };
    let mut bytes = start.encode_to_vec();
    for rule in &policy.rules {
        // Joined encodings are the encoding of the merged messages.
        let part = v1::Policy { rules: vec![rule_to_api(rule)], ..Default::default() };
        part.encode(&mut bytes).expect("a vector grows");
    }
    rest.encode(&mut bytes).expect("a vector grows");
    bytes
}

pub fn rule_to_api(rule: &Rule) -> v1::Rule {
    let mut matches = v1::Match {
        direction: rule.matches.direction.map_or(0, Twin::number),
        interface: rule.matches.interfaces.clone().map(|any_of| v1::StringList { any_of }),
        state: rule.matches.states.as_ref().map(|states| v1::ConnectionStateList {
            any_of: states.iter().copied().map(Twin::number).collect(),
        }),
        payload: rule.matches.payloads.as_deref().map(contents::payloads_to_api),
        dns: rule.matches.dns.as_deref().map(contents::dns_to_api),
        ..Default::default()
    };
    match rule.matches.fragment {
        Some(Fragment::Is(wanted)) => matches.fragment = Some(wanted),
        Some(Fragment::Only(position)) => matches.fragment_position = position.number(),
        None => {}
    }
    for (&field, list) in &rule.matches.addresses {
        *address_slot(&mut matches, field) =
            Some(v1::StringList { any_of: list.iter().map(ToString::to_string).collect() });
    }
    for (&field, list) in &rule.matches.macs {
        *mac_slot(&mut matches, field) =
            Some(v1::StringList { any_of: list.iter().map(ToString::to_string).collect() });
    }
    for (&field, list) in &rule.matches.numbers {
        let forms = list.iter().map(|&item| match item {
            Numbers::One(exact) => Form::Exact(exact),
            Numbers::Range { first, last } => Form::Range(v1::Range { first, last }),
            Numbers::Masked { value, mask } => Form::Masked(v1::Masked { value, mask }),
        });
        let any_of = forms.map(|form| v1::Number { form: Some(form) }).collect();
        *number_slot(&mut matches, field) = Some(v1::NumberList { any_of });
    }
    v1::Rule {
        name: rule.name.clone(),
        description: rule.description.clone(),
        priority: rule.priority,
        enabled: rule.enabled,
        audit: rule.audit,
        log: rule.log,
        r#match: unless_empty(matches),
        limit: rule.limit.as_deref().map(floods::limit_to_api),
        action: rule.action.number(),
        normalization: normalization_to_api(&rule.normalization),
    }
}

fn normalization_to_api(normalization: &Normalization) -> Option<v1::Normalization> {
    let operators = normalization.operators.iter().copied().map(Twin::number).collect();
    let mut message = v1::Normalization {
        operators,
        profile: normalization.profile.map_or(0, Twin::number),
        allowed_options: normalization.allowed_options.clone().unwrap_or_default(),
        ..Default::default()
    };
    for (&parameter, &value) in &normalization.parameters {
        *parameter_slot(&mut message, parameter) = Some(value);
    }
    unless_empty(message)
}

pub fn warning_to_api(warning: Warning) -> v1::Warning {
    v1::Warning { rule: warning.rule.unwrap_or_default(), message: warning.message }
}

pub fn warning_from_api(warning: v1::Warning) -> Warning {
    Warning { rule: Some(warning.rule).filter(|name| !name.is_empty()), message: warning.message }
}

/// The owner that an `owner` field means.
pub fn owner_from_api(owner: &str) -> Result<&str, Failure> {
    let owner = if owner.is_empty() { DEFAULT_OWNER } else { owner };
    sanitizer_policy::validate_owner(owner).map(|()| owner).map_err(failure)
}

/// Converts and validates a policy, and names its nameless rules.
pub fn policy_from_api(message: v1::Policy) -> Result<Policy, Failure> {
    let rules = message.rules.into_iter().enumerate().map(|(index, rule)| {
        unchecked_rule(rule)
            .map(Arc::new)
            .map_err(|failure| failure.within(&format!("rules[{index}]")))
    });
    let mut policy = Policy {
        owner: owner_from_api(&message.owner)?.to_owned(),
        metadata: message.metadata,
        log: message.log,
        automatic: message.automatic,
        audit: message.audit,
        settings: settings(message.settings.unwrap_or_default())
            .map_err(|failure| failure.within("settings"))?,
        sets: floods::sets_from_api(message.sets)?,
        alert_bans: message.alert_bans.into_iter().map(floods::alert_ban_from_api).collect(),
        rules: rules.collect::<Result<_, _>>()?,
    };
    policy.validate().map_err(failure)?;
    policy.name_rules();
    Ok(policy)
}

pub fn rule_from_api(message: v1::Rule) -> Result<Rule, Failure> {
    let rule = unchecked_rule(message)?;
    rule.validate().map(|()| rule).map_err(failure)
}

fn settings(message: v1::Settings) -> Result<Settings, Failure> {
    Ok(Settings {
        default_action: optional_twin("default_action", message.default_action)?,
        default_action_out: optional_twin("default_action_out", message.default_action_out)?,
        non_ip: optional_twin("non_ip", message.non_ip)?,
        essentials: message.essentials,
        scrub: normalization(message.scrub.unwrap_or_default())
            .map_err(|failure| failure.within("scrub"))?,
        audit_scrub: message.audit_scrub,
        tracking: optional_twin("tracking", message.tracking)?,
        mitigation: message.mitigation.map(floods::mitigation_from_api).transpose()?,
    })
}

fn unchecked_rule(message: v1::Rule) -> Result<Rule, Failure> {
    Ok(Rule {
        name: message.name,
        description: message.description,
        priority: message.priority,
        enabled: message.enabled,
        log: message.log,
        audit: message.audit,
        matches: matches(message.r#match.unwrap_or_default())?,
        limit: message.limit.map(floods::limit_from_api).transpose()?,
        action: twin("action", message.action)?,
        normalization: normalization(message.normalization.unwrap_or_default())
            .map_err(|failure| failure.within("normalization"))?,
    })
}

fn matches(mut message: v1::Match) -> Result<Match, Failure> {
    fn list<In, Out>(
        field: impl Named,
        items: Vec<In>,
        read: impl Fn(In) -> Result<Out, String>,
    ) -> Result<Vec<Out>, Failure> {
        let read = |(index, item)| {
            read(item).map_err(|cause| {
                Failure::invalid(format!("match.{}.any_of[{index}]", field.name()), cause)
            })
        };
        items.into_iter().enumerate().map(read).collect()
    }
    let number = |number: v1::Number| match number.form {
        Some(Form::Exact(one)) => Ok(Numbers::One(one)),
        Some(Form::Range(v1::Range { first, last })) => Ok(Numbers::Range { first, last }),
        Some(Form::Masked(v1::Masked { value, mask })) => Ok(Numbers::Masked { value, mask }),
        None => Err("it needs one of exact, range and masked".to_owned()),
    };

    let interfaces = message.interface.take().map(|names| names.any_of);
    let position = optional_twin("match.fragment_position", message.fragment_position)?;
    if position.is_some() && message.fragment.is_some() {
        return Err(Failure::invalid("match.fragment_position", "set this or fragment, not both"));
    }
    let fragment = position.map(Fragment::Only).or(message.fragment.map(Fragment::Is));
    let direction = optional_twin("match.direction", message.direction)?;
    let mut matches = Match { direction, interfaces, fragment, ..Match::default() };
    matches.payloads = message.payload.take().map(contents::payloads_from_api).transpose()?;
    matches.dns = message.dns.take().map(contents::dns_from_api);
    if let Some(states) = message.state.take() {
        let state = |(index, &number)| twin(&format!("match.state.any_of[{index}]"), number);
        matches.states =
            Some(states.any_of.iter().enumerate().map(state).collect::<Result<_, _>>()?);
    }
    for &field in AddressField::ALL {
        if let Some(given) = address_slot(&mut message, field).take() {
            matches.addresses.insert(field, list(field, given.any_of, |text| text.parse())?);
        }
    }
    for &field in MacField::ALL {
        if let Some(given) = mac_slot(&mut message, field).take() {
            matches.macs.insert(field, list(field, given.any_of, |text| text.parse())?);
        }
    }
    for &field in NumberField::ALL {
        if let Some(given) = number_slot(&mut message, field).take() {
            matches.numbers.insert(field, list(field, given.any_of, number)?);
        }
    }
    Ok(matches)
}

fn normalization(mut message: v1::Normalization) -> Result<Normalization, Failure> {
    let operators = message
        .operators
        .iter()
        .map(|&number| twin("operators", number))
        .collect::<Result<_, _>>()?;
    let given = Parameter::ALL
        .iter()
        .filter_map(|&parameter| Some((parameter, (*parameter_slot(&mut message, parameter))?)));
    Ok(Normalization {
        operators,
        parameters: given.collect(),
        profile: optional_twin("profile", message.profile)?,
        allowed_options: Some(message.allowed_options).filter(|kinds| !kinds.is_empty()),
    })
}

/// Turns a place in the JSON format into a path in the API.
pub fn failure(invalid: Invalid) -> Failure {
    fn is<T: Named>(name: &str) -> bool {
        T::ALL.iter().any(|variant| variant.name() == name)
    }
    let item = invalid.item.map(|index| format!("[{index}]")).unwrap_or_default();
    let field = match invalid.field.as_str() {
        "normalize" => "operators",
        "scrub.normalize" => "scrub.operators",
        other => other,
    };
    let path = match field.split('.').next().unwrap_or_default() {
        "scrub" | "default_action" | "default_action_out" | "non_ip" | "essentials"
        | "tracking" | "mitigation" => {
            format!("settings.{field}{item}")
        }
        "dns" => format!("match.{field}"),
        name if name == "operators" || name == "allowed_options" || is::<Parameter>(name) => {
            format!("normalization.{field}{item}")
        }
        name if name == "interface"
            || name == "state"
            || name == "payload"
            || is::<AddressField>(name)
            || is::<MacField>(name)
            || is::<NumberField>(name) =>
        {
            format!("match.{field}.any_of{item}")
        }
        _ => field.to_owned(),
    };
    let failure = Failure::invalid(path, invalid.cause);
    match invalid.rule {
        Some(index) => failure.within(&format!("rules[{index}]")),
        None => failure,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_key_normalize_is_renamed_in_a_path() {
        for (key, path) in [
            ("normalize", "normalization.operators"),
            ("scrub.normalize", "settings.scrub.operators"),
            ("sets.normalized.files", "sets.normalized.files"),
        ] {
            assert_eq!(failure(Invalid::new(key, "")).field.as_deref(), Some(path));
        }
    }
}
