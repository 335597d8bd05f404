//! HTTP/2, DNS over it, WebSocket and QUIC: their keywords, their switches, and what they let pass.

#[allow(dead_code)]
#[path = "../../../protocols/tests/parsers/quic_packets.rs"]
mod quic_packets;
#[path = "../../../protocols/tests/parsers/web_frames.rs"]
mod web_frames;

use sanitizer_signatures::Direction::{ToClient, ToServer};
use sanitizer_signatures::parse;

use self::quic_packets::{ONE, client_hello, crypto, initial, server_hello};
use self::web_frames::*;
use crate::rig::*;

/// Rules for any addresses, from their protocols and options, with sids from 1.
fn numbered(action: &str, rules: &[(&str, &str)]) -> String {
    let rule = |((protocol, options), sid)| {
        format!("{action} {protocol} any any -> any any ({options} sid:{sid};)\n")
    };
    rules.iter().copied().zip(1..).map(rule).collect()
}

fn sids(rules: &[(&str, &str)], messages: &[&[u8]]) -> Vec<u64> {
    let mut rig = Rig::new(&numbered("alert", rules));
    rig.converse(messages);
    rig.finish()
}

#[test]
fn a_rule_on_http_applies_to_http2_unless_it_says_http1() {
    let uri = r#"http.uri; content:"/evil";"#;
    let rules = [
        ("http", uri),
        ("http1", uri),
        ("http2", uri),
        ("tcp", uri),
        ("doh2", uri),
        ("http", r#"file.data; content:"MZ"; startswith; filesize:4;"#),
        ("http", "http.user_agent; absent;"),
    ];
    let request = [PREFACE, &frame(SETTINGS, 0, 0, &[0; 6]), &get(1, "/%65vil")].concat();
    assert_eq!(sids(&rules, &[&request, &answer(1, &[], b"MZ..")]), [1, 3, 4, 6, 7]);
    assert_eq!(sids(&rules, &[b"GET /evil HTTP/1.1\r\n\r\n"]), [1, 2, 4, 7]);
}

#[test]
fn the_keywords_of_http2_see_frames_after_a_request_has_ended() {
    const WINDOW_UPDATE: u8 = 8;
    let rules = [
        "http2.frametype:rststream;",
        "http2.errorcode:CANCEL;",
        "http2.window:>999;",
        "http2.size_update:30;",
        "http2.settings:SETTINGS_ENABLE_PUSH;",
        "http2.settings:SETTINGS_ENABLE_PUSH=0;",
        "http2.settings:SETTINGS_MAX_FRAME_SIZE>20000;",
        // These do not match.
        "http2.settings:SETTINGS_ENABLE_PUSH!=0;",
        "http2.settings:SETTINGS_HEADER_TABLE_SIZE;",
        "http2.errorcode:NO_ERROR;",
        "http2.priority:>0;",
    ];
    let frames = [
        PREFACE.to_vec(),
        frame(SETTINGS, 0, 0, b"\0\x02\0\0\0\0\0\x05\0\0\x80\0"),
        frame(HEADERS, END_HEADERS | END_STREAM, 1, b"\x3e\x82"),
    ];
    let later = [frame(WINDOW_UPDATE, 0, 1, &1_000_u32.to_be_bytes()), reset(1)].concat();
    let messages = [&frames.concat()[..], &frame(SETTINGS, 0, 0, b""), &later];
    assert_eq!(sids(&rules.map(|options| ("http2", options)), &messages), [1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn an_upgraded_request_is_answered_on_the_first_stream() {
    let rule = r#"alert http any any => any any (http.uri; content:"/a"; http.stat_code; content:"200"; sid:1;)"#;
    let mut rig = Rig::new(rule).recording("http,anomaly");
    let switch = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n";
    rig.converse(&[
        b"GET /a HTTP/1.1\r\nHost: b\r\nUpgrade: h2c\r\nHTTP2-Settings: AAIAAAAA\r\n\r\n",
        &[&switch[..], &frame(SETTINGS, 0, 0, b""), &answer(1, &[], b"page")].concat(),
        PREFACE,
    ]);
    assert_eq!(rig.alerts[0]["app_proto"], "http2");
    assert_eq!(rig.alerts[0]["app_proto_orig"], "http");
    assert_eq!(rig.finish(), [1]);
    let statuses = rig.records.iter().map(|record| record["http"]["status"].as_u64());
    assert_eq!(Vec::from_iter(statuses), [Some(101), Some(200), None]);
}

#[test]
fn dns_over_http2_meets_the_rules_of_both_and_none_twice() {
    let (query, uri) = (r#"dns.query; content:"evil";"#, r#"http.uri; content:"/";"#);
    let both = format!("{query} {uri}");
    let rules = [("dns", query), ("doh2", &both), ("http", uri), ("udp", query)];
    let asking = get(3, "/dns-query?dns=AAABAAABAAAAAAAABGV2aWwAAAEAAQ");
    let messages = [&[PREFACE, &get(1, "/")].concat()[..], &frame(SETTINGS, 0, 0, b""), &asking];
    assert_eq!(sids(&rules, &messages), [1, 2, 3, 3]);
    for protocol in ["dns", "http", "tcp"] {
        assert!(parse(numbered("alert", &[(protocol, &both)]).trim()).is_err(), "{protocol}");
    }
}

#[test]
fn a_flow_that_is_doh2_before_the_server_speaks_is_not_odd() {
    let mut rig = Rig::new("").recording("anomaly,flow");
    let asking = [PREFACE, &get(1, "/?dns=AAABAAABAAAAAAAABGV2aWwAAAEAAQ")].concat();
    rig.converse(&[&asking, &frame(SETTINGS, 0, 0, b"")]);
    rig.finish();
    assert_eq!(Vec::from_iter(rig.records.iter().map(|record| &record["app_proto"])), ["doh2"]);
}

#[test]
fn the_keywords_of_websocket() {
    let rules = [
        r#"websocket.payload; content:"swordfish";"#,
        "websocket.opcode:text;",
        "websocket.flags:fin,!comp;",
        "websocket.flags:&0x80=0;",
        "websocket.mask:0x01020304;",
        "websocket.opcode:>2;",
    ];
    let answer = [SWITCH, &websocket(0x02, None, b"unfinished")].concat();
    let message = websocket(0x81, Some([1, 2, 3, 4]), b"swordfish");
    let rules = rules.map(|options| ("websocket", options));
    assert_eq!(sids(&rules, &[UPGRADE, &answer, &message]), [1, 2, 3, 4, 5]);
}

#[test]
fn websocket_is_bypassed_unless_something_looks_at_it() {
    let rule = numbered("alert", &[("websocket", "websocket.opcode:ping;")]);
    for (rules, types, is_bypassed) in
        [("", "http", true), (&rule, "http", false), ("", "websocket", false)]
    {
        let mut rig = Rig::new(rules).recording(types);
        let mut talk = rig.converse(&[UPGRADE, SWITCH, &websocket(0x81, Some([1; 4]), b"a")]);
        let outcome = rig.send(&talk.data(SERVER, &websocket(0x81, None, b"b")));
        assert_eq!(outcome.bypass.is_some(), is_bypassed, "{rules} {types}");
    }
}

#[test]
fn inline_the_segment_that_completes_a_match_is_dropped() {
    let posting = [PREFACE, &headers(0, 1, &[(":method", "POST")])].concat();
    let unfinished = frame(DATA, 0, 1, b"evil and more");
    for (protocol, buffer, before, last) in [
        ("http", "http.uri", &[PREFACE][..], &get(1, "/evil")[..]),
        ("http", "http.request_body", &[&posting], &unfinished[..13]),
        (
            "websocket",
            "websocket.payload",
            &[UPGRADE, SWITCH],
            &websocket(0x81, Some([1; 4]), b"evil"),
        ),
    ] {
        let options = format!(r#"{buffer}; content:"evil";"#);
        let mut rig = Rig::inline(&numbered("drop", &[(protocol, &options)]));
        let mut talk = rig.converse(before);
        let (first, second) = last.split_at(last.len() - 1);
        let drops = [first, second].map(|piece| rig.send(&talk.data(CLIENT, piece)).drop);
        assert_eq!(drops, [false, true], "{buffer}");
    }
}

#[test]
fn quic_is_dropped_by_its_server_name_or_else_bypassed_after_the_hellos() {
    let rule = numbered("drop", &[("quic", r#"quic.sni; content:"evil";"#)]);
    for (name, is_evil) in [("evil.example", true), ("good.example", false)] {
        let (mut rig, talk) =
            (Rig::inline(&rule), Talk::between("10.0.0.1:40000", "192.0.2.1:443"));
        let hello = client_hello(name);
        let [first, second, answer] = [
            (CLIENT, ToServer, crypto(0, &hello[..50])),
            (CLIENT, ToServer, crypto(50, &hello[50..])),
            (SERVER, ToClient, crypto(0, &server_hello())),
        ]
        .map(|(side, way, frames)| {
            rig.send(&talk.udp(side, &initial(ONE, way, b"first id", &frames)))
        });
        assert_eq!([first.drop, second.drop, answer.drop], [false, is_evil, is_evil]);
        assert_eq!([first.bypass, second.bypass], [None, None]);
        assert_eq!(answer.bypass.is_some_and(|bypass| bypass.ignores_payload), !is_evil);
    }
}

#[test]
fn a_bit_that_a_later_message_sets_does_not_match_an_earlier_request() {
    let rules = [
        ("http", r#"http.uri; content:"/a"; flowbits:isset,x;"#),
        ("http", r#"http.stat_code; content:"200"; flowbits:set,x;"#),
    ];
    let requests = [PREFACE, &get(1, "/a"), &get(3, "/a")].concat();
    let messages = [&requests[..], &answer(1, &[], b""), &get(5, "/a"), &answer(3, &[], b"")];
    assert_eq!(sids(&rules, &messages), [1, 2, 2]);
}

#[test]
fn what_a_client_sends_before_its_upgrade_is_granted_is_parsed() {
    let message = websocket(0x81, Some([1; 4]), b"evil");
    let (rule, (start, rest)) =
        (("websocket", r#"websocket.payload; content:"evil";"#), message.split_at(3));
    assert_eq!(sids(&[rule], &[&[UPGRADE, &message, start].concat(), SWITCH, rest]), [1, 1]);
}

#[test]
fn http2_is_picked_up_at_a_request_or_a_response() {
    let rules = [
        ("http", r#"http.uri; content:"/evil";"#),
        ("http2", "app-layer-event:http2.invalid_client_magic;"),
    ];
    let request = frame(HEADERS, END_HEADERS | END_STREAM, 101, b"\x82\x04\x05/evil");
    let response = frame(HEADERS, END_HEADERS, 99, b"\x88");
    for before in [&[][..], &[(SERVER, &response[..])], &[(SERVER, b"the rest of a body")]] {
        let (mut rig, mut talk) = (Rig::new(&numbered("alert", &rules)), Talk::new());
        for (side, bytes) in before.iter().chain([&(CLIENT, &request[..])]) {
            rig.send(&talk.data(*side, bytes));
        }
        assert_eq!(rig.finish(), [1], "{before:?}");
    }
}

#[test]
fn a_raw_rule_alerts_for_each_message_of_http2() {
    let (mut rig, request) = (Rig::new(&rules(&[r#"content:"evil";"#])), |it| get(it, "/evil"));
    let mut talk = rig.converse(&[PREFACE]);
    [1, 3].into_iter().for_each(|stream| _ = rig.send(&talk.data(CLIENT, &request(stream))));
    assert_eq!(rig.finish(), [1, 1]);
}

#[test]
fn a_segment_with_hundreds_of_messages_is_inspected_to_its_end() {
    let requests = |first: &[u8], each: &dyn Fn(u32, &str) -> Vec<u8>| {
        let paths = (0..300).map(|it| each(2 * it + 1, if it == 299 { "/evil" } else { "/good" }));
        Vec::from_iter(first.iter().copied().chain(paths.flatten()))
    };
    let of_version_1 = |_, path: &str| format!("GET {path} HTTP/1.1\r\n\r\n").into_bytes();
    let rules = r#"
        alert http any any -> any any (http.uri; content:"/good"; sid:1;)
        drop http any any -> any any (http.uri; content:"/evil"; sid:2;)"#;
    for bytes in [requests(PREFACE, &get), requests(b"", &of_version_1)] {
        let mut rig = Rig::inline(rules);
        let mut talk = rig.connect(Talk::new());
        assert!(rig.send(&talk.next(CLIENT, FIN | ACK, &bytes)).drop);
        assert_eq!(rig.finish(), [vec![1; 299], vec![2]].concat());
    }
}
