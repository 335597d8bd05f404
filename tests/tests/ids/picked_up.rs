//! Connections whose handshake was missed speak the same with the prefilter and without it.

use std::collections::BTreeMap;

use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};

const RULES: &str = r#"
    alert tcp any any -> any any (content:"by chance"; sid:1;)
    alert tls any any -> any any (tls.version:1.2; flow:to_client; sid:2;)"#;

fn record(kind: u8, text: &str) -> Vec<u8> {
    let body = [text.as_bytes(), &[0xc0; 3000]].concat();
    [&[kind, 3, 3][..], &(body.len() as u16).to_be_bytes(), &body].concat()
}

#[track_caller]
fn check(messages: &[(usize, Vec<u8>)], alerts: &[(u64, u64)]) {
    const HANDSHAKE: usize = 3;
    let mut flow = Conversation::open(Packet { ports: (40_000, 443), ..Packet::v4(TCP) });
    for (side, message) in messages {
        for segment in message.chunks(1400) {
            flow.send(*side, segment);
            flow.send(1 - side, &[]);
        }
    }
    let (frames, expected) = (flow.close(), BTreeMap::from_iter(alerts.iter().copied()));
    for mode in PREFILTER_MODES {
        assert_eq!(
            Replayed::frames(&frames[HANDSHAKE..], RULES, mode).by_sid(),
            expected,
            "{mode:?}"
        );
    }
}

#[test]
fn any_record_of_the_client_confirms_that_the_rest_is_encrypted() {
    for kind in 20..=24 {
        let answer = (CLIENT, record(kind, "by chance"));
        check(&[(SERVER, record(23, "")), answer, (SERVER, record(23, "by chance"))], &[(2, 1)]);
    }
}

#[test]
fn another_answer_leaves_the_payload_to_the_signatures() {
    let answer = (CLIENT, b"next block".into());
    check(
        &[(SERVER, record(23, "")), answer, (SERVER, record(23, "by chance"))],
        &[(1, 1), (2, 1)],
    );
}
