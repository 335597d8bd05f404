use sanitizer_signatures::{limits, parse};

use crate::rule;

#[track_caller]
fn assert_refused(rule: &str, kind: &str, words: &str) {
    let reason = parse(rule).expect_err(rule);
    assert_eq!(reason.kind(), kind, "{reason}");
    assert!(reason.to_string().contains(words), "{reason}");
}

#[test]
fn bad_headers() {
    for (header, kind, words) in [
        ("alert tcp any -> any", "bad syntax", "ACTION PROTOCOL"),
        ("alert tcp any any <- any any", "bad syntax", "arrow"),
        ("alret tcp any any -> any any", r#"unsupported action "alret""#, r#"mean "alert"?"#),
        ("alert nfs any any -> any any", r#"unsupported protocol "nfs""#, "not supported"),
        ("alert tcp 10.0.0.0/33 any -> any any", "invalid address", "10.0.0.0/33"),
        ("alert tcp [] any -> any any", "invalid address", "nothing"),
        ("alert tcp any 9:1 -> any any", "invalid port", "lower end first"),
        ("alert tcp any $HOME_NET -> any any", "invalid port", "192.168"),
        ("alert tcp $LAB any -> any any", "undefined variable $LAB", "--var LAB="),
        ("alert tcp any [80,!80] -> any any", "can never match", "leaves no port"),
    ] {
        assert_refused(&format!("{header} (sid:1;)"), kind, words);
    }
}

#[test]
fn bad_syntax() {
    for (text, words) in [
        ("include other.rules", "not a rule"),
        ("alert http (sid:1;", "does not end"),
        ("alert http (sid:1;) rev:2;", "text follows"),
        (r#"alert http (msg:"a";)"#, "no sid"),
        (r#"alert http (msg:"a; content:"b"; sid:1;)"#, "closing quote"),
    ] {
        assert_refused(text, "bad syntax", words);
    }
}

#[test]
fn bad_values() {
    for (options, keyword, words) in [
        ("sid:2;", "sid", "twice"),
        ("rev:4294967296;", "rev", "from 0 to 4294967295"),
        ("msg:bare;", "msg", "double quotes"),
        (r#"msg:"a" content:"b";"#, "msg", "after the closing quote"),
        (r#"reference:url,a content:"b";"#, "reference", "is a \";\" missing"),
        (r#"metadata:a b content:"b";"#, "metadata", "is a \";\" missing"),
        ("noalert:1;", "noalert", "no value"),
        (r#"content:"";"#, "content", "empty"),
        (r#"content:"|0|";"#, "content", "pairs of hexadecimal"),
        (r#"content:"a|00";"#, "content", "not closed"),
        (r#"content:"a\n";"#, "content", "backslash"),
        (r#"content:"a" nocase;"#, "content", "after the closing quote"),
        (r#"content:"a",width 16;"#, "content", r#""width" is not supported"#),
        ("nocase;", "nocase", "follow a content"),
        (r#"content:"a"; http.uri; nocase;"#, "nocase", "same buffer"),
        (r#"content:"abc"; depth:2;"#, "depth", "does not fit"),
        (r#"content:"a"; depth:2; distance:1;"#, "distance", "cannot go with"),
        (r#"content:"a"; within:size;"#, "within", "earlier byte_extract"),
        (r#"content:"abc"; fast_pattern:2,2;"#, "fast_pattern", "from 1 to 1"),
        (r#"pcre:"/(/";"#, "pcre", "missing closing parenthesis"),
        (r#"pcre:"/a/L";"#, "pcre", "flag 'L'"),
        (r#"pcre:"/a/UH";"#, "pcre", "more than one buffer"),
        (r#"pcre:"/(*LIMIT_MATCH=99999999)a/";"#, "pcre", "its own limits"),
        (r#"content:"a"; http_uri; pcre:"/b/R";"#, "pcre", "flag of the buffer"),
        ("byte_test:9,=,1,0;", "byte_test", "from 0 to 8"),
        ("byte_test:1,=,1;", "byte_test", "BYTES,OPERATOR"),
        ("byte_test:1,=,1,0,hex;", "byte_test", "only with"),
        ("byte_jump:4,0,dce,string;", "byte_jump", "does not go with"),
        ("dcerpc.iface:1234;", "dcerpc.iface", "a UUID"),
        ("dcerpc.opnum:9-3;", "dcerpc.opnum", "numbers and ranges"),
        ("krb5.ticket_encryption:rot13;", "krb5.ticket_encryption", "rc4-hmac"),
        ("byte_extract:0,0,a;", "byte_extract", "at least one byte"),
        ("byte_math:bytes 1,offset 0,oper /,rvalue 0,result a;", "byte_math", "zero"),
        ("bsize:5;", "bsize", "sticky buffer"),
        ("base64_data;", "base64_data", "follow base64_decode"),
        (r#"content:"a"; dotprefix;"#, "dotprefix", "directly follow"),
        (r#"http.uri; http.host; content:"a";"#, "http.uri", "nothing is looked for"),
        (r#"http.uri; content:"a"; tls.sni; content:"b";"#, "tls.sni", "only for tls"),
        ("dsize:5<>6;", "dsize", "no number fits"),
        ("ttl:256;", "ttl", "from 0 to 255"),
        ("flags:SX;", "flags", r#"found "X""#),
        ("flow:to_server,to_client;", "flow", "contradicts"),
        ("flowbits:setx,a;", "flowbits", "one of isset"),
        ("flowbits:set,a|b;", "flowbits", "a name without"),
        ("xbits:set,a,soon;", "xbits", "track KEY"),
        ("requires:version 8;", "requires", "one of < <="),
        ("threshold:type backoff,track by_src,count 1,multiplier 2;", "threshold", "by_flow"),
        ("app-layer-protocol:http,first;", "app-layer-protocol", "one of direction"),
        ("threshold:type limit, track by_src, count 1;", "threshold", "seconds: expected"),
    ] {
        assert_refused(&rule(options), &format!("invalid {keyword}"), words);
    }
}

#[test]
fn an_unknown_keyword_is_never_skipped() {
    assert_refused(&rule("lua:a.lua;"), r#"unsupported keyword "lua""#, "not supported");
    assert_refused(&rule("contnet:1;"), r#"unsupported keyword "contnet""#, r#"mean "content"?"#);
}

#[test]
fn contradictions() {
    for (options, words) in [
        (r#"flow:to_client; http.uri; content:"a";"#, "comes from the client"),
        (r#"http.uri; content:"a"; http.stat_code; content:"2";"#, "comes from the server"),
        ("app-layer-protocol:http; app-layer-protocol:ssh;", "only one"),
        (r#"http.host; content:"A";"#, "lower case"),
        ("isdataat:1; http.uri; byte_extract:1,0,n; pkt_data; isdataat:n;", "used before"),
    ] {
        assert_refused(&rule(options), "can never match", words);
    }
}

#[test]
fn limits_hold_exactly() {
    let nested = |depth| {
        format!("alert tcp any {}80{} -> any any (sid:1;)", "[".repeat(depth), "]".repeat(depth))
    };
    let options = |count: usize| rule(&"noalert;".repeat(count - 1));
    let names = |count| rule(&"byte_extract:1,0,a;".repeat(count));
    let long = |length: usize| rule(&" ".repeat(length - rule("").len()));
    let cases: [(&dyn Fn(usize) -> String, _); 4] = [
        (&nested, limits::NESTING),
        (&options, limits::OPTIONS),
        (&names, limits::BYTE_VARIABLES),
        (&long, limits::STATEMENT_BYTES),
    ];
    for (make, limit) in cases {
        parse(&make(limit)).unwrap();
        let reason = parse(&make(limit + 1)).unwrap_err().to_string();
        assert!(reason.contains(&limit.to_string()), "{reason}");
    }
}

#[test]
fn another_engines_name_is_no_misspelling() {
    let reason = |rule: &str| sanitizer_signatures::parse(rule).unwrap_err().to_string();
    for keyword in ["sip.uri", "rpc", "mqtt.type", "http_raw_body", "snmp.us"] {
        assert!(
            reason(&crate::rule(&format!("{keyword};"))).ends_with("is not supported"),
            "{keyword}"
        );
    }
    for protocol in ["sip", "ntp", "rdp", "mqtt", "ldap"] {
        let reason = reason(&format!("alert {protocol} any any -> any any (sid:1;)"));
        assert!(reason.ends_with("is not supported"), "{reason}");
    }
    assert!(reason(&crate::rule("http.urii;")).ends_with("did you mean \"http.uri\"?"));
}
