//! Audited rules and settings count what they would do, and do nothing.

use std::time::Duration;

use sanitizer_dataplane::Arrival;
use sanitizer_policy::{Action, DropReason, Operator, Policy};
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::*;
use sanitizer_tests::random::Random;

use crate::cases::ethernet;
use crate::forgeries::Limited;

fn to_port(port: u16) -> Vec<u8> {
    Packet { ports: (40_000, port), urgent: 5, ..Packet::v4(TCP) }.frame()
}

#[test]
fn an_audited_rule_is_counted_and_the_search_goes_on() {
    let mut kernel = Kernel::with(
        r#""rules": [{"dst_port": "20-30", "action": "drop", "audit": true},
                     {"dst_port": 22, "normalize": "fix_urgent", "audit": true},
                     {"dst_port": 22, "action": "pass"},
                     {"action": "pass", "audit": true},
                     {"action": "drop"}]"#,
    );
    let outcome = kernel.run(&to_port(22));
    assert_eq!((outcome.verdict, outcome.rule), (Ok(to_port(22)), Some(2)));
    assert_eq!((outcome.audit.drop, outcome.audit.rules), (Some(DropReason::Rule), vec![0, 1]));
    assert_eq!(kernel.run(&to_port(80)).verdict, Err(DropReason::Rule));

    let (stats, rules) =
        (kernel.runner.dataplane().stats().unwrap(), kernel.runner.dataplane().rule_stats());
    assert_eq!(Vec::from_iter(rules.iter().map(|tally| tally.packets)), [1; 5]);
    assert_eq!((stats.audited_drops(DropReason::Rule), stats.drops(DropReason::Rule)), (1, 1));
    assert_eq!(
        (stats.audited_operator(Operator::FixUrgent), stats.operator(Operator::FixUrgent)),
        (1, 0)
    );
}

#[test]
fn an_audited_scrub_leaves_the_rules_in_force() {
    let mut kernel = Kernel::with(
        r#""scrub": {"profile": "safe", "audit": true}, "rules": [{"dst_port": 23, "action": "drop"}]"#,
    );
    let outcome = kernel.run(&to_port(22));
    assert_eq!(
        (outcome.verdict, outcome.audit.operators),
        (Ok(to_port(22)), [Operator::FixUrgent].into())
    );
    assert_eq!(kernel.runner.dataplane().stats().unwrap().audited_rewrites(), 1);
    assert_eq!(kernel.run(&to_port(23)).verdict, Err(DropReason::Rule));
}

#[test]
fn auditing_one_owner_leaves_the_others_in_force() {
    let mut kernel = Kernel::with("");
    kernel.enforce(&[
        policy(r#""audit": true, "default_action": "drop", "non_ip": "drop", "rules": [{"priority": 1, "dst_port": 23, "action": "pass"}]"#),
        policy(r#""owner": "other", "rules": [{"dst_port": 23, "action": "drop"}]"#),
    ]);
    assert_eq!(kernel.run(&to_port(23)).verdict, Err(DropReason::Rule));
    assert_eq!(kernel.run(&to_port(23)[..40]).verdict, Err(DropReason::TruncatedIpPacket));
    for (frame, reason) in
        [(to_port(80), DropReason::DefaultAction), (ethernet(0x88cc), DropReason::NonIp)]
    {
        let outcome = kernel.run(&frame);
        assert_eq!((outcome.verdict, outcome.audit.drop), (Ok(frame), Some(reason)));
    }
}

#[test]
fn an_audited_policy_changes_nothing_and_foretells_what_it_will_drop() {
    let (mut enforcing, mut auditing, mut drops) = (Kernel::with(""), Kernel::with(""), 0);
    for seed in 0..30 {
        let mut random = Random::new(seed);
        let mut policy = Policy { audit: None, ..random.policy("default", 10) };
        policy.settings.audit_scrub = None;
        // Which clients would have answered a proxy cannot be foretold.
        policy.rules.retain(|rule| rule.audit != Some(true) && rule.action != Action::SynProxy);
        // An audited rule's operators do not see what an audited `scrub` would have repaired.
        if seed % 2 == 0 {
            policy.settings.scrub = Default::default();
        } else {
            policy.rules.retain(|rule| rule.normalization.is_idle());
        }
        enforcing.enforce(std::slice::from_ref(&policy));
        auditing.enforce(&[Policy { audit: Some(true), ..policy }]);
        for id in 0..100 {
            let frame = Packet { id: seed as u16 * 100 + id, ..random.odd_packet() }.frame();
            let (real, tried) = (enforcing.run(&frame), auditing.run(&frame));
            assert!(tried.verdict == Ok(frame) && tried.operators.is_empty() && !tried.offloaded);
            // What passes only under audit goes on to open connections.
            if real.state == tried.state {
                assert_eq!(tried.audit.drop, real.verdict.err(), "seed {seed}");
                assert_eq!(tried.audit.rules, Vec::from_iter(real.rule), "seed {seed}");
                drops += u32::from(tried.audit.drop.is_some());
            }
        }
    }
    assert!(drops > 500, "{drops}");
}

#[test]
fn an_audited_limit_counts_the_excess_and_bans_nobody() {
    let ban = r#""per": "src", "ban": {"set": "banned", "seconds": 60, "even_if_forged": true}"#;
    for per in [r#""per": "rule""#, ban] {
        let mut host = Limited::with(&format!(
            r#""sets": {{"banned": {{}}}}, "rules": [{{"src": "@banned", "action": "drop"}},
            {{"limit": {{"packets_per_second": 1, "burst": 2, {per}}}, "normalize": "fix_urgent", "audit": true}}]"#
        ));
        let over = Some(DropReason::RateLimit);
        for (seconds, expected) in [(0, None), (0, None), (0, over), (0, over), (1, None)] {
            let time = Duration::from_secs(seconds);
            let outcome = host.run(Arrival { time, ..Arrival::default() }, &to_port(80));
            assert_eq!((outcome.verdict, outcome.audit.drop), (Ok(to_port(80)), expected));
            assert_eq!(outcome.audit.operators.is_empty(), expected.is_some());
        }
    }
}
