//! Each form in which lists are published gives exactly its entries, or is refused by name.

mod marks;

use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sanitizer_lists::{self as lists, Error};
use sanitizer_policy::sets::Entries;

const HOSTS: &str = "198.51.100.7 203.0.113.9";
const NETWORKS: &str = "198.51.100.0/24 203.0.113.0/24";
const MIXED: &str = "198.51.100.7 203.0.113.0/24";
const FAMILIES: &str = "198.51.100.0/24 2001:db8::/32";
const RANGES: &str = "198.51.100.0/24 203.0.113.0-203.0.113.99";

fn read(text: &str, skip_bad: bool) -> Result<String, Error> {
    let mut entries = Entries::default();
    let report = lists::read(text.as_bytes(), skip_bad, &mut entries)?;
    let list = entries.finish().iter().map(|entry| entry.to_string()).collect::<Vec<_>>();
    Ok(list.join(" ") + &report.cut_off.map(|it| format!(", cut off: {it}")).unwrap_or_default())
}

/// Each text must give `expected`, however an editor has saved it.
#[track_caller]
fn assert_all_read(expected: &str, texts: &[&str]) {
    let saved = |text: &&str| {
        [
            text.to_string(),
            format!("{text}\n"),
            format!("\u{feff}\n{text}\n\n").replace('\n', "\r\n"),
        ]
    };
    let outcome = |text: String| (read(&text, false).unwrap_or_else(|it| it.to_string()), text);
    let wrong: Vec<_> =
        texts.iter().flat_map(saved).map(outcome).filter(|(list, _)| list != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    texts.iter().for_each(|text| assert_needs_no_last_line_break(text));
}

/// Nor may the text need one when its lines are repeated, so that they show habits.
#[track_caller]
fn assert_needs_no_last_line_break(text: &str) {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let outcome = |text: &str| read(text, false).map_err(|it| it.to_string());
    for copies in [1, random.random_range(2..6), random.random_range(10..20)] {
        let ending = if random.random() { "\n" } else { "\r\n" };
        let text = vec![text.trim_end(); copies].join("\n").replace('\n', ending);
        assert_eq!(outcome(&text), outcome(&format!("{text}{ending}")), "{text}");
    }
}

#[test]
fn lists_from_the_field_give_their_entries() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/field_lists");
    for (name, expected) in [
        ("country.csv", RANGES),
        ("emule.dat", "198.51.100.0/24 203.0.113.0/25"),
        ("guardian.p2p", RANGES),
        ("ip-port.csv", HOSTS),
        ("length-column.csv", NETWORKS),
        ("mapped.txt", HOSTS),
        ("nested.json", NETWORKS),
        ("nginx.conf", MIXED),
        ("oneline.json", NETWORKS),
        ("padded.txt", HOSTS),
        ("router.rsc", HOSTS),
        ("set.nft", NETWORKS),
        ("slash-column.csv", NETWORKS),
        ("tor.txt", HOSTS),
        ("worded-ranges.txt", "198.51.100.1-198.51.100.9 203.0.113.1-203.0.113.20"),
    ] {
        assert_all_read(expected, &[&std::fs::read_to_string(folder.join(name)).unwrap()]);
    }
}

