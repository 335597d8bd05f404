use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::Transport;
use sanitizer_protocols::dns;
use serde_json::json;

use crate::DNS;
use crate::session::{Script, Session};

fn header(flags: u16, questions: usize) -> Vec<u8> {
    [7, flags, questions as u16, 0, 0, 0].map(u16::to_be_bytes).concat()
}

/// Asks for TXT records.
pub fn query(names: &[&str]) -> Vec<u8> {
    let mut message = header(0x0100, names.len());
    for name in names {
        for label in name.split('.') {
            message.extend([label.len() as u8].iter().chain(label.as_bytes()));
        }
        message.extend([0, 0, 16, 0, 1]);
    }
    message
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}

pub fn ordinary() -> Script {
    let mut answer = query(&["Example.org"]);
    answer[2..4].copy_from_slice(&[0x81, 0x83]);
    let queries = [framed(&query(&["Example.org"])), framed(&query(&["a.b", "c"]))];
    vec![(ToServer, queries.concat()), (ToClient, framed(&answer))]
}

fn datagram(message: &[u8]) -> Session {
    let mut session = Session::new(DNS, Transport::Udp, false);
    session.feed(ToServer, message);
    session
}

#[test]
fn each_message_of_a_stream_is_a_transaction() {
    let session = Session::cut_everywhere(DNS, &ordinary());
    assert_eq!(session.texts(0, ToServer, dns::QUERY), ["Example.org"]);
    assert_eq!(session.texts(1, ToServer, dns::QUERY), ["a.b", "c"]);
    assert!(session.texts(2, ToClient, dns::QUERY).is_empty());
    assert_eq!(session.texts(2, ToClient, dns::QUESTION_NAMES), ["Example.org"]);
    let response = json!({
        "version": 3, "type": "response", "tx_id": 2, "id": 7, "flags": "8183", "qr": true,
        "rd": true, "ra": true, "opcode": 0, "rcode": "NXDOMAIN",
        "queries": [{"rrname": "Example.org", "rrtype": "TXT"}],
    });
    assert_eq!(session.described[&2]["dns"], response);
    assert_eq!(session.described[&0]["dns"]["type"], "request");
}

/// A response about `a.org`, with these records in its three sections.
fn response(sections: [&[(u16, &[u8])]; 3]) -> Vec<u8> {
    let mut message = query(&["a.org"]);
    message[2] = 0x80;
    for (place, records) in sections.into_iter().enumerate() {
        message[7 + 2 * place] = records.len() as u8;
        for (kind, data) in records {
            message.extend([0xc00c, *kind, 1, 0, 60].into_iter().flat_map(u16::to_be_bytes));
            message.extend(framed(data));
        }
    }
    message
}

#[test]
fn each_section_has_its_records_and_names() {
    let answers: &[(u16, &[u8])] = &[
        (5, b"\x01w\xc0\x0c"),
        (1, &[192, 0, 2, 1]),
        (16, b"\x01a\x01\xff"),
        (28, &[1; 16]),
        (999, b"?"),
    ];
    let authority = [&b"\x02ns\xc0\x0c\0"[..], &[0; 19], &[5]].concat();
    let message = response([answers, &[(6, &authority)], &[(41, b""), (41, b"\0\x0a\0\x01\xab")]]);
    let session = Session::cut_everywhere(DNS, &vec![(ToClient, framed(&message))]);
    let dns = &session.described[&0]["dns"];
    let grouped = json!({
        "CNAME": ["w.a.org"], "A": ["192.0.2.1"], "TXT": ["a", "\\xff"],
        "AAAA": ["0101:0101:0101:0101:0101:0101:0101:0101"],
    });
    assert_eq!(dns["grouped"], grouped);
    assert_eq!(dns["answers"][5], json!({"rrname": "a.org", "rrtype": "999", "ttl": 60}));
    let soa = &dns["authorities"][0]["soa"];
    assert_eq!(json!([soa["mname"], soa["minimum"]]), json!(["ns.a.org", 5]));
    assert_eq!(dns["additionals"][0]["opt"], json!([{"code": 10, "data": "ab"}]));
    let mut names = session.texts(0, ToClient, dns::RESPONSE_NAMES);
    names.retain(|name| name != "a.org");
    assert_eq!(names, ["w.a.org", "ns.a.org"]);
    assert_eq!(session.texts(0, ToClient, dns::ANSWER_NAMES).len(), 5);
}

