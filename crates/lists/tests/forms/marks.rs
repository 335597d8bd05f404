//! Entries that a file marks as withdrawn, or orders to be removed.

use super::*;

#[test]
fn json_loses_no_address_and_lists_none_that_has_left() {
    assert_all_read(
        FAMILIES,
        &[
            r#"{"ipv4": ["198.51.100.0/24 # a"], "ipv6": ["2001:db8::/32"]}"#,
            r#"{"ipv4": "198.51.100.0/24 ; a", "ipv6": "2001:db8::/32"}"#,
            r#"{"objects": [{"type": "indicator", "pattern": "[ipv4-addr:value = '198.51.100.0/24']"},
            {"pattern": "[ipv4-addr:value = '10.0.0.1']", "revoked": true},
            {"pattern": "[domain-name:value = 'example.org']"}, {"type": "ipv6-addr", "value": "2001:db8::/32"}]}"#,
            r#"[{"pattern": "[ipv4-addr:value ISSUBSET '198.51.100.0/24' OR ipv6-addr:value = '2001:db8::/32']"}]"#,
            r#"{"new": [{"value": "198.51.100.0/24", "type": "ban"}, {"value": "2001:db8::/32"}],
            "deleted": [{"value": "46.1.1.1", "type": "ban"}]}"#,
            r#"[{"ip": "198.51.100.0/24", "deleted": false}, {"ip": "2001:db8::/32"}, {"ip": "10.0.0.1", "status": "removed"}]"#,
        ],
    );
    assert_all_refused(
        "more than",
        &[
            r#"{"ipv4": ["192.0.2.1 (a)"], "ipv6": ["2001:db8::1"]}"#,
            r#"{"ipv4": "192.0.2.1 (a)", "ipv6": "2001:db8::1"}"#,
            r#"[{"pattern": "[ipv4-addr:value != '192.0.2.1']"}, {"value": "10.0.0.1"}]"#,
        ],
    );
    assert_all_refused("exceptions", &[r#"{"add": ["10.0.0.0/8"], "remove": ["10.0.0.1"]}"#]);
    let text = r#"{"rules": [{"match": "src is 192.0.2.1"}], "ips": ["10.0.0.1"]}"#;
    let report = lists::read(text.as_bytes(), false, &mut Entries::default()).unwrap();
    let note = r#"skipped line 1: the address within "src is 192.0.2.1" is not read"#;
    assert_eq!(report.notes().collect::<Vec<_>>(), [note]);
}

#[test]
fn an_entry_that_is_marked_as_withdrawn_is_named_and_not_listed() {
    let texts = [
        "ip,Status\n198.51.100.7,active\n10.0.0.1,Deleted\n203.0.113.9,offline",
        "enabled;ip;reason\nTRUE;198.51.100.7;expired\nFALSE;10.0.0.1;a\n;203.0.113.9;b",
        "ip,is_deleted\n198.51.100.7,0\n10.0.0.1,1\n203.0.113.9,0",
        "ip,deleted_at\n198.51.100.7,\n10.0.0.1,2026-01-01\n203.0.113.9,NULL",
        "| ip | rule state |\n|---|---|\n| 198.51.100.7 | on |\n| 10.0.0.1 | inactive |\n| 203.0.113.9 | on |",
        "ip enabled note\n198.51.100.7 yes a b\n10.0.0.1 no c\n203.0.113.9 yes d",
        "DEL,198.51.100.7\nexpired,10.0.0.1\nBOM,203.0.113.9",
        "198.51.100.7,active\n10.0.0.1,a,disabled\n203.0.113.9 expired certificate",
        "ip=198.51.100.7 deleted=no\nip=10.0.0.1 status=removed\nip=203.0.113.9 deleted=no",
        "bad:\n  - ip: 198.51.100.7\n    enabled: true\n  - ip: 10.0.0.1\n\n    enabled: false\n  - ip: 203.0.113.9",
        "- deleted: false\n  ip: 198.51.100.7\n- status: \"deleted\"\n  ips:\n  - 10.0.0.1\n- ip: 203.0.113.9\n  log:\n    enabled: no",
        "- {ip: 198.51.100.7}\n- {ip: 10.0.0.1, enabled: no}\n- {ip: 203.0.113.9, enabled: yes}",
        "new:\n- 198.51.100.7\ndeleted_ips:\n- 10.0.0.1\nold:\n- 203.0.113.9",
        "[[a]]\nip = \"198.51.100.7\"\n[[a]]\nip = \"10.0.0.1\"\n\nenabled = false\n[[a]]\nip = \"203.0.113.9\"",
        "current:\n198.51.100.7\nexpired:\n10.0.0.1\nold:\n203.0.113.9",
        "current:\n\n198.51.100.7\n203.0.113.9\n\nexpired:\n\n10.0.0.1",
        "- ip: 198.51.100.7\n- ip: 10.0.0.1\n  deleted_at: 2026-01-01T00:00:00.123Z\n- ip: 203.0.113.9",
        "- ip: 198.51.100.7\n- ip: 10.0.0.1\n  is-active: false\n- ip: 203.0.113.9",
        "ip,Removed On\n198.51.100.7,\n10.0.0.1,2026-01-01\n203.0.113.9,",
        " 0    bad   198.51.100.7\n 1 XD bad   10.0.0.1\n 2  D bad   203.0.113.9",
        "prefix-list bad {\n  198.51.100.7/32;\n  inactive: 10.0.0.1/32;\n  203.0.113.9/32;\n}",
        "[new]\n198.51.100.7\n[disabled]\n10.0.0.1\n[old]\n203.0.113.9",
        "define expired = {\n10.0.0.1\n}\ndefine bad = {\n198.51.100.7,\n203.0.113.9\n}",
        "ip: 198.51.100.7\n\nip: 10.0.0.1\nstatus: Revoked.\n\nip: 203.0.113.9",
        "config rule\n\toption src_ip '10.0.0.1'\n\toption enabled '0'\n\
         config rule\n\toption src_ip '198.51.100.7'\nconfig rule\n\toption src_ip '203.0.113.9'",
        "add address=198.51.100.7 disabled=no\nadd address=10.0.0.1 disabled=yes\nadd address=203.0.113.9",
        "Flags: X - disabled, D - dynamic\n #   LIST  ADDRESS\n 0   bad   198.51.100.7\n \
         1 X ;;; a\n     bad   10.0.0.1\n 2 D bad   203.0.113.9",
        r#"{"198.51.100.7": {"status": "new"}, "10.0.0.1": {"status": "deleted"}, "203.0.113.9": 1}"#,
        r#"[["198.51.100.7", "new"], ["10.0.0.1", "deleted"], ["203.0.113.9", "new"]]"#,
        r#"[{"ip": "198.51.100.7"}, {"ip": "10.0.0.1", "Active": 0}, {"ip": "203.0.113.9", "deleted_at": null}]"#,
    ];
    assert_all_read(HOSTS, &texts);
    for text in texts {
        let report = lists::read(text.as_bytes(), false, &mut Entries::default()).unwrap();
        let names_it =
            |note: &String| note.contains("10.0.0.1 is marked") || note.contains("not read");
        assert_eq!(report.notes().filter(names_it).count(), 1, "{text}");
    }
}

#[test]
fn an_entry_stays_when_only_something_that_it_has_is_withdrawn() {
    assert_all_read(
        HOSTS,
        &[
            "ip,cert_status\n198.51.100.7,expired\n203.0.113.9,valid",
            r#"[{"ip": "198.51.100.7", "domainStatus": "expired"}, {"ip": "203.0.113.9"}]"#,
            "define expired_certs = {\n198.51.100.7,\n203.0.113.9\n}",
            r#"{"disabled_accounts": ["198.51.100.7", "203.0.113.9"]}"#,
            "expired:\nip: 198.51.100.7\nip: 203.0.113.9",
            "geo $bad {\n  default 0;\n  198.51.100.7 1;\n  203.0.113.9 1;\n}",
            "geo $stranger {\n  default 1;\n  198.51.100.7 0;\n  203.0.113.9 0;\n}",
        ],
    );
}

#[test]
fn an_order_to_remove_an_entry_is_refused_and_so_is_a_verdict_in_a_block() {
    assert_all_refused(
        "which a set cannot hold",
        &[
            "ip,action\n10.0.0.1,add\n10.0.0.1,remove",
            "set policy-options prefix-list a 10.0.0.1/32\ndeactivate policy-options prefix-list a 10.0.0.1/32",
            "add:\n  - 10.0.0.0/8\nremove:\n  - 10.0.0.1",
            "- ip: 10.0.0.1\n  op: add\n- ip: 10.0.0.1\n  op: del",
            r#"[{"ip": "10.0.0.1", "action": "add"}, {"ip": "10.0.0.1", "action": "unban"}]"#,
        ],
    );
    assert_all_refused(
        "allows one",
        &[
            "- ip: 10.0.0.1\n  action: deny\n- ip: 10.0.0.2\n  action: allow",
            "geo $bad {\n  default 0;\n  10.0.0.0/8 1;\n  10.0.0.2 0;\n}",
            "10.0.0.0/8 1;\n10.1.0.0/16 1;\n10.0.0.2 0;",
            r#"[["10.0.0.1", "deny"], ["10.0.0.2", "allow"]]"#,
            r#"{"10.0.0.1": {"action": "deny"}, "10.0.0.2": {"action": "allow"}}"#,
        ],
    );
}
