//! What a policy's JSON may say, and what its author is told.

use sanitizer_policy::Policy;
use sanitizer_policy::json::{check_syntax, read_policy, write_rule};

/// A document whose members begin on line 2, in column 1.
fn document(members: &str) -> String {
    format!("{{\"version\": \"1\",\n{members}}}")
}

/// A document with one rule, named "r", whose other members begin on line 3, in column 1.
fn one_rule(members: &str) -> String {
    document(&format!("\"rules\": [{{\"name\": \"r\",\n{members}}}]"))
}

fn read(members: &str) -> Policy {
    read_policy(&document(members)).unwrap()
}

/// Each case is two lines: the input, then its error.
fn assert_errors(wrap: fn(&str) -> String, cases: &str) {
    let lines: Vec<_> = cases.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    for case in lines.chunks(2) {
        assert_eq!(read_policy(&wrap(case[0])).unwrap_err().to_string(), case[1]);
    }
}

#[test]
fn errors_in_the_document() {
    let cases = r#"
        {}
        line 1, column 1: the key "version" is missing; add "version": "1"
        []
        line 1, column 1: expected an object, found a list
        {"version": 1}
        line 1, column 13: version: expected "1", the only one that this version reads, found 1
        {"version": "1",}
        line 1, column 17: JSON allows no comma before a closing bracket
        {"version": "1" // first
        line 1, column 17: JSON has no comments; use "description" or "metadata"
        {"version": "1"
        line 1, column 15: the document ends too early; is it cut off, or is a bracket missing?
        {'version': '1'}
        line 1, column 2: JSON has double quotes, not single ones
        {"version": “1”}
        line 1, column 13: there is a curly quote (U+201C); type a straight one
        ```json
        line 1, column 1: this is Markdown's fence; keep only what is inside it
    "#;
    assert_errors(str::to_owned, cases);
    let spaced = "{\"version\":\u{a0}\"1\"}\nline 1, column 12: there is a special space (U+00A0); type a plain one";
    assert_errors(str::to_owned, spaced);
}

#[test]
fn the_limits_on_a_document_hold_exactly() {
    let nested: fn(usize) -> String = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let keys = |count| format!("{{{}}}", vec![r#""\\\":[":1"#; count].join(","));
    let values = |count| format!("[{}1]", "1,".repeat(count - 2));
    for (make, limit) in [(nested, 32), (keys, 10_000), (values, 8_000_000)] {
        check_syntax(&make(limit)).unwrap();
        let cause = read_policy(&make(limit + 1)).unwrap_err().cause;
        assert!(cause.ends_with(&format!("than the limit of {limit}")), "{cause}");
    }
}

#[test]
fn errors_in_settings_and_lists_of_rules() {
    let cases = r#"
        "default_acton": "drop"
        line 2, column 1: unknown key "default_acton"; the nearest is "default_action"
        "version": "1"
        line 2, column 1: the key "version" is repeated
        "non_ip": "dorp"
        line 2, column 11: non_ip: unknown verdict "dorp"; the nearest is "drop"
        "metadata": {"é": "ü"}, "essentials": "no"
        line 2, column 39: essentials: expected true or false, found "no"
        "scrub": {"normalize": ["clamp_mss"]}
        line 2, column 25: scrub.normalize: clamp_mss needs "mss_clamp"
        "owner": "k8s", "non_ip": "drop"
        line 2, column 27: non_ip: a host-wide setting, which only the owner "default" can make
        "rules": [{}, {"tll": 1}]
        line 2, column 16: rule 2: unknown key "tll"; the nearest is "ttl"
        "rules": [{"name": "a"}, {"name": "a"}]
        line 2, column 35: rule "a": name: an earlier rule has this name
        "udp_rules": [{"protocol": "tcp"}]
        line 2, column 28: rule 1: protocol: a rule in "udp_rules" is for udp; move it to "rules"
    "#;
    assert_errors(document, cases);
}

#[test]
fn errors_in_a_rule() {
    let cases = r#"
        "dst_prot": 22
        line 3, column 1: rule "r": unknown key "dst_prot"; the nearest is "dst_port"
        "ttl": 1, "ttl": 2
        line 3, column 11: rule "r": the key "ttl" is repeated
        "src": []
        line 3, column 8: rule "r": src: the list is empty; give a value, or leave the field out to match anything
        "src": null
        line 3, column 8: rule "r": src: expected a string, found null
        "src": ["::1", "10.0.0.0/33"]
        line 3, column 16: rule "r": src: "10.0.0.0/33" needs a prefix length from 0 to 32
        "dst": "10.0.0.1-::1"
        line 3, column 8: rule "r": dst: "10.0.0.1-::1" mixes IPv4 and IPv6
        "dst_port": [80, 65536]
        line 3, column 18: rule "r": dst_port: 65536 is not from 0 to 65535
        "dst_port": "90-80"
        line 3, column 13: rule "r": dst_port: the range 90-80 ends before it begins
        "dst_port": {"value": 3, "mask": 2}
        line 3, column 13: rule "r": dst_port: the value 3 has bits outside the mask 2, so it can never match
        "ttl": -1
        line 3, column 8: rule "r": ttl: expected a number, or a range such as "1-20", found -1
        "ttl": {"min": 1}
        line 3, column 8: rule "r": ttl: expected a number, or a range such as "1-20", found an object
        "protocol": "tpc"
        line 3, column 13: rule "r": protocol: unknown protocol "tpc"; the nearest is "tcp"
        "tcp_flags": {"set": ["synn"]}
        line 3, column 23: rule "r": tcp_flags: unknown flag "synn"; the nearest is "syn"
        "tcp_flags": {}
        line 3, column 14: rule "r": tcp_flags: needs "set" or "clear"
        "normalize": ["clamp_ms"]
        line 3, column 15: rule "r": normalize: unknown operator "clamp_ms"; the nearest is "clamp_mss"
        "normalize": ["clear_ecn"], "action": "drop"
        line 3, column 14: rule "r": normalize: the action "drop" does not normalize; use "apply"
        "normalize": ["clamp_window"]
        line 3, column 15: rule "r": normalize: clamp_window needs "clamp_window_min" or "clamp_window_max"
        "window_scale_max": 15
        line 3, column 21: rule "r": window_scale_max: 15 is not from 0 to 14
    "#;
    assert_errors(one_rule, cases);
}

#[test]
fn names_ignore_case_hyphens_and_underscores() {
    let plain = r#""default_action": "drop", "rules": [{"protocol": ["tcp", "icmpv6"],
        "tcp_flags": {"set": ["syn"]}, "action": "apply", "normalize": ["clear_syn_fin", "fix_urgent"]}]"#;
    let varied = r#""default_action": "DROP", "rules": [{"protocol": ["TCP", "ICMP_v6"],
        "tcp_flags": {"set": ["Syn"]}, "action": "Apply", "normalize": ["ClearSynFin", "FIX-URGENT"]}]"#;
    assert_eq!(read(varied), read(plain));
}

#[test]
fn lists_by_protocol_are_joined_in_file_order() {
    let apart = r#""udp_rules": [{"ttl": 1}], "rules": [{"ttl": 2}], "tcp_rules": [{"ttl": 3}]"#;
    let joined =
        r#""rules": [{"protocol": "udp", "ttl": 1}, {"ttl": 2}, {"protocol": "tcp", "ttl": 3}]"#;
    assert_eq!(read(apart), read(joined));
}

#[test]
fn a_nameless_rule_is_named_after_its_content() {
    let policy = read(
        r#""rules": [{"protocol": "tcp", "dst_port": 22, "action": "drop"},
                     {"action": "DROP", "dst_port": [22], "protocol": 6, "description": "again"},
                     {"protocol": "tcp", "dst_port": 23, "action": "drop"}]"#,
    );
    // Counters follow these names, so a new release must give the same.
    assert_eq!(
        write_rule(&policy.rules[0]),
        r#"{"name": "rule-3a2b838a54ab", "protocol": "tcp", "dst_port": 22, "action": "drop"}"#
    );
    assert_eq!(policy.rules[1].name, "rule-3a2b838a54ab-2");
    assert!(!policy.rules[2].name.starts_with("rule-3a2b838a54ab"));
}

fn warnings(text: &str) -> Vec<String> {
    read_policy(text).unwrap().warnings().iter().map(ToString::to_string).collect()
}

#[test]
fn operators_that_hurt_are_warned_of_with_the_safe_way() {
    for (operator, parameter) in [
        ("clear_ecn", ""),
        ("enforce_ack", ""),
        ("zero_timestamps", ""),
        ("enforce_wscale", r#", "window_scale_max": 7"#),
        ("clamp_window", r#", "clamp_window_min": 100"#),
        ("force_window", r#", "window_value": 100"#),
    ] {
        let members = format!(r#""normalize": ["{operator}"]{parameter}"#);
        let scrub = document(&format!(r#""scrub": {{{members}}}"#));
        for (text, place) in [(scrub, "scrub"), (one_rule(&members), "rule \"r\"")] {
            let [warning] = &warnings(&text)[..] else { panic!("not one warning: {text}") };
            assert!(warning.starts_with(&format!("{place}: {operator} ")), "{warning}");
            assert!(warning.contains("safe"), "{warning}");
        }
    }
}

#[test]
fn safe_forms_get_no_warning() {
    for members in [
        r#""normalize": ["clear_syn_fin", "sanitize_flags", "clear_reserved", "fix_urgent"]"#,
        r#""normalize": ["clamp_mss", "strip_syn_data"], "mss_clamp": 1400"#,
        r#""normalize": ["clamp_window"], "clamp_window_max": 30000"#,
        r#""normalize": ["clear_ecn"], "tcp_flags": {"set": ["syn"], "clear": ["ack"]}"#,
        r#""normalize": ["enforce_ack"], "enabled": false"#,
        r#""dst_port": 23, "audit": true"#,
        r#""limit": {"packets_per_second": 10}"#,
    ] {
        assert_eq!(warnings(&one_rule(members)), [""; 0]);
    }
}

#[test]
fn what_is_probably_not_meant_is_warned_of() {
    for (members, message) in [
        (r#""mss_clamp": 1400"#, r#"mss_clamp has no effect without clamp_mss in "normalize""#),
        (
            r#""dst_port": 23"#,
            r#"it has no operators to apply, so it only passes; give it the "action" pass or drop"#,
        ),
        (
            r#""src": "10.1.2.3/8", "action": "drop""#,
            "10.1.2.3/8 has bits below its prefix, and means all of 10.0.0.0/8",
        ),
        (
            r#""protocol": "udp", "normalize": ["fix_urgent"]"#,
            "its operators have no effect: they work on TCP, and it matches no TCP",
        ),
    ] {
        assert_eq!(warnings(&one_rule(members)), [format!("rule \"r\": {message}")]);
    }
}

#[test]
fn a_rule_that_passes_first_fragments_to_any_port_is_warned_of() {
    for (members, is_open) in [
        (r#""fragment": true"#, true),
        (r#""fragment": "first", "protocol": "udp", "src_port": 53"#, true),
        (r#""fragment": "later""#, false),
        (r#""fragment": false"#, false),
        (r#""fragment": true, "dst_port": 53"#, false),
        (r#""fragment": true, "protocol": "esp""#, false),
        (r#""fragment": true, "state": "established""#, false),
    ] {
        let found = warnings(&one_rule(&format!(r#"{members}, "action": "pass""#)));
        assert_eq!(found.concat().contains("first fragments to any port"), is_open, "{members}");
    }
}

#[test]
fn a_policy_that_drops_what_finds_neighbours_or_the_path_mtu_is_warned_of() {
    let answers = r#"{"state": ["established", "related"], "action": "pass"}"#;
    let discovery =
        r#"{"protocol": "icmpv6", "icmp_type": "133-137", "ttl": 255, "action": "pass"}"#;
    let ping = r#"{"protocol": "icmpv6", "icmp_type": 128, "action": "pass"}"#;
    let others = r#"{"fragment": "later", "action": "pass"}, {"ttl": "1-64", "action": "pass"},
        {"src": "10.0.0.0/8", "action": "pass"}"#;
    let tcp = r#"{"protocol": "tcp", "action": "pass"}"#;
    let too_big = r#"{"icmp_type": [2, 3], "action": "pass"}"#;
    let closed = r#""essentials": false, "default_action": "drop""#;
    for (members, settings) in [
        (r#""non_ip": "drop""#.to_owned(), &[][..]),
        (r#""essentials": false"#.into(), &[]),
        (r#""essentials": false, "non_ip": "drop""#.into(), &["non_ip"]),
        (format!(r#"{closed}, "rules": [{answers}, {ping}]"#), &["essentials"]),
        (format!(r#"{closed}, "rules": [{answers}, {others}]"#), &["essentials"]),
        (format!(r#"{closed}, "rules": [{answers}, {discovery}]"#), &[]),
        (format!(r#"{closed}, "rules": [{tcp}, {discovery}]"#), &["essentials"]),
        (format!(r#"{closed}, "rules": [{tcp}, {discovery}, {too_big}]"#), &[]),
    ] {
        let found = warnings(&document(&members));
        assert_eq!(Vec::from_iter(found.iter().flat_map(|it| it.split(':').next())), settings);
    }
}

#[test]
fn a_default_drop_that_lets_no_answer_in_is_warned_of() {
    for (members, is_closed) in [
        (r#""dst_port": [22, 51820]"#, true),
        (r#""protocol": ["icmp", "icmpv6"]"#, true),
        (r#""state": "new""#, true),
        (r#""fragment": "later""#, true),
        (r#""tcp_flags": {"set": "syn", "clear": "ack"}"#, true),
        (r#""state": "established", "enabled": false"#, true),
        (r#""state": "established", "audit": true"#, true),
        (r#""state": ["established", "related"]"#, false),
        (r#""dst_port": "32768-60999""#, false),
        (r#""tcp_flags": {"set": "ack"}"#, false),
        (r#""src": "192.0.2.0/24""#, false),
    ] {
        let rule = format!(r#"{{{members}, "action": "pass"}}"#);
        let found = warnings(&document(&format!(r#""default_action": "drop", "rules": [{rule}]"#)));
        assert_eq!(found.len(), usize::from(is_closed), "{members}");
        assert!(found.iter().all(|warning| warning.starts_with("default_action: ")), "{found:?}");
    }
}

#[test]
fn a_word_like_none_of_a_few_choices_gets_them_all() {
    let error = read_policy(&one_rule(r#""action": "accept""#)).unwrap_err().to_string();
    let choices = error.split_once(r#"unknown action "accept"; the choices are "#).expect(&error).1;
    assert!(choices.contains(r#""pass""#) && choices.contains(r#""drop""#), "{error}");
}
