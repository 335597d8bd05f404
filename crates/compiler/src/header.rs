//! Translates settings and operators for the kernel program.

use sanitizer_abi::audit::{AUDIT_DECIDES, AUDIT_DROPS, AUDIT_ONLY, AUDIT_UNSURE, Audit};
use sanitizer_abi::tables::{
    self, ACTION_DROP, ACTION_PASS, ACTION_SPARES_PATH_MTU, ACTION_UNSURE, Header, STAGE_AUDIT,
    STAGE_FRAGMENTS, STAGE_LOOSE, STAGE_SYN_COOKIES, STAGE_TRACKING,
};
use sanitizer_abi::{DropReason, Named, ProtocolClass};
use sanitizer_policy::{Normalization, OwnedRule, Parameter, Ruleset, Tracking};

pub fn header(ruleset: &Ruleset, roots: [u32; 2], audited_roots: [u32; 2]) -> Header {
    let (settings, [scrub, audited_scrub]) = (&ruleset.settings, ruleset.scrubs());
    let classes = |inspects: fn(&Ruleset, ProtocolClass) -> bool| {
        let inspected = ProtocolClass::ALL.iter().filter(|&&class| inspects(ruleset, class));
        inspected.map(|class| class.bit()).sum()
    };
    let excused = DropReason::ALL.iter().filter(|&&reason| ruleset.excuses(reason));
    let audits =
        ruleset.audits_settings || !audited_scrub.is_idle() || ruleset.audited().next().is_some();
    let stages = [
        (ruleset.remembers_fragments(), STAGE_FRAGMENTS),
        (ruleset.tracks_connections(), STAGE_TRACKING),
        (settings.tracking == Some(Tracking::Loose), STAGE_LOOSE),
        (audits, STAGE_AUDIT),
        (ruleset.has_syn_cookies(), STAGE_SYN_COOKIES),
    ];
    let is_unsure = ruleset.unsure_drops().has_default_action();
    let default_action = |is_audited: bool| {
        let drops = settings.drops_by_default() && ruleset.audits_settings == is_audited;
        action(drops, is_unsure, ruleset.spares_path_mtu(None))
    };
    Header {
        roots,
        bank: 0,
        default_action: default_action(false),
        non_ip_action: action(settings.drops_non_ip(), false, false),
        essentials: settings.passes_essentials().into(),
        inspected: classes(Ruleset::inspects),
        stages: stages.into_iter().filter(|(is_on, _)| *is_on).map(|(_, bit)| bit).sum(),
        scrub: normalization(&scrub),
        audit: Audit {
            roots: audited_roots,
            default_action: default_action(true),
            inspected: classes(Ruleset::audit_inspects),
            excused: excused.map(|&reason| 1 << reason as u32).sum(),
            scrub: tables::Normalization { audit: AUDIT_ONLY, ..normalization(&audited_scrub) },
        },
    }
}

pub fn action(drops: bool, is_unsure: bool, spares_path_mtu: bool) -> u32 {
    let exceptions = (ACTION_UNSURE * u32::from(is_unsure))
        | (ACTION_SPARES_PATH_MTU * u32::from(spares_path_mtu));
    if drops { ACTION_DROP | exceptions } else { ACTION_PASS }
}

pub fn audit_bits(owned: &OwnedRule, is_unsure: bool) -> u16 {
    let drops = if owned.rule.action.drops() { AUDIT_DROPS } else { 0 };
    let decides = if owned.ends_audit() { AUDIT_DECIDES } else { 0 };
    let unsure = if is_unsure { AUDIT_UNSURE } else { 0 };
    if owned.is_audited() { AUDIT_ONLY | drops | decides | unsure } else { 0 }
}

pub fn normalization(normalization: &Normalization) -> tables::Normalization {
    let mut allowed_options = [0; 4];
    for &kind in normalization.options_left() {
        allowed_options[kind as usize / 64] |= 1 << (kind % 64);
    }
    tables::Normalization {
        operators: normalization.running().map(|operator| operator.bit()).sum(),
        mss_clamp: normalization.parameter(Parameter::MssClamp),
        window_scale_max: normalization.parameter(Parameter::WindowScaleMax),
        window_min: normalization.parameter(Parameter::ClampWindowMin),
        window_max: normalization.parameter(Parameter::ClampWindowMax),
        window_value: normalization.parameter(Parameter::WindowValue),
        ttl_min: normalization.parameter(Parameter::TtlMin) as u8,
        dscp_value: normalization.parameter(Parameter::DscpValue) as u8,
        allowed_options,
        ..Default::default()
    }
}
