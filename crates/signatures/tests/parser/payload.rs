use sanitizer_protocols::{Buffer, dns, http, tls};
use sanitizer_signatures::Value::{Number, Variable};
use sanitizer_signatures::*;

use crate::HTTP;
use crate::{layout, operations, with};

fn plain(bytes: &[u8]) -> Content {
    Content { bytes: bytes.into(), ..Content::default() }
}

fn regex(options: &str) -> Regex {
    match operations(options).remove(0) {
        Operation::Regex(regex) => regex,
        other => panic!("{other:?}"),
    }
}

fn read(length: i64, offset: i64, relative: bool, encoding: Encoding) -> ByteRead {
    ByteRead { length: Number(length), offset: Number(offset), relative, encoding, bitmask: None }
}

#[test]
fn contents_and_their_modifiers() {
    let ab = || plain(b"ab");
    let part = |start, length| Some(FastPattern { start, length });
    for (options, content) in [
        (r#"content:"a|0d0A 00|\;\"\\\:(b)";"#, plain(b"a\r\n\0;\"\\:(b)")),
        (r#"Content: ! "ab" ; nocase;"#, Content { negated: true, nocase: true, ..ab() }),
        (
            r#"content:"ab"; depth:4; offset:0x10;"#,
            Content { offset: Some(Number(16)), depth: Some(Number(4)), ..ab() },
        ),
        (
            r#"content:"ab"; distance:-3; within:2;"#,
            Content { distance: Some(Number(-3)), within: Some(Number(2)), ..ab() },
        ),
        (
            r#"content:"ab"; startswith; endswith;"#,
            Content { depth: Some(Number(2)), ends_with: true, ..ab() },
        ),
        (r#"content:"ab"; isdataat:!1,relative;"#, Content { ends_with: true, ..ab() }),
        (r#"content:"ab"; fast_pattern:only;"#, Content { fast_pattern: part(0, 2), ..ab() }),
        (r#"content:"ab"; fast_pattern:1,1;"#, Content { fast_pattern: part(1, 1), ..ab() }),
    ] {
        assert_eq!(operations(options), [Operation::Content(content)], "{options}");
    }
}

#[test]
fn the_modifier_and_the_sticky_spelling_mean_the_same() {
    let sticky = with(
        r#"http.uri; bsize:>5; content:"a"; nocase; content:"b"; distance:0; isdataat:2,relative;
        pcre:"/c/R"; http.user_agent; content:"d"; pkt_data; content:"e";"#,
    );
    let modifiers = with(
        r#"urilen:>5; content:"a"; http_uri; nocase; uricontent:"b"; distance:0;
        isdataat:2,relative; pcre:"/c/UR"; content:"d"; http_user_agent; content:"e";"#,
    );
    assert_eq!(sticky, modifiers);
    assert_eq!(layout(&sticky), [(http::URI, 5), (http::USER_AGENT, 1), (Buffer::PAYLOAD, 1)]);
    assert_eq!(sticky.applications.first(), Some(HTTP));
}

#[test]
fn operations_find_their_buffer() {
    for (options, expected) in [
        (
            r#"content:"a"; http_uri; byte_test:1,=,1,0;"#,
            &[(http::URI, 1), (Buffer::PAYLOAD, 1)][..],
        ),
        (
            r#"content:"a"; urilen:5,raw; isdataat:3,relative;"#,
            &[(Buffer::PAYLOAD, 2), (http::URI_RAW, 1)],
        ),
        (
            r#"file_data; content:"a"; content:"b"; http_header;"#,
            &[(Buffer::FILE_DATA, 1), (http::HEADER, 1)],
        ),
        (r#"http.uri; content:"a"; http.uri; content:"b";"#, &[(http::URI, 2)]),
        (r#"dns.query; content:"a"; dns_query; content:"b";"#, &[(dns::QUERY, 1), (dns::QUERY, 1)]),
        (r#"http.host; dotprefix; pcre:"/a/W";"#, &[(http::HOST, 1)]),
        (r#"http.host; content:"a"; dotprefix; content:"b";"#, &[(http::HOST, 1), (http::HOST, 1)]),
        (r#"tls.subject:"CN=a";"#, &[(tls::CERTIFICATE_SUBJECT, 1)]),
        (
            r#"ja3_hash; content:"a"; ja3.string; content:"b";"#,
            &[(tls::JA3_HASH, 1), (tls::JA3_STRING, 1)],
        ),
    ] {
        assert_eq!(layout(&with(options)), expected, "{options}");
    }
}

#[test]
fn hexadecimal_digits_match_in_either_case() {
    let ignores_case = |buffer| {
        let operations = operations(&format!(r#"{buffer}; content:"aB";"#));
        matches!(&operations[..], [Operation::Content(content)] if content.nocase)
    };
    assert!(["tls.cert_serial", "tls.cert_fingerprint", "ja3.hash"].into_iter().all(ignores_case));
    assert!(!ignores_case("tls.cert_subject"));
}

#[test]
fn every_buffer_can_be_named() {
    for &buffer in Buffer::all() {
        let rule = format!(r#"alert ip any any -> any any ({}; content:"a"; sid:1;)"#, buffer.name);
        assert_eq!(layout(&sanitizer_signatures::parse(&rule).unwrap()), [(buffer, 1)]);
    }
}

#[test]
fn transforms_belong_to_one_mention_of_a_buffer() {
    let signature =
        with(r#"http.uri; url_decode; xor:"0aff"; content:"a"; http.uri; content:"b";"#);
    let transforms: Vec<_> = signature.inspections.into_iter().map(|it| it.transforms).collect();
    assert_eq!(transforms, [vec![Transform::UrlDecode, Transform::Xor(vec![10, 255])], vec![]]);
}

#[test]
fn regular_expressions() {
    let flags = RegexFlags { caseless: true, dot_all: true, ..RegexFlags::default() };
    let expected = Regex {
        pattern: r#"a/["\;]"#.into(),
        flags,
        negated: true,
        relative: true,
        ..Regex::default()
    };
    assert_eq!(regex(r#"pcre:!"/a/["\;]/isR";"#), expected);
    assert_eq!(regex(r#"pcre:/a/i;"#), regex(r#"pcre:"/a/i";"#));
    assert_eq!(&*regex(r#"pcre:"/(a)/i, flow:name";"#).captures[0].name, "name");
}

#[test]
fn with_the_flag_e_a_dollar_is_only_the_very_end() {
    let compiled = regex(r#"pcre:"/\$[]$[:digit:]$]\Q$\E$/E";"#).compile(false).unwrap();
    assert!(compiled.is_match(b"$$$").unwrap());
    assert!(!compiled.is_match(b"$$$\n").unwrap());
}

#[test]
fn byte_tests() {
    let test = |read, operator, negated, value| {
        [Operation::ByteTest(Box::new(ByteTest { read, operator, negated, value: Number(value) }))]
    };
    let little = ByteRead { bitmask: Some(0xf0), ..read(2, -2, true, Encoding::LittleEndian) };
    assert_eq!(
        operations("byte_test:2, !&, 0x80, -2, relative, little, bitmask 0xf0;"),
        test(little, TestOperator::And, true, 128)
    );
    let at_least = TestOperator::Compare(Relation::GreaterOrEqual);
    assert_eq!(
        operations("byte_test:0,>=,010,4,string,hex;"),
        test(read(0, 4, false, Encoding::Text { radix: 16 }), at_least, false, 8)
    );
}

#[test]
fn byte_jumps() {
    let jump = ByteJump {
        read: read(4, 1, false, Encoding::BigEndian),
        multiplier: 2,
        align: true,
        origin: JumpOrigin::BufferStart,
        post_offset: -1,
    };
    assert_eq!(
        operations("byte_jump:4,1,align,multiplier 2,from_beginning, post_offset -1;"),
        [Operation::ByteJump(Box::new(jump))]
    );
}

#[test]
fn extracted_and_computed_numbers_are_used_by_name() {
    let signature = with(
        r#"byte_extract:2,0,size,string,align 4;
        byte_math:bytes size, offset 1, oper <<, rvalue size, result end, endian little, bitmask 6;
        content:"a"; within:end;"#,
    );
    let decimal = read(2, 0, false, Encoding::Text { radix: 10 });
    let extract = ByteExtract { read: decimal, multiplier: 1, align: 4, variable: 0 };
    let math = ByteMath {
        read: ByteRead { length: Variable(0), ..read(0, 1, false, Encoding::LittleEndian) },
        operator: MathOperator::ShiftLeft,
        operand: Variable(0),
        bitmask: Some(6),
        variable: 1,
    };
    let expected = [
        Operation::ByteExtract(Box::new(extract)),
        Operation::ByteMath(Box::new(math)),
        Operation::Content(Content { within: Some(Variable(1)), ..plain(b"a") }),
    ];
    assert_eq!((&signature.inspections[0].operations[..], signature.variables), (&expected[..], 2));
}

#[test]
fn what_follows_base64_data_is_inside_the_decoding() {
    let signature = with(
        r#"http.uri; content:"a"; base64_decode:bytes 8,offset 1,relative; base64_data;
        content:"b"; content:"c"; http.host; content:"d";"#,
    );
    let operations = [b"b", b"c"].map(|bytes| Operation::Content(plain(bytes))).into();
    let decode = Base64Decode { length: Some(8), offset: 1, relative: true, operations };
    assert_eq!(layout(&signature), [(http::URI, 2), (http::HOST, 1)]);
    assert_eq!(signature.inspections[0].operations[1], Operation::Base64Decode(Box::new(decode)));
}

#[test]
fn a_file_extension_is_the_end_of_the_name() {
    let content = Content { nocase: true, ends_with: true, ..plain(b".exe") };
    assert_eq!(operations(r#"fileext:"exe";"#), [Operation::Content(content)]);
}
