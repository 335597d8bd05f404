//! The events for transactions and flows, which need no signatures.

use sanitizer_ids::Records;
use serde_json::{Value, json};

use crate::rig::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

fn recording(rules: &str) -> Rig {
    let mut rig = Rig::new(rules);
    rig.engine.set_records(Records { types: "flow,http,dns".parse().unwrap(), payloads: false });
    rig
}

/// Takes the records so far, and gives these members of each.
fn members(rig: &mut Rig, pointers: &[&str]) -> Value {
    let of =
        |record: Value| Value::from_iter(pointers.iter().map(|it| record.pointer(it).cloned()));
    rig.records.drain(..).map(of).collect()
}

fn requests(count: usize) -> String {
    (0..count).map(|number| format!("GET /{number} HTTP/1.1\r\n\r\n")).collect()
}

#[test]
fn each_transaction_has_one_record_once_it_is_complete_or_its_flow_ends() {
    let shown = ["/event_type", "/tx_id", "/http/url", "/http/status", "/flow/reason"];
    let mut rig = recording("");
    let mut talk = rig.connect(Talk::new());
    rig.send(&talk.data(CLIENT, requests(3).as_bytes()));
    assert_eq!(members(&mut rig, &shown), json!([]));
    rig.send(&talk.data(SERVER, OK.repeat(2).as_bytes()));
    assert_eq!(
        members(&mut rig, &shown),
        json!([["http", 0, "/0", 200, null], ["http", 1, "/1", 200, null]])
    );
    rig.finish();
    assert_eq!(
        members(&mut rig, &shown),
        json!([["http", 2, "/2", null, null], ["flow", null, null, null, "shutdown"]])
    );
}

#[test]
fn a_dropped_transaction_has_its_record_too() {
    let mut rig = recording(r#"drop http any any -> any any (http.uri; content:"/0"; sid:1;)"#);
    rig.inline = true;
    let mut talk = rig.connect(Talk::new());
    assert!(rig.send(&talk.data(CLIENT, requests(1).as_bytes())).drop);
    assert_eq!((rig.sids(), members(&mut rig, &["/http/url"])), (vec![1], json!([["/0"]])));
}

#[test]
fn a_flow_ends_once_with_its_reason_and_counts() {
    let shown =
        ["/src_port", "/flow/reason", "/flow/age", "/flow/pkts_toserver", "/flow/pkts_toclient"];
    let mut rig = recording("");
    let mut talk = rig.connect(Talk::new());
    rig.wait(5);
    [CLIENT, SERVER].into_iter().for_each(|side| _ = rig.send(&talk.next(side, FIN | ACK, b"")));
    rig.connect(talk);
    assert_eq!(members(&mut rig, &shown), json!([[40_000, "tcp_reuse", 5, 3, 2]]));
    rig.wait(601);
    assert_eq!(members(&mut rig, &shown), json!([[40_000, "timeout", 0, 2, 1]]));
    rig.finish();
    assert_eq!(members(&mut rig, &shown), json!([]));
}

#[test]
fn none_is_given_unless_it_is_asked_for() {
    let mut rig = Rig::new("");
    let mut talk = rig.connect(Talk::new());
    rig.send(&talk.data(CLIENT, requests(1).as_bytes()));
    rig.finish();
    assert_eq!((rig.records.len(), rig.engine.counters().parsing.app_transactions), (0, 1));
}
