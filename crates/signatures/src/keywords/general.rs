//! What a signature is called, and how its alerts are reported.

use super::Keyword::{Flag, Valued};
use super::{Table, look_up};
use crate::draft::Draft;
use crate::values::{Parsed, choice, expected, number, set_once, string, unquoted};
use crate::{Target, Threshold, ThresholdKind, thresholds};

pub const KEYWORDS: Table = &[
    ("msg", Valued(message)),
    ("gid", Valued(|draft, value| set_once(&mut draft.gid, identifier(value, 0)?))),
    ("sid", Valued(|draft, value| set_once(&mut draft.sid, identifier(value, 1)?))),
    ("rev", Valued(|draft, value| set_once(&mut draft.rev, identifier(value, 0)?))),
    ("classtype", Valued(class)),
    ("priority", Valued(priority)),
    ("metadata", Valued(metadata)),
    ("target", Valued(target)),
    ("noalert", Flag(no_alert)),
    ("alert", Flag(alert)),
    ("threshold", Valued(|draft, value| limit(draft, thresholds::threshold(value)?))),
    ("detection_filter", Valued(|draft, value| limit(draft, thresholds::detection_filter(value)?))),
    // Notes for the reader, and a hint about speed: none changes what matches.
    ("reference", Valued(reference)),
    ("rem", Valued(|_, value| text(value).map(drop))),
    ("prefilter", Flag(|_| Ok(()))),
    // It asks to log the packets after an alert, which is the same without that.
    ("tag", Valued(|_, _| Ok(()))),
];

fn identifier(value: &str, least: u32) -> Parsed<u32> {
    number(unquoted(value), least..=u32::MAX)
}

pub fn text(value: &str) -> Parsed<String> {
    // As in Suricata, quotes within need no backslash.
    let inner = Some(unquoted(value)).filter(|inner| inner.len() < value.len());
    let escaped = string(value).or_else(|problem| {
        inner.filter(|inner| swallowed(inner).next().is_none()).ok_or(problem)
    })?;
    let mut text = String::with_capacity(escaped.len());
    let mut rest = escaped;
    while let Some((plain, after)) = rest.split_once('\\') {
        let mut after = after.chars();
        text.push_str(plain);
        text.extend(after.next());
        rest = after.as_str();
    }
    Ok(text + rest)
}

fn message(draft: &mut Draft, value: &str) -> Parsed {
    set_once(&mut draft.message, text(value)?)
}

/// Of several classes the most severe counts, as in Suricata.
fn class(draft: &mut Draft, value: &str) -> Parsed {
    let classes = draft.signature.class.take().into_iter().chain([draft.classes.get(value)?]);
    draft.signature.class = classes.min_by_key(|class| class.priority);
    Ok(())
}

fn priority(draft: &mut Draft, value: &str) -> Parsed {
    // Suricata takes any number, though its manual ends at the lowest priority.
    let priority = number(unquoted(value), 0..=u32::MAX)?.try_into().unwrap_or(u8::MAX);
    draft.priority = Some(draft.priority.map_or(priority, |earlier| earlier.min(priority)));
    Ok(())
}

fn metadata(draft: &mut Draft, value: &str) -> Parsed {
    check_ended(value)?;
    let all = &mut draft.signature.metadata.0;
    *all = if all.is_empty() { value.into() } else { [all, value].join(",") };
    Ok(())
}

fn target(draft: &mut Draft, value: &str) -> Parsed {
    let ends = [
        ("src_ip", Target::Source),
        ("dest_ip", Target::Destination),
        ("dst_ip", Target::Destination),
    ];
    let target = choice(value, &ends)?;
    match draft.signature.target.replace(target) {
        Some(earlier) if earlier != target => Err("a rule has only one target".into()),
        _ => Ok(()),
    }
}

pub fn no_alert(draft: &mut Draft) -> Parsed {
    draft.signature.no_alert = true;
    Ok(())
}

fn alert(draft: &mut Draft) -> Parsed {
    (draft.signature.no_alert, draft.signature.alerts_on_pass) = (false, true);
    Ok(())
}

fn limit(draft: &mut Draft, threshold: Threshold) -> Parsed {
    // ET Open has one that lets every match through beside another.
    let is_idle = |it: &Threshold| it.kind == ThresholdKind::Threshold && it.rate.count == 1;
    match &mut draft.signature.threshold {
        Some(_) if is_idle(&threshold) => {}
        Some(earlier) if !is_idle(earlier) => {
            return Err("a rule may have only one threshold or detection_filter".into());
        }
        setting => *setting = Some(threshold),
    }
    Ok(())
}

fn reference(_: &mut Draft, value: &str) -> Parsed {
    if value.contains(',') { check_ended(value) } else { Err(expected("SYSTEM,ID", value)) }
}

/// Free text swallows the option after it if the `;` between them is missing. Suricata does not
/// notice, which does no harm unless that option decides what matches.
fn check_ended(value: &str) -> Parsed {
    const NOTES: [&str; 9] =
        ["msg", "rev", "classtype", "priority", "metadata", "target", "reference", "rem", "tag"];
    let decisive = swallowed(value).find(|name| !NOTES.contains(name));
    decisive.map_or(Ok(()), |name| Err(format!("is a \";\" missing before {name}?")))
}

/// The keywords in a text that have a space before them and a colon behind.
fn swallowed(text: &str) -> impl Iterator<Item = &'static str> {
    let before_colons = memchr::memchr_iter(b':', text.as_bytes()).map(|end| &text[..end]);
    before_colons.filter_map(|text| Some(look_up(text.rsplit_once([' ', '\n'])?.1)?.0))
}
