//! What an alert shows of its signature, its flow and its bytes.

use sanitizer_ids::Records;
use serde_json::{Value, json};

use crate::rig::*;

const REQUEST: &[u8] = b"GET /get?user=ann&id=7 HTTP/1.1\r\nHost: a\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nMZ\0\xff";

fn last_alert(mut rig: Rig, messages: &[&[u8]]) -> Value {
    rig.converse(messages);
    rig.alerts.pop().unwrap()
}

#[test]
fn the_rule_its_references_and_its_file() {
    let rule = r#"alert http any any -> any any (file.data; content:"MZ"; reference:cve,2014-0160; sid:1;)"#;
    let alert = last_alert(Rig::new(rule).recording("fileinfo"), &[REQUEST, RESPONSE]);
    assert_eq!(alert["alert"]["rule"], rule);
    assert!(alert["alert"]["references"][0].as_str().unwrap().ends_with("=2014-0160"));
    let file = &alert["files"][0];
    assert_eq!(
        json!([file["filename"], file["size"], file["md5"]]),
        json!(["/get", 4, "242bc41186db05c07d1349253afcfc9d"])
    );
    assert_eq!((alert.get("payload"), alert.get("packet")), (None, None));
}

#[test]
fn what_signatures_have_noted_is_in_later_events_too() {
    let all = rules(
        &[
            r#"http.uri; pcre:"/user=(\w+)&(id)=(\d+)/,flow:user,pkt:key,alert:id"; flowint:n,+,2;
           flowbits:set,seen; flowbits:set,traffic/id/web;"#,
            r#"http.stat_code; entropy:value <1; flowvar:user,"an";"#,
            r#"http.stat_code; content:"200"; flowvar:user,"bob";"#,
            r#"http.uri; pcre:"/(get)/,flow:undone"; content:"absent";"#,
        ]
        .map(|it| it.replace('\n', ""))
        .each_ref()
        .map(String::as_str),
    );
    let mut rig = Rig::new(&all).recording("flow");
    rig.converse(&[REQUEST, RESPONSE]);
    let [first, second] = &rig.alerts[..] else { panic!("{:?}", rig.alerts) };
    let noted = json!({"flowbits": ["seen"], "flowvars": [{"user": "ann"}], "flowints": {"n": 2}});
    let with = |key: &str, value| {
        let mut metadata = noted.clone();
        metadata[key] = value;
        metadata
    };
    assert_eq!(first["metadata"], with("pktvars", json!([{"key": "id"}])));
    assert_eq!(
        (&first["alert"]["context"], &first["traffic"]),
        (&json!({"id": "7"}), &json!({"id": ["web"]}))
    );
    let later = with("entropy", json!({"http.stat_code": 0.9182958340544896}));
    assert_eq!(second["metadata"], later);
    let community_id = first["community_id"].clone();
    assert_eq!(second["community_id"], community_id);
    rig.finish();
    assert_eq!(
        (&rig.records[0]["metadata"], &rig.records[0]["community_id"]),
        (&later, &community_id)
    );
}

#[test]
fn the_payload_is_the_end_of_the_message_or_else_the_packets() {
    let showing = |options: &str| {
        let mut rig = Rig::new(&rules(&[options]));
        rig.engine.set_records(Records { payloads: true, ..Records::default() });
        rig
    };
    let alert = last_alert(showing(r#"content:"MZ";"#), &[REQUEST, RESPONSE]);
    assert_eq!(alert["payload_printable"], "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nMZ..");
    assert_eq!(json!([alert["stream"], alert["packet_info"]["linktype"]]), json!([1, 1]));

    let long = [vec![b'a'; 9_000], b"needle".into()].concat();
    let alert = last_alert(showing(r#"content:"needle";"#), &[&long]);
    assert!(
        alert["payload_length"] == 4_096
            && alert["payload_printable"].to_string().ends_with("aneedle\"")
    );

    let mut rig = showing(r#"content:"b";"#);
    rig.send(&Talk::new().udp(CLIENT, b"abc"));
    let alert = &rig.alerts[0];
    assert_eq!(json!([alert["payload"], alert["stream"]]), json!(["YWJj", 0]));
    assert!(alert["packet"].as_str().unwrap().ends_with("YWJj"));
}
