//! Heads, targets, and the pairing of messages.

use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::Status;
use sanitizer_protocols::{Buffer, http};
use serde_json::json;

use crate::HTTP;
use crate::session::{Script, Session};

pub fn exchange(request: impl Into<Vec<u8>>, response: impl Into<Vec<u8>>) -> Session {
    Session::cut_everywhere(HTTP, &vec![(ToServer, request.into()), (ToClient, response.into())])
}

pub fn ordinary() -> Script {
    let request = "POST /a/../b%20c?x=%41+y HTTP/1.1\r\nHost:  Example.ORG:8080 \r\n\
        Cookie: a=1\r\nUser-Agent: one\r\n two\r\nAccept: a\nACCEPT: b\r\nContent-Length: 4\r\n\r\nbody";
    let response = "HTTP/1.1 302 Moved on\r\nServer: s\r\nSet-Cookie: b=2\r\nLocation: /there\r\n\
        Content-Type: text/html; charset=x\r\nTransfer-Encoding: chunked\r\n\r\n\
        3;note\r\nabc\r\n02\r\nde\r\n0\r\nLate: yes\r\n\r\n";
    vec![(ToServer, request.into()), (ToClient, response.into())]
}

#[test]
fn a_request_fills_its_buffers() {
    let session = Session::cut_everywhere(HTTP, &ordinary());
    let rest = "User-Agent: one two\r\nAccept: a, b\r\nContent-Length: 4\r\n";
    let line = "POST /a/../b%20c?x=%41+y HTTP/1.1";
    let expected = [
        (http::METHOD, "POST"),
        (http::URI_RAW, "/a/../b%20c?x=%41+y"),
        (http::URI, "/b c?x=A+y"),
        (http::PROTOCOL, "HTTP/1.1"),
        (http::REQUEST_LINE, line),
        (http::HOST, "example.org"),
        (http::HOST_RAW, "Example.ORG:8080"),
        (http::COOKIE, "a=1"),
        (http::USER_AGENT, "one two"),
        (http::ACCEPT, "a, b"),
        (http::CONTENT_LENGTH, "4"),
        (http::HEADER, &format!("Host: Example.ORG:8080\r\n{rest}")),
        (http::START, &format!("{line}\r\nHost: Example.ORG:8080\r\nCookie: a=1\r\n{rest}\r\n")),
        (
            http::HEADER_NAMES,
            "\r\nHost\r\nCookie\r\nUser-Agent\r\nAccept\r\nContent-Length\r\n\r\n",
        ),
        (http::REQUEST_BODY, "body"),
        (Buffer::FILE_DATA, "body"),
        (Buffer::FILE_NAME, "/b c"),
    ];
    session.expect(0, ToServer, &expected);
    let raw = &session.texts(0, ToServer, http::HEADER_RAW)[0];
    assert!(raw.starts_with("Host:  Example.ORG:8080 \r\n") && raw.ends_with(": 4\r\n\r\n"));
    assert_eq!(session.texts(0, ToServer, http::REQUEST_HEADER)[1], "Cookie: a=1");
    assert!(session.bytes(0, ToServer, http::REFERER).is_empty());
}

#[test]
fn a_response_fills_its_buffers_and_the_alert() {
    let session = Session::cut_everywhere(HTTP, &ordinary());
    let header = "Server: s\r\nLocation: /there\r\nContent-Type: text/html; charset=x\r\n\
        Transfer-Encoding: chunked\r\nLate: yes\r\n";
    let expected = [
        (http::RESPONSE_LINE, "HTTP/1.1 302 Moved on"),
        (http::PROTOCOL, "HTTP/1.1"),
        (http::STATUS_CODE, "302"),
        (http::STATUS_MESSAGE, "Moved on"),
        (http::SERVER, "s"),
        (http::LOCATION, "/there"),
        (http::COOKIE, "b=2"),
        (http::HEADER, header),
        (http::RESPONSE_BODY, "abcde"),
        (Buffer::FILE_DATA, "abcde"),
    ];
    session.expect(0, ToClient, &expected);
    let http = json!({
        "hostname": "example.org", "http_port": 8080, "url": "/a/../b%20c?x=%41+y",
        "http_user_agent": "one two", "http_content_type": "text/html", "http_method": "POST",
        "protocol": "HTTP/1.1", "status": 302, "redirect": "/there", "length": 24,
    });
    assert_eq!(session.described[&0]["http"], http);
}

