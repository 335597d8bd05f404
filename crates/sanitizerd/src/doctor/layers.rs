//! The checks of what lies over and under an interface: VLANs, bonds and PPPoE.

use sanitizer_dataplane::survey::{Device, Kind, Survey};

use super::finding::{Finding, Level, word};

const PPPOE_FIX: &str =
    "filter the PPP interface with nftables, or run Sanitizer on the hosts behind this one";

fn bond_of<'a>(survey: &'a Survey, member: &Device) -> Option<&'a Device> {
    let master = survey.devices.iter().find(|device| Some(device.index) == member.master);
    master.filter(|master| matches!(master.kind, Kind::Bond { .. }))
}

fn members<'a>(survey: &'a Survey, bond: &'a Device) -> impl Iterator<Item = &'a Device> {
    survey.devices.iter().filter(|device| device.master == Some(bond.index))
}

/// The interface, and those that get their frames from it.
fn with_uppers<'a>(survey: &'a Survey, device: &'a Device) -> Vec<&'a Device> {
    let (mut found, mut next) = (vec![device], 0);
    while let Some(&lower) = found.get(next) {
        for upper in &survey.devices {
            let is_over = lower.master == Some(upper.index)
                || upper.kind == Kind::Vlan { parent: Some(lower.index) };
            if is_over && found.iter().all(|known| known.index != upper.index) {
                found.push(upper);
            }
        }
        next += 1;
    }
    found
}

fn as_flags<'a>(devices: impl Iterator<Item = &'a Device>) -> String {
    let flags = devices.map(|device| format!("--interface {}", word(&device.name)));
    flags.collect::<Vec<_>>().join(" ")
}

pub fn vlan_offload(survey: &Survey, device: &Device) -> Finding {
    const CHECK: &str = "vlan_offload";
    if !device.offloads.strips_vlan_tags {
        return Finding::ok(CHECK, "tags stay in the frames");
    }
    let is_vlan = |upper: &&Device| matches!(upper.kind, Kind::Vlan { .. });
    let has_vlans = with_uppers(survey, device)[1..].iter().any(is_vlan);
    let level = if has_vlans { Level::Warning } else { Level::Note };
    Finding::at(level, CHECK, "tags are stripped before XDP, so `vlan` in a rule does not match")
        .fix(format!("`ethtool -K {} rxvlan off`", word(&device.name)))
}

pub fn bond(
    survey: &Survey,
    device: &Device,
    named: &[String],
    may_be_native: bool,
) -> Option<Finding> {
    const CHECK: &str = "bond";
    if matches!(device.kind, Kind::Bond { .. }) {
        let fix = format!("name its members instead: {}", as_flags(members(survey, device)));
        let message = "in native mode its packets come by its members, so neither the IDS nor a \
                       rule's `interface` finds them under its name";
        return Some(match may_be_native {
            true => Finding::warning(CHECK, message).fix(fix),
            false => Finding::ok(CHECK, "in generic mode it is filtered as one interface"),
        });
    }
    let bond = bond_of(survey, device)?;
    let left_out = as_flags(members(survey, bond).filter(|member| !named.contains(&member.name)));
    let name = &bond.name;
    Some(if named.contains(name) {
        Finding::failure(
            CHECK,
            format!("it is named beside its bond {name}; only one can have XDP"),
        )
        .fix(format!("name only the members: {}", as_flags(members(survey, bond))))
    } else if bond.occupant.is_some() {
        Finding::failure(CHECK, format!("its bond {name} has an XDP program, so it can have none"))
            .fix(format!("take that off; `sanitizerd doctor --interface {}` says how", word(name)))
    } else if !left_out.is_empty() {
        Finding::failure(
            CHECK,
            format!("what comes by the other members of {name} is not filtered"),
        )
        .fix(format!("add {left_out}"))
    } else {
        Finding::ok(CHECK, format!("every member of {name} is named"))
    })
}

/// For the interface that a session runs over.
pub fn pppoe(survey: &Survey, device: &Device) -> Option<Finding> {
    with_uppers(survey, device).iter().any(|upper| upper.has_pppoe_sessions).then(|| {
        let message =
            "it carries PPPoE, which no rule looks into; `non_ip` passes or drops all of it";
        Finding::failure("pppoe", message).fix(PPPOE_FIX)
    })
}

/// For the session's own interface.
pub fn ppp() -> Finding {
    Finding::failure("pppoe", "it is a PPP interface, whose frames have no Ethernet header")
        .fix(PPPOE_FIX)
}
