//! Rates of alerts: the `threshold` and `detection_filter` options, and `threshold.config`.

use std::sync::Arc;

use crate::lists::{Lists, split_outside_brackets};
use crate::values::{Parsed, choice, expected, first_word, number, set_once};
use crate::{
    AddressSet, Rate, Reason, Suppression, Threshold, ThresholdConfig, ThresholdKind,
    ThresholdOverride, Track,
};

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

/// Whether each covers sources, and destinations.
const SUPPRESSED_ENDS: &[(&str, (bool, bool))] =
    &[("by_src", (true, false)), ("by_dst", (false, true)), ("by_either", (true, true))];

/// The values of `name value, name value`, in the order of `names`. One that is missing is empty.
fn settings<'a, const N: usize>(text: &'a str, names: [&str; N]) -> Parsed<[&'a str; N]> {
    let mut values = [None; N];
    for setting in split_outside_brackets(text, |character| character == ',') {
        let (name, value) = first_word(setting.trim());
        let index = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        let index = index.filter(|_| !value.is_empty()).ok_or_else(|| {
            expected(&format!("one of {} with its value", names.join(" ")), setting.trim())
        })?;
        set_once(&mut values[index], value)?;
    }
    Ok(values.map(Option::unwrap_or_default))
}

fn build(kind: ThresholdKind, [track, count, seconds]: [&str; 3]) -> Parsed<Threshold> {
    let positive = |name, text| number(text, 1..=u32::MAX).map_err(|it| format!("{name}: {it}"));
    let rate = Rate { count: positive("count", count)?, seconds: positive("seconds", seconds)? };
    Ok(Threshold { kind, track: choice(track, TRACKS)?, rate })
}

pub fn threshold(text: &str) -> Parsed<Threshold> {
    let [kind, rest @ ..] = settings(text, ["type", "track", "count", "seconds"])?;
    build(choice(kind, KINDS)?, rest)
}

pub fn detection_filter(text: &str) -> Parsed<Threshold> {
    build(ThresholdKind::DetectionFilter, settings(text, ["track", "count", "seconds"])?)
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
            config.thresholds.push(event_filter(text).map_err(Reason::invalid("threshold"))?);
        }
        "suppress" => config.suppressions.push(suppression(text, addresses)?),
        _ => {
            let known = ["threshold", "event_filter", "suppress"];
            return Err(Reason::unsupported("directive", directive, known));
        }
    }
    Ok(())
}

fn identity(gid: &str, sid: &str) -> Parsed<(u32, u32)> {
    let id = |name, text| number(text, 0..=u32::MAX).map_err(|it| format!("{name}: {it}"));
    match (id("gen_id", gid)?, id("sig_id", sid)?) {
        (0, 1..) => Err("gen_id 0 stands for all rules, so sig_id must be 0 too".into()),
        both => Ok(both),
    }
}

fn event_filter(text: &str) -> Parsed<ThresholdOverride> {
    let names = ["gen_id", "sig_id", "type", "track", "count", "seconds"];
    let [gid, sid, kind, rest @ ..] = settings(text, names)?;
    let (gid, sid) = identity(gid, sid)?;
    Ok(ThresholdOverride { gid, sid, threshold: build(choice(kind, KINDS)?, rest)? })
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
