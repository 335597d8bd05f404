//! Compression, uploads, and the limits on bodies.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::{DeflateEncoder, ZlibEncoder};
use flate2::write::GzEncoder;
use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::Transport;
use sanitizer_protocols::{Buffer, http};

use crate::HTTP;
use crate::http::exchange;
use crate::session::{Script, Session};

const BODY_LIMIT: usize = 100 << 10;
const PAGE: &str = "<html>a page, a page, a page</html>";
const BROTLI_PAGE: &str = "1b2200f81da7c39a1b730f97206170f552962c3c6759c824faa4032c98e46246ee2801";
const BROTLI_OF_GZIP: &str =
    "0b13801f8b0800000000000003b3c928c9cdb14b5428484c4fd55140a56df4c192002efc689d2300000003";
const BROTLI_OF_10_MIB: &str = "cbffff3ff82700e2b14020f7fe2fffff3ff04f00c4611180eefd07";

fn zstandard(data: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::with_capacity(zstd_safe::compress_bound(data.len()));
    zstd_safe::compress(&mut compressed, data, 1).unwrap();
    compressed
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn all_of(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn message(line: &str, header: &str, body: &[u8]) -> Vec<u8> {
    [format!("{line}\r\n{header}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

fn response(coding: &str, body: &[u8]) -> Vec<u8> {
    message("HTTP/1.1 200 OK", &format!("Content-Encoding: {coding}"), body)
}

pub fn upload() -> Script {
    let form = "--edge\r\nContent-Disposition: form-data; name=\"a; filename=no\"\r\n\r\nfield\r\n\
        --edge\r\nContent-Disposition: form-data; name=f; filename=\"a;b.php\"\r\n\r\n<?php\r\n\r\n\
        --edge\r\ncontent-disposition: form-data; FILENAME=c.txt\r\nX: y\r\n\r\ntext\r\n--edge--\r\n";
    let kind = "Content-Type: multipart/form-data; boundary=\"edge\"";
    let answer = "Content-Disposition: attachment; filename=\"r.exe\"\r\nContent-Encoding: gzip";
    vec![
        (ToServer, message("POST /up HTTP/1.1", kind, form.as_bytes())),
        (ToClient, message("HTTP/1.1 200 OK", answer, &gzip(PAGE.as_bytes()))),
    ]
}

#[test]
fn files_have_their_names() {
    let session = Session::cut_everywhere(HTTP, &upload());
    assert_eq!(session.texts(0, ToServer, Buffer::FILE_NAME), ["a;b.php", "c.txt"]);
    assert_eq!(session.texts(0, ToServer, Buffer::FILE_DATA), ["<?php\r\n", "text"]);
    session.expect(0, ToClient, &[(Buffer::FILE_NAME, "r.exe"), (Buffer::FILE_DATA, PAGE)]);
}

#[test]
fn bodies_are_expanded_whatever_their_label() {
    let page = PAGE.as_bytes();
    let zlib = all_of(ZlibEncoder::new(page, Compression::default()));
    let cases = [
        ("GZIP", gzip(page)),
        ("deflate", gzip(page)),
        ("deflate", all_of(DeflateEncoder::new(page, Compression::default()))),
        ("deflate, gzip", gzip(&zlib)),
        ("x-gzip", zlib),
        ("gzip", page.into()),
        ("identity", page.into()),
        ("br", hex::decode(BROTLI_PAGE).unwrap()),
        ("gzip, br", hex::decode(BROTLI_OF_GZIP).unwrap()),
        ("zstd", zstandard(page)),
        ("zstd", [zstandard(&page[..9]), zstandard(&page[9..])].concat()),
        ("zstd", page.into()),
    ];
    for (coding, body) in cases {
        let request = message("POST / HTTP/1.1", &format!("Content-Encoding: {coding}"), &body);
        let session = exchange(request, response(coding, &body));
        session.expect(0, ToServer, &[(http::REQUEST_BODY, PAGE)]);
        session.expect(0, ToClient, &[(http::RESPONSE_BODY, PAGE)]);
    }
}

#[test]
fn what_only_starts_like_gzip_is_inspected_as_sent() {
    let body = b"\x1f\x8b and then text";
    assert_eq!(exchange("", response("gzip", body)).bytes(0, ToClient, Buffer::FILE_DATA), [body]);
}

#[test]
fn a_wrong_checksum_hides_nothing() {
    let mut body = gzip(PAGE.as_bytes());
    let checksum = body.len() - 8;
    body[checksum] ^= 1;
    let session = exchange("", response("gzip", &body));
    session.expect(0, ToClient, &[(Buffer::FILE_DATA, PAGE)]);
    assert_eq!(session.counters().app_errors, 1);
}

#[test]
fn bombs_stop_at_the_limit_and_the_next_response_is_read() {
    let bomb = gzip(&vec![0; 8 << 20]);
    // Blocks that yield nothing would keep the inner layer busy without ever filling the body.
    let empty_blocks = [&bomb[..10], &[0, 0, 0, 0xff, 0xff].repeat(1 << 20)].concat();
    let cases = [
        ("gzip, gzip", gzip(&bomb), BODY_LIMIT),
        ("gzip, gzip", gzip(&empty_blocks), 0),
        ("gzip", bomb, BODY_LIMIT),
    ];
    for (coding, body, length) in cases {
        let responses = [response(coding, &body), response("identity", b"next")].concat();
        let session = Session::in_pieces(HTTP, &vec![(ToClient, responses)], 100);
        assert_eq!(session.bytes(0, ToClient, Buffer::FILE_DATA).concat().len(), length);
        assert_eq!(session.counters().decompression_limit_hits, 1);
        assert!(session.peak_memory < 3 * BODY_LIMIT, "{}", session.peak_memory);
        session.expect(1, ToClient, &[(Buffer::FILE_DATA, "next")]);
    }
}

#[test]
fn the_bombs_of_newer_codings_stop_there_too() {
    let bombs =
        [("br", hex::decode(BROTLI_OF_10_MIB).unwrap()), ("zstd", zstandard(&vec![0; 10 << 20]))];
    for (coding, bomb) in bombs {
        let session = Session::in_pieces(HTTP, &vec![(ToClient, response(coding, &bomb))], 7);
        assert_eq!(session.bytes(0, ToClient, Buffer::FILE_DATA).concat().len(), BODY_LIMIT);
        assert!(session.bytes(0, ToClient, Buffer::FILE_MD5).is_empty());
        assert_eq!(session.counters().decompression_limit_hits, 1);
    }
}

#[test]
fn a_part_without_data_hides_no_file_behind_it() {
    let part = |name| format!("--e\r\nContent-Disposition: form-data; filename={name}\r\n\r\n");
    let form = format!("{}{}text\r\n--e--", part("empty"), part("second"));
    let request = message(
        "POST / HTTP/1.1",
        "Content-Type: multipart/form-data; boundary=e",
        form.as_bytes(),
    );
    let session = exchange(request, "");
    assert_eq!(session.texts(0, ToServer, Buffer::FILE_NAME), ["empty", "second"]);
    let hashes = session.bytes(0, ToServer, Buffer::FILE_MD5).iter().map(hex::encode);
    assert_eq!(
        Vec::from_iter(hashes),
        ["d41d8cd98f00b204e9800998ecf8427e", "1cb251ec0d568de6a929b520c4aed8d1"]
    );
}

#[test]
fn a_long_body_is_shown_in_a_few_steps_and_inline_at_once() {
    for (inline, expected) in [(false, vec![32, 64, 100]), (true, (1..=100).collect())] {
        let mut session = Session::new(HTTP, Transport::Tcp, inline);
        session.feed(ToClient, b"HTTP/1.0 200 OK\r\n\r\n");
        let mut shown = Vec::new();
        for _ in 0..300 {
            session.feed(ToClient, &[b'x'; 1024]);
            shown.extend(
                session.bytes(0, ToClient, Buffer::FILE_DATA).first().map(|it| it.len() >> 10),
            );
        }
        shown.dedup();
        assert_eq!(shown, expected);
        assert_eq!(session.counters().body_limit_hits, 1);
    }
}
