//! Checks a request for a capture, and puts it in the kernel's terms.

use std::ops::RangeInclusive;
use std::time::Duration;

use sanitizer_abi::capture::{MAX_CHOICES, MAX_SNAP_BYTES};
use sanitizer_abi::{Direction, DropReason, Named, PacketVerdict};
use sanitizer_api::convert::{Twin, optional_twin};
use sanitizer_api::v1::capture_filter::RuleName;
use sanitizer_api::v1::capture_packets_response::Start;
use sanitizer_api::{ErrorReason, Failure, convert, v1};
use sanitizer_dataplane::capture::{Bounds, Filter, RuleId};
use sanitizer_dataplane::host::{Interface, Snapshot};
use sanitizer_policy::names::variant;
use sanitizer_policy::{OwnedRule, Ruleset};
use sanitizer_text::quoted;

use crate::engine::{Kernel, no_such_rule};
use crate::failure::kernel_failure;
use crate::services::flows::{at_most, prefix};

const DEFAULT_DURATION: Duration = Duration::from_secs(10 * 60);
const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);
const DEFAULT_RATE: u32 = 1000;
const RATES: RangeInclusive<u32> = 1..=1_000_000;
const SNAP_LENGTHS: RangeInclusive<u32> = 14..=MAX_SNAP_BYTES as u32;

pub struct CapturePlan {
    pub filter: Filter,
    pub bounds: Bounds,
    pub duration: Duration,
    /// What the caller is told.
    pub start: Start,
}

impl CapturePlan {
    pub fn new(request: v1::CapturePacketsRequest, kernel: &Kernel) -> Result<Self, Failure> {
        let asked = request.bounds.unwrap_or_default();
        let (bounds, duration) = bounds(asked).map_err(|failure| failure.within("bounds"))?;
        let attached = kernel.interfaces.attached(&Snapshot::take().map_err(kernel_failure)?);
        let chosen = request.filter.unwrap_or_default();
        let filter = filter(&chosen, &attached, &kernel.sets().enforced.ruleset)
            .map_err(|failure| failure.within("filter"))?;

        let names = attached.into_iter().map(|interface| interface.name);
        let is_chosen =
            |name: &String| filter.interfaces.is_empty() || chosen.interfaces.contains(name);
        let start = Start {
            interfaces: names.filter(is_chosen).collect(),
            bounds: Some(v1::CaptureBounds {
                max_packets: asked.max_packets,
                duration: duration.try_into().ok(),
                snap_length: bounds.snap_bytes,
                packets_per_second: bounds.packets_per_second,
                one_in: bounds.one_in,
            }),
        };
        Ok(Self { filter, bounds, duration, start })
    }
}

fn bounds(asked: v1::CaptureBounds) -> Result<(Bounds, Duration), Failure> {
    let number = |field, value, default, range: RangeInclusive<u32>| match value {
        0 => Ok(default),
        value if range.contains(&value) => Ok(value),
        _ => Err(Failure::invalid(
            field,
            format!("it must be from {} to {}", range.start(), range.end()),
        )),
    };
    let duration = match Duration::try_from(asked.duration.unwrap_or_default()) {
        Ok(Duration::ZERO) => DEFAULT_DURATION,
        Ok(duration) if duration <= MAX_DURATION => duration,
        _ => return Err(Failure::invalid("duration", "it must be positive, and a day at most")),
    };
    let bounds = Bounds {
        max_packets: if asked.max_packets == 0 { u64::MAX } else { asked.max_packets },
        packets_per_second: number(
            "packets_per_second",
            asked.packets_per_second,
            DEFAULT_RATE,
            RATES,
        )?,
        one_in: asked.one_in.max(1),
        snap_bytes: number("snap_length", asked.snap_length, *SNAP_LENGTHS.end(), SNAP_LENGTHS)?,
    };
    Ok((bounds, duration))
}

