//! What Suricata 8 loads, though its manual spells it otherwise.

use sanitizer_signatures::*;

use crate::{load_text, rule, sids, with};

#[test]
fn each_means_what_the_usual_one_does() {
    for (odd, usual) in [
        ("reference:url, reference:url,example.org/a;", ""),
        ("reference:url,example.org classtype:unknown;", ""),
        ("requires: version >= 7.0.3;", ""),
        ("xbits:set,a,track ip_dst,expire: 10;", "xbits:set,a,track ip_dst,expire 10;"),
        ("xbits:set,a,track:ip_dst,;", "xbits:set,a,track ip_dst;"),
        ("xbits:isset,a;", "xbits:isset,a,track ip_src;"),
        ("flowbits:isset,a,group;", "flowbits:isset,a;"),
        ("flowbits:noalert,;", "noalert;"),
        ("flowint:ab,+1;", "flowint:ab,+,1;"),
        ("flowint:ab, >= 5;", "flowint:ab,>=,5;"),
        ("flowint:ab,isset,;", "flowint:ab,isset;"),
        (r#"priority:"1";"#, "priority:1;"),
        (r#"msg:"a "b" c";"#, r#"msg:"a \"b\" c";"#),
        ("dsize:>1KiB;", "dsize:>1024;"),
        ("urilen:1kb<>2kb,raw;", "urilen:1024<>2048,raw;"),
        (r#"id:"5";"#, "id:5;"),
        ("ip_proto:!IPv6-Frag;", "ip_proto:!44;"),
        ("flags:!0;", "flags:*FSRPAUEC;"),
        ("ssl_version:!sslv2,sslv3;", "ssl_version:!sslv2,!sslv3;"),
        ("flags:0+;", "flags:0;"),
        ("fragbits:M,D;", "fragbits:MD;"),
        (r#"pcre:"m/a/i";"#, r#"pcre:"/a/i";"#),
        (r#"content:"a"; depth:010;"#, r#"content:"a"; depth:8;"#),
        (r#"content:"a"; distance:-010;"#, r#"content:"a"; distance:-8;"#),
        (r#"http.uri; content:"a"; to_lowercase;"#, r#"http.uri; content:"a";"#),
        (r#"file.data:to_client; content:"a";"#, r#"flow:to_client; file.data; content:"a";"#),
        ("fileext:!pdf;", r#"fileext:!"pdf";"#),
        (r#"app-layer-protocol:"http,direction";"#, "app-layer-protocol:http;"),
        (
            "byte_test:1,=,5,010,relative,relative,bitmask 010;",
            "byte_test:1,=,5,8,relative,bitmask 8;",
        ),
        (
            "byte_math:bytes 1,offset 0,oper +,rvalue 1,result n,bitmask 10;",
            "byte_math:bytes 1,offset 0,oper +,rvalue 1,result n,bitmask 0x10;",
        ),
        ("base64_decode:bytes 4 offset 1 relative;", "base64_decode:bytes 4,offset 1,relative;"),
        (
            "threshold:type limit,track by_src,count:1,seconds 0,;",
            "threshold:type limit,track by_src,count 1,seconds 0;",
        ),
    ] {
        assert_eq!(parse(&rule(odd)), Ok(with(usual)), "{odd}");
    }
    assert_eq!(
        parse("alert tcp [192.0.2.1,] : -> any [1,2,] (sid:1;))").unwrap(),
        parse("alert tcp 192.0.2.1 any -> any 1:2 (sid:1;)").unwrap()
    );
}

#[test]
fn a_range_can_be_negated_and_a_field_masked() {
    let not = |min, max| Numbers { min, max, negated: true };
    assert_eq!(
        with("dsize:!1<>5; ttl:&0xc0!=0x80;").header_conditions,
        [
            HeaderCondition::Number(HeaderField::PayloadSize, not(2, 4)),
            HeaderCondition::Masked(HeaderField::Ttl, 0xc0, not(0x80, 0x80))
        ]
    );
}

#[test]
fn a_rule_for_another_engine_is_skipped_whatever_else_it_holds() {
    for (requirement, is_met) in [
        ("version >= 8", true),
        ("version>=7.0.3 <8 | >=8.0.1", true),
        ("version > 7 <= 9.0.0-dev, feature ja3, keyword http.uri", true),
        ("version < 8", false),
        ("version >= 7.0.3 < 8 | >= 9", false),
        ("version >= 7, feature geoip", false),
        ("keyword lua", false),
        ("weather fine", false),
    ] {
        let option = format!("requires:{requirement};");
        assert_eq!(parse(&rule(&option)).is_ok(), is_met, "{requirement}");
        let reason = parse(&format!("alert future any any => any any (x; {option})")).unwrap_err();
        assert_eq!(matches!(reason, Reason::Unmet(_)), !is_met, "{requirement}");
    }
    let versions = [rule("requires:version < 8; rev:2;"), rule("requires:version >= 8; rev:1;")];
    let loaded = load_text(&versions.join("\n"));
    assert_eq!((sids(&loaded), loaded.signatures[0].rev), (vec![1], 1));
}
