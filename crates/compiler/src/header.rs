//! Translates settings and operators for the kernel program.

use sanitizer_abi::audit::{
    AUDIT_DECIDES, AUDIT_DROPS, AUDIT_ONLY, AUDIT_REJECTS, AUDIT_UNSURE, Audit,
};
use sanitizer_abi::sets::NO_SLOT;
use sanitizer_abi::tables::{
    self, ACTION_DROP, ACTION_PASS, ACTION_REJECTS, ACTION_SPARES_PATH_MTU, ACTION_UNSURE, Chain,
    Header, STAGE_AUDIT, STAGE_ESSENTIALS, STAGE_FRAGMENTS, STAGE_LOOSE, STAGE_MACS,
    STAGE_MITIGATION, STAGE_REASSEMBLY, STAGE_SENT_ENFORCED, STAGE_SENT_RULES, STAGE_SYN_COOKIES,
    STAGE_SYN_PROXY, STAGE_TRACKING, STAGE_TRANSLATION,
};
use sanitizer_abi::{Direction, Named, Operator, ProtocolClass, bits};
use sanitizer_policy::{Action, Normalization, OwnedRule, Parameter, Rule, Ruleset, Tracking};

/// The links to a graph's first steps, by family.
pub type Roots = [u32; 3];

/// `roots` has for each direction those of the enforced rules, and those of the audited.
pub fn header(ruleset: &Ruleset, roots: [[Roots; 2]; 2], mitigation_roots: Roots) -> Header {
    let [scrub, audited_scrub] = ruleset.scrubs();
    let chain = |direction: Direction, is_audited: bool| {
        chain(ruleset, direction, is_audited, roots[direction as usize][usize::from(is_audited)])
    };
    Header {
        received: chain(Direction::In, false),
        bank: 0,
        stages: stages(ruleset),
        scrub: normalization(&scrub),
        sent: chain(Direction::Out, false),
        audit: Audit {
            received: chain(Direction::In, true),
            sent: chain(Direction::Out, true),
            excuses_malformed: ruleset.excuses_malformed().into(),
            scrub: tables::Normalization { audit: AUDIT_ONLY, ..normalization(&audited_scrub) },
        },
        mitigation_roots,
        never_ban: NO_SLOT,
    }
}

fn stages(ruleset: &Ruleset) -> u32 {
    let audits = ruleset.audits_settings
        || !ruleset.scrubs()[1].is_idle()
        || ruleset.audited().next().is_some();
    bits([
        (ruleset.remembers_fragments(), STAGE_FRAGMENTS),
        (ruleset.tracks_connections(), STAGE_TRACKING),
        (ruleset.settings.tracking == Some(Tracking::Loose), STAGE_LOOSE),
        (audits, STAGE_AUDIT),
        (ruleset.has_syn_cookies(), STAGE_SYN_COOKIES),
        (ruleset.settings.passes_essentials(), STAGE_ESSENTIALS),
        (ruleset.enabled().any(|(_, rule)| !rule.matches.macs.is_empty()), STAGE_MACS),
        (ruleset.filters_sent(), STAGE_SENT_RULES),
        (ruleset.enforces_on_sent(), STAGE_SENT_ENFORCED),
        (ruleset.translates(), STAGE_TRANSLATION),
        (ruleset.has_syn_proxy(), STAGE_SYN_PROXY),
        (ruleset.enforces(Operator::Reassemble), STAGE_REASSEMBLY),
        (ruleset.mitigates(), STAGE_MITIGATION),
    ])
}

fn chain(ruleset: &Ruleset, direction: Direction, is_audited: bool, roots: Roots) -> Chain {
    let inspects = if is_audited { Ruleset::audit_inspects } else { Ruleset::inspects };
    let inspected = ProtocolClass::ALL.iter().filter(|&&class| inspects(ruleset, direction, class));
    let (settings, has_settings) = (&ruleset.settings, ruleset.audits_settings == is_audited);
    let exceptions = bits([
        (ruleset.unsure_drops().has_default_action(direction), ACTION_UNSURE),
        (ruleset.spares_path_mtu(direction, None), ACTION_SPARES_PATH_MTU),
    ]);
    Chain {
        roots,
        default_action: action(has_settings && settings.drops_by_default(direction), exceptions),
        non_ip_action: action(has_settings && settings.drops_non_ip(direction), 0),
        inspected: inspected.map(|class| class.bit()).sum(),
    }
}

fn action(drops: bool, details: u32) -> u32 {
    if drops { ACTION_DROP | details } else { ACTION_PASS }
}

/// The action of an enforced rule that has no operators.
pub fn plain_action(ruleset: &Ruleset, rule: &Rule, is_unsure: bool) -> u32 {
    let details = bits([
        (is_unsure, ACTION_UNSURE),
        (ruleset.spares_path_mtu(rule.direction(), Some(rule)), ACTION_SPARES_PATH_MTU),
        (rule.action == Action::Reject, ACTION_REJECTS),
    ]);
    action(rule.action.drops(), details)
}

pub fn rule_normalization(owned: &OwnedRule, is_unsure: bool) -> tables::Normalization {
    let rule = &owned.rule;
    let audit = bits([
        (true, AUDIT_ONLY),
        (rule.action.drops(), AUDIT_DROPS),
        (rule.action == Action::Reject, AUDIT_REJECTS),
        (owned.ends_audit(), AUDIT_DECIDES),
        (is_unsure, AUDIT_UNSURE),
    ]);
    tables::Normalization {
        operators: rule.operators().map(Operator::bit).sum(),
        offload: (rule.action == Action::OffloadAfXdp).into(),
        audit: if owned.is_audited() { audit } else { 0 },
        ..normalization(&rule.normalization)
    }
}

fn normalization(normalization: &Normalization) -> tables::Normalization {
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