#[test]
fn a_broken_record_hides_nothing_before_it() {
    let faults = ["malformed_data", "invalid_authorities", "invalid_additionals"];
    for (place, fault) in faults.into_iter().enumerate() {
        let mut sections: [&[(u16, &[u8])]; 3] = [&[]; 3];
        sections[place] = &[(1, &[192, 0, 2, 1]), (5, b"\x09cut")];
        let session = Session::cut_everywhere(DNS, &vec![(ToClient, framed(&response(sections)))]);
        assert_eq!(session.anomalies[&0], [fault]);
        assert!(session.described[&0].to_string().contains("192.0.2.1"));
    }
}

#[test]
fn pointers_are_followed_but_not_for_ever() {
    let pointing = b"\x01a\x03org\0\0\x01\0\x01\x03www\xc0\x0c\0\x01\0\x01";
    let session = datagram(&[&header(0, 2)[..], pointing].concat());
    assert_eq!(session.texts(0, ToServer, dns::QUERY), ["a.org", "www.a.org"]);

    let session = datagram(&[&header(0, 1)[..], b"\xc0\x0c\0\x01\0\x01"].concat());
    assert_eq!(session.anomalies[&0], ["infinite_loop"]);
    let session = datagram(&[&header(0, 1)[..], b"\xc0\x0e\xc0\x0c\0\x01\0\x01"].concat());
    assert_eq!(session.anomalies[&0], ["too_many_labels", "name_too_long"]);
}

#[test]
fn endless_questions_are_cut() {
    let first = [&[63][..], &[b'x'; 63], b"\xc0\x0c\0\x01\0\x01"].concat();
    let session =
        datagram(&[header(0, 5001), first, b"\xc0\x0c\0\x01\0\x01".repeat(5000)].concat());
    assert_eq!(session.counters().app_limit_hits, 1);
    assert_eq!(session.bytes(0, ToServer, dns::QUERY).concat().len(), 256 * 1025);
    assert_eq!(session.described[&0]["dns"]["queries"].as_array().unwrap().len(), 256);
}

#[test]
fn no_question_hides_behind_others_and_the_root_is_no_name() {
    let names = [vec!["a.com"; 40], vec!["evil.com"]].concat();
    assert_eq!(datagram(&query(&names)).texts(0, ToServer, dns::QUERY), names);
    let of_root = [&header(0, 2)[..], b"\0\0\x02\0\x01\x01a\0\0\x01\0\x01"].concat();
    assert_eq!(datagram(&of_root).texts(0, ToServer, dns::QUERY), ["a"]);
}

#[test]
fn a_record_does_not_repeat_a_long_name_for_each_string() {
    let name = [&[63][..], &[b'x'; 63], b"\xc0\x0c\0\x10\0\x01"].concat();
    let answer = [&b"\xc0\x0c\0\x10\0\x01\0\0\0\0\x04\0"[..], &[0; 1_024]].concat();
    let mut message = [header(0, 1), name, answer].concat();
    message[7] = 1;
    assert_eq!(datagram(&message).described[&0]["dns"]["answers"].as_array().unwrap().len(), 18);
}

#[test]
fn a_stream_resumes_after_a_gap() {
    let mut session = Session::tcp(DNS);
    session.feed(ToServer, &framed(&query(&["lost"]))[..9]);
    session.gap(ToServer, 3);
    session.feed(ToServer, b"the end of the lost one");
    session.feed(ToServer, &framed(&query(&["found"])));
    assert_eq!(session.texts(0, ToServer, dns::QUERY), ["found"]);
}

#[test]
fn the_opcode_is_tested() {
    let mut session = Session::new(DNS, Transport::Udp, false);
    session.parser.feed(ToServer, &header(5 << 11, 0), &mut session.counters);
    let update = session.parser.transaction(0).unwrap();
    assert_eq!([ToServer, ToClient].map(|way| update.number(dns::OPCODE, way, 0)), [Some(5), None]);
}
