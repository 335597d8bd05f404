use sanitizer_signatures::*;

use crate::{load_files, load_text, refusals, sids};

#[test]
fn a_bad_rule_spoils_only_itself_whatever_ends_the_lines() {
    let lines = [
        "\u{feff}# a comment \\",
        "alert http (sid:1;)",
        "alert http (sid:2;",
        "",
        "alert http (content:\"a\\",
        " b\"; \\ ",
        "# lua:a; \\",
        "  sid:3;)",
        "alert http (sid:4; \\",
        "alert http (lua:a; sid:5;)",
        "\u{feff}\talert http (sid:6)",
    ];
    for ending in ["\n", "\r\n", "\r"] {
        let loaded = load_text(&lines.join(ending));
        assert_eq!(sids(&loaded), [1, 3, 6]);
        assert_eq!(loaded.signatures[1].fast_pattern().unwrap().1.bytes, b"a b");
        let expected = [
            r#"test.rules:3: sid 2: the rule does not end with ")""#,
            r#"test.rules:9: sid 4: the rule does not end with ")""#,
            r#"test.rules:10: sid 5: the keyword "lua" is not supported"#,
        ];
        assert_eq!(refusals(&loaded), expected);
    }
}

#[test]
fn of_duplicates_the_highest_revision_stays() {
    let loaded = load_files(&[
        ("a", "alert http (sid:1; rev:1;)\nalert http (gid:2; sid:1;)"),
        ("b", "drop http (sid:1; rev:2;)\npass http (sid:1; rev:2;)"),
    ]);
    let kept: Vec<_> = loaded.signatures.iter().map(|it| (it.gid, it.action)).collect();
    assert_eq!(kept, [(1, Action::Drop), (2, Action::Alert)]);
    let because = "sid 1: revision 2 at b:1 has the same gid and sid, and is used";
    assert_eq!(refusals(&loaded), [format!("a:1: {because}"), format!("b:2: {because}")]);
}

#[test]
fn classifications_apply_to_rules_before_them() {
    let loaded = load_files(&[
        ("a.rules", "alert http (classtype:unknown; sid:1;)"),
        ("x/classification.config", "config classification: unknown,Odd, very, 7\nconfig x: y"),
    ]);
    let class = Class { name: "unknown".into(), description: "Odd, very".into(), priority: 7 };
    assert_eq!(loaded.signatures[0].class.as_deref(), Some(&class));
    assert_eq!(loaded.signatures[0].priority, 7);
    assert_eq!(loaded.refused.iter().map(|it| it.line).collect::<Vec<_>>(), [2]);
}

#[test]
fn reading_stops_at_the_most_statements() {
    let loaded = load_text(&"x\n".repeat(limits::STATEMENTS + 10));
    assert_eq!(loaded.refused.len(), limits::STATEMENTS + 1);
    assert!(matches!(loaded.refused[limits::STATEMENTS].reason, Reason::Limit { .. }));
}

#[test]
fn refusals_do_not_multiply_an_endless_name() {
    let loaded = load_files(&[(&("é".repeat(100_000) + "/a.rules"), "x")]);
    assert_eq!(loaded.refused[0].file, "é".repeat(limits::NAME_CHARACTERS - 8) + "/a.rules");
}

#[test]
fn a_rule_that_nests_too_deep_does_not_spoil_its_variable() {
    let deep = format!("{}$HOME_NET{}", "[".repeat(limits::NESTING), "]".repeat(limits::NESTING));
    let rule = |from, sid| format!("alert ip {from} any -> any any (sid:{sid};)\n");
    assert_eq!(sids(&load_text(&(rule(&*deep, 1) + &rule("$HOME_NET", 2)))), [2]);
}

#[test]
fn a_large_variable_is_not_copied_without_end() {
    let ports: Vec<_> = (0..32_000).map(|port| (port * 2).to_string()).collect();
    let variables = Variables::new([format!("MANY_PORTS={}", ports.join(","))]).unwrap();
    let rule = |sid| format!("alert tcp any any -> any [$MANY_PORTS,{sid}] (sid:{sid};)\n");
    let loaded = load(
        &[Source { name: "a".into(), text: String::from_iter((1..300).map(rule)).into() }],
        &variables,
    );
    assert_eq!(loaded.signatures.len(), limits::RANGES / 32_001 - 1);
    assert!(loaded.refused.iter().all(|it| matches!(it.reason, Reason::Limit { .. })));
}
