//! One request raises its alerts whatever is around it, in a frame or in a capture.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sanitizer_pcapng::{write_interface, write_packet, write_section};
use sanitizer_tests::conversation::{CLIENT, Conversation, capture};
use sanitizer_tests::packet::{Packet, TCP, UDP};
use sanitizer_tests::replay::Replayed;
use serde_json::json;
use tempfile::TempDir;

const RULES: &str = r#"
    alert http any any -> any any (flow:established; http.uri; content:"/evil"; sid:1;)
    alert tcp any any -> any any (content:"the last words"; sid:2;)
    alert tcp any any -> any any (content:"|00 00 00 00 00 00 00 00|"; sid:3;)"#;

type Wrap = fn(&[u8]) -> Vec<u8>;
type Dress<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;

fn request(first: Packet, port: u16, padding: usize) -> Vec<Vec<u8>> {
    let mut flow = Conversation::open(Packet { ports: (port, 80), ..first });
    let text = format!("GET /evil HTTP/1.1\r\n\r\n{}the last words", " ".repeat(padding));
    flow.send(CLIENT, text.as_bytes());
    flow.close()
}

/// The client ports of the flows in which a signature has alerted.
fn ports(replayed: &Replayed, sid: u64) -> Vec<u64> {
    let alerts = replayed.alerts.iter().filter(|alert| alert["alert"]["signature_id"] == sid);
    let mut ports: Vec<_> = alerts.map(|alert| alert["src_port"].as_u64().unwrap()).collect();
    ports.sort_unstable();
    ports
}

fn assert_all_alert(replayed: &Replayed, flows: usize) {
    let expected = Vec::from_iter(1..=flows as u64);
    assert_eq!([1, 2].map(|sid| ports(replayed, sid)), [expected.clone(), expected]);
    assert_eq!((replayed.count("dropped"), &replayed.summary["uninspected"]), (0, &json!({})));
}

fn replay(capture: &[u8]) -> Replayed {
    let directory = TempDir::new().unwrap();
    let [input, rules] = ["in", "test.rules"].map(|name| directory.path().join(name));
    fs::write(&input, capture).and_then(|()| fs::write(&rules, RULES)).unwrap();
    Replayed::files(&input, &rules, "")
}

/// Each packet has its link type, and its length on the wire.
fn pcapng(packets: impl IntoIterator<Item = (u16, Vec<u8>, usize)>) -> Vec<u8> {
    let mut file = Vec::new();
    write_section(&mut file).unwrap();
    for (interface, (link_type, bytes, length)) in (0..).zip(packets) {
        let (time, length, bytes) = (Default::default(), length as u32, &bytes);
        let packet = sanitizer_pcapng::Packet { interface, time, length, bytes, comment: "" };
        write_interface(&mut file, link_type, "").unwrap();
        write_packet(&mut file, &packet).unwrap();
    }
    file
}

/// Puts bytes between a frame's addresses and what it has from `kept` on.
fn tagged(tag: &[u8], frame: &[u8], kept: usize) -> Vec<u8> {
    [&frame[..12], tag, &frame[kept..]].concat()
}

fn teredo(prefix: &[u8], ports: (u16, u16), frame: &[u8]) -> Vec<u8> {
    Packet { ports, payload: [prefix, &frame[14..]].concat(), ..Packet::v4(UDP) }.frame()
}

#[test]
fn the_kernel_sends_up_every_frame_that_user_space_can_unwrap() {
    let wraps: [Wrap; 15] = [
        |frame| tagged(b"\x91\0\0\x07", frame, 12),
        |frame| tagged(b"\x89\x26\0\0\0\0", frame, 12),
        |frame| tagged(b"\x89\x3f\0\0\0\0\0\0", frame, 12),
        |frame| tagged(b"\x89\x09\x01\x01\0\x01\0\x07", frame, 12),
        |frame| tagged(b"\x01\0\xaa\xaa\x03\0\0\0", frame, 12),
        |frame| tagged(b"\x01\0\xaa\xaa\x03\0\0\xf8", frame, 12),
        |frame| tagged(b"\x89\x03\0\x60", frame, 0),
        |frame| tagged(b"\x88\xa8\0\x07\x88\xe7\0\0\0\x01", frame, 0),
        |frame| tagged(b"\x89\x4f\0\x02\x02\x03\0\0\x01\xff", frame, 0),
        |frame| tagged(b"\x89\x4f\0\x02\x02\x02\0\0\x01\xff", frame, 14),
        |frame| tagged(b"\x88\x47\0\x01\x01\x40", frame, 14),
        |frame| tagged(b"\x88\x48\0\x01\x01\x40", frame, 14),
        |frame| tagged(b"\x81\0\0\x07\x88\x64\x11\0\0\x01\0\0\0\x57", frame, 14),
        |frame| teredo(b"", (50_000, 3544), frame),
        |frame| teredo(b"\0\x01\0\0a nonce.\0\0\0origin", (3544, 50_000), frame),
    ];
    let flows = (1..).zip(wraps).flat_map(|(port, wrap)| {
        request(Packet::v6(TCP), port, 0).into_iter().map(move |frame| wrap(&frame))
    });
    assert_all_alert(&replay(&capture(&Vec::from_iter(flows))), wraps.len());
}

