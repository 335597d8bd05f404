//! Long HTTP bodies stay in the kernel, and hide nothing that is in them or behind them.

use std::collections::BTreeMap;

use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER, capture};
use sanitizer_tests::data;
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};

use crate::equivalence::filler;

const RULES: &str = r#"
    alert http any any -> any any (http.uri; content:"/next"; flowbits:set,next; sid:1;)
    alert http any any -> any any (flowbits:isset,next; http.stat_code; content:"418"; sid:2;)
    alert http any any -> any any (content:"To"; content:"deep inside"; distance:0; sid:3;)
    alert http any any -> any any (http.method; content:"T"; flowbits:set,next; noalert; sid:4;)"#;
const GET: &[u8] = b"GET /big HTTP/1.1\r\n\r\n";
const NEXT: &[u8] = b"GET /next HTTP/1.1\r\n\r\n";
const TEAPOT: &[u8] = b"HTTP/1.1 418 Teapot\r\nContent-Length: 0\r\n\r\n";
const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

fn body() -> Vec<u8> {
    let mut random = Random::new(1);
    let [lead, gap, trail] = [6_000_000, 5000, 2_000_000].map(|length| filler(&mut random, length));
    [&lead, &b"To"[..], &gap, b"deep inside", &trail].concat()
}

fn with_length(first_line: &str) -> Vec<u8> {
    let body = body();
    [format!("{first_line}\r\nContent-Length: {}\r\n\r\n", body.len()).into(), body].concat()
}

fn in_chunks(first_line: &str, size: usize) -> Vec<u8> {
    let mut message = format!("{first_line}\r\nTransfer-Encoding: chunked\r\n\r\n").into_bytes();
    for chunk in body().chunks(size).chain([&[][..]]) {
        message.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    message
}

fn frames(messages: &[(usize, &[u8])]) -> Vec<Vec<u8>> {
    let mut flow = Conversation::open(Packet { ports: (40_000, 80), ..Packet::v4(TCP) });
    for &(side, message) in messages {
        for segments in message.chunks(2 * 1400) {
            segments.chunks(1400).for_each(|segment| flow.send(side, segment));
            flow.send(1 - side, &[]);
        }
    }
    flow.close()
}

/// `percent` is the most of the packets that may reach user space.
#[track_caller]
fn check(messages: &[(usize, &[u8])], sids: &[u64], percent: u64) {
    check_frames(&frames(messages), sids, percent);
}

#[track_caller]
fn check_frames(frames: &[Vec<u8>], sids: &[u64], percent: u64) {
    for mode in PREFILTER_MODES {
        let replayed = Replayed::frames(frames, RULES, mode);
        assert_eq!(
            replayed.by_sid(),
            BTreeMap::from_iter(sids.iter().map(|&sid| (sid, 1))),
            "{mode:?}"
        );
        let share = 100 * replayed.count("inspected") / replayed.count("packets");
        assert!(!mode.is_empty() || share < percent, "{}", replayed.summary);
    }
}

#[test]
fn a_download_with_a_length() {
    let response = with_length("HTTP/1.1 200 OK");
    check(&[(CLIENT, GET), (SERVER, &response), (CLIENT, NEXT), (SERVER, TEAPOT)], &[1, 2, 3], 3);
    check(
        &[(CLIENT, &[GET, NEXT].concat()), (SERVER, &[&response, TEAPOT].concat())],
        &[1, 2, 3],
        3,
    );
    let (early, late) = response.split_at(3_000_000);
    check(
        &[(CLIENT, GET), (SERVER, early), (CLIENT, NEXT), (SERVER, &[late, TEAPOT].concat())],
        &[1, 2, 3],
        3,
    );
}

#[test]
fn a_download_until_the_close() {
    check(
        &[(CLIENT, GET), (SERVER, &[&b"HTTP/1.0 200 OK\r\n\r\n"[..], &body()].concat())],
        &[3],
        3,
    );
}

#[test]
fn a_download_in_chunks() {
    let response = in_chunks("HTTP/1.1 200 OK", 2000);
    check(&[(CLIENT, GET), (SERVER, &response), (CLIENT, NEXT), (SERVER, TEAPOT)], &[1, 2, 3], 15);
    let (early, late) = response.split_at(response.len() - 9000);
    check(
        &[(CLIENT, GET), (SERVER, early), (CLIENT, NEXT), (SERVER, &[late, TEAPOT].concat())],
        &[1, 2, 3],
        15,
    );
}

#[test]
fn an_upload_with_a_request_right_behind_it() {
    for upload in [with_length("PUT /big HTTP/1.1"), in_chunks("PUT /big HTTP/1.1", 1 << 16)] {
        check(
            &[(CLIENT, &[&upload, NEXT].concat()), (SERVER, &[OK, TEAPOT].concat())],
            &[1, 2, 3],
            5,
        );
    }
}

#[test]
fn a_download_whose_head_or_chunk_size_is_lost() {
    const FIRST_OF_RESPONSE: usize = 5;
    let status = "HTTP/1.1 200 OK";
    for (response, lost) in [(with_length(status), 0), (in_chunks(status, 2000), 1)] {
        let mut all =
            frames(&[(CLIENT, GET), (SERVER, &response), (CLIENT, NEXT), (SERVER, TEAPOT)]);
        all.remove(FIRST_OF_RESPONSE + lost);
        check_frames(&all, &[1, 2, 3], 16);
    }
}

/// Each way to cut `message` into segments near the start of `next`, which follows it.
fn cuts(message: &[u8], next: &[u8]) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let both = [message, next].concat();
    [-500, 0, 2, 8, 12, 18].into_iter().map(move |place| {
        let (first, second) = both.split_at(message.len().saturating_add_signed(place));
        (first.into(), second.into())
    })
}

