//! Files in, look-ups out; and the layers over a file.

use std::net::IpAddr;
use std::sync::Arc;

use sanitizer_indicators::read::{self, Format, Json};
use sanitizer_indicators::{Definition, Kind, List, Note, Registry, Table};

const MD5: &str = "1d5920f4b44b27a802bd77c4f0536f5a";

fn list_in(registry: &Registry, kind: Kind, format: Format, text: &str) -> Arc<List> {
    let table = registry.read(kind, &format, text).unwrap();
    registry.list(Definition { format, memcap: 1000, ..Definition::new("a", kind) }, table)
}

fn list(kind: Kind, text: &str) -> Arc<List> {
    list_in(&Registry::default(), kind, Format::Csv, text)
}

fn refusal(kind: Kind, format: Format, text: &str) -> String {
    read::table(kind, &format, text).err().expect(text).to_string()
}

fn entries(list: &List) -> Vec<String> {
    let (kind, table) = (list.definition.kind, list.entries());
    table.entries().map(|(key, _)| kind.show(key).unwrap()).collect()
}

fn add(list: &List, entry: &str, score: Option<u16>) -> usize {
    let keys = list.definition.kind.keys(entry).unwrap().into_iter();
    let edits = list.plan_additions(keys.map(|key| (key, Note::scored(score))).collect());
    let count = edits.len();
    list.apply(edits);
    count
}

fn remove(list: &List, entry: &str) -> usize {
    let edits = list.plan_removals(list.definition.kind.keys(entry).unwrap());
    let count = edits.len();
    list.apply(edits);
    count
}

/// `Some(0)` for an address that is listed without a score.
fn score(list: &List, address: &str) -> Option<u16> {
    let found = match address.parse().unwrap() {
        IpAddr::V4(address) => list.find(&address.octets()),
        IpAddr::V6(address) => list.find(&address.octets()),
    };
    found.map(|note| note.score.unwrap_or(0))
}

#[test]
fn strings_in_base64_are_matched_exactly() {
    let list = list(Kind::String, "\u{feff}# a\r\nRXZpbC5jb20=,7\r\n\r\n AP8= \rZ29vZ2xlLmNvbQ==");
    assert_eq!(list.find(b"Evil.com"), Some(Note::scored(Some(7))));
    assert!(list.find(b"\0\xff").is_some() && list.find(b"google.com").is_some());
    assert!(list.find(b"evil.com").is_none() && list.find(b"").is_none());
}

#[test]
fn plain_names_and_digests_are_recognized_and_match_in_any_case() {
    let names = list(Kind::String, "localhost\nEvil.COM.\n\"bad.example\",9\nevil.com\n");
    assert_eq!(entries(&names), ["localhost", "evil.com", "bad.example"]);
    assert!(names.find(b"eViL.cOm").is_some());
    // These digits are Base64 too.
    assert!(list(Kind::String, &MD5.to_uppercase()).find(MD5.as_bytes()).is_some());
}

#[test]
fn strings_that_would_never_match_are_refused() {
    for (format, text, cause) in [
        (Format::Csv, "Z29vZ2xlLmNvbQ==\nevil.com", "line 2: \"evil.com\" is not Base64"),
        (Format::Csv, "evil.com\n*.bad.com", "line 2: \"*.bad.com\" is not a domain name"),
        (Format::Csv, "evil.com,malware", "line 1: only a score"),
        (Format::Csv, "curl/7.43.0", "add `format text`"),
        (Format::Csv, "wget\ncurl", "it has words such as \"wget\""),
        (Format::Csv, "# hosts\n0.0.0.0 evil.com", "line 2: \"0.0.0.0 evil.com\" is from a hosts"),
        (Format::Csv, "Z29vZ2xlLmNvbQ==,65536", "from 0 to 65535"),
        (Format::Text, "<!DOCTYPE html>", "a web page"),
        (Format::Text, "Z\u{fffd}rich", "not UTF-8"),
        (Format::Plain { has_scores: false }, "Z29vZ2xlLmNvbQ==", "--base64"),
        (Format::Plain { has_scores: false }, "evil.com,malware", "only a score"),
    ] {
        let refusal = refusal(Kind::String, format, text);
        assert!(refusal.contains(cause), "{refusal}");
    }
    let text = list_in(&Registry::default(), Kind::String, Format::Text, "curl/7, Beta\nwget");
    assert_eq!(entries(&text), ["curl/7, Beta", "wget"]);
}

#[test]
fn digests_are_read_as_tools_write_them() {
    let text = format!("\\{}  a,b.exe\n{MD5},note", MD5.replace('1', "F").to_uppercase());
    let sums = list_in(&Registry::default(), Kind::Md5, Format::Checksums, &text);
    assert_eq!(entries(&sums), [&MD5.replace('1', "f"), MD5]);
    let key = Kind::Md5.keys(MD5).unwrap().remove(0);
    assert_eq!(list(Kind::Md5, &format!("{MD5};200")).find(&key).unwrap().score, Some(200));
    assert!(refusal(Kind::Sha256, Format::Csv, MD5).contains("64 hexadecimal digits of sha256"));
}

#[test]
fn the_narrowest_prefix_gives_the_score() {
    let list = list(Kind::Ip, "10.0.0.0/8,1\n10.1.0.0/16,2\n10.1.0.1,3\n2001:db8::/33,4\n");
    let asked =
        ["10.9.0.1", "10.1.0.2", "10.1.0.1", "11.0.0.0", "2001:db8:7fff::", "2001:db8:8000::"];
    assert_eq!(asked.map(|it| score(&list, it)), [Some(1), Some(2), Some(3), None, Some(4), None]);
    // Its first bytes are those of 10.1.0.1.
    assert_eq!(score(&list, "a01:1::"), None);
}