#[test]
fn every_link_type_is_read_also_from_gzip() {
    fn nflog(number: fn(u16) -> [u8; 2], ip: &[u8]) -> Vec<u8> {
        let (prefix, payload) = ([6, 10].map(number), [ip.len() as u16 + 4, 9].map(number));
        [b"\x02\0\0\0", prefix.as_flattened(), b"x\0\0\0", payload.as_flattened(), ip].concat()
    }
    let behind = |header: &'static [u8]| move |ip: &[u8]| [header, ip].concat();
    let links: [(u16, Dress); 20] = [
        (8, &behind(&[0; 16])),
        (9, &behind(b"\xff\x03\0\x21")),
        (9, &behind(b"\x21")),
        (50, &behind(b"\x0f\0\x08\0")),
        (51, &behind(b"\x11\0\0\x01\0\0\0\x21")),
        (100, &behind(b"\xaa\xaa\x03\0\0\0\x08\0")),
        (104, &behind(b"\x0f\0\x08\0")),
        (109, &behind(&[0; 12])),
        (113, &behind(b"\0\0\0\x01\0\x06address.\x81\0\0\x07\x08\0")),
        (117, &behind(b"\x05\x02\0\0\0\0\0\0")),
        (166, &behind(b"\x01\x03\0\x21")),
        (192, &behind(b"\0\0\x08\0\x65\0\0\0")),
        (204, &behind(b"\x01\xff\x03\0\x21")),
        (205, &behind(b"\x01\x0f\0\x08\0")),
        (219, &behind(b"\0\x01\x01\x40")),
        (226, &behind(&[0; 24])),
        (239, &|ip| nflog(u16::to_le_bytes, ip)),
        (239, &|ip| nflog(u16::to_be_bytes, ip)),
        (239, &|ip| {
            [b"\x07\0\0\0\x08\0\x01\0\x08\0\0\0", &nflog(u16::to_le_bytes, ip)[4..]].concat()
        }),
        (258, &behind(b"\x0c\0\0\0\x01\0\0\0\x0c\0\0\0")),
    ];
    let file = pcapng((1..).zip(links).flat_map(|(port, (link_type, wrap))| {
        let packets = request(Packet::v4(TCP), port, 0).into_iter();
        packets.map(move |frame| (link_type, wrap(&frame[14..]), 0))
    }));
    // In two members, as after `cat`.
    let members = file.chunks(file.len() / 2 + 1).flat_map(|part| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(part).and_then(|()| encoder.finish()).unwrap()
    });
    assert_all_alert(&replay(&Vec::from_iter(members)), links.len());
}

#[test]
fn a_segment_whose_length_was_left_to_the_nic_is_inspected_to_its_end() {
    let kinds = [(Packet::v4(TCP), 16), (Packet::v6(TCP), 18)];
    let cases = kinds.iter().flat_map(|kind| [3_000, 200_000].map(|padding| (kind, padding)));
    let flows = (1..).zip(cases).flat_map(|(port, ((first, length_field), padding))| {
        let mut frames = request(first.clone(), port, padding);
        frames[3][*length_field..][..2].fill(0);
        frames
    });
    assert_all_alert(&replay(&capture(&Vec::from_iter(flows))), 4);
}

#[test]
fn what_a_snap_length_has_cut_matches_nothing_and_what_is_skipped_is_counted() {
    let mut frames = request(Packet::v4(TCP), 1, 900);
    frames.push(tagged(b"\x88\xb5", &frames[0], 14));
    frames.push(tagged(b"\x88\x47\0\x01\x01\x40\x41", &frames[0], 15));
    let cut = frames.iter().map(|frame| (1, frame[..frame.len().min(96)].to_vec(), frame.len()));
    let replayed = replay(&pcapng(cut));
    assert_eq!((replayed.by_sid(), replayed.count("cut_short")), ([(1, 1)].into(), 1));
    assert_eq!(replayed.summary["uninspected"], json!({"malformed": 1, "not_ip": 1}));
}
