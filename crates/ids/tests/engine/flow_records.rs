//! What a flow's record says.

use sanitizer_ids::Records;
use serde_json::{Value, json};

use crate::rig::*;

fn recording(rules: &str) -> Rig {
    let mut rig = Rig::new(rules);
    rig.engine.set_records(Records { types: "flow".parse().unwrap(), ..Records::default() });
    rig
}

/// Ends the flows, and gives these members of each record.
fn ended(mut rig: Rig, pointers: &[&str]) -> Value {
    rig.finish();
    let of = |it: &Value| Value::from_iter(pointers.iter().map(|key| it.pointer(key).cloned()));
    rig.records.iter().map(of).collect()
}

#[test]
fn the_state_follows_the_close_from_either_end() {
    let (client_fin, server_fin) = ((CLIENT, FIN | ACK), (SERVER, FIN | ACK));
    let cases: [(&[(usize, u8)], _, _); 9] = [
        (&[], "established", "established"),
        (&[client_fin], "close_wait", "established"),
        (&[client_fin, server_fin], "last_ack", "closed"),
        (&[client_fin, server_fin, (CLIENT, ACK)], "closed", "closed"),
        (&[server_fin], "fin_wait1", "established"),
        (&[server_fin, (CLIENT, ACK)], "fin_wait2", "established"),
        (&[server_fin, client_fin], "time_wait", "closed"),
        (&[server_fin, client_fin, (SERVER, ACK)], "closed", "closed"),
        (&[(SERVER, RST)], "closed", "closed"),
    ];
    for (segments, tcp, flow) in cases {
        let mut rig = recording("");
        let mut talk = rig.connect(Talk::new());
        segments.iter().for_each(|&(side, flags)| _ = rig.send(&talk.next(side, flags, b"")));
        assert_eq!(
            ended(rig, &["/tcp/state", "/flow/state"]),
            json!([[tcp, flow]]),
            "{segments:?}"
        );
    }
}

#[test]
fn a_forged_segment_is_counted_and_changes_no_state() {
    let mut rig = recording("");
    let talk = rig.connect(Talk::new());
    rig.send(&talk.at(SERVER, 9, RST, b""));
    rig.send(&talk.at(CLIENT, 1 << 29, SYN, b""));
    let shown = [
        "/tcp/state",
        "/tcp/tcp_flags_ts",
        "/tcp/tcp_flags_tc",
        "/tcp/rst",
        "/tcp/fin",
        "/flow/pkts_toserver",
    ];
    assert_eq!(ended(rig, &shown), json!([["established", "12", "16", true, null, 3]]));
}

#[test]
fn a_hole_that_is_given_up_is_a_gap() {
    let mut rig = recording("");
    let mut talk = rig.connect(Talk::new());
    talk.skip(CLIENT, 10);
    rig.send(&talk.data(CLIENT, b"late"));
    rig.send(&talk.data(SERVER, b""));
    assert_eq!(ended(rig, &["/tcp/ts_gap", "/tcp/tc_gap"]), json!([[true, null]]));
}

#[test]
fn flows_without_ports_go_by_their_icmp_type_or_spi() {
    let (mut rig, talk) = (recording(""), Talk::new());
    let back = Talk { ends: [talk.ends[1], talk.ends[0]], ..Talk::new() };
    let frames = [
        talk.raw(1, &[8, 0, 0, 0, 0, 1, 0, 1]),
        back.raw(1, &[0, 0, 0, 0, 0, 1, 0, 1]),
        back.raw(1, &[8, 0, 0, 0, 0, 1, 0, 1]),
        talk.raw(50, &[0, 0, 0, 7, 0, 0, 0, 1]),
        talk.raw(50, &[0, 0, 0, 9, 0, 0, 0, 1]),
        // IGMP, and an ICMP error about no flow.
        talk.raw(2, &[0x16, 0, 0, 0, 224, 0, 0, 9]),
        talk.raw(1, &[11, 0, 0, 0, 0, 0, 0, 0]),
    ];
    for frame in frames {
        rig.send(&frame);
        rig.wait(1);
    }
    assert_eq!(
        ended(rig, &["/icmp_type", "/response_icmp_type", "/spi", "/src_port", "/flow/state"]),
        json!([
            [8, 0, null, null, "established"],
            [8, null, null, null, "new"],
            [null, null, 7, null, "new"],
            [null, null, 9, null, "new"],
        ])
    );
}

#[test]
fn an_icmp_error_is_counted_and_is_no_answer() {
    let (mut rig, talk) = (recording(""), Talk::new());
    let question = talk.udp(CLIENT, b"?");
    rig.send(&question);
    let back = Talk { ends: [talk.ends[1], talk.ends[0]], ..Talk::new() };
    rig.send(&back.raw(1, &[&[3, 3, 0, 0, 0, 0, 0, 0], &question[14..]].concat()));
    assert_eq!(ended(rig, &["/flow/pkts_toclient", "/flow/state"]), json!([[1, "new"]]));
}

#[test]
fn after_a_silence_a_flow_has_another_record_and_keeps_its_bits() {
    let set = r#"content:"one"; flowbits:set,a;"#;
    let (mut rig, talk) = (
        recording(&rules(&[
            set,
            "flowbits:isset,a; dsize:5; noalert; flowbits:set,b;",
            "flowbits:isset,b;",
        ])),
        Talk::new(),
    );
    for (silence, text) in [(0, "one"), (29, "two"), (31, "three")] {
        rig.wait(silence);
        rig.send(&talk.udp(CLIENT, text.as_bytes()));
    }
    assert_eq!(rig.finish(), [1, 3]);
    assert_ne!(rig.records[0]["flow_id"], rig.records[1]["flow_id"]);
    let shown = ["/flow/pkts_toserver", "/flow/age", "/flow/reason"];
    assert_eq!(ended(rig, &shown), json!([[2, 29, "timeout"], [1, 0, "shutdown"]]));
}

#[test]
fn a_dormant_connection_that_goes_on_counts_no_packet_twice() {
    let mut rig = recording("");
    let mut talk = rig.connect(Talk::new());
    rig.wait(700);
    rig.send(&talk.data(CLIENT, b"again"));
    let shown = ["/flow/pkts_toserver", "/flow/age", "/tcp/tcp_flags", "/tcp/state"];
    assert_eq!(
        ended(rig, &shown),
        json!([[2, 0, "12", "established"], [1, 0, "10", "established"]])
    );
}

#[test]
fn the_record_tells_what_signatures_have_done() {
    let cases = [
        ("alert", "", json!([true, null, "established", null])),
        ("pass", "", json!([false, "pass", "established", null])),
        ("drop", "", json!([true, "drop", "established", null])),
        ("alert", "noalert; bypass;", json!([false, null, "bypassed", "local"])),
    ];
    for (action, options, expected) in cases {
        let mut rig = recording(&format!(
            r#"{action} tcp any any -> any any (content:"word"; {options} sid:1;)"#
        ));
        rig.inline = true;
        let mut talk = rig.connect(Talk::new());
        rig.send(&talk.data(CLIENT, b"word"));
        let shown = ["/flow/alerted", "/flow/action", "/flow/state", "/flow/bypass"];
        assert_eq!(ended(rig, &shown), json!([expected]), "{action} {options}");
    }
}
