//! A part of a rule that cannot act where it stands gets a warning, and no other does.

use sanitizer_policy::json::read_policy;

#[rustfmt::skip]
const CASES: &[(&str, &str, &str)] = &[
    ("", r#""direction": "out", "action": "syn_proxy""#, "the rule is for sent packets"),
    ("", r#""protocol": "udp", "action": "syn_cookie""#, "matches no SYN"),
    ("", r#""state": "established", "action": "syn_proxy""#, "matches no SYN"),
    ("", r#""tcp_flags": {"set": ["syn"], "clear": ["ack"]}, "action": "syn_proxy""#, ""),
    (r#""tracking": "loose","#, r#""action": "syn_proxy""#, "whose way back is another"),
    (r#""tracking": "loose","#, r#""normalize": "modulate_sequence""#, "whose way back is another"),
    ("", r#""direction": "out", "normalize": "drop_spoofed""#, "works on received packets"),
    ("", r#""direction": "out", "normalize": "modulate_sequence""#, ""),
    ("", r#""state": "established", "normalize": "modulate_sequence""#, "begins with a connection's SYN"),
    ("", r#""state": "established", "limit": {"connections": 5}, "action": "pass""#, "as they are new"),
    ("", r#""ether_type": "arp", "action": "drop""#, "pass before any rule"),
    (r#""essentials": false,"#, r#""ether_type": "arp", "src_mac": "02:00:00:00:00:01", "action": "drop""#, ""),
    ("", r#""interface": "veth+", "action": "drop""#, "only a * at the end"),
    ("", r#""interface": "e*0", "action": "drop""#, "only a * at the end"),
    ("", r#""interface": "veth*", "action": "drop""#, ""),
];

#[test]
fn each_is_named() {
    for (settings, rule, words) in CASES {
        let policy =
            read_policy(&format!(r#"{{"version": "1", {settings} "rules": [{{{rule}}}]}}"#));
        let found = Vec::from_iter(policy.unwrap().warnings().iter().map(ToString::to_string));
        assert_eq!(found.len(), usize::from(!words.is_empty()), "{rule}: {found:?}");
        assert!(found.iter().all(|warning| warning.contains(words)), "{rule}: {found:?}");
    }
}