/// Each must be refused with these words, and without the advice to skip lines.
#[track_caller]
fn assert_all_refused(words: &str, texts: &[&str]) {
    let is_right = |outcome: &Result<_, Error>| {
        outcome
            .as_ref()
            .is_err_and(|it| !matches!(it, Error::Line(_)) && it.to_string().contains(words))
    };
    let outcomes = texts.iter().map(|text| (text, read(&format!("{text}\n"), false)));
    let wrong: Vec<_> = outcomes.filter(|(_, outcome)| !is_right(outcome)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn json_of_any_shape() {
    assert_all_read(
        FAMILIES,
        &[
            r#"{"addresses": ["198.51.100.0/24"], "ipv6_addresses": ["2001:db8::/32"]}"#,
            r#"["198.51.100.0\/24", "2001:db8::\/32"]"#,
            r#"{"syncToken": "1767225600", "createDate": "2026-01-01-00-00-00",
            "prefixes": [{"ip_prefix": "198.51.100.0/24", "region": "a-1", "service": "X"}],
            "ipv6_prefixes": [{"ipv6_prefix": "2001:db8::/32", "region": "a-1"}]}"#,
            r#"{"creationTime": "2026-01-01T00:00:00.1",
            "prefixes": [{"ipv4Prefix": "198.51.100.0/24"}, {"ipv6Prefix": "2001:db8::/32"}]}"#,
            r#"{"changeNumber": 3, "values": [{"name": "A.B", "id": "A.B", "properties":
            {"addressPrefixes": ["198.51.100.0/24", "2001:db8::/32"], "networkFeatures": null}}]}"#,
            r#"{"verifiable": false, "keys": ["ssh-ed25519 AAAA"], "hooks": ["198.51.100.0/24"],
            "web": ["2001:db8::/32"], "domains": {"web": ["*.example.com"]}}"#,
            r#"{"result": {"ipv4_cidrs": ["198.51.100.0/24"], "ipv6_cidrs": ["2001:db8::/32"], "etag": "a8"},
            "success": true, "errors": [], "messages": []}"#,
            r#"{"regions": [{"region": "a", "cidrs": [{"cidr": "198.51.100.0/24", "tags": ["X"]},
            {"cidr": "2001:db8::/32", "tags": []}]}]}"#,
            r#"{"items": [{"network": "198.51.100.0", "mask_len": 24, "cidr": "198.51.100.0/24", "mask": "255.255.255.0"},
            {"network": "2001:db8::", "mask_len": 32, "cidr": "2001:db8::/32", "mask": "ffff:ffff::"}]}"#,
            r#"[{"address": "198.51.100.0", "prefixLength": "24"}, {"addr": "2001:db8::", "len": 32}]"#,
            r#"[{"ip": "198.51.100.0", "netmask": "255.255.255.0"}, {"ip": "2001:db8::", "cidr": 32}]"#,
            r#"[{"name": "a", "ipv4": "198.51.100.0/24", "ipv6": "2001:db8::/32"}]"#,
            r#"{"198.51.100.0/24": {"by": "192.0.2.1"}, "2001:db8::/32": 3}"#,
            r#"{"version": "1.2.3.4", "source": "http://192.0.2.1/", "meta": {"client": "192.0.2.1"},
            "list": ["198.51.100.0/24", "2001:db8::/32"]}"#,
            "# Two files\n[\"198.51.100.0/24\"]\n{\n\"a\": [\"2001:db8::/32\"]\n}",
            "{\"net\": \"198.51.100.0/24\"}\n{\"net\": \"2001:db8::/32\"}",
            "```json\n{\"a\": [\"198.51.100.0/24\",\n\"2001:db8::/32\"]}\n```",
            r#"[["198.51.100.0", 24], ["2001:db8::", 32]]"#,
        ],
    );
    assert_all_read(
        HOSTS,
        &[
            r#"{"meta": {"generatedAt": "2026-01-01T00:00:00+00:00"}, "data": [
            {"ipAddress": "198.51.100.7", "score": 100}, {"ipAddress": "203.0.113.9", "score": 24}]}"#,
            r#"[{"ip_address": "198.51.100.7", "port": 443, "hostname": "192.0.2.1", "mac": "00:11:22:33:44:55:66:77"},
            {"ip_address": "203.0.113.9", "hostname": null, "reporter": "192.0.2.1", "count": 8}]"#,
            r#"{"1": [{"ioc_value": "198.51.100.7:443", "reference": "http://192.0.2.1/a"}],
            "2": [{"ioc_value": "203.0.113.9:80", "ioc_type": "ip:port", "tags": "a,b"}]}"#,
            r#"{"relays": [{"or_addresses": ["198.51.100.7:9001"], "version": "0.4.8.10",
            "exit_addresses": ["203.0.113.9"], "platform": "Tor 0.4.8.10 on Linux"}]}"#,
            r#"[{"ip": "198.51.100.7", "asn": {"route": "198.51.0.0/16"}}, {"ip": "::ffff:203.0.113.9"}]"#,
            r#"{"ips": "198.51.100.7, 203.0.113.9"}"#,
            r#"[["198.51.100.7", 3], ["203.0.113.9", 5]]"#,
        ],
    );
    assert_all_read(
        RANGES,
        &[
            r#"[{"start": "198.51.100.0", "end": "198.51.100.255"}, {"end": "203.0.113.99", "start": "203.0.113.0"}]"#,
            r#"[{"firstIp": "198.51.100.0", "lastIp": "198.51.100.255"}, {"from": "203.0.113.0", "to": "203.0.113.99"}]"#,
            r#"[{"start": "198.51.100.0", "count": 256}, {"range": ["203.0.113.0", "203.0.113.99"]}]"#,
            r#"[["AA", "198.51.100.0", "198.51.100.255"], ["BB", "203.0.113.0", "203.0.113.99"]]"#,
            r#"[["198.51.100.0", "198.51.100.255", "AA"], ["203.0.113.0", "203.0.113.99", "BB"]]"#,
        ],
    );
}

