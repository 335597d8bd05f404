//! Warnings of rules that can never match: the true ones, and no false ones.

use sanitizer_compiler::compile;
use sanitizer_policy::{Host, Policy, Ruleset, json};

fn policy(owner: &str, rules: &[&str]) -> Policy {
    let rule = |(fields, name)| format!(r#"{{"name": "{name}", {fields}}}"#);
    let rules = rules.iter().zip('a'..).map(rule).collect::<Vec<_>>().join(",");
    json::read_policy(&format!(r#"{{"version": "1", "owner": "{owner}", "rules": [{rules}]}}"#))
        .unwrap()
}

fn warnings(policies: &[Policy], owner: &str) -> Vec<String> {
    let host = Host {
        interfaces: [("eth1".into(), vec![1]), ("eth2".into(), vec![2])].into(),
        addresses: vec!["192.0.2.2/32".parse().unwrap()],
    };
    let ruleset = Ruleset::new(policies);
    let warnings = compile(&ruleset, &host).unwrap().warnings(&ruleset, owner, true);
    warnings.iter().map(ToString::to_string).collect()
}

#[test]
fn a_rule_that_contradicts_itself() {
    let headers = "it has fields of different protocols' headers";
    let protocol = "its protocol has no header with the fields that it names";
    let addresses = "its address fields leave no IPv4 and no IPv6 packet of its protocol";
    for (rule, cause) in [
        (r#""window": 1, "udp_length": 8"#, headers),
        (r#""dst_port": 1, "icmp_type": 8"#, headers),
        (r#""protocol": "udp", "tcp_flags": {"set": "syn"}"#, protocol),
        (r#""protocol": "gre", "dst_port": 1"#, protocol),
        (
            r#""fragment": "later", "dst_port": 1"#,
            "a later fragment has no ports, flags, ICMP header or payload",
        ),
        (r#""src": "10.0.0.1", "dst": "fd00::1""#, addresses),
        (r#""src": "10.1.0.0/16", "not_src": "10.0.0.0/8""#, addresses),
        (r#""src": "10.0.0.1", "protocol": "icmpv6", "icmp_type": 128"#, addresses),
    ] {
        let expected = format!("rule \"a\": it can never match: {cause}");
        assert_eq!(warnings(&[policy("x", &[rule])], "x"), [expected], "{rule}");
    }
}

#[test]
fn a_rule_behind_a_wider_one() {
    for rules in [
        [r#""action": "pass""#, r#""dst_port": 22"#],
        [r#""ttl": 1"#, r#""ttl": 1"#],
        [r#""protocol": "tcp""#, r#""window": 0"#],
        [r#""src": "10.0.0.0/8""#, r#""src": ["10.1.0.0/16", "10.3.0.1-10.4.0.9"], "vlan": 3"#],
        [r#""dst_port": ["1-9", "10-99"]"#, r#""protocol": "udp", "dst_port": "5-50""#],
        [r#""tcp_flags": {"set": "syn"}"#, r#""tcp_flags": {"set": "syn", "clear": "ack"}"#],
        [r#""interface": ["eth1", "eth2", "wg0"]"#, r#""interface": "eth2""#],
    ] {
        let expected = r#"rule "b": it can never match: the earlier rule "a" takes its packets"#;
        assert_eq!(warnings(&[policy("x", &rules)], "x"), [expected], "{rules:?}");
    }
}

#[test]
fn each_owner_hears_of_its_own_rules() {
    let policies = ["x", "y"].map(|owner| policy(owner, &[r#""ttl": 1"#]));
    let expected =
        r#"rule "a": it can never match: the earlier rule "a" of the owner "x" takes its packets"#;
    assert_eq!(warnings(&policies, "y"), [expected]);
    assert_eq!(warnings(&policies, "x"), [""; 0]);
}

#[test]
fn no_warning_of_a_rule_that_can_match() {
    for rules in [
        [r#""dst_port": 22"#, r#""action": "drop""#],
        [r#""enabled": false"#, r#""dst_port": 22"#],
        [r#""priority": 1001"#, r#""dst_port": 22"#],
        [r#""dst_port": "1-99""#, r#""dst_port": "99-100""#],
        [r#""src": "0.0.0.0/0""#, r#""dst_port": 22"#],
        [r#""dst_port": "0-65535""#, r#""protocol": "tcp""#],
        [r#""vlan": "0-4095""#, r#""ttl": 1"#],
        [r#""src_port": 8"#, r#""icmp_type": 8"#],
        [r#""window": 8"#, r#""udp_length": 8"#],
        [r#""fragment": false"#, r#""dst_port": 22"#],
        // The host's addresses and interfaces can change.
        [r#""dst": "@self""#, r#""dst": "192.0.2.2""#],
        [r#""dst": "192.0.2.2""#, r#""dst": "@self""#],
        [r#""interface": "wg0""#, r#""src": "fd00::1", "dst": "@self""#],
        [r#""interface": "eth1""#, r#""interface": ["eth1", "wg0"]"#],
    ] {
        assert_eq!(warnings(&[policy("x", &rules)], "x"), [""; 0], "{rules:?}");
    }
}
