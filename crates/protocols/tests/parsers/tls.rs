use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::Status;
use sanitizer_protocols::tls;
use serde_json::json;
use sha1::{Digest, Sha1};

use crate::TLS;
use crate::session::{Script, Session};

fn vector(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

fn words(values: &[u16]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

fn record(kind: u8, bytes: &[u8]) -> Vec<u8> {
    [vec![kind, 3, 1], vector(2, bytes)].concat()
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind], vector(3, body)].concat()
}

fn hello(kind: u8, version: u16, choices: &[u8], extensions: &[(u16, Vec<u8>)]) -> Vec<u8> {
    let list =
        extensions.iter().flat_map(|(kind, data)| [words(&[*kind]), vector(2, data)].concat());
    let list =
        if extensions.is_empty() { Vec::new() } else { vector(2, &list.collect::<Vec<_>>()) };
    message(kind, &[words(&[version]), (0..32).collect(), vec![0], choices.into(), list].concat())
}

fn client_hello(version: u16, ciphers: &[u16], extensions: &[(u16, Vec<u8>)]) -> Vec<u8> {
    hello(1, version, &[vector(2, &words(ciphers)), vec![1, 0]].concat(), extensions)
}

fn certificate() -> Vec<u8> {
    let mut parameters = CertificateParams::new(["a.example".into(), "192.0.2.1".into()]).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CountryName, "LT");
    parameters.distinguished_name.push(DnType::CommonName, "example.org");
    parameters.serial_number = Some(0xab01_u64.into());
    parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der().to_vec()
}

/// The hello is the first example of JA3's authors, with GREASE added.
fn handshake(certificate: &[u8]) -> Script {
    let ciphers = [0x1a1a, 47, 53, 5, 10, 49161, 49162, 49171, 49172, 50, 56, 19, 4];
    let extensions = [
        (0xfafa, Vec::new()),
        (0, vector(2, &[vec![0], vector(2, b"Example.org\0hidden")].concat())),
        (10, vector(2, &words(&[0x0a0a, 23, 24, 25]))),
        (11, vec![1, 0]),
    ];
    let flight = [
        hello(2, 0x0303, &[0xc0, 0x2f, 0], &[(65281, vec![0]), (11, vec![1, 0])]),
        message(11, &vector(3, &[vector(3, certificate), vector(3, b"other")].concat())),
        message(14, &[]),
    ];
    vec![
        (ToServer, record(22, &client_hello(0x0301, &ciphers, &extensions))),
        // Messages need not keep to records.
        (ToClient, flight.concat().chunks(50).flat_map(|piece| record(22, piece)).collect()),
        (ToServer, [record(22, &message(16, b"key")), record(20, &[1]), record(22, b"?")].concat()),
        (ToClient, [record(20, &[1]), record(22, b"?"), record(23, b"secret")].concat()),
    ]
}

pub fn ordinary() -> Script {
    handshake(&certificate())
}

#[test]
fn a_handshake_fills_its_buffers_and_the_alert() {
    let der = certificate();
    let session = Session::cut_everywhere(TLS, &handshake(&der));
    let ja3 = "769,47-53-5-10-49161-49162-49171-49172-50-56-19-4,0-10-11,23-24-25,0";
    let client = [
        (tls::SNI, "Example.org"),
        (tls::RANDOM_TIME, "\0\x01\x02\x03"),
        (tls::JA3_STRING, ja3),
        (tls::JA3_HASH, "ada70206e40642a3e4461f35503241d5"),
    ];
    session.expect(0, ToServer, &client);
    let digest: Vec<_> = Sha1::digest(&der).iter().map(|byte| format!("{byte:02x}")).collect();
    let server = [
        (tls::JA3S_STRING, "771,49199,65281-11"),
        (tls::JA3S_HASH, "303951d4c50efb2e991652225a6f02b1"),
        (tls::CERTIFICATE_SUBJECT, "C=LT, CN=example.org"),
        (tls::CERTIFICATE_ISSUER, "C=LT, CN=example.org"),
        (tls::CERTIFICATE_SERIAL, "00:AB:01"),
        (tls::CERTIFICATE_FINGERPRINT, &digest.join(":")),
    ];
    session.expect(0, ToClient, &server);
    assert_eq!(session.bytes(0, ToClient, tls::CERTIFICATES), [der, b"other".into()]);
    let tls = json!({
        "subject": "C=LT, CN=example.org", "issuerdn": "C=LT, CN=example.org", "serial": "00:AB:01",
        "fingerprint": digest.join(":"),
        "notbefore": "1975-01-01T00:00:00", "notafter": "4096-01-01T00:00:00",
        "subjectaltname": ["a.example", "192.0.2.1"], "ja4": "t10d120300_d94e65cdb899_c2f961105e84",
        "sni": "Example.org", "version": "TLS 1.2",
        "ja3": {"hash": client[3].1, "string": ja3},
        "ja3s": {"hash": server[1].1, "string": server[0].1},
    });
    assert_eq!(session.described[&0]["tls"], tls);
    assert_eq!((session.parser.status(), session.counters().app_errors), (Status::Encrypted, 0));
}

#[test]
fn ja3_keeps_its_empty_fields() {
    let hello = client_hello(0x0301, &[4, 5, 10, 9, 100, 98, 3, 6, 19, 18, 99], &[]);
    let session = Session::cut_everywhere(TLS, &vec![(ToServer, record(22, &hello))]);
    let expected = [
        (tls::JA3_STRING, "769,4-5-10-9-100-98-3-6-19-18-99,,,"),
        (tls::JA3_HASH, "de350869b8c85de67a350c8d186f11e6"),
    ];
    session.expect(0, ToServer, &expected);
}