#[test]
fn json_that_is_no_list_or_may_be_two() {
    assert_all_refused("cut short", &[r#"{"a": ["192.0.2.1""#, "[\n\"192.0.2.1\",\n"]);
    assert_all_refused("line 2: it is not JSON", &["[\"192.0.2.1\",\n]"]);
    assert_all_refused(
        "did the download fail",
        &[
            r#"{"error": "rate limited", "ip": "203.0.113.5"}"#,
            r#"{"success": false, "result": ["203.0.113.5"]}"#,
        ],
    );
    assert_all_refused("has no address", &[r#"{"message": "Slow down, 203.0.113.5"}"#]);
    assert_all_refused(
        r#"both "src_ip" and "dst_ip""#,
        &[r#"[{"src_ip": "192.0.2.1", "dst_ip": "10.0.0.1"}]"#],
    );
    assert_all_refused(
        r#"both "ip" and "list""#,
        &[r#"{"ip": "192.0.2.1", "list": ["10.0.0.1"]}"#],
    );
    assert_all_refused(r#"and "except""#, &[r#"[{"cidr": "10.0.0.0/8", "except": ["10.0.0.1"]}]"#]);
    assert_all_refused(
        "ends of ranges",
        &[r#"{"start": {"ip": "10.0.0.1"}, "end": {"ip": "10.0.0.9"}}"#],
    );
    assert_all_refused(
        "limit of 32",
        &[&format!(r#"{{"a":{}"10.0.0.1"{}}}"#, "[".repeat(99), "]".repeat(99))],
    );
    assert!(matches!(read(r#"{"prefixes": []}"#, false), Err(Error::Empty)));
}

#[test]
fn tables() {
    assert_all_read(
        NETWORKS,
        &[
            "ip,cidr\n198.51.100.0,/24\n203.0.113.0,/24",
            "network,prefix_length\n198.51.100.0,24\n203.0.113.0,24",
            "Mask;Site;Network\n255.255.255.0;a;198.51.100.0\n255.255.255.0;b;203.0.113.0",
            "network prefix\n198.51.100.0   24\n203.0.113.0    24",
            "network,cidr\n198.51.100.0,198.51.100.0/24\n203.0.113.0,203.0.113.0/24",
            "network,prefix\n198.51.100.0,24.0\n203.0.113.0,24",
            "start,count\n198.51.100.0,256\n203.0.113.0,256",
            "198.51.100.0,24\n203.0.113.0,24",
            "# prefix,country,region,city,zip\n198.51.100.0/24,US,US-CA,\"Here, There\",\n203.0.113.0/24,,,,",
            "198.51.100.0/24,US,US-CA,Here,\n203.0.113.0/24,CH,,Zürich,",
            "#  Top\nStart\tEnd\tNetblock\tAttacks\n198.051.100.000\t198.051.100.255\t24\t9\n203.0.113.0\t203.0.113.255\t24\t7",
            "198.51.100.0\t198.51.100.255\t24\t9\tA, INC.\tUS\ta@example.org\n203.0.113.0\t203.0.113.255\t24\t7\t-\t-\t-",
            "| Name | Range |\n| --- | --- |\n| a | `198.51.100.0/24` |\n| b | `203.0.113.0/24` |",
        ],
    );
    assert_all_read(
        RANGES,
        &[
            "198.51.100.0,198.51.100.255,AA\n203.0.113.0,203.0.113.99,BB",
            "\"198.51.100.0\",\"198.51.100.255\",\"1\",\"AA\"\n\"203.0.113.0\",\"203.0.113.99\",\"2\",\"BB\"",
            "AA;198.51.100.0;198.51.100.255\nBB;203.0.113.0;203.0.113.99",
            "AA 198.51.100.0 198.51.100.255\nBB 203.0.113.0 203.0.113.99",
            "# start,end\n198.51.100.0,198.51.100.255\n203.0.113.0,203.0.113.99",
        ],
    );
    assert_all_read(
        HOSTS,
        &[
            "# \"seen\",\"id\",\"ioc_value\",\"ioc_type\"\n\"2026-01-01 00:00:00\", \"a, b\", \"198.51.100.7:443\", \"ip:port\"\n\
         \"2026-01-01 00:00:00\", \"2\", \"203.0.113.9:8080\", \"ip:port\"\n# END 2 entries",
            "ip,note\n198.51.100.7,\"two\nlines, with 192.0.2.1\"\n203.0.113.9,\"a \"\"b\"\"\"",
            "note,ip\n\"two\nlines\",198.51.100.7\nbug #5,203.0.113.9",
            "version,mac,ip\n1.2.3.4,00:11:22:33:44:55,198.51.100.7\n1.2.3.5,00:11:22:33:44:56,203.0.113.9",
            "reporter,ip,score\n192.0.2.1,198.51.100.7,24\nreporter,ip,score\n192.0.2.1,203.0.113.9,8",
            "30.12.2026;10:00:00;198.51.100.7\n31.12.2026;11:00:00;203.0.113.9",
            "sep=;\nname;ip\na;198.51.100.7\n;203.0.113.9",
            "id,url\n1,http://198.51.100.7:81/a\n2,https://203.0.113.9/",
            "A list\n\nIP Address\n198.51.100.7\n203.0.113.9",
            "ip,subnet\n198.51.100.7,office\n203.0.113.9,vlan7",
            "198.51.100.7,a\n203.0.113.9,\"two\nlines\"",
            "ip,length\n198.51.100.7,1500\n203.0.113.9,60",
        ],
    );
    assert_all_read(
        "198.51.100.1-198.51.100.9 203.0.113.1-203.0.113.20",
        &["198.51.100.1,198.51.100.9,AA\n203.0.113.1,203.0.113.20,BB"],
    );
    assert_all_read("198.51.100.0 203.0.113.0", &["ip,score\n198.51.100.0,24\n203.0.113.0,24"]);
    assert_all_read(FAMILIES, &["name,ipv4,ipv6\na,198.51.100.0/24,\nb,,2001:db8::/32"]);
}

#[test]
fn a_registrys_delegations() {
    let numbers = "ripencc|AA|asn|64496|1|20260101|allocated\n".repeat(2000);
    let text = |numbers| {
        format!(
            "2|ripencc|20260101|3|19830705|20260101|+0100\nripencc|*|ipv4|*|1|summary\n{numbers}\
             ripencc|AA|ipv4|198.51.100.0|768|20260101|allocated|a-1\n\
             ripencc|AA|ipv6|2001:db8::|32|20260101|assigned|a-2\nripencc|AA|asn|64497|1|20260101|allocated"
        )
    };
    assert_all_read("198.51.100.0-198.51.102.255 2001:db8::/32", &[&text(""), &text(&numbers)]);
}

#[test]
fn configurations() {
    assert_all_read(
        MIXED,
        &[
            "deny 198.51.100.7;\ndeny 203.0.113.0/24; # a\nallow all;",
            "allow 198.51.100.7;\nallow 203.0.113.0/24;\ndeny all;",
            "location / {\n  deny 198.51.100.7; deny 203.0.113.0/24;\n}",
            "geo $bad {\n  default 0;\n  198.51.100.7 1;\n  203.0.113.0/24 1;\n}",
            "set_real_ip_from 198.51.100.7;\nset_real_ip_from 203.0.113.0/24;\nreal_ip_header X-Real-IP;",
            "Order allow,deny\nAllow from all\nDeny from 198.51.100.7 203.0.113.0/255.255.255.0",
            "<RequireAll>\nRequire all granted\nRequire not ip 198.51.100.7\nRequire not ip 203.0.113.0/24\n</RequireAll>",
            "*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -s 198.51.100.7/32 -m comment --comment \"allow 192.0.2.1\" -j DROP\n\
         -A INPUT -s 203.0.113.0/24 -d 0.0.0.0/0 -j REJECT\n-A INPUT -i lo -j ACCEPT\nCOMMIT",
            "#!/bin/sh\niptables -I INPUT -s 198.51.100.7,203.0.113.0/24 -j DROP",
            "define bad = {\n198.51.100.7,\n203.0.113.0/24\n}",
            "table inet f {\n\tset bad {\n\t\ttype ipv4_addr\n\t\tflags interval\n\
         \t\telements = { 198.51.100.7 timeout 1h,\n\t\t\t     203.0.113.0/24 }\n\t}\n}",
            "add element inet f bad { 198.51.100.7, 203.0.113.0/24 }",
            "table <bad> persist { 198.51.100.7 203.0.113.0/24 }\nblock in quick from <bad> to any",
            "block in quick from 198.51.100.7 to any\nblock return in from 203.0.113.0/24 to any",
            ":local bad { \\\n{ \"198.51.100.7\" };\\\n{ \"203.0.113.0/24\" };\\\n};",
            "/ip firewall address-list\nadd address=198.51.100.7 comment=\"from 192.0.2.1\" list=bad\n\
         :do { add list=bad address=203.0.113.0/24 } on-error={}",
            "! A list\nip access-list extended BAD\n remark seen by 192.0.2.1\n deny ip host 198.51.100.7 any\n\
         \x20deny ip 203.0.113.0 0.0.0.255 any\n permit ip any any",
            "ip route 198.51.100.7 255.255.255.255 Null0\nip route 203.0.113.0 255.255.255.0 Null0",
            "ip prefix-list A seq 5 deny 198.51.100.7/32\nip prefix-list A seq 9 deny 203.0.113.0/24 le 32\n\
         ip prefix-list A seq 99 permit 0.0.0.0/0 le 32",
            "route add -host 198.51.100.7 reject\nroute add -net 203.0.113.0 netmask 255.255.255.0 reject",
            "ALL: 198.51.100.7\nsshd:203.0.113.0/24",
            "acl bad { /* was\n192.0.2.1; */\n 198.51.100.7; // and 192.0.2.2\n 203.0.113.0/24;\n};",
            "blocked:\n  - 198.51.100.7\n  - \"203.0.113.0/24\"",
            "payload:\n  - IP-CIDR,198.51.100.7/32,no-resolve\n  - IP-CIDR,203.0.113.0/24,no-resolve",
            "bad = ['198.51.100.7', '203.0.113.0/24']",
            "198.51.100.7 REJECT spam\n203.0.113.* REJECT",
        ],
    );
    assert_all_read(
        "198.51.100.7",
        &["deny 198.51.100.7;", "ExitNode AA\nExitAddress 198.51.100.7 2026-01-01 00:00:00"],
    );
}

#[test]
fn entries_in_other_spellings() {
    assert_all_read(
        HOSTS,
        &[
            "::ffff:198.51.100.7\n203.0.113.9",
            "198.051.100.007\n203.0.113.09",
            "198.51.100.7:443\n[::ffff:203.0.113.9]:80",
            "198.51.100[.]7\nhxxp://user@203.0.113[.]9:81/192.0.2.1?a=192.0.2.2",
            "198.51.100.7, 203.0.113.9",
            "\"198.51.100.7\",\n\"203.0.113.9\"",
            "     12 198.51.100.7\n      3 203.0.113.9",
            "ExitNode AAAA\nPublished 2026-01-01 00:00:00\nExitAddress 198.51.100.7 2026-01-01 00:00:00\n\
         ExitNode 0123\nExitAddress 203.0.113.9 2026-01-01 00:00:00",
            "198.51.100.7 1.2.3\n203.0.113.9 seen:192.0.2.1-192.0.2.9",
            "198.51.100.7 a.example\n203.0.113.9 b.example",
            "\u{200b}198.51.100.7\u{a0}\n“203.0.113.9”",
        ],
    );
    assert_all_read(
        "2001:db8::1",
        &["[2001:db8::1]:443", "http://[2001:db8::1]:80/", "[2001:db8::1]"],
    );
    assert_all_read(
        RANGES,
        &[
            "Example net one:198.51.100.0-198.51.100.255\nExample, Inc #2 (allow 192.0.2.1: a:203.0.113.0-203.0.113.99",
            "A:198.51.100.0-198.51.100.255\n192.0.2.1 and others:203.0.113.0-203.0.113.99",
            "198.51.100.0 – 198.51.100.255\n203.0.113.0 to 203.0.113.99",
            "198.051.100.000 - 198.051.100.255 , 000 , One\n203.000.113.000 - 203.000.113.099 , 100 , Two",
            "198.51.100.0 / 24\n203.0.113.0..203.0.113.99",
        ],
    );
    assert_all_read(
        "192.0.2.2 192.0.2.3 192.0.2.9",
        &[
            "192.0.2.2 192.0.2.3 192.0.2.9",
            "192.0.2.2,192.0.2.3,192.0.2.9,\n192.0.2.9",
            "define a = {\n192.0.2.2, 192.0.2.3,\n192.0.2.9 }",
        ],
    );
}

#[test]
fn the_whole_mapped_block_is_never_all_of_ipv4() {
    assert_all_read(
        "::ffff:0.0.0.0/96",
        &[
            "::ffff:0:0/96",
            "network,length\n::ffff:0:0,96",
            "start,end\n::ffff:0.0.0.0,::ffff:255.255.255.255",
        ],
    );
    assert_all_refused("write 192.0.2.0/24", &["::ffff:192.0.2.0/24"]);
}

#[test]
fn a_hosts_file_is_refused_even_if_bad_lines_are_skipped() {
    for text in [
        "0.0.0.0 ads.example\n0.0.0.0 more.example",
        "0.0.0.0 ads\n0.0.0.0 more",
        "# Hosts\n127.0.0.1\tads.example # a\n:: ads.example",
        "127.0.0.1 localhost\n255.255.255.255 broadcasthost\nff02::1 ip6-allnodes\n0.0.0.0 ads.example",
        "127.0.0.1 localhost\n192.0.2.1 a\n192.0.2.2 b\n192.0.2.3 c",
        "192.0.2.1 a.example\n192.0.2.1 b.example\n192.0.2.1 c.example",
        "local-data: \"ads.example A 0.0.0.0\"",
    ] {
        assert!(matches!(read(text, true), Err(Error::HostsFile { .. })), "{text}");
    }
}

#[test]
fn allowed_addresses_among_others_are_refused_even_if_bad_lines_are_skipped() {
    for text in [
        "deny 192.0.2.0/24;\nallow 192.0.2.1;",
        "allow 192.0.2.1; deny 192.0.2.0/24;",
        "10.0.0.1\nallow 192.0.2.1",
        "listen 10.0.0.1:80;\ndeny 192.0.2.1;",
        "Require ip 10.0.0.1\nRequire not ip 192.0.2.1",
        "-A BLOCK -s 10.0.0.1 -j RETURN\n-A BLOCK -s 192.0.2.1 -j DROP",
        "add list=whitelist address=10.0.0.1\nadd list=bad address=192.0.2.1",
        "allow:\n  v4:\n    - 10.0.0.1\nothers:\n  - 192.0.2.1",
        "define trusted = {\n10.0.0.1\n}\ndefine bad = { 192.0.2.1 }",
        "10.0.0.1 OK\n192.0.2.1 REJECT",
        "ip,action\n10.0.0.1,allow\n192.0.2.1,block",
        "010.000.000.000 - 010.000.000.255 , 200 , A\n192.000.002.000 - 192.000.002.255 , 000 , B",
        r#"{"allow": ["10.0.0.1"], "deny": ["192.0.2.1"]}"#,
        r#"[{"ip": "10.0.0.1", "action": "allow"}, {"ip": "192.0.2.1", "action": "deny"}]"#,
    ] {
        assert!(matches!(read(text, true), Err(Error::Mixed(_))), "{text}: {:?}", read(text, true));
    }
    assert_all_refused(
        "line 1 denies an address and line 2 allows one",
        &["deny ::1;\nallow ::2;"],
    );
}

#[test]
fn what_is_ambiguous_is_named_and_skipping_is_not_advised() {
    assert_all_refused(
        "several entries",
        &[
            "192.0.2.1,192.0.2.9,ZZ",
            "10.0.0.1,192.0.2.9\n10.0.0.2,203.0.113.7",
            "a,10.0.0.1,192.0.2.9\nb,10.0.0.2,203.0.113.7",
            "ip\n192.0.2.1\n192.0.2.5 192.0.2.9",
            "block from 10.0.0.1 to 192.0.2.9",
            "-A INPUT -s 10.0.0.1 -d 192.0.2.9 -j DROP",
            "add bad 10.0.0.1,192.0.2.9",
            r#"[["192.0.2.1", "192.0.2.9"]]"#,
        ],
    );
    assert_all_refused(
        "an exception",
        &[
            "10.0.0.0/8\n!10.1.0.0/16",
            "table <a> { 10.0.0.0/8, ! 10.1.0.0/16 }",
            "add bad 10.0.0.0/8\nadd bad 10.1.0.0/16 nomatch",
            "add bad 10.0.0.1\ndel bad 10.0.0.1",
            "-A INPUT ! -s 10.0.0.1 -j DROP",
            "ALL: 10.0.0.0/8 EXCEPT 10.0.0.1\nALL: 192.0.2.1",
        ],
    );
    assert_all_refused(
        "only part of an address",
        &["deny from ::1\ndeny from 10.1", "deny from 10.1.2"],
    );
    assert_all_refused(
        "line 3",
        &["ip,cidr\n10.0.0.0,24\n10.1.0.0,", "ip,cidr\n10.0.0.0,24\n10.1.0.0,n/a"],
    );
    assert_all_refused("is no length", &["network,prefix_length\n10.0.0.0,\n10.1.0.0,"]);
    assert_all_refused("octal", &["10.0.0.1\n010.1.1.1"]);
    assert_all_refused("may be a prefix length", &["192.0.2.0 24", "ip,length\n192.0.2.7,24"]);
    assert_all_refused(
        "part of a range or a prefix",
        &[
            "var a = {\n\"start\": \"192.0.2.1\",\n\"end\": \"192.0.2.9\"\n};",
            "- start: 192.0.2.1\n  end: 192.0.2.9",
            "- network: 192.0.2.0\n  prefix_length: 24",
        ],
    );
    assert_all_refused(
        "line 2",
        &[
            "10.0.0.1\n192.0.2.1-20",
            "10.0.0.1\nMade by 192.0.2.1",
            "ip,note\n10.0.0.1,\"open\n10.0.0.2,b\n10.0.0.3,c",
            "a,10.0.0.1\n10.0.0.2",
        ],
    );
    assert_all_refused(
        "line 1",
        &[
            "example.org\nexample.com",
            "Too many requests from your address, 203.0.113.5",
            "Access denied for 203.0.113.5",
            "Your IP: 203.0.113.5\nServer: 192.0.2.1",
        ],
    );
}

#[test]
fn where_skipping_is_advised_it_gives_the_right_list() {
    for text in [
        "A title\n198.51.100.7\nexample.org\n203.0.113.9\n",
        "http://198.51.100.7/a\nhttp://example.org/192.0.2.1\nhttp://203.0.113.9/\n",
        "deny 198.51.100.7;\ndeny example.org;\ndeny 203.0.113.9;\n",
        "deny 198.51.100.7;\ndeny 192.0.2.256;\ndeny 203.0.113.9;\n",
        "198.51.100.7\n0.0.0.0 ads.example\n203.0.113.9\n",
        "type,value\nip,198.51.100.7\ndomain,example.org\nip,203.0.113.9\n",
        r#"["198.51.100.7", "example.org", "192.0.2.256", "203.0.113.9"]"#,
        r#"[{"ioc": "example.org"}, {"ioc": "198.51.100.7"}, {"ioc": "203.0.113.9"}]"#,
    ] {
        assert!(
            matches!(read(text, false), Err(Error::Line(_))),
            "{text}: {:?}",
            read(text, false)
        );
        assert_eq!(read(text, true).unwrap(), HOSTS, "{text}");
    }
    let cut = read("198.51.100.7\n203.0.113.9\n45.9.14", false);
    assert!(matches!(&cut, Err(Error::Unclear(bad)) if bad.cause.contains("cut off")), "{cut:?}");
}

#[test]
fn an_unclosed_bracket_or_statement_shows_a_cut() {
    for text in [
        "define bad = {\n198.51.100.7,\n203.0.113.9,\n",
        "\"a\",\"198.51.100.7\"\n\"b\",\"203.0.113.9",
        "deny 198.51.100.7;\ndeny 203.0.113.9;\nden",
        "deny 198.51.100.7;\ndeny 203.0.113.9",
    ] {
        let outcome = read(text, false).unwrap();
        assert!(outcome.starts_with(&format!("{HOSTS}, cut off")), "{text}: {outcome}");
    }
}

#[test]
fn a_line_like_the_one_before_is_read_as_if_it_stood_alone() {
    assert_all_read("10.0.0.1 10.0.0.2", &["deny 10.0.0.1;\ndeny 10.0.0.2;\ndeny 0.0.0.0/0;"]);
    assert_all_read("10.0.0.0/24 10.0.1.1", &["10.0.1.1 mask 24\n10.0.0.0 mask 24"]);
}

#[test]
fn prefixes_without_their_last_octets() {
    assert_all_read(
        "10.0.0.0/8 127.0.0.0/8 172.16.0.0/12 192.0.2.0/24",
        &[
            "table <martians> const { 127/8, 10/8, 172.16/12, 192.0.2.0/24 }",
            "table <martians> { 127/8 10/8 \\\n  172.16/12 192.0.2/24 }",
            "table <martians> {\n127/8\n10/8\n172.16/12\n192.0.2.0/24\n}",
            "martians = \"{ 127/8, 10/8, 172.16/12, 192.0.2.0/24 }\"",
            "block in from 10/8\nblock in from 192.0.2.0/24\nblock from { 127/8, 172.16/12 } to any",
            "Deny from 127/8 10/8 172.16/12 192.0.2.0/24",
            "127/8\n10/8\n172.16/12 private\n192.0.2.0/24",
            "127/8, 10/8, 172.16/12, 192.0.2.0/24",
            "bad:\n  - 127/8\n  - 10/8\n  - 172.16/12\n  - 192.0.2.0/24",
            "name,network\na,127/8\nb,192.0.2.0/24\nc,10/8\nd,172.16/12",
            r#"{"ips": ["127/8", "10/8", "172.16/12"], "more": [{"cidr": "192.0.2/24"}]}"#,
        ],
    );
    assert_all_read(
        HOSTS,
        &[
            "198.51.100.7 12/24\n203.0.113.9 10/8",
            "10/8,198.51.100.7\n12/24,203.0.113.9",
            "[10/8] 198.51.100.7\n[12/24] 203.0.113.9",
            "interface Gi0/1\ninterface Ethernet 0/1\ndeny ip host 198.51.100.7 any\ndeny ip host 203.0.113.9 any",
            "-A INPUT -s 198.51.100.7 -d 0/0 -j DROP\n-A INPUT -s 203.0.113.9 -j DROP",
            r#"[{"ip": "198.51.100.7", "seen": "10/8"}, {"ip": "203.0.113.9", "score": "8.0/10"}]"#,
        ],
    );
    assert_all_refused(
        "may be a prefix or not",
        &[
            "192.0.2.1\n12/24",
            "192.0.2.1\n3/8",
            "deny 192.0.2.1\nmonitor source 0/1",
            "table <a> { 10/24, 192.0.2.1 }",
            "block from 192.0.2.1\nblock from 172.17/12",
            "lan = \"172.16/12\"\nblock from 192.0.2.1",
            r#"{"a": ["10/8"], "b": ["192.0.2.1"]}"#,
        ],
    );
}

#[test]
fn continued_lines_are_one() {
    assert_all_read(
        MIXED,
        &[
            "/ip firewall address-list\nadd address=198.51.100.7 comment=\\\n    \"seen attacking 10.0.0.5\" list=CN\n\
             add address=203.0.113.0/2\\\n    4 comment=\"a \\\n    #1 \\\"b\\\" 10.0.0.6 \\\n    10.0.0.7\" list=CN",
            "iptables -A INPUT \\\n  -s 198.51.100.7\\\n  -j DROP\n# Next \\\niptables -A INPUT -s \\\n203.0.113.0/24 -j DROP",
            "seen,ip,path\ntoday,198.51.100.7,C:\\\ntoday,203.0.113.0/24,D:\\",
            "198.51.100.7 \\\n203.0.113.0/24",
        ],
    );
    assert_all_read(
        "10.0.0.1",
        &[
            "add address=10.0.0.1 \\\n    list=CN\nadd address=1.0.4.0/23 comment=\"x\" disabled=\\\n    yes list=CN",
        ],
    );
    assert_all_refused(
        "line 1 allows an address",
        &["iptables -s 10.0.0.1 \\\n -j ACCEPT\niptables -s 10.0.0.2 \\\n -j DROP"],
    );
    assert_all_refused(
        "line 2 allows an address",
        &["f() {\niptables -s \\\n 10.0.0.1 \\\n -j ACCEPT\niptables -s 10.0.0.2 -j DROP\n}"],
    );
    assert!(read("add address=10.0.0.1 disabled=\\\n", false).unwrap().contains("cut off"));
}

#[test]
fn what_tools_print_around_their_entries() {
    assert_all_read(
        MIXED,
        &[
            "Name: bad\nType: hash:net\nRevision: 6\nHeader: family inet hashsize 1024\nSize in memory: 480\n\
             Number of entries: 1\nMembers:\n198.51.100.7 timeout 5\n\nName: worse\nType: hash:net\nMembers:\n203.0.113.0/24",
            "create a bitmap:ip range 198.51.0.0-198.51.255.255\nadd a 198.51.100.7\nadd a 203.0.113.0/24",
            "ipset create a bitmap:ip range 198.51.0.0/16\nipset add a 198.51.100.7\nipset add a 203.0.113.0/24",
            "/log info \"Loading\"\n/ip firewall address-list remove [/ip firewall address-list find list=a]\n\
             :do { add address=198.51.100.7 list=a} on-error={}\n:do { add address=203.0.113.0/24 list=a} on-error={}",
            r#"{"nftables": [{"metainfo": {"version": "1.0.6"}}, {"set": {"name": "a", "flags": ["interval"],
            "elem": [{"elem": {"val": "198.51.100.7", "expires": 9}}, {"prefix": {"addr": "203.0.113.0", "len": 24}}]}}]}"#,
            "198.51.100.7#4#2#Scanning Host;Spamming#AA##37.5,126.9#11;3\n203.0.113.0/24#4#2##BB#Town#23.1,113.2#3",
        ],
    );
    assert_all_read(
        NETWORKS,
        &[
            "198.51.100.0\t198.51.100.255\t24\t9\tALLOWNET\tAA\tNone\n203.0.113.0\t203.0.113.255\t24\t7\tDROPBOX\tBB\tNone",
            "Removed hosts:198.51.100.0-198.51.100.255\nBlock:203.0.113.0-203.0.113.255",
        ],
    );
    assert_all_refused(
        "makes a network of each address",
        &["create a hash:ip family inet netmask 24\nadd a 198.51.100.0"],
    );
}