#[test]
fn targets_are_normalized() {
    let cases = [
        ("/a/./b//c\\d%5ce%2f/f", "/a/b/c/d/e/f"),
        ("/a/%2e%2E/../../etc", "/etc"),
        ("/%2561%zz%4", "/%61%zz%4"),
        ("/%u0041%uff0e%u4e00%u12", "/A.?%u12"),
        ("/a%u2215%c4%81/./", "/a/a"),
        ("/a%c0%afb%ff", "/a/b?"),
        ("/a?/../%2f//%u0041#%41", "/a?/..////A#A"),
        ("http://user:secret@host:81/a?b", "/a?b"),
    ];
    for (target, normalized) in cases {
        let session = exchange(format!("GET {target} HTTP/1.1\r\n\r\n"), "");
        session.expect(0, ToServer, &[(http::URI_RAW, target), (http::URI, normalized)]);
    }
}

#[test]
fn an_absolute_target_overrules_the_host_header() {
    let session = exchange("GET http://me@Real.Example.:81/ HTTP/1.1\r\nHost: decoy\r\n\r\n", "");
    session.expect(0, ToServer, &[(http::HOST, "real.example")]);
    exchange("GET / HTTP/1.1\r\nHost: [::1]:81\r\n\r\n", "").expect(
        0,
        ToServer,
        &[(http::HOST, "[::1]")],
    );
}

#[test]
fn pipelined_requests_get_their_own_responses() {
    let session = exchange(
        "HEAD /0 HTTP/1.1\r\n\r\nGET /1 HTTP/1.1\r\n\r\n\r\nPUT /2 HTTP/1.1\r\nContent-Length: 1\r\n\r\nx",
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nHTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n\
        HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Made\r\n\r\nuntil the end",
    );
    for (id, code) in (0..).zip(["200", "304", "201"]) {
        session.expect(id, ToServer, &[(http::URI, &format!("/{id}"))]);
        session.expect(id, ToClient, &[(http::STATUS_CODE, code)]);
    }
    session.expect(2, ToClient, &[(Buffer::FILE_DATA, "until the end")]);
    assert_eq!((session.counters().app_transactions, session.counters().app_errors), (3, 0));
}

#[test]
fn sloppy_messages_are_still_inspected() {
    let session = exchange("POST /a\r\nHost: h\r\n\r\nno=length", "HTTP/1.0 200 OK\r\nServer: cu");
    session.expect(0, ToServer, &[(http::HOST, "h"), (http::REQUEST_BODY, "no=length")]);
    session.expect(0, ToClient, &[(http::SERVER, "cu")]);

    exchange("GET /\r\n", "<p>\nold").expect(0, ToClient, &[(Buffer::FILE_DATA, "<p>\nold")]);

    let session = exchange("GET /0 HTTP/1.1\r\n\r\nstray\r\nODD /2 HTTP/1.1\r\n\r\n", "");
    session.expect(1, ToServer, &[(http::REQUEST_BODY, "stray\r\n")]);
    session.expect(2, ToServer, &[(http::METHOD, "ODD")]);
    assert_eq!(session.counters().app_errors, 1);
}

