//! `dataset`, `datarep` and `iprep` on traffic.

use std::sync::Arc;

use sanitizer_ids::{Detector, Engine, EngineGroup, Settings};
use sanitizer_signatures::{Source, Variables, load};
use serde_json::json;

use crate::rig::{CLIENT, NONE, Rig, SERVER, Talk, rules};

fn rig(options: &[&str], lists: &[(&str, &str)]) -> Rig {
    let rules = rules(options);
    let files = lists.iter().copied().chain([("a.rules", &*rules)]);
    let sources = files.map(|(name, text)| Source { name: name.into(), text: text.into() });
    let loaded = load(&Vec::from_iter(sources), &Variables::default());
    assert!(loaded.refused.is_empty(), "{}", loaded.refused[0]);
    let detector =
        Arc::new(Detector::new(loaded.signatures, &loaded.thresholds, Default::default()));
    Rig::of(Engine::new(detector, EngineGroup::default(), Settings::default()))
}

/// Sends a request in two segments, so that its rules are tried more than once.
fn request(rig: &mut Rig, number: u32, host: &str, body: &str) {
    let mut talk = rig.connect(Talk::numbered(number));
    let head = format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n\r\n", body.len());
    rig.send(&talk.data(CLIENT, head.as_bytes()));
    rig.send(&talk.data(CLIENT, body.as_bytes()));
    rig.send(&talk.data(SERVER, b"HTTP/1.1 204 No Content\r\n\r\n"));
}

#[test]
fn buffers_are_looked_up_after_their_transforms() {
    let mut rig = rig(
        &[
            "http.host; dataset:isset,names,type string,load names;",
            "http.host; dataset:isnotset,names;",
            "http.host; dotprefix; dataset:isset,names,match subdomain;",
            "http.host; to_md5; datarep:scores,>,200,type md5,load scores;",
            "http.host; to_md5; datarep:scores,<,200;",
            "http.user_agent; dataset:isnotset,names;",
        ],
        &[("names", "google.com"), ("scores", "1d5920f4b44b27a802bd77c4f0536f5a,255")],
    );
    for (number, host, expected) in
        [(1, "google.com", &[1, 3, 4][..]), (2, "www.google.com", &[2, 3]), (3, "a.org", &[2])]
    {
        request(&mut rig, number, host, "a");
        assert_eq!(rig.sids(), expected, "{host}");
    }
}

#[test]
fn set_and_unset_take_effect_only_when_the_whole_rule_matches() {
    let mut rig = rig(
        &[
            r#"http.host; dataset:set,seen,type string; http.request_body; pcre:"/^add/";"#,
            r#"http.host; dataset:unset,seen; http.request_body; pcre:"/^del/";"#,
        ],
        &[],
    );
    let steps = [
        ("other", &[][..]),
        ("del", &[]),
        ("add", &[1]),
        ("add", &[]),
        ("del", &[2]),
        ("add", &[1]),
    ];
    for (number, (body, expected)) in (1..).zip(steps) {
        request(&mut rig, number, "a.example", body);
        assert_eq!(rig.sids(), expected, "step {number}");
    }
}

#[test]
fn an_alert_has_the_context_of_each_of_its_own_lookups() {
    let json = "format ndjson,value_key v";
    let host =
        format!("http.host; dataset:isset,hosts,type string,load h,{json},context_key host;");
    let server =
        format!("ip.dst; dataset:isset,ips,type ip,load i,{json},context_key ip,remove_key;");
    let mut rig = rig(
        &[
            &format!("{host} http.method; pcre:\"/GET/\";"),
            "http.method; bsize:4;",
            &(host + &server),
        ],
        &[("h", r#"{"v": "a.example", "year": 2005}"#), ("i", r#"{"v": "0.0.0.0/0", "n": 1}"#)],
    );
    request(&mut rig, 1, "a.example", "a");
    let contexts = Vec::from_iter(rig.alerts.iter().map(|it| it["alert"]["context"].clone()));
    let expected = json!({"host": {"v": "a.example", "year": 2005}, "ip": {"n": 1}});
    assert_eq!((rig.sids(), contexts), (vec![2, 3], vec![json!(null), expected]));
}

#[test]
fn a_content_beside_an_address_is_still_found_across_segments() {
    let listed = r#"ip.src; dataset:isset,a,type ipv4,load a; pkt_data; content:"evil payload";"#;
    let mut rig = rig(&[listed], &[("a", "10.0.0.0/24")]);
    for (client, expected) in [("10.0.0.1:1", &[1][..]), ("10.0.1.1:1", &NONE)] {
        let mut talk = rig.connect(Talk::between(client, "192.0.2.1:7"));
        rig.send(&talk.data(CLIENT, b"an evil pa"));
        rig.send(&talk.data(CLIENT, b"yload"));
        assert_eq!(rig.sids(), expected);
    }
}

#[test]
fn iprep_is_tried_once_for_each_side_of_a_flow() {
    let mut rig = rig(
        &[
            "iprep:src,CnC,>,30;",
            "iprep:dst,CnC,=,100;",
            "iprep:any,CnC,<,30;",
            "iprep:both,CnC,isset;",
            "iprep:both,Good,isnotset;",
            "iprep:any,Good,isset;",
        ],
        &[
            ("categories.txt", "1,CnC,Bad\n2,Good,Good"),
            ("a.list", "10.0.0.1,1,7\n10.0.0.0/8,1,20\n2001:db8::/32,2,1"),
            ("b.list", "10.0.0.1,1,100"),
        ],
    );
    for (client, server, to_server, to_client) in [
        ("10.0.0.1:1", "192.0.2.1:7", &[1, 5][..], &[2, 5][..]),
        ("10.0.0.2:1", "10.0.0.3:7", &[3, 4, 5], &[3, 4, 5]),
        ("[2001:db8::1]:1", "[2001:db9::1]:7", &[6], &[6]),
    ] {
        let talk = Talk::between(client, server);
        for (side, expected) in
            [(CLIENT, to_server), (SERVER, to_client), (CLIENT, &[]), (SERVER, &[])]
        {
            rig.send(&talk.udp(side, b"a"));
            assert_eq!(rig.sids(), expected, "{client}");
        }
    }
}
