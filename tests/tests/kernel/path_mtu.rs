//! "Packet too big" passes for the flows that a policy passes, with no rule for it.

use sanitizer_policy::DEFAULT_OWNER;
use sanitizer_tests::kernel::Kernel;
use sanitizer_tests::packet::*;
use sanitizer_tests::random::Random;

use crate::cases::{both_families, edited};
use crate::connections::Tracked;
use crate::properties::seeds;

const WEB: &str = r#"{"dst_port": 80, "action": "pass"}"#;

fn dropping_by_default(rules: &str) -> String {
    format!(r#""default_action": "drop", "rules": [{rules}]"#)
}

#[test]
fn it_passes_a_drop_of_the_rest_but_none_that_is_meant_for_it() {
    let after_web = |matches: &str| format!(r#""rules": [{WEB}, {{{matches}, "action": "drop"}}]"#);
    let cookies = r#"{"dst_port": 80, "tcp_flags": {"set": ["syn"]}, "action": "syn_cookie"}"#;
    let blocked = r#"{"src": ["192.0.2.1", "2001:db8::1"], "action": "drop"}"#;
    for (members, passes) in [
        (dropping_by_default(WEB), true),
        (dropping_by_default(cookies), true),
        (after_web(r#""interface": "eth1""#), true),
        (after_web(r#""not_src": "10.0.0.0/8""#), true),
        (after_web(r#""protocol": ["icmp", "icmpv6"]"#), false),
        (after_web(r#""src": ["198.51.100.9", "2001:db8:9::9"]"#), false),
        (dropping_by_default(&format!("{blocked}, {WEB}")), false),
        (format!(r#""essentials": false, {}"#, dropping_by_default(WEB)), false),
    ] {
        let mut kernel = Kernel::with(&members);
        for request in both_families(TCP) {
            let outcome = kernel.run(&request.reversed().too_big().frame());
            assert_eq!(outcome.verdict.is_ok(), passes, "{members}");
        }
    }
}

#[test]
fn it_must_quote_what_its_addressee_may_have_sent() {
    let others =
        r#"{"protocol": "esp", "action": "pass"}, {"icmp_type": [0, 129], "action": "pass"}"#;
    let mut kernel = Kernel::with(&dropping_by_default(&format!("{WEB}, {others}")));
    let mut passes = |error: Packet| kernel.run(&error.frame()).verdict.is_ok();
    for own in [TCP, UDP, 132].into_iter().flat_map(both_families).map(|it| it.reversed()) {
        assert!(passes(own.too_big()));
        assert!(!passes(edited(&own, |it| it.ports.0 = 81).too_big()));
        assert!(!passes(Packet { dst: own.dst, ..own.too_big() }));
        assert!(!passes(Packet { ports: (3, 3), ..own.too_big() }));
        assert!(!passes(Packet { fragment: Some((0, true)), ..own.too_big() }));
        assert!(!passes(edited(&own.too_big(), |it| it.payload.truncate(27))));
    }
    let pings = [(Packet::v4(ICMP), 8), (Packet::v6(ICMPV6), 128)];
    assert!(
        pings.into_iter().all(|(it, kind)| passes(Packet { ports: (kind, 0), ..it }.too_big()))
    );
    let tunnel = |protocol| Packet { payload: vec![0; 8], ..Packet::v4(protocol) }.too_big();
    assert_eq!([50, 47].map(tunnel).map(passes), [true, false]);
}

#[test]
fn under_tracking_it_must_be_related_too() {
    let mut host = Tracked::with(&dropping_by_default(&format!(
        r#"{WEB}, {{"state": "established", "action": "pass"}}"#
    )));
    for own in both_families(UDP).map(|it| it.reversed()) {
        assert!(host.receive(&own.too_big()).verdict.is_err());
        host.send(&own);
        assert!(host.receive(&own.too_big()).verdict.is_ok());
    }
}

#[test]
fn random_policies_treat_it_as_the_interpreter_does() {
    let (mut kernel, mut verdicts) = (Kernel::with(""), [0; 2]);
    for seed in seeds() {
        let mut random = Random::new(seed);
        let mut policy = random.policy(DEFAULT_OWNER, 4);
        policy.settings = sanitizer_tests::kernel::policy(r#""default_action": "drop""#).settings;
        kernel.enforce(std::slice::from_ref(&policy));
        for rule in policy.rules.iter().cycle().take(20) {
            let mut answer = random.odd_packet();
            random.aim(&mut answer, &rule.matches);
            let error = Packet { vlans: Vec::new(), ..answer.reversed() }.too_big();
            let outcome = kernel.run(&Packet { vlans: answer.vlans, ..error }.frame());
            verdicts[usize::from(outcome.verdict.is_ok())] += u64::from(outcome.rule.is_none());
        }
    }
    assert!(verdicts.iter().all(|&count| count > seeds().end / 4), "{verdicts:?}");
}
