use sanitizer_protocols::Direction::ToServer;
use sanitizer_protocols::dns::{self, multicast};
use sanitizer_protocols::{Detection, Transport, detect};
use serde_json::json;

use crate::MDNS;
use crate::session::{Session, endpoints};

const ANNOUNCEMENT: &[u8] = b"\0\0\x84\0\0\0\0\x02\0\0\0\0\
    \x04_ipp\x05local\0\0\x0c\0\x01\0\0\0\x78\0\x06\x03ink\xc0\x0c\
    \xc0\x22\0\x10\x80\x01\0\0\0\x78\0\x04\x03a=b";

#[test]
fn a_response_needs_no_query() {
    let detection = detect(&endpoints(Transport::Udp, 5_353), ToServer, ANNOUNCEMENT);
    assert_eq!(detection, Detection::Found { protocol: MDNS, reversed: false });
    let mut session = Session::new(MDNS, Transport::Udp, false);
    session.feed(ToServer, ANNOUNCEMENT);
    let names = |buffer| session.texts(0, ToServer, buffer);
    assert_eq!(names(multicast::ANSWER_NAMES), ["_ipp.local", "ink._ipp.local"]);
    assert_eq!(
        names(multicast::RESPONSE_NAMES),
        ["_ipp.local", "ink._ipp.local", "ink._ipp.local"]
    );
    assert_eq!(names(dns::ANSWER_NAMES), [""; 0]);
    assert_eq!(session.anomalies[&0], [""; 0]);
    let answers = json!([
        {"rrname": "_ipp.local", "ptr": "ink._ipp.local"},
        {"rrname": "ink._ipp.local", "txt": ["a=b"]},
    ]);
    assert_eq!(
        session.described[&0]["mdns"],
        json!({"type": "response", "id": 0, "flags": ["aa"], "opcode": 0, "rcode": 0, "answers": answers})
    );
}
