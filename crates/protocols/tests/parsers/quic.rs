use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::{Detection, Transport, detect, quic, tls};
use serde_json::json;

use crate::QUIC;
use crate::quic_packets::*;
use crate::session::{Session, endpoints};

const ID: &[u8] = b"first id";

fn session() -> Session {
    Session::new(QUIC, Transport::Udp, false)
}

fn greeting(id: &[u8], name: &str) -> Vec<u8> {
    initial(ONE, ToServer, id, &crypto(0, &client_hello(name)))
}

#[test]
fn both_hellos_are_read_in_either_version() {
    for (version, name) in [(ONE, "1"), (TWO, "v2")] {
        let mut session = session();
        let hello = crypto(0, &client_hello("a.example"));
        session.feed(ToServer, &initial(version, ToServer, ID, &hello));
        assert!(!session.parser.is_encrypted());
        let frames = [&[3, 5, 0, 1, 0, 1, 1, 0, 0, 0][..], &crypto(0, &server_hello())].concat();
        session.feed(ToClient, &initial(version, ToClient, ID, &frames));
        assert!(session.parser.is_encrypted());

        session.expect(
            0,
            ToServer,
            &[(quic::SNI, "a.example"), (tls::JA3_STRING, "771,4865,0-16-43,,")],
        );
        session.expect(1, ToClient, &[(tls::JA3S_STRING, "771,4865,43")]);
        assert_eq!(session.bytes(1, ToClient, quic::VERSION), [version.to_be_bytes()]);
        assert!(session.texts(0, ToServer, tls::JA4_HASH)[0].starts_with("q13d0103h3_"));
        let record = &session.described[&0]["quic"];
        assert_eq!(record["version"], name);
        assert_eq!(record["extensions"][1], json!({"name": "alpn", "type": 16, "values": ["h3"]}));
    }
}

#[test]
fn a_hello_is_joined_wherever_it_is_cut_and_in_any_order() {
    let hello = client_hello("a.example");
    for at in 2..hello.len() - 1 {
        let pieces = [0..at / 2 + 1, at / 2..at, at..hello.len()];
        for order in [[0, 1, 2], [2, 1, 0], [2, 0, 1], [1, 2, 0]] {
            let mut session = session();
            for piece in order.map(|place| pieces[place].clone()) {
                let frames = crypto(piece.start, &hello[piece]);
                session.feed(ToServer, &initial(ONE, ToServer, ID, &frames));
            }
            let names = (0..3).flat_map(|id| session.texts(id, ToServer, quic::SNI));
            assert_eq!(Vec::from_iter(names), ["a.example"], "{at} {order:?}");
        }
    }
}

#[test]
fn a_repeated_hello_counts_once_but_one_with_other_keys_counts_again() {
    let mut session = session();
    for (id, name) in [(ID, "a.example"), (ID, "a.example"), (b"retry id", "b.example")] {
        session.feed(ToServer, &greeting(id, name));
    }
    assert_eq!(session.described.len(), 2);
    session.expect(1, ToServer, &[(quic::SNI, "b.example")]);
}

#[test]
fn a_hello_is_found_behind_noise_and_behind_another_packet() {
    let mut session = session();
    session.feed(ToServer, b"\xffnoise");
    let early_data = b"\xd0\0\0\0\x01\0\0\x03abc".to_vec();
    session.feed(ToServer, &[early_data, greeting(ID, "a.example")].concat());
    session.expect(1, ToServer, &[(quic::SNI, "a.example")]);
}

#[test]
fn what_cannot_be_read_is_an_anomaly() {
    let mut forged = greeting(ID, "a.example");
    *forged.last_mut().unwrap() ^= 1;
    for (packet, anomaly) in [
        (forged, "failed_decrypt"),
        (initial(ONE, ToServer, ID, &[6, 0, 60]), "error_on_data"),
        (initial(ONE, ToServer, ID, &crypto(65_535, b"far")), "crypto_frag_too_long"),
    ] {
        let mut session = session();
        session.feed(ToServer, &packet);
        assert_eq!(session.anomalies[&0], [anomaly]);
    }
}

#[test]
fn pieces_behind_a_hole_take_limited_memory() {
    let mut session = session();
    for offset in 1..1_000 {
        session.feed(ToServer, &initial(ONE, ToServer, ID, &crypto(offset, &[0; 1_000])));
    }
    assert!((100_000..140_000).contains(&session.peak_memory), "{}", session.peak_memory);
    assert!(session.counters().app_limit_hits > 0);
}

#[test]
fn a_flow_without_a_handshake_is_skipped_until_one_comes() {
    let mut session = session();
    (0..63).for_each(|_| session.feed(ToClient, b"\x40 encrypted"));
    assert_eq!(session.parser.skippable(ToServer), 0);
    session.feed(ToClient, b"\x40 encrypted");
    assert_eq!(session.parser.skippable(ToServer), u64::MAX);
    session.feed(ToServer, &greeting(ID, "a.example"));
    session.expect(0, ToServer, &[(quic::SNI, "a.example")]);
}

#[test]
fn other_handshakes_do_not_disturb_a_hello_in_pieces() {
    let (mut session, hello) = (session(), client_hello("a.example"));
    session.feed(ToServer, &initial(ONE, ToServer, ID, &crypto(0, &hello[..50])));
    (0..9).for_each(|id| session.feed(ToServer, &initial(ONE, ToServer, &[id; 8], &[1])));
    session.feed(ToServer, &initial(ONE, ToServer, ID, &crypto(50, &hello[50..])));
    session.expect(10, ToServer, &[(quic::SNI, "a.example")]);
}

#[test]
fn googles_hello_has_a_user_agent_and_a_fingerprint() {
    let mut session = session();
    session.feed(ToServer, &googles_hello());
    session.expect(
        0,
        ToServer,
        &[
            (quic::SNI, "a.example"),
            (quic::USER_AGENT, "Chrome"),
            (quic::CYU_STRING, "46,SNI-UAID"),
            (quic::VERSION, "Q046"),
        ],
    );
}

#[test]
fn off_its_port_only_an_initial_packet_is_believed() {
    let found = Detection::Found { protocol: QUIC, reversed: false };
    let on = |port, data: &[u8]| detect(&endpoints(Transport::Udp, port), ToServer, data);
    assert_eq!(on(8_443, &greeting(ID, "a.example")), found);
    assert_eq!(on(8_443, b"\x40 encrypted"), Detection::Unknown);
    assert_eq!(on(443, b"\x40 encrypted"), found);
}