#[test]
fn only_an_accepted_tunnel_or_upgrade_ends_parsing() {
    let connect = "CONNECT example.org:443 HTTP/1.1\r\n\r\n";
    let upgrade = "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
    let cases = [
        (connect, "200 OK", Status::Switched),
        (connect, "407 Who?", Status::Parsing),
        (upgrade, "101 Switching", Status::Done),
        (upgrade, "101 Switching\r\nUpgrade: WebSocket", Status::Switched),
        (upgrade, "101 Switching\r\nUpgrade: TLS/1.2", Status::Switched),
        (upgrade, "101 Switching\r\nContent-Length: 9", Status::Parsing),
        (upgrade, "200 OK", Status::Parsing),
    ];
    for (request, answer, status) in cases {
        let session = exchange(request, format!("HTTP/1.1 {answer}\r\n\r\n"));
        assert_eq!(session.parser.status(), status, "{answer}");
    }
    exchange(connect, "").expect(0, ToServer, &[(http::HOST, "example.org")]);
}

#[test]
fn parsing_resumes_after_gaps() {
    let mut session = Session::tcp(HTTP);
    session.feed(ToServer, b"PUT /0 HTTP/1.1\r\nContent-Length: 6\r\n\r\nab");
    session.gap(ToServer, 2);
    session.feed(ToServer, b"efGET /1 HTTP/1.1\r\nHost: h\r\n");
    session.gap(ToServer, 500);
    session.feed(ToServer, b"the rest of something");
    session.feed(ToServer, b"GET /2 HTTP/1.1\r\n\r\n");
    session.expect(0, ToServer, &[(http::REQUEST_BODY, "ab\0\0ef")]);
    session.expect(1, ToServer, &[(http::HOST, "h")]);
    session.expect(2, ToServer, &[(http::URI, "/2")]);
}

#[test]
fn a_request_whose_response_is_lost_does_not_get_the_next() {
    let mut session = Session::tcp(HTTP);
    for path in ["/0", "/1"] {
        session.feed(ToServer, format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes());
        session.gap(ToClient, 500);
        session.feed(ToClient, b"the rest of a body");
    }
    session.feed(ToServer, b"GET /2 HTTP/1.1\r\n\r\n");
    session.feed(ToClient, b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n");
    let told =
        [0, 1, 2].map(|id| ["url", "status"].map(|key| &session.described[&id]["http"][key]));
    assert_eq!(json!(told), json!([["/0", null], ["/1", null], ["/2", 404]]));
}

#[test]
fn a_pipelined_request_waits_behind_a_long_response_whose_head_is_lost() {
    let mut session = Session::tcp(HTTP);
    session.parser.hear_both_sides();
    session.feed(ToServer, b"GET /0 HTTP/1.1\r\n\r\nGET /1 HTTP/1.1\r\n\r\n");
    session.gap(ToClient, 500);
    session.feed(ToClient, &vec![b'~'; 2 << 20]);
    session.feed(ToClient, b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(session.described[&1]["http"]["status"], 404);
}

#[test]
fn padding_neither_grows_memory_nor_hides_a_known_header() {
    let many: String = (0..50_000).map(|number| format!("X-{number}: padding\r\n")).collect();
    for padding in [many, format!("X: {}\r\n", "x".repeat(1 << 20))] {
        let request = format!("GET / HTTP/1.1\r\n{padding}User-Agent: found\r\n\r\n");
        let session = Session::in_pieces(HTTP, &vec![(ToServer, request.into())], 1400);
        session.expect(0, ToServer, &[(http::USER_AGENT, "found")]);
        assert_eq!(session.counters().app_limit_hits, 1);
        assert!(session.peak_memory < 200_000, "{}", session.peak_memory);
    }
}

#[test]
fn unanswered_requests_do_not_pile_up() {
    let script = vec![(ToServer, b"GET / HTTP/1.1\r\n\r\n".repeat(2000))];
    let session = Session::in_pieces(HTTP, &script, 1400);
    assert_eq!(
        (session.counters().app_transactions, session.counters().app_limit_hits),
        (2000, 2000 - 256)
    );
    assert!(session.peak_memory < 1 << 20, "{}", session.peak_memory);
}
