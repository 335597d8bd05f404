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
    assert_eq!(session.seen.len(), 2, "an answer has no dns.query");
    let query = json!([{
        "type": "query", "id": 7, "rrname": "Example.org", "rrtype": "TXT", "tx_id": 0, "opcode": 0,
    }]);
    assert_eq!(session.described[&0]["dns"]["query"], query);
    let answer = json!({
        "version": 2, "type": "answer", "id": 7, "flags": "8183", "qr": true, "rd": true,
        "ra": true, "opcode": 0, "rrname": "Example.org", "rrtype": "TXT", "rcode": "NXDOMAIN",
    });
    assert_eq!(session.described[&2]["dns"]["answer"], answer);
}

#[test]
fn pointers_are_followed_but_not_for_ever() {
    let pointing = b"\x01a\x03org\0\0\x01\0\x01\x03www\xc0\x0c\0\x01\0\x01";
    let session = datagram(&[&header(0, 2)[..], pointing].concat());
    assert_eq!(session.texts(0, ToServer, dns::QUERY), ["a.org", "www.a.org"]);

    let session = datagram(&[&header(0, 1)[..], b"\xc0\x0c\0\x01\0\x01"].concat());
    assert_eq!((session.counters().app_errors, session.counters().app_transactions), (1, 0));
}

#[test]
fn endless_questions_are_cut() {
    let first = [&[63][..], &[b'x'; 63], b"\xc0\x0c\0\x01\0\x01"].concat();
    let session =
        datagram(&[header(0, 5001), first, b"\xc0\x0c\0\x01\0\x01".repeat(5000)].concat());
    assert_eq!(session.counters().app_limit_hits, 1);
    assert_eq!(session.bytes(0, ToServer, dns::QUERY).concat().len(), 32 * 1024);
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
    assert_eq!([ToServer, ToClient].map(|way| update.number(dns::OPCODE, way)), [Some(5), None]);
}
