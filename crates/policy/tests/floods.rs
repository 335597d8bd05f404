//! Sets, limits and bans in a policy's JSON.

use sanitizer_policy::json::{read_policy, write_policy};

#[test]
fn they_read_back_as_written() {
    let text = r#"{
  "version": "1",
  "sets": {
    "banned": {},
    "blocked": {"entries": ["192.0.2.0/24", "::1-::9"], "files": ["drop.txt"], "skip_bad_lines": true},
    "none": {"entries": []}
  },
  "alert_bans": [
    {"sids": [1, 2], "ipv6_prefix": 56, "set": "banned", "seconds": 60}
  ],
  "rules": [
    {"name": "a", "src": ["@blocked", "10.0.0.1"], "not_dst": "@none", "action": "drop"},
    {"name": "b", "limit": {"bytes_per_second": 12500000000, "burst": 5000000000}, "action": "pass"},
    {"name": "c", "limit": {"packets_per_second": 0.1, "per": "src", "ipv6_prefix": 64, "ban": {"set": "banned", "seconds": 5, "even_if_forged": true}}, "action": "syn_cookie"}
  ]
}
"#;
    assert_eq!(write_policy(&read_policy(text).unwrap()), text);
}

#[test]
fn errors_say_what_and_where() {
    let limit =
        |members: &str| format!(r#""sets": {{"s": {{}}}}, "rules": [{{"limit": {{{members}}}}}]"#);
    let ban = |members: &str| {
        limit(&format!(r#""packets_per_second": 1, "per": "src", "ban": {{{members}}}"#))
    };
    // Each has the text that the error points to, and some of its words.
    for (members, place, words) in [
        (
            r#""sets": {"blocked": {}}, "rules": [{"src": ["::1", "@bloked"]}]"#.into(),
            "\"@bloked",
            "nearest is \"blocked\"",
        ),
        (r#""sets": {"a b": {}}"#.into(), "{\"a b", "letters, digits"),
        (r#""sets": {"self": {}}"#.into(), "{\"self", "cannot name a set"),
        (r#""sets": {"s": {"entries": ["::1", "@self"]}}"#.into(), "\"@self", "no names"),
        (r#""sets": {"s": {"file": "x"}}"#.into(), "\"file", "nearest is \"files\""),
        (r#""sets": {"s": {"files": []}}"#.into(), "[]", "empty"),
        (r#""alert_bans": [{"sids": 1, "set": "x", "seconds": 1}]"#.into(), "\"x", "unknown set"),
        (r#""alert_bans": [{"sids": [], "set": "x", "seconds": 1}]"#.into(), "[]", "give 1 to"),
        (
            r#""sets": {"s": {}}, "alert_bans": [{"sids": 1, "ipv6_prefix": 129, "set": "s", "seconds": 1}]"#.into(),
            "129",
            "1 to 128",
        ),
        (limit(r#""burst": 1"#), "{\"burst", "needs either"),
        (limit(r#""packets_per_second": 1, "bytes_per_second": 99"#), "{\"packets", "needs either"),
        (limit(r#""packets_per_second": 0"#), "0}", "is not from"),
        (limit(r#""packets_per_second": 1, "burst": 0"#), "0}", "is not from 1"),
        (limit(r#""packets_per_second": 1, "ipv4_prefix": 24"#), "24", "needs \"per\""),
        (limit(r#""packets_per_second": 1, "per": "src", "ipv4_prefix": 33"#), "33", "1 to 32"),
        (ban(r#""set": "s", "seconds": 1"#), "{\"set\"", "even_if_forged"),
        (ban(r#""set": "t", "seconds": 1, "even_if_forged": true"#), "\"t", "unknown set"),
        (ban(r#""set": "s", "seconds": 0, "even_if_forged": true"#), "0,", "is not from 1"),
        (
            ban(r#""set": "never_ban", "seconds": 1, "even_if_forged": true"#),
            "\"never",
            "never banned",
        ),
    ] {
        let text = format!(r#"{{"version": "1", {members}}}"#);
        let error = read_policy(&text).unwrap_err();
        assert!(
            error.cause.contains(words) && text[error.column - 1..].starts_with(place),
            "{text}: {error}"
        );
    }
}

#[test]
fn only_established_tcp_may_ban_without_consent() {
    let accepts = |fields: &str| {
        let limit = r#"{"packets_per_second": 1, "per": "src", "ban": {"set": "x", "seconds": 1}}"#;
        let rule = format!(r#"{{{fields}, "limit": {limit}}}"#);
        let text = format!(r#"{{"version": "1", "sets": {{"x": {{}}}}, "rules": [{rule}]}}"#);
        read_policy(&text).is_ok()
    };
    assert!(accepts(r#""protocol": "tcp", "state": "established""#));
    assert!(!accepts(r#""protocol": ["tcp", "udp"], "state": "established""#));
    assert!(!accepts(r#""protocol": "tcp", "state": ["new", "established"]"#));
}
