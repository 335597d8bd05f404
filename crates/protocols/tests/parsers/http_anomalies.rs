//! What is odd in requests and responses.

use sanitizer_protocols::Direction::{ToClient, ToServer};

use crate::HTTP;
use crate::session::Session;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

#[track_caller]
fn check(request: &str, response: &str, expected: &str) {
    let script = vec![(ToServer, request.into()), (ToClient, response.into())];
    let found = Session::cut_everywhere(HTTP, &script).anomalies.into_values().flatten();
    assert_eq!(Vec::from_iter(found).join(" ").to_lowercase(), expected, "{request}{response}");
}

#[test]
fn in_first_lines() {
    for (line, expected) in [
        ("GET http://a:80/ HTTP/1.1", ""),
        (" GET / HTTP/1.1", "request_line_leading_whitespace"),
        ("GET\t/ HTTP/1.1", "method_delim_non_compliant"),
        ("GET /a\tb HTTP/1.1", "uri_delim_non_compliant"),
        ("GET /", "request_line_missing_protocol"),
        ("FETCH / FTP/1", "request_line_unknown_method_invalid_protocol"),
        ("GET http://b/ HTTP/1.1", "host_header_ambiguous"),
        ("GET http://a:0/ HTTP/1.1", "request_uri_host_invalid"),
    ] {
        check(&format!("{line}\r\nHost: a\r\n\r\n"), "", expected);
    }
    check("GET / HTTP/1.1\r\n\r\n", "", "missing_host_header");
    check("GET / HTTP/1.0\r\n\r\n", "", "");
    check("GET / HTTP/1.1\r\nHost: a..b\r\n\r\n", "", "request_header_host_invalid");
    check("GET / HTTP/1.1\r\nHost: [::1]:8080\r\n\r\n", "", "");
    check(GET, "HTTP/2 200 OK\r\n\r\n", "response_line_invalid_protocol");
    check(GET, "HTTP/1.1 OK\r\n\r\n", "response_line_invalid_response_status");
    check("", "HTTP/1.1 200 OK\r\n\r\n", "unable_to_match_response_to_request");
}

#[test]
fn in_the_headers_of_a_request() {
    for (headers, expected) in [
        ("A: b\r\n c", ""),
        ("A b", "request_field_missing_colon"),
        ("A : b", "request_invalid_lws_after_name"),
        ("A(: b", "request_header_invalid"),
        ("A: 1\r\na: 2\r\nA: 3", "request_header_repetition"),
        ("Content-Length: x", "invalid_content_length_field_in_request"),
        (
            "Content-Length: 0\r\nContent-Length: 1",
            "request_header_repetition duplicate_content_length_field_in_request",
        ),
        ("Transfer-Encoding: gzip", "invalid_transfer_encoding_value_in_request"),
        ("Transfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0", "request_chunk_extension"),
        ("Transfer-Encoding: chunked\r\n\r\nx", "invalid_request_chunk_len"),
        ("Authorization: Bearer x", ""),
        ("Authorization: Magic x", "request_auth_unrecognized"),
    ] {
        check(&format!("GET / HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n"), "", expected);
    }
}

#[test]
fn in_the_rest_of_a_response() {
    for (rest, expected) in [
        ("200 OK\r\nContent-Encoding: identity", ""),
        ("200 OK\r\nContent-Encoding: utf-8", "abnormal_ce_header"),
        ("200 OK\r\nContent-Encoding: gzip, br, gzip", "too_many_encoding_layers"),
        ("200 OK\r\nTransfer-Encoding: x, chunked", "response_abnormal_transfer_encoding"),
        ("204 None\r\nContent-Length: 1", "response_body_unexpected"),
        ("206 Part\r\nContent-Range: bytes 5-4/9", "range_invalid"),
        ("100 Go on\r\n\r\nHTTP/1.1 100 Go on", "100_continue_already_seen"),
    ] {
        check(GET, &format!("HTTP/1.1 {rest}\r\n\r\n"), expected);
    }
}
