//! Heads, targets, and the pairing of messages.

use sanitizer_ids::app::Status;
use sanitizer_signatures::AppProtocol::Http;
use sanitizer_signatures::Buffer::*;
use sanitizer_signatures::Direction::{ToClient, ToServer};
use serde_json::json;

use crate::session::{Script, Session};

pub fn exchange(request: impl Into<Vec<u8>>, response: impl Into<Vec<u8>>) -> Session {
    Session::cut_everywhere(Http, &vec![(ToServer, request.into()), (ToClient, response.into())])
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
    let session = Session::cut_everywhere(Http, &ordinary());
    let rest = "User-Agent: one two\r\nAccept: a, b\r\nContent-Length: 4\r\n";
    let line = "POST /a/../b%20c?x=%41+y HTTP/1.1";
    let expected = [
        (HttpMethod, "POST"),
        (HttpUriRaw, "/a/../b%20c?x=%41+y"),
        (HttpUri, "/b c?x=A+y"),
        (HttpProtocol, "HTTP/1.1"),
        (HttpRequestLine, line),
        (HttpHost, "example.org"),
        (HttpHostRaw, "Example.ORG:8080"),
        (HttpCookie, "a=1"),
        (HttpUserAgent, "one two"),
        (HttpAccept, "a, b"),
        (HttpContentLength, "4"),
        (HttpHeader, &format!("Host: Example.ORG:8080\r\n{rest}")),
        (HttpStart, &format!("{line}\r\nHost: Example.ORG:8080\r\nCookie: a=1\r\n{rest}\r\n")),
        (HttpHeaderNames, "\r\nHost\r\nCookie\r\nUser-Agent\r\nAccept\r\nContent-Length\r\n\r\n"),
        (HttpRequestBody, "body"),
        (FileData, "body"),
        (FileName, "/b c"),
    ];
    session.expect(0, ToServer, &expected);
    let raw = &session.texts(0, ToServer, HttpHeaderRaw)[0];
    assert!(raw.starts_with("Host:  Example.ORG:8080 \r\n") && raw.ends_with(": 4\r\n\r\n"));
    assert_eq!(session.texts(0, ToServer, HttpRequestHeader)[1], "Cookie: a=1");
    assert!(session.bytes(0, ToServer, HttpReferer).is_empty());
}