#[test]
fn addresses_are_read_as_they_are_published() {
    let published =
        list(Kind::Ip, "; DROP\n192.0.2.0/25 ; SBL1\n::ffff:10.0.0.1\n10.0.1.1-10.0.1.3\n");
    assert_eq!(entries(&published), ["10.0.0.1", "10.0.1.1", "10.0.1.2/31", "192.0.2.0/25"]);
    assert!(refusal(Kind::Ipv4, Format::Csv, "10.0.0.1\n::1").contains("line 2: ::1 is not IPv4"));
    assert!(refusal(Kind::Ip, Format::Csv, "10.0.0.1\nevil.com\n").contains("line 2"));
}

#[test]
fn json_keeps_each_object_as_its_context() {
    let json = Json {
        array_key: "response.threats".into(),
        value_key: "ioc.host".into(),
        removes_key: true,
        ..Json::default()
    };
    let text =
        r#"{"response": {"threats": [{"other": 1}, {"z": 1, "ioc": {"host": "a.b", "n": 2}}]}}"#;
    let list = list_in(&Registry::default(), Kind::String, Format::Json(json.clone()), text);
    assert_eq!(list.find(b"a.b").unwrap().context.unwrap(), r#"{"z":1,"ioc":{"n":2}}"#);
    let stored = Table::from_bytes(Kind::String, list.filed().as_bytes()).unwrap();
    assert!(stored.entries().eq(list.filed().entries()));
    assert!(Table::from_bytes(Kind::String, &list.filed().as_bytes()[..9]).is_none());

    let refusal = |json: Json, text| refusal(Kind::String, Format::Json(json), text);
    assert!(refusal(json.clone(), "{}").contains("no array under"));
    assert!(refusal(Json { value_key: "host".into(), ..json.clone() }, text).contains("no object"));
    assert!(refusal(Json { is_line_by_line: true, ..json }, "{}\n{").starts_with("line 2"));
}

#[test]
fn subdomains_need_suricatas_dot_only_in_its_format() {
    // `.evil.com` and `bad.com`.
    let encoded = list(Kind::String, "LmV2aWwuY29t\nYmFkLmNvbQ==");
    let plain = list(Kind::String, "evil.com\nbad.com");
    let padded = "a.".repeat(500) + "evil.com";
    for (name, expected) in [
        ("a.b.evil.com", [true, true]),
        (".evil.com", [true, true]),
        (&padded, [true, true]),
        ("notevil.com", [false, false]),
        ("evil.com.org", [false, false]),
        ("a.bad.com", [false, true]),
    ] {
        assert_eq!(
            [&encoded, &plain].map(|it| it.find_domain(name.as_bytes()).is_some()),
            expected
        );
    }
    add(&encoded, "new.com", None);
    assert!(encoded.find_domain(b".a.new.com").is_some());
}

#[test]
fn changes_apply_again_to_a_file_that_is_read_again() {
    let registry = Registry::default();
    let first = list_in(&registry, Kind::String, Format::Csv, "a.com\nb.com");
    assert_eq!([add(&first, "C.com", None), add(&first, "c.com", None)], [1, 0]);
    assert_eq!(
        [remove(&first, "a.com"), remove(&first, "a.com"), remove(&first, "d.com")],
        [1, 0, 0]
    );
    assert_eq!([add(&first, "e.com", None), remove(&first, "e.com")], [1, 1]);
    first.learn(b"f.com", true);
    drop(first);
    registry.prune();
    let second = list_in(&registry, Kind::String, Format::Csv, "a.com\nd.com\ne.com");
    assert_eq!(entries(&second), ["d.com", "e.com", "c.com", "f.com"]);
    second.replace(None);
    assert_eq!(entries(&second), ["a.com", "d.com", "e.com"]);
    let again = registry.read(Kind::String, &Format::Csv, "a.com\nd.com\ne.com").unwrap();
    assert!(Arc::ptr_eq(&again, second.filed()));
}

#[test]
fn the_latest_change_of_a_prefix_holds_for_all_in_it() {
    let list = list(Kind::Ip, "10.0.0.0/8,1\n192.0.2.7,2");
    remove(&list, "10.0.0.5");
    remove(&list, "192.0.2.0/24");
    let scores = || ["10.0.0.4", "10.0.0.5", "192.0.2.7"].map(|it| score(&list, it));
    assert_eq!(scores(), [Some(1), None, None]);
    add(&list, "10.0.0.0/24", Some(9));
    add(&list, "192.0.2.7", Some(8));
    assert_eq!(scores(), [Some(9), Some(9), Some(8)]);
    remove(&list, "10.0.0.5");
    assert_eq!(scores(), [Some(9), None, Some(8)]);
}

#[test]
fn what_rules_set_is_bounded_and_the_file_is_never_evicted() {
    let list = list(Kind::String, "kept.com\ngone.com");
    (0..100).for_each(|number| list.learn(format!("{number:020}").as_bytes(), true));
    let counts = list.counts();
    assert_eq!((counts.learned, counts.evicted, counts.is_full), (10, 90, true));
    assert!(list.find(b"kept.com").is_some() && list.find(&[b'0'; 20]).is_none());

    list.learn(b"gone.com", false);
    let restored = self::list(Kind::String, "kept.com\ngone.com");
    restored.restore(&list.saved_text()).unwrap();
    assert_eq!(entries(&restored), entries(&list));
    assert!(restored.find(b"gone.com").is_none());
    list.replace(None);
    assert!(!list.counts().is_full);
}
