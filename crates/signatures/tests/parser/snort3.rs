use sanitizer_protocols::{Buffer, http};
use sanitizer_signatures::*;

use crate::{HTTP, TLS};
use crate::{layout, load_text, operations, rule, sids, with};

#[test]
fn rules_mean_what_their_older_spelling_does() {
    for (snort3, older) in [
        (
            r#"http_uri; content:"abc", depth 9, nocase; content:"d;e",distance 1; pcre:"/f/";"#,
            r#"content:"abc"; http_uri; depth:9; nocase; content:"d\;e"; distance:1; http_uri; pcre:"/f/U";"#,
        ),
        (
            r#"content:"abc",fast_pattern,fast_pattern_offset 1,fast_pattern_length 2;"#,
            r#"content:"abc"; fast_pattern:1,2;"#,
        ),
        ("http_raw_uri; bufferlen:11<=>20;", "urilen:10<>21,raw;"),
        (r#"http_header:field User-Agent; content:"a";"#, r#"http.user_agent; content:"a";"#),
        (r#"raw_data; content:"a"; rem:"why";"#, r#"content:"a"; rawbytes;"#),
        ("stream_size:>6,to_client;", "stream_size:server,>,6;"),
    ] {
        assert_eq!(with(snort3), with(older), "{snort3}");
    }
}

#[test]
fn a_header_may_be_only_a_service() {
    assert_eq!(parse("alert ssl (sid:1;)"), parse("alert tls any any -> any any (sid:1;)"));
    let services = Vec::from_iter(HTTP.family().iter().chain([TLS]));
    assert_eq!(with("service:http,imap,ssl;").services, services);
}

#[test]
fn naming_a_buffer_again_rewinds_it() {
    let operations = operations(r#"http_uri; content:"a"; http_uri; content:"b",within 1;"#);
    assert!(
        matches!(&operations[1], Operation::ByteJump(jump) if jump.origin == JumpOrigin::BufferStart)
    );
}

#[test]
fn a_rule_that_reads_both_ways_follows_its_file() {
    let ambiguous = rule(r#"content:"a"; http_uri; content:"b";"#);
    for (neighbour, expected) in [
        (r#"content:"c",nocase;"#, [(Buffer::PAYLOAD, 1), (http::URI, 1)]),
        (r#"content:"c"; nocase;"#, [(http::URI, 1), (Buffer::PAYLOAD, 1)]),
        ("", [(http::URI, 1), (Buffer::PAYLOAD, 1)]),
    ] {
        let loaded = load_text(&format!("{ambiguous}\nalert http ({neighbour} sid:2;)"));
        assert_eq!(layout(&loaded.signatures[0]), expected, "{neighbour}");
    }
}

#[test]
fn rules_span_lines_and_hold_comments() {
    let loaded = load_text(
        r#"/* alert http (sid:8;)
        alert http (sid:9;) */
alert tcp any any -> any 80
(
    # why (really)
    /* here */ content:"a", nocase; sid:1;
)
alert http
(
    msg:"b"; # because; of this

    /* and this */ sid:2;
)
#begin
alert http (sid:10;)
#end
alert http (sid:3;) # because
oops"#,
    );
    assert_eq!(sids(&loaded), [1, 2, 3]);
    assert_eq!(loaded.refused.iter().map(|it| it.line).collect::<Vec<_>>(), [18]);
}