fn filter(
    chosen: &v1::CaptureFilter,
    attached: &[Interface],
    ruleset: &Ruleset,
) -> Result<Filter, Failure> {
    for (field, count) in [("interfaces", chosen.interfaces.len()), ("rules", chosen.rules.len())] {
        if count > MAX_CHOICES {
            let cause = format!("there are {count}, and the limit is {MAX_CHOICES}");
            return Err(Failure::invalid(field, cause));
        }
    }
    let interface = |name: &String| {
        let found = attached.iter().find(|interface| interface.name == *name);
        found.map(|interface| interface.index).ok_or_else(|| {
            let cause =
                format!("{} is not filtered; `sanctl status` lists those that are", quoted(name));
            Failure::of_field(ErrorReason::InterfaceNotFound, "interfaces", cause)
        })
    };
    let (verdicts, drop_reasons) = verdicts(chosen)?;
    let rules =
        chosen.rules.iter().map(|name| rule(name, ruleset)).collect::<Result<Vec<_>, _>>()?;
    Ok(Filter {
        directions: directions(chosen, &rules, ruleset)?,
        verdicts,
        drop_reasons,
        interfaces: chosen.interfaces.iter().map(interface).collect::<Result<_, _>>()?,
        rules: rules.into_iter().map(RuleId::of).collect(),
        address: prefix("address", chosen.address.as_deref())?,
        port: at_most("port", chosen.port, 0xffff)?.map(|port| port as u16),
        rewritten: chosen.rewritten,
    })
}

fn directions(
    chosen: &v1::CaptureFilter,
    rules: &[&OwnedRule],
    ruleset: &Ruleset,
) -> Result<Vec<Direction>, Failure> {
    let mut directions = Vec::new();
    for &number in &chosen.directions {
        directions.push(optional_twin("directions", number)?.unwrap_or(Direction::In));
    }
    if directions.contains(&Direction::Out) && !ruleset.filters_sent() {
        let cause = "the policy has no rule or default action for sent packets, so none meets it";
        return Err(Failure::invalid("directions", cause));
    }
    if directions.is_empty() {
        directions.extend(rules.iter().map(|owned| owned.rule.direction()));
        directions.extend(rules.is_empty().then_some(Direction::In));
    }
    Ok(directions)
}

fn verdicts(chosen: &v1::CaptureFilter) -> Result<(Vec<PacketVerdict>, Vec<DropReason>), Failure> {
    if chosen.verdicts.contains(&v1::PacketVerdict::Unspecified.into()) {
        return Err(Failure::invalid("verdicts", "each must be specified"));
    }
    let reason = |name: &String| match name.as_str() {
        "signature" => Err("what a signature drops has the verdict offload, and an alert".into()),
        name => variant::<DropReason>("drop reason", name),
    };
    let reasons = chosen.drop_reasons.iter().map(reason).collect::<Result<Vec<_>, _>>();
    let reasons = reasons.map_err(|cause| Failure::invalid("drop_reasons", cause))?;
    let fits = |verdict: &PacketVerdict| {
        (chosen.verdicts.is_empty() || chosen.verdicts.contains(&verdict.number()))
            && if *verdict == PacketVerdict::Drop { !chosen.rewritten } else { reasons.is_empty() }
    };
    match PacketVerdict::ALL.iter().copied().filter(fits).collect::<Vec<_>>() {
        verdicts if verdicts.is_empty() => Err(Failure::invalid(
            "verdicts",
            "no packet can fit: only a dropped one has a reason, and none of those counts as rewritten",
        )),
        verdicts => Ok((verdicts, reasons)),
    }
}

fn rule<'a>(wanted: &RuleName, ruleset: &'a Ruleset) -> Result<&'a OwnedRule, Failure> {
    let owner = convert::owner_from_api(&wanted.owner).map_err(|it| it.within("rules"))?;
    let mut rules = ruleset.rules.iter();
    match rules.find(|owned| *owned.owner == *owner && owned.rule.name == wanted.name) {
        None => Err(no_such_rule("rules", owner, &wanted.name)),
        Some(owned) if owned.is_audited() => Err(Failure::invalid(
            "rules",
            format!("{} is audited, so it decides on no packet", quoted(&wanted.name)),
        )),
        Some(owned) => Ok(owned),
    }
}
