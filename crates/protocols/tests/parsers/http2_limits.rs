//! Floods of streams, resets and fields must not take much memory, or hide what follows them.

use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::{Needs, http};

use crate::HTTP2;
use crate::http2::{gzip, script};
use crate::session::Session;
use crate::web_frames::*;

/// Sends each step on its own stream, and then an ordinary request.
#[track_caller]
fn flood(steps: u32, most_memory: usize, step: impl Fn(u32) -> Vec<u8>) -> Session {
    let mut frames = Vec::from_iter((0..steps).map(|count| step(2 * count + 1)));
    frames.push(get(2 * steps + 1, "/last"));
    let session = Session::in_pieces(HTTP2, &script(&frames, &[]), 1_400);
    assert!(session.peak_memory < most_memory, "{}", session.peak_memory);
    let last = *session.described.keys().last().unwrap();
    session.expect(last, ToServer, &[(http::URI, "/last")]);
    session
}

fn has(session: &Session, anomaly: &str) -> bool {
    session.anomalies.values().flatten().any(|found| *found == anomaly)
}

fn indexed(value: &[u8]) -> Vec<u8> {
    [vec![0x40], string(b"x"), string(value)].concat()
}

#[test]
fn streams_that_are_never_answered() {
    let session = flood(2_000, 1 << 20, |stream| get(stream, "/"));
    assert_eq!(session.counters().app_limit_hits, 2_001 - 256);
    assert!(has(&session, "too_many_streams"));
}

#[test]
fn streams_that_are_reset_at_once() {
    let session = flood(2_000, 256 << 10, |stream| [get(stream, "/"), reset(stream)].concat());
    assert_eq!(session.counters().app_limit_hits, 0);
}

#[test]
fn a_table_that_is_churned() {
    let session = flood(500, 400 << 10, |stream| {
        let block = [b"\x3f\xe1\xff\xff\x07".to_vec(), indexed(&[b'v'; 1_000])].concat();
        [frame(HEADERS, END_HEADERS, stream, &block), reset(stream)].concat()
    });
    assert!(has(&session, "header_table_overflow"));
}

#[test]
fn a_long_field_that_is_referred_to_again_and_again() {
    let session = flood(250, 14 << 20, |stream| match stream {
        1 => frame(HEADERS, END_HEADERS, 1, &indexed(&[b'v'; 4_000])),
        _ => frame(HEADERS, END_HEADERS, stream, &[0xbe; 15]),
    });
    assert!(has(&session, "too_long_repeated_headers"));
}

#[test]
fn a_block_without_an_end() {
    const CONTINUATION: u8 = 9;
    let session = flood(500, 512 << 10, |stream| {
        frame(if stream == 1 { HEADERS } else { CONTINUATION }, 0, 1, &[0x82; 1_000])
    });
    assert!(has(&session, "reassembly_limit_reached") && has(&session, "too_many_headers"));
}

#[test]
fn padding_a_head_does_not_hide_a_header_with_a_buffer() {
    let fields = [vec![("padding", "a"); 1_500], vec![("user-agent", "evil")]].concat();
    let session = flood(1, 256 << 10, |stream| headers(END_STREAM, stream, &fields));
    session.expect(0, ToServer, &[(http::USER_AGENT, "evil")]);
}

#[test]
fn the_frames_of_a_long_body_are_skipped_but_for_its_last_byte() {
    let mut session = Session::tcp(HTTP2);
    session.parser.provide(Needs::default());
    let mut begin_frame = |flags| {
        session.feed(ToClient, &frame(DATA, flags, 1, &[7; 16_000])[..1_009]);
        let skippable = session.parser.skippable(ToClient);
        if skippable > 0 {
            session.gap(ToClient, skippable);
        }
        session.feed(ToClient, &vec![7; 15_000 - skippable as usize]);
        skippable
    };
    let skipped = [0, 0, 0, 0, 0, 0, 0, 0, END_STREAM].map(&mut begin_frame);
    assert_eq!(skipped, [0, 0, 0, 0, 0, 0, 0, 15_000, 14_999]);
}

#[test]
fn a_long_token_may_be_in_every_request() {
    let session = flood(1_000, 2 << 20, |stream| {
        let block = if stream == 1 { indexed(&[b'v'; 2_500]) } else { vec![0xbe] };
        [frame(HEADERS, END_HEADERS, stream, &block), reset(stream)].concat()
    });
    assert!(!has(&session, "too_long_repeated_headers"));
}

#[test]
fn bodies_that_expand_are_not_all_held_at_once() {
    let body = gzip(&[0; 100_000]);
    let streams = || (1..1_000).step_by(2);
    let answers =
        Vec::from_iter(streams().map(|it| answer(it, &[("content-encoding", "gzip")], &body)));
    let session = Session::in_pieces(HTTP2, &script(&[get(1_001, "/")], &answers), usize::MAX);
    assert_eq!(session.described.len(), 501);
    assert!(session.peak_memory < 10 << 20, "{}", session.peak_memory);
}
