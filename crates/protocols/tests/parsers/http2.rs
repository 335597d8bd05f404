use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::{Buffer, dns, http, http2};
use serde_json::json;
use sha1::{Digest, Sha1};

use crate::HTTP2;
use crate::session::{Script, Session};
use crate::web_frames::*;

const PUSH_PROMISE: u8 = 5;
const CONTINUATION: u8 = 9;
const PADDED: u8 = 0x08;
const HAS_PRIORITY: u8 = 0x20;

pub fn script(client: &[Vec<u8>], server: &[Vec<u8>]) -> Script {
    vec![(ToServer, [PREFACE, &client.concat()].concat()), (ToClient, server.concat())]
}

fn exchange(client: &[Vec<u8>], server: &[Vec<u8>]) -> Session {
    Session::cut_everywhere(HTTP2, &script(client, server))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// Two streams whose responses are interleaved.
pub fn ordinary() -> Script {
    let block = literals(&[
        (":method", "POST"),
        (":path", "/a/../%62?c"),
        (":authority", "Example.org:8080"),
        ("cookie", "a=1"),
        ("user-agent", "curl"),
        ("cookie", "b=2"),
    ]);
    let page = gzip(b"a page");
    let client = [
        frame(
            HEADERS,
            PADDED | HAS_PRIORITY,
            1,
            &[b"\x02\0\0\0\0\x0f", &block[..20], b"\0\0"].concat(),
        ),
        frame(CONTINUATION, END_HEADERS, 1, &block[20..]),
        get(3, "/other"),
        frame(DATA, PADDED, 1, b"\x03a form\0\0\0"),
        headers(END_STREAM, 1, &[("trailer", "last")]),
        frame(SETTINGS, 0, 0, b"\0\x02\0\0\0\0"),
    ];
    let server = [
        headers(0, 1, &[(":status", "100")]),
        headers(0, 1, &[(":status", "200"), ("content-encoding", "gzip")]),
        frame(DATA, 0, 1, &page[..15]),
        answer(3, &[("content-disposition", "attachment; filename=\"b.exe\"")], b"MZ"),
        frame(DATA, END_STREAM, 1, &page[15..]),
    ];
    script(&client, &server)
}

#[test]
fn a_stream_has_the_buffers_of_http() {
    let session = Session::cut_everywhere(HTTP2, &ordinary());
    let header = ":method: POST\r\n:path: /a/../%62?c\r\n:authority: Example.org:8080\r\n\
        user-agent: curl\r\ntrailer: last\r\n";
    let names =
        "\r\n:method\r\n:path\r\n:authority\r\ncookie\r\nuser-agent\r\ncookie\r\ntrailer\r\n\r\n";
    session.expect(
        0,
        ToServer,
        &[
            (http::METHOD, "POST"),
            (http::URI, "/b?c"),
            (http::URI_RAW, "/a/../%62?c"),
            (http::REQUEST_LINE, "POST /a/../%62?c HTTP/2\r\n"),
            (http::HOST, "example.org"),
            (http::HOST_RAW, "Example.org:8080"),
            (http::COOKIE, "a=1; b=2"),
            (http::USER_AGENT, "curl"),
            (http::HEADER, header),
            (http::HEADER_NAMES, names),
            (http::REQUEST_BODY, "a form"),
            (Buffer::FILE_DATA, "a form"),
        ],
    );
    session.expect(
        0,
        ToClient,
        &[
            (http::STATUS_CODE, "200"),
            (http::PROTOCOL, "HTTP/2"),
            (http::START, "HTTP/2 200\r\n:status: 200\r\ncontent-encoding: gzip\r\n\r\n"),
            (http::RESPONSE_BODY, "a page"),
            (Buffer::FILE_NAME, "/b"),
        ],
    );
    assert_eq!(session.bytes(0, ToClient, Buffer::FILE_SHA1), [Sha1::digest("a page").to_vec()]);
    session.expect(1, ToClient, &[(Buffer::FILE_DATA, "MZ"), (Buffer::FILE_NAME, "b.exe")]);
    assert_eq!(session.texts(1, ToServer, http2::HEADER_NAME), [":method", ":path", ":authority"]);
    assert!(session.anomalies.values().all(Vec::is_empty), "{:?}", session.anomalies);
}

#[test]
fn streams_and_settings_have_records() {
    let session = Session::cut_everywhere(HTTP2, &ordinary());
    let record = &session.described[&0]["http"];
    assert_eq!((&record["url"], &record["status"]), (&json!("/a/../%62?c"), &json!(200)));
    assert_eq!(record["http2"], json!({"stream_id": 1, "request": {"priority": 15}}));
    let settings = json!([{"settings_id": "SETTINGSENABLEPUSH", "settings_value": 0}]);
    assert_eq!(session.described[&2]["http"]["http2"]["request"]["settings"], settings);
}

/// The requests of RFC 7541, appendix C.4.
#[test]
fn fields_come_from_the_table_and_in_huffman_code() {
    let blocks = [
        "828684418cf1e3c2e5f23a6ba0ab90f4ff",
        "828684be5886a8eb10649cbf",
        "828785bf408825a849e95ba97d7f8925a849e95bb8e8b4bf",
    ];
    let request = |(block, stream)| {
        frame(HEADERS, END_HEADERS | END_STREAM, stream, &hex::decode(block).unwrap())
    };
    let session = exchange(&Vec::from_iter(blocks.into_iter().zip([1, 3, 5]).map(request)), &[]);
    assert_eq!(session.texts(1, ToServer, http::REQUEST_HEADER)[4], "cache-control: no-cache");
    let last = ":method: GET\r\n:scheme: https\r\n:path: /index.html\r\n\
        :authority: www.example.com\r\ncustom-key: custom-value\r\n";
    session.expect(2, ToServer, &[(http::HEADER_RAW, last)]);
}

#[test]
fn a_response_that_crosses_a_reset_keeps_its_request() {
    let session = exchange(&[get(1, "/a"), reset(1)], &[answer(1, &[], b"late")]);
    session.expect(0, ToClient, &[(Buffer::FILE_DATA, "late"), (Buffer::FILE_NAME, "/a")]);
    assert_eq!(session.described[&0]["http"]["http2"]["request"]["error_code"], "Cancel");
}

#[test]
fn a_pushed_file_is_named_by_its_promise() {
    let promise = [vec![0, 0, 0, 2], literals(&[(":method", "GET"), (":path", "/b.js")])].concat();
    let server = [frame(PUSH_PROMISE, END_HEADERS, 1, &promise), answer(2, &[], b"pushed")];
    let session = exchange(&[get(1, "/a")], &server);
    session.expect(1, ToClient, &[(Buffer::FILE_DATA, "pushed"), (Buffer::FILE_NAME, "/b.js")]);
}

#[test]
fn dns_is_found_in_a_path_and_in_a_body() {
    let query = b"\0\0\x01\0\0\x01\0\0\0\0\0\0\x04evil\0\0\x01\0\x01";
    let is_dns = ("content-type", "application/dns-message");
    let client = [
        get(1, "/resolve?a=b&dns=AAABAAABAAAAAAAABGV2aWwAAAEAAQ"),
        headers(0, 3, &[(":method", "POST"), is_dns]),
        frame(DATA, END_STREAM, 3, query),
        get(5, "/settings?dns=automatic"),
    ];
    let session =
        exchange(&client, &[answer(1, &[is_dns], &[b"\0\0\x81\x83", &query[4..]].concat())]);
    (0..2).for_each(|id| session.expect(id, ToServer, &[(dns::QUERY, "evil")]));
    assert_eq!(session.described[&0]["dns"]["rcode"], "NXDOMAIN");
    assert_eq!(session.described[&2].get("dns"), None);
    assert_eq!(session.parser.refined_protocol().unwrap().name(), "doh2");
}

#[test]
fn what_is_odd_is_an_anomaly() {
    let with = |fields: &[_]| headers(END_STREAM, 1, fields);
    let block = |bytes: &[u8]| frame(HEADERS, END_HEADERS, 1, bytes);
    for (frames, anomaly) in [
        (with(&[(":authority", "a"), ("host", "b")]), "authority_host_mismatch"),
        (with(&[(":authority", "root@a")]), "userinfo_in_uri"),
        (with(&[(":status", "206"), ("content-range", "bytes 9-1/5")]), "invalid_range"),
        (block(b"\xc5"), "invalid_header"),
        (block(&[0xff; 12]), "header_integer_overflow"),
        (block(b"\0\x05ab"), "invalid_frame_data"),
        (frame(DATA, PADDED, 1, b"\x09ab"), "invalid_frame_data"),
        (frame(DATA, 0, 0, b"a"), "data_stream_zero"),
        (frame(RST_STREAM, 0, 1, b"a"), "invalid_frame_length"),
        (frame(CONTINUATION, END_HEADERS, 1, b"\x82"), "continuation_without_headers"),
        ([get(1, "/"), get(1, "/")].concat(), "stream_id_reuse"),
        ([get(3, "/"), get(1, "/")].concat(), "stream_id_reuse"),
    ] {
        let session = exchange(&[frames], &[]);
        assert_eq!(Vec::from_iter(session.anomalies.into_values().flatten()), [anomaly]);
    }
    let session = Session::cut_everywhere(HTTP2, &vec![(ToServer, get(1, "/a"))]);
    assert_eq!(session.anomalies[&0], ["invalid_client_magic"]);
    session.expect(1, ToServer, &[(http::URI, "/a")]);
}

#[test]
fn a_gap_within_data_reads_as_zeros() {
    let (mut session, response) = (Session::tcp(HTTP2), answer(1, &[], b"abcdef"));
    session.feed(ToClient, &response[..response.len() - 4]);
    session.gap(ToClient, 2);
    session.feed(ToClient, b"ef");
    session.expect(0, ToClient, &[(Buffer::FILE_DATA, "ab\0\0ef")]);
    assert!(session.bytes(0, ToClient, Buffer::FILE_SHA1).is_empty());
}

#[test]
fn after_another_gap_no_field_comes_from_the_old_table() {
    let mut session = Session::tcp(HTTP2);
    let request = |stream, block: &[u8]| frame(HEADERS, END_HEADERS | END_STREAM, stream, block);
    session.feed(ToServer, &[PREFACE, &request(1, b"\x82\x44\x04/old")].concat());
    session.gap(ToServer, 50);
    session.feed(
        ToServer,
        &[b"the rest of a frame".to_vec(), request(5, b"\x82\xbe\x41\x01a")].concat(),
    );
    session.feed(ToServer, &request(7, b"\x82\xbe"));
    session.expect(1, ToServer, &[(http::HEADER, ":method: GET\r\n:authority: a\r\n")]);
    session.expect(2, ToServer, &[(http::HOST, "a")]);
}