#[test]
fn versions_and_states_follow_the_hellos() {
    let offer = [(43, vector(1, &words(&[0x2a2a, 0x0304, 0x0303])))];
    let hellos = [
        (record(22, &client_hello(0x0303, &[0x1301], &offer)), 0x0304),
        (b"\x80\x09\x01\x00\x02\0\0\0\0\0\0".into(), 0x0002),
    ];
    for (first, offered) in hellos {
        let mut session = Session::tcp(TLS);
        let shown = |session: &Session, direction| {
            let handshake = session.parser.transaction(0).unwrap();
            [tls::VERSION, tls::STATES].map(|field| handshake.number(field, direction, 0).unwrap())
        };
        session.feed(ToServer, &first);
        assert_eq!(shown(&session, ToServer), [offered, tls::State::ClientHello as u64]);
        session.feed(ToClient, &record(22, &hello(2, 0x0303, &[0x13, 1, 0], &[(43, vec![3, 4])])));
        assert_eq!(shown(&session, ToClient), [0x0304, tls::State::ServerHello as u64]);
    }
}

#[test]
fn a_client_alone_can_neither_hide_its_hello_nor_end_inspection() {
    let mut session = Session::tcp(TLS);
    let hello = ordinary().remove(0).1;
    session.feed(ToServer, &[record(20, &[1]), hello, record(23, b"early")].concat());
    session.expect(0, ToServer, &[(tls::SNI, "Example.org")]);
    assert_eq!(session.parser.status(), Status::Parsing);
}

#[test]
fn a_huge_message_is_cut_and_its_first_certificate_read() {
    let chain = [vector(3, &certificate()), vector(3, &vec![0; 1 << 20])].concat();
    let flight = message(11, &vector(3, &chain));
    let records = flight.chunks(16_000).flat_map(|piece| record(22, piece)).collect();
    let session = Session::in_pieces(TLS, &vec![(ToClient, records)], 1400);
    session.expect(0, ToClient, &[(tls::CERTIFICATE_SERIAL, "00:AB:01")]);
    assert_eq!(session.counters().app_limit_hits, 1);
    assert!(session.peak_memory < 140_000, "{}", session.peak_memory);
}

/// The example of JA4's authors, with GREASE added.
#[test]
fn ja4_sorts_ciphers_and_extensions() {
    let ciphers = [
        0x2a2a, 0x1301, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8, 0xc013,
        0xc014, 0x009c, 0x009d, 0x002f, 0x0035,
    ];
    let algorithms = [0x0403, 0x0804, 0x0401, 0x0503, 0x0805, 0x0501, 0x0806, 0x0601];
    let mut extensions = vec![
        (0, vector(2, &[vec![0], vector(2, b"a")].concat())),
        (16, vector(2, &[vector(1, b"h2"), vector(1, b"http/1.1")].concat())),
        (43, vector(1, &words(&[0x3a3a, 0x0304, 0x0303]))),
        (13, vector(2, &words(&algorithms))),
    ];
    let others = [0x4a4a, 0x1b, 0x33, 0x4469, 0x17, 0x2d, 5, 0x23, 0x12, 0xff01, 0x0b, 0x0a, 0x15];
    extensions.extend(others.map(|kind| (kind, Vec::new())));
    let hello = record(22, &client_hello(0x0303, &ciphers, &extensions));
    let session = Session::cut_everywhere(TLS, &vec![(ToServer, hello)]);
    session.expect(0, ToServer, &[(tls::JA4_HASH, "t13d1516h2_8daaf6152771_e5627efa2ab1")]);
    assert_eq!(session.texts(0, ToServer, tls::ALPN), ["h2", "http/1.1"]);
}

#[test]
fn anomalies_are_found_before_and_after_the_change_of_cipher() {
    let found = |script: Script| {
        Vec::from_iter(Session::cut_everywhere(TLS, &script).anomalies.into_values().flatten())
    };
    let after = |steps: usize, rest: Script| [&ordinary()[..steps], &rest].concat();
    let beat = |claimed: u8, length| record(24, &[vec![1, 0, claimed], vec![0; length]].concat());
    assert_eq!(found(ordinary()), [""; 0]);
    assert_eq!(found(after(2, vec![(ToServer, beat(4, 20)), (ToClient, beat(4, 20))])), [""; 0]);
    assert_eq!(found(after(2, vec![(ToServer, beat(200, 0))])), ["OVERFLOW_HEARTBEAT_MESSAGE"]);
    assert_eq!(found(after(2, vec![(ToServer, beat(4, 5))])), ["INVALID_HEARTBEAT_MESSAGE"]);
    let leak = vec![(ToClient, record(20, &[1])), (ToServer, beat(0, 20)), (ToClient, beat(0, 90))];
    assert_eq!(found(after(3, leak)), ["DATALEAK_HEARTBEAT_MISMATCH"]);
    let junk = vec![(ToServer, b"GET / HTTP/1.1".into())];
    assert_eq!(found(after(3, junk)), ["INVALID_RECORD_TYPE", "INVALID_SSL_RECORD"]);
    assert_eq!(found(handshake(b"\x30\x03abc"))[1..], ["INVALID_HANDSHAKE_MESSAGE"]);
    let name = |kind: u8| (0, vector(2, &[vec![kind], vector(2, b"a")].concat()));
    let hello = |names: &[_]| vec![(ToServer, record(22, &client_hello(0x0303, &[47], names)))];
    assert_eq!(found(hello(&[name(0), name(0)])), ["MULTIPLE_SNI_EXTENSIONS"]);
    assert_eq!(found(hello(&[name(1)])), ["INVALID_SNI_TYPE"]);
}