#[test]
fn a_response_fills_its_buffers_and_the_alert() {
    let session = Session::cut_everywhere(Http, &ordinary());
    let header = "Server: s\r\nLocation: /there\r\nContent-Type: text/html; charset=x\r\n\
        Transfer-Encoding: chunked\r\nLate: yes\r\n";
    let expected = [
        (HttpResponseLine, "HTTP/1.1 302 Moved on"),
        (HttpProtocol, "HTTP/1.1"),
        (HttpStatusCode, "302"),
        (HttpStatusMessage, "Moved on"),
        (HttpServer, "s"),
        (HttpLocation, "/there"),
        (HttpCookie, "b=2"),
        (HttpHeader, header),
        (HttpResponseBody, "abcde"),
        (FileData, "abcde"),
    ];
    session.expect(0, ToClient, &expected);
    let http = json!({
        "hostname": "example.org", "http_port": 8080, "url": "/a/../b%20c?x=%41+y",
        "http_user_agent": "one two", "http_content_type": "text/html", "http_method": "POST",
        "protocol": "HTTP/1.1", "status": 302, "redirect": "/there", "length": 5,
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
        ("/a?/../%2f//%u0041#%41", "/a?/..////%u0041#A"),
        ("http://user:secret@host:81/a?b", "/a?b"),
    ];
    for (target, normalized) in cases {
        let session = exchange(format!("GET {target} HTTP/1.1\r\n\r\n"), "");
        session.expect(0, ToServer, &[(HttpUriRaw, target), (HttpUri, normalized)]);
    }
}

#[test]
fn an_absolute_target_overrules_the_host_header() {
    let session = exchange("GET http://me@Real.Example.:81/ HTTP/1.1\r\nHost: decoy\r\n\r\n", "");
    session.expect(0, ToServer, &[(HttpHost, "real.example")]);
    exchange("GET / HTTP/1.1\r\nHost: [::1]:81\r\n\r\n", "").expect(
        0,
        ToServer,
        &[(HttpHost, "[::1]")],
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
        session.expect(id, ToServer, &[(HttpUri, &format!("/{id}"))]);
        session.expect(id, ToClient, &[(HttpStatusCode, code)]);
    }
    session.expect(2, ToClient, &[(FileData, "until the end")]);
    assert_eq!((session.counters().transactions, session.counters().errors), (3, 0));
}

#[test]
fn sloppy_messages_are_still_inspected() {
    let session = exchange("POST /a\r\nHost: h\r\n\r\nno=length", "HTTP/1.0 200 OK\r\nServer: cu");
    session.expect(0, ToServer, &[(HttpHost, "h"), (HttpRequestBody, "no=length")]);
    session.expect(0, ToClient, &[(HttpServer, "cu")]);

    exchange("GET /\r\n", "<p>\nold").expect(0, ToClient, &[(FileData, "<p>\nold")]);

    let session = exchange("GET /0 HTTP/1.1\r\n\r\nstray\r\nODD /2 HTTP/1.1\r\n\r\n", "");
    session.expect(1, ToServer, &[(HttpRequestBody, "stray\r\n")]);
    session.expect(2, ToServer, &[(HttpMethod, "ODD")]);
    assert_eq!(session.counters().errors, 1);
}

#[test]
fn only_an_accepted_tunnel_or_upgrade_ends_parsing() {
    let connect = "CONNECT example.org:443 HTTP/1.1\r\n\r\n";
    let upgrade = "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
    let cases = [
        (connect, "200 OK", Status::Switched),
        (connect, "407 Who?", Status::Parsing),
        (upgrade, "101 Switching", Status::Done),
        (upgrade, "101 Switching\r\nUpgrade: TLS/1.2", Status::Switched),
        (upgrade, "101 Switching\r\nContent-Length: 9", Status::Parsing),
        (upgrade, "200 OK", Status::Parsing),
    ];
    for (request, answer, status) in cases {
        let session = exchange(request, format!("HTTP/1.1 {answer}\r\n\r\n"));
        assert_eq!(session.parser.status(), status, "{answer}");
    }
    exchange(connect, "").expect(0, ToServer, &[(HttpHost, "example.org")]);
}

#[test]
fn parsing_resumes_after_gaps() {
    let mut session = Session::tcp(Http);
    session.feed(ToServer, b"PUT /0 HTTP/1.1\r\nContent-Length: 6\r\n\r\nab");
    session.gap(ToServer, 2);
    session.feed(ToServer, b"efGET /1 HTTP/1.1\r\nHost: h\r\n");
    session.gap(ToServer, 500);
    session.feed(ToServer, b"the rest of something");
    session.feed(ToServer, b"GET /2 HTTP/1.1\r\n\r\n");
    session.expect(0, ToServer, &[(HttpRequestBody, "ab\0\0ef")]);
    session.expect(1, ToServer, &[(HttpHost, "h")]);
    session.expect(2, ToServer, &[(HttpUri, "/2")]);
}

#[test]
fn padding_neither_grows_memory_nor_hides_a_known_header() {
    let many: String = (0..50_000).map(|number| format!("X-{number}: padding\r\n")).collect();
    for padding in [many, format!("X: {}\r\n", "x".repeat(1 << 20))] {
        let request = format!("GET / HTTP/1.1\r\n{padding}User-Agent: found\r\n\r\n");
        let session = Session::in_pieces(Http, &vec![(ToServer, request.into())], 1400);
        session.expect(0, ToServer, &[(HttpUserAgent, "found")]);
        assert_eq!(session.counters().limit_hits, 1);
        assert!(session.peak_memory < 200_000, "{}", session.peak_memory);
    }
}

#[test]
fn unanswered_requests_do_not_pile_up() {
    let script = vec![(ToServer, b"GET / HTTP/1.1\r\n\r\n".repeat(2000))];
    let session = Session::in_pieces(Http, &script, 1400);
    assert_eq!(
        (session.counters().transactions, session.counters().limit_hits),
        (2000, 2000 - 256)
    );
    assert!(session.peak_memory < 1 << 20, "{}", session.peak_memory);
}