#[test]
fn a_message_right_behind_a_body_that_was_under_way_when_the_flow_was_picked_up() {
    const HANDSHAKE: usize = 3;
    let rest = &body()[5_500_000..6_500_000];
    for (first, second) in cuts(rest, NEXT) {
        let all = frames(&[(CLIENT, &first), (CLIENT, &second), (SERVER, &[OK, TEAPOT].concat())]);
        check_frames(&all[HANDSHAKE..], &[1, 2], 5);
    }
    for (first, second) in cuts(rest, TEAPOT) {
        let all = frames(&[(SERVER, rest), (CLIENT, NEXT), (SERVER, &first), (SERVER, &second)]);
        check_frames(&all[HANDSHAKE..], &[1, 2, 3], 55);
    }
}

#[test]
fn a_response_right_behind_chunks_that_were_no_longer_followed() {
    let mut response = in_chunks("HTTP/1.1 200 OK", 2000);
    response.splice(response.len() - 2.., *b"Digest: 1\r\n\r\n");
    let (early, late) = response.split_at(response.len() - 9000);
    for (first, second) in cuts(late, TEAPOT) {
        let rest = [(CLIENT, NEXT), (SERVER, &first), (SERVER, &second)];
        check(&[&[(CLIENT, GET), (SERVER, early)], &rest[..]].concat(), &[1, 2, 3], 15);
    }
}

#[test]
fn a_response_that_a_lost_body_quotes_does_not_hide_the_next() {
    let rest = &body()[..500_000];
    for quoted in ["HTTP/1.1 200 OK\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n"]
    {
        let body = [rest, quoted.as_bytes(), rest].concat();
        check_frames(
            &frames(&[(SERVER, &body), (CLIENT, NEXT), (SERVER, TEAPOT)])[3..],
            &[1, 2],
            15,
        );
    }
}

#[test]
fn under_et_open_so_do_text_zeros_and_programs() {
    let Some(rules) = data::public("rules").into_iter().find(|it| it.ends_with("et-open")) else {
        return;
    };
    const BYTES: usize = 6_000_000;
    let record =
        |id| format!("{{\"id\":{id},\"name\":\"user{id}\",\"active\":true}},\n").into_bytes();
    let program =
        [&b"MZ"[..], &[0; 58], b"\x40\0\0\0PE\0\0", &Random::new(1).bytes(BYTES)].concat();
    let records = (0..).flat_map(record).take(BYTES).collect();
    for body in [records, vec![0; BYTES], vec![b'x'; BYTES], program] {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
        let response = [head.as_bytes(), &body].concat();
        let input = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&input, capture(&frames(&[(CLIENT, GET), (SERVER, &response)]))).unwrap();
        let home = format!("--var HOME_NET={}", Packet::v4(TCP).src);
        let replayed = Replayed::files(input.path(), &rules, &home);
        let share = 100 * replayed.count("inspected") / replayed.count("packets");
        assert!(share < 5, "{:?}: {}", &body[..4], replayed.summary);
    }
}
