use flate2::{Compress, Compression, FlushCompress};
use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::websocket::PAYLOAD;
use serde_json::json;

use crate::session::{Script, Session};
use crate::web_frames::{SWITCH, UPGRADE, websocket};
use crate::{HTTP, WEBSOCKET};

const MASK: Option<[u8; 4]> = Some([1, 2, 3, 4]);

/// Messages that share a window.
fn compressed<const COUNT: usize>(messages: [&[u8]; COUNT]) -> [Vec<u8>; COUNT] {
    let mut state = Compress::new(Compression::best(), false);
    messages.map(|message| {
        let mut output = Vec::with_capacity(message.len() + 64);
        state.compress_vec(message, &mut output, FlushCompress::Sync).unwrap();
        output.truncate(output.len() - 4);
        output
    })
}

pub fn ordinary() -> Script {
    let [first, second] = compressed([b"a long greeting", b"a long greeting again"]);
    let parts = [(0x01, &b"sword"[..]), (0x89, b"ping"), (0x80, b"fish")];
    let answers = [(0xc1, &first[..]), (0x41, &second[..2]), (0x80, &second[2..]), (0x88, b"")];
    vec![
        (ToServer, parts.map(|(first, payload)| websocket(first, MASK, payload)).concat()),
        (ToClient, answers.map(|(first, payload)| websocket(first, None, payload)).concat()),
    ]
}

#[test]
fn frames_are_unmasked_joined_and_decompressed() {
    let session = Session::cut_everywhere(WEBSOCKET, &ordinary());
    for (id, payload) in [(0, "sword"), (1, "ping"), (2, "swordfish")] {
        session.expect(id, ToServer, &[(PAYLOAD, payload)]);
    }
    for (id, payload) in [(3, "a long greeting"), (5, "a long greeting again"), (6, "")] {
        session.expect(id, ToClient, &[(PAYLOAD, payload)]);
    }
    let record = json!({"fin": false, "mask": 0x0102_0304, "opcode": "text"});
    assert_eq!(session.described[&0]["websocket"], record);
}

#[test]
fn the_rest_of_a_long_frame_is_skipped() {
    let (mut session, long) = (Session::tcp(WEBSOCKET), websocket(0x82, None, &[7; 100_000]));
    session.feed(ToClient, &long[..70_010]);
    assert_eq!(session.bytes(0, ToClient, PAYLOAD), [[7; 65_535]]);
    assert_eq!(session.anomalies[&0], ["skip_end_of_payload"]);
    assert_eq!(session.parser.skippable(ToClient), 30_000);
    session.gap(ToClient, 30_000);
    session.feed(ToClient, &websocket(0x81, None, b"next")[..3]);
    session.feed(ToClient, b"ext");
    session.expect(1, ToClient, &[(PAYLOAD, "next")]);
}

#[test]
fn a_bomb_and_an_endless_message_take_little_memory() {
    let [bomb] = compressed([&vec![0; 8 << 20]]);
    let endless = [websocket(0x02, MASK, b""), websocket(0, MASK, &[0; 1_000]).repeat(500)];
    let script = vec![(ToClient, websocket(0xc2, None, &bomb)), (ToServer, endless.concat())];
    let session = Session::in_pieces(WEBSOCKET, &script, 1_400);
    assert!(session.anomalies[&0].contains(&"decompression_bomb"));
    assert_eq!(session.anomalies[&67], ["reassembly_limit_reached"]);
    assert!(session.peak_memory < 200_000, "{}", session.peak_memory);
}

#[test]
fn a_message_that_compresses_well_does_not_cost_the_window() {
    let messages =
        compressed([b"a long greeting", &[b' '; 20_000], &[b' '; 200_000], b"   and more"]);
    let frames = messages.map(|message| websocket(0xc1, None, &message));
    let script = vec![(ToClient, [frames.concat(), websocket(0xc1, None, b"\xffplain")].concat())];
    let session = Session::in_pieces(WEBSOCKET, &script, 100);
    session.expect(3, ToClient, &[(PAYLOAD, "   and more")]);
    assert_eq!(session.bytes(4, ToClient, PAYLOAD), [b"\xffplain"]);
    assert!(session.anomalies.values().all(Vec::is_empty), "{:?}", session.anomalies);
}

#[test]
fn after_a_gap_parsing_resumes_at_a_piece_of_whole_frames() {
    let mut session = Session::tcp(WEBSOCKET);
    session.gap(ToServer, 100);
    session.feed(ToServer, b"the rest of some frame");
    session.feed(ToServer, &websocket(0x81, MASK, b"found"));
    session.expect(0, ToServer, &[(PAYLOAD, "found")]);
}

#[test]
fn http_hands_over_the_bytes_behind_its_consent() {
    let mut session = Session::tcp(HTTP);
    session.feed(ToServer, UPGRADE);
    session.feed(ToClient, &[SWITCH, &websocket(0x81, None, b"abc")].concat());
    assert_eq!(session.parser.take_upgrade().unwrap().protocol, WEBSOCKET);
    assert_eq!(session.unread, 5);
}
