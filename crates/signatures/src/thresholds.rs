//! Rates of alerts: the `threshold` and `detection_filter` options, and `threshold.config`.

use std::sync::Arc;

use crate::lists::{Lists, split_outside_brackets};
use crate::values::{Parsed, after_name, choice, expected, first_word, number, set_once};
use crate::{
    Action, AddressSet, Rate, Reason, Suppression, Threshold, ThresholdConfig, ThresholdKind,
    ThresholdOverride, Track,
};

const DIRECTIVES: [&str; 4] = ["threshold", "event_filter", "rate_filter", "suppress"];

const KINDS: &[(&str, ThresholdKind)] = &[
    ("limit", ThresholdKind::Limit),
    ("threshold", ThresholdKind::Threshold),
    ("both", ThresholdKind::Both),
];

const TRACKS: &[(&str, Track)] = &[
    ("by_src", Track::Source),
    ("by_dst", Track::Destination),
    ("by_both", Track::Pair),
    ("by_rule", Track::Rule),
    ("by_flow", Track::Flow),
];

const NEW_ACTIONS: &[(&str, Action)] = &[
    ("alert", Action::Alert),
    ("log", Action::Log),
    ("pass", Action::Pass),
    ("drop", Action::Drop),
    ("sdrop", Action::Drop),
    ("reject", Action::Drop),
];

/// Whether each covers sources, and destinations.
const SUPPRESSED_ENDS: &[(&str, (bool, bool))] =
    &[("by_src", (true, false)), ("by_dst", (false, true)), ("by_either", (true, true))];

/// The values of `name value, name value`, in the order of `names`. One that is missing is empty.
fn settings<'a, const N: usize>(text: &'a str, names: [&str; N]) -> Parsed<[&'a str; N]> {
    let named = |setting: &'a str| {
        names.iter().enumerate().find_map(|(index, name)| Some((index, after_name(setting, name)?)))
    };
    let (mut values, mut rest) = ([None; N], text.trim());
    while !rest.is_empty() {
        let mut parts = split_outside_brackets(rest, |character| character == ',');
        let first = parts.next().unwrap_or_default();
        // A list of addresses needs no brackets, and goes on until the next name.
        let is_list = after_name(first, "ip").is_some();
        let members = parts.take_while(|part| is_list && named(part).is_none());
        let setting = &rest[..members.fold(first.len(), |length, part| length + 1 + part.len())];
        let (index, value) =
            named(setting).filter(|(_, value)| !value.is_empty()).ok_or_else(|| {
                expected(&format!("one of {} with its value", names.join(" ")), setting.trim())
            })?;
        set_once(&mut values[index], value)?;
        rest = rest.get(setting.len() + 1..).unwrap_or_default().trim_start();
    }
    Ok(values.map(Option::unwrap_or_default))
}

fn at_least(least: u32, name: &str, text: &str) -> Parsed<u32> {
    number(text, least..=u32::MAX).map_err(|problem| format!("{name}: {problem}"))
}

fn build(kind: ThresholdKind, [track, count, seconds]: [&str; 3]) -> Parsed<Threshold> {
    let rate =
        Rate { count: at_least(1, "count", count)?, seconds: at_least(0, "seconds", seconds)? };
    Ok(Threshold { kind, track: choice(track, TRACKS)?, rate })
}

fn typed([kind, track, count, seconds, multiplier]: [&str; 5]) -> Parsed<Threshold> {
    match (kind.eq_ignore_ascii_case("backoff"), seconds, multiplier) {
        (false, _, "") => build(choice(kind, KINDS)?, [track, count, seconds]),
        (true, "", _) => Ok(Threshold {
            kind: ThresholdKind::Backoff { multiplier: at_least(2, "multiplier", multiplier)? },
            track: choice(track, &[("by_flow", Track::Flow)])?,
            rate: Rate { count: at_least(1, "count", count)?, seconds: u32::MAX },
        }),
        _ => Err("the type backoff has a multiplier, and the others have seconds".into()),
    }
}

pub fn threshold(text: &str) -> Parsed<Threshold> {
    typed(settings(text, ["type", "track", "count", "seconds", "multiplier"])?)
}

pub fn detection_filter(text: &str) -> Parsed<Threshold> {
    build(ThresholdKind::DetectionFilter, settings(text, ["track", "count", "seconds"])?)
}

/// Whether a statement is one of `threshold.config`, which may stand in a file of any name.
pub fn is_directive(line: &str) -> bool {
    DIRECTIVES.iter().any(|directive| directive.eq_ignore_ascii_case(first_word(line).0))
}

/// Adds a line of `threshold.config`.
pub fn configure(
    config: &mut ThresholdConfig,
    line: &str,
    addresses: &mut Lists<AddressSet>,
) -> Result<(), Reason> {
    let (directive, text) = first_word(line.split('#').next().unwrap_or_default());
    match directive.to_ascii_lowercase().as_str() {
        "threshold" | "event_filter" => {
            config.add(event_filter(text).map_err(Reason::invalid("threshold"))?);
        }
        "rate_filter" => config.add(rate_filter(text).map_err(Reason::invalid("rate_filter"))?),
        "suppress" => config.suppressions.push(suppression(text, addresses)?),
        _ => return Err(Reason::unsupported("directive", directive, DIRECTIVES)),
    }
    Ok(())
}

fn identity(gid: &str, sid: &str) -> Parsed<(u32, u32)> {
    match (at_least(0, "gen_id", gid)?, at_least(0, "sig_id", sid)?) {
        (0, 1..) => Err("gen_id 0 stands for all rules, so sig_id must be 0 too".into()),
        both => Ok(both),
    }
}

fn event_filter(text: &str) -> Parsed<ThresholdOverride> {
    let names = ["gen_id", "sig_id", "type", "track", "count", "seconds", "multiplier"];
    let [gid, sid, rest @ ..] = settings(text, names)?;
    let (gid, sid) = identity(gid, sid)?;
    Ok(ThresholdOverride { gid, sid, threshold: typed(rest)? })
}

fn rate_filter(text: &str) -> Parsed<ThresholdOverride> {
    let names = ["gen_id", "sig_id", "new_action", "timeout", "track", "count", "seconds"];
    let [gid, sid, action, timeout, rest @ ..] = settings(text, names)?;
    let (gid, sid) = identity(gid, sid)?;
    let kind = ThresholdKind::RateFilter {
        action: choice(action, NEW_ACTIONS)?,
        rejects: action.eq_ignore_ascii_case("reject"),
        timeout: at_least(0, "timeout", timeout)?,
    };
    Ok(ThresholdOverride { gid, sid, threshold: build(kind, rest)? })
}

fn suppression(text: &str, addresses: &mut Lists<AddressSet>) -> Result<Suppression, Reason> {
    let invalid = Reason::invalid("suppress");
    let [gid, sid, track, ip] =
        settings(text, ["gen_id", "sig_id", "track", "ip"]).map_err(&invalid)?;
    let (gid, sid) = identity(gid, sid).map_err(&invalid)?;
    let (track, ip) =
        if track.is_empty() && ip.is_empty() { ("by_either", "any") } else { (track, ip) };
    let (by_source, by_destination) = choice(track, SUPPRESSED_ENDS).map_err(&invalid)?;
    let set = addresses.get(ip)?.set;
    let end = |covered| if covered { set.clone() } else { Arc::default() };
    Ok(Suppression { gid, sid, sources: end(by_source), destinations: end(by_destination) })
}
