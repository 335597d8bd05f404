//! What an alert says.

use std::time::Duration;

use sanitizer_ids::{Event, Packet};
use serde_json::json;

use crate::rig::*;

#[test]
fn an_alert_has_suricatas_fields_in_suricatas_order() {
    let rule = concat!(
        r#"alert http any any -> any any (msg:"A \"test\""; http.uri; content:"/evil"; target:dest_ip; "#,
        "classtype:unknown; metadata:tag one, tag two, created_at 2020_01_01; sid:7; rev:2;)"
    );
    let mut rig = Rig::new(rule);
    let mut talk = rig.connect(Talk::new());
    rig.time += Duration::from_micros(1_500);
    rig.send(&talk.data(CLIENT, b"GET /evil HTTP/1.1\r\nHost: a\r\n\r\n"));
    let alert = &rig.alerts[0];
    assert_eq!(alert["http"]["url"], "/evil");
    assert!(alert["flow_id"].as_u64().unwrap() < 1 << 53);
    let expected = json!({
        "timestamp": "2023-11-14T22:13:20.001500+0000",
        "flow_id": alert["flow_id"],
        "event_type": "alert",
        "src_ip": "10.0.0.1", "src_port": 40_000, "dest_ip": "192.0.2.1", "dest_port": 80,
        "proto": "TCP",
        "ip_v": 4,
        "pkt_src": "wire/pcap",
        "community_id": "1:upY0XMjXSSugGqB6kcIBog/GLTQ=",
        "tx_id": 0,
        "alert": {
            "action": "allowed", "gid": 1, "signature_id": 7, "rev": 2,
            "signature": "A \"test\"", "category": "Unknown Traffic", "severity": 3,
            "source": {"ip": "10.0.0.1", "port": 40_000},
            "target": {"ip": "192.0.2.1", "port": 80},
            "metadata": {"tag": ["one", "two"], "created_at": ["2020_01_01"]},
            "rule": rule,
        },
        "ts_progress": "request_complete", "tc_progress": "response_started",
        "http": alert["http"],
        "app_proto": "http",
        "direction": "to_server",
        "flow": {
            "pkts_toserver": 3, "pkts_toclient": 1, "bytes_toserver": 193, "bytes_toclient": 54,
            "start": "2023-11-14T22:13:20.000000+0000",
            "src_ip": "10.0.0.1", "dest_ip": "192.0.2.1", "src_port": 40_000, "dest_port": 80,
        },
    });
    assert_eq!(alert.to_string(), expected.to_string());
}

#[test]
fn an_alert_names_an_icmp_message_and_where_a_request_came_from() {
    let mut rig = Rig::new(
        r#"alert icmp any any -> any any (sid:1;)
        alert http any any -> any any (http.referer; content:"b"; sid:2;)"#,
    );
    rig.send(&Talk::new().raw(1, &[13, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]));
    assert_eq!([&rig.alerts[0]["icmp_type"], &rig.alerts[0]["icmp_code"]], [13, 1]);
    let mut talk = rig.connect(Talk::new());
    rig.send(&talk.data(CLIENT, b"GET / HTTP/1.1\r\nX-Forwarded-For: a\r\nReferer: b\r\n\r\n"));
    let http = &rig.alerts[1]["http"];
    assert_eq!([&http["xff"], &http["http_refer"]], ["a", "b"]);
}

#[test]
fn vlans_make_separate_flows_only_if_asked() {
    for (separate_vlans, expected) in [(true, &[7, 8][..]), (false, &[7])] {
        let (mut rig, frame) = (Rig::new(&rules(&[""])), Talk::new().udp(CLIENT, b""));
        let mut found = Vec::new();
        for vlan in [7, 8] {
            let frame = &[&frame[..12], &[0x81, 0, 0, vlan], &frame[12..]].concat();
            let packet = Packet { frame, separate_vlans, ..Packet::default() };
            rig.engine.inspect(&packet, &mut |alert: &Event<'_>| {
                found.push(serde_json::json!(alert)["vlan"][0].clone())
            });
        }
        assert_eq!(found, expected);
    }
}
