//! Keywords on one packet.

use crate::rig::*;

#[track_caller]
fn check_frame(frame: &[u8], matching: &[&str], others: &[&str]) {
    let all = [matching, others].concat();
    let mut rig = Rig::new(&rules(&all));
    rig.send(frame);
    let found: Vec<_> = rig.finish().into_iter().map(|sid| all[sid as usize - 1]).collect();
    assert_eq!(found, matching);
}

#[track_caller]
fn check(payload: &[u8], matching: &[&str], others: &[&str]) {
    check_frame(&Talk::new().udp(CLIENT, payload), matching, others);
}

#[test]
fn contents() {
    let matching = [
        r#"content:"ONE"; nocase; startswith;"#,
        r#"content:"two"; offset:4; depth:3;"#,
        r#"content:"two"; content:"one"; distance:-7; within:3;"#,
        r#"content:"one"; content:"four"; distance:1; within:4;"#,
        r#"content:"one"; content:!"two"; within:4;"#,
        r#"content:"four"; endswith;"#,
        r#"content:"e"; content:" "; within:1; content:"f"; within:1;"#,
        r#"content:!"one"; offset:100;"#,
        r#"content:"two"; isdataat:9,relative;"#,
        r#"isdataat:15;"#,
    ];
    let others = [
        r#"content:"ONE";"#,
        r#"content:"two"; depth:6;"#,
        r#"content:"two"; offset:5;"#,
        r#"content:"four"; content:"one"; distance:0;"#,
        r#"content:"two"; content:!"one"; distance:0;"#,
        r#"content:"one"; endswith;"#,
        r#"content:"two"; isdataat:10,relative;"#,
        r#"isdataat:16;"#,
    ];
    check(b"one two one four", &matching, &others);
}

#[test]
fn regular_expressions() {
    let matching = [
        r#"pcre:"/ID=\d+/i";"#,
        r#"content:"id="; pcre:"/^\d{3}/R";"#,
        r#"pcre:"/id=\d+/"; content:"!"; within:1;"#,
        r#"pcre:!"/id=x/";"#,
    ];
    let others = [r#"pcre:"/^id=123/";"#, r#"content:"123"; pcre:"/id/R";"#, r#"pcre:!"/id=1/";"#];
    check(b"id=1 id=123!", &matching, &others);
}

#[test]
fn numbers() {
    let matching = [
        "byte_test:2,=,3,0;",
        "byte_test:2,=,0x0300,0,little;",
        "byte_test:1,!&,0x04,1;",
        r#"content:"n="; byte_test:4,=,31,0,relative,string,hex;"#,
        r#"content:"m="; byte_test:0,>,11,0,relative,string,dec;"#,
        r#"byte_jump:2,0; content:"n="; within:2;"#,
        r#"byte_jump:1,1,align,post_offset -1; content:"n="; within:2;"#,
        r#"byte_jump:1,1,multiplier 3,from_beginning; content:"1f"; within:2;"#,
        r#"byte_extract:1,1,size; content:"n="; distance:size; within:2;"#,
        r#"byte_math:bytes 1,offset 1,oper *,rvalue 4,result twelve; content:"m="; byte_test:2,=,twelve,0,relative,string,dec;"#,
    ];
    let others = [
        "byte_test:2,>,0,15;",
        "byte_test:2,=,0,2,string,dec;",
        "byte_jump:1,2;",
        r#"byte_extract:1,1,size; content:"n="; depth:size;"#,
    ];
    check(b"\x00\x03abcn=0x1f m=12", &matching, &others);
}

#[test]
fn a_later_occurrence_may_store_the_number_that_fits() {
    let rule = r#"content:"L"; byte_extract:1,0,at,relative; content:"X"; offset:at; depth:1;"#;
    check(b"L\x01L\x05-X", &[rule], &[]);
}

#[test]
fn base64() {
    let matching = [
        r#"content:"Basic "; base64_decode:relative; base64_data; content:"root:toor"; startswith; endswith;"#,
        r#"base64_decode:bytes 6,offset 6; base64_data; content:"root"; endswith;"#,
    ];
    let others =
        [r#"content:"Basic "; base64_decode:bytes 4,relative; base64_data; content:"root";"#];
    check(b"Basic cm9vdDp0b29y\r\n", &matching, &others);
}

#[test]
fn headers() {
    let mut syn = Talk::new().next(CLIENT, SYN, b"\x02\x04\x05\xb4");
    // The four bytes become an option.
    syn[46] += 0x10;
    let matching = [
        "flags:S;",
        "ttl:64;",
        "tcp.mss:1460;",
        "window:65535;",
        "ack:5000;",
        "dsize:0;",
        "ip_proto:6;",
        "fragbits:D;",
        "flow:to_server,not_established;",
        r#"tcp.hdr; content:"|02 04|"; offset:20;"#,
    ];
    let others = [
        "flags:SA;",
        "ttl:<64;",
        "tcp.mss:<1460;",
        "dsize:>0;",
        "itype:0;",
        "sameip;",
        "ipopts:any;",
        "flow:established;",
        "flow:to_client;",
        "flow:only_frag;",
        r#"content:!"x";"#,
    ];
    check_frame(&syn, &matching, &others);

    let echo = Talk::new().raw(1, b"\x08\x00\x00\x00\x00\x07\x00\x09ping");
    let matching = ["itype:8; icode:0;", "icmp_id:7; icmp_seq:9;", r#"content:"ping"; depth:4;"#];
    check_frame(&echo, &matching, &["icmp_id:9;", "flags:0;"]);
}

#[test]
fn transforms() {
    let matching = [
        r#"http.uri.raw; url_decode; content:"/A b c";"#,
        r#"http.user_agent; strip_whitespace; content:"OneTwo";"#,
        r#"http.user_agent; compress_whitespace; to_lowercase; content:"one two";"#,
        r#"http.host; dotprefix; content:".abc"; startswith;"#,
        r#"http.host; to_md5; content:"|90 01 50 98 3c d2 4f b0|";"#,
        r#"http.host; to_sha1; content:"|a9 99 3e 36 47 06 81 6a|";"#,
        r#"http.host; to_sha256; content:"|ba 78 16 bf 8f 01 cf ea|";"#,
        r#"http.host; xor:"2000"; content:"AbC";"#,
        r#"http.header; header_lowercase; content:"user-agent: One";"#,
        r#"http.user_agent; pcrexform:"\s(\w+)"; content:"Two"; startswith;"#,
    ];
    let mut rig = Rig::new(&rules(&matching).replace("alert ip", "alert http"));
    let mut talk = rig.connect(Talk::new());
    rig.send(
        &talk
            .data(CLIENT, b"GET /%41%20b+c HTTP/1.1\r\nHost: abc\r\nUser-Agent: One   Two\r\n\r\n"),
    );
    assert_eq!(rig.sids(), Vec::from_iter(1..=matching.len() as u64));
}

#[test]
fn addresses_and_ports() {
    let mut rig = Rig::new(
        "alert ip [10.0.0.0/8,172.16.0.1] any -> any any (sid:1;)
         alert ip 10.0.0.2 any -> any any (sid:2;)
         alert udp 192.0.2.0/24 80 <> any any (sid:3;)
         alert udp 192.0.2.0/24 80 -> any any (sid:4;)
         alert udp any any -> any [70:90,!81] (sid:5;)
         alert tcp any any -> any 80 (sid:6;)
         alert ip any any -> 2001:db8::/32 any (sid:7;)
         alert ip $HOME_NET any -> $EXTERNAL_NET any (sid:8;)",
    );
    let request = Talk::new().udp(CLIENT, b"x");
    rig.send(&request);
    assert_eq!(rig.sids(), [1, 3, 5, 8]);
    rig.send(&request);
    assert_eq!(rig.sids(), [8], "only a rule that negates addresses goes on matching");
    rig.send(&Talk::new().udp(SERVER, b"x"));
    assert_eq!(rig.sids(), [3, 4]);
    rig.send(&Talk::v6().udp(CLIENT, b"x"));
    assert_eq!(rig.sids(), [5, 7]);
}

#[test]
fn an_icmp_error_belongs_to_the_flow_that_it_quotes() {
    let mut rig = Rig::new(&rules(&["", "itype:3; flow:to_server;"]));
    let talk = Talk::new();
    let answer = talk.udp(SERVER, b"answer");
    let error = talk.raw(1, &[b"\x03\x03\0\0\0\0\0\0", &answer[14..42]].concat());
    for (frame, expected) in [(&error, 1), (&talk.udp(CLIENT, b"query"), 1), (&error, 2)] {
        rig.send(frame);
        assert_eq!(rig.sids(), [expected]);
    }
}

#[test]
fn endless_backtracking_is_cut_off_and_counted() {
    let mut rig = Rig::new(&rules(&[
        r#"content:"aaa"; content:"a"; within:500; content:"a"; within:500; content:"b"; within:1;"#,
        r#"content:"aaa"; pcre:"/^(a|aa)+$/";"#,
    ]));
    rig.send(&Talk::new().udp(CLIENT, &[&[b'a'; 1400][..], b"-b"].concat()));
    let counters = rig.engine.counters();
    assert_eq!(
        (
            counters.detection.alerts,
            counters.detection.backtrack_limit_hits,
            counters.detection.pcre_limit_hits
        ),
        (0, 1, 1)
    );
}

#[test]
fn a_flow_of_no_known_protocol_is_not_http() {
    let tests = ["!http", "!failed", "failed|tls", "http|tls", "!tls|ssh,final"];
    let options = tests.map(|test| format!("app-layer-protocol:{test}; flow:to_server;"));
    let text = rules(&options.each_ref().map(String::as_str));
    for (request, answer, expected) in [
        ("GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 204 No Content\r\n\r\n", [2, 4, 5]),
        ("\x01\x02 nothing that is known", "\x07\x07 nor is this answer", [1, 3, 5]),
    ] {
        let (mut rig, mut talk) = (Rig::new(&text), Talk::new());
        for (side, flags, text) in [
            (CLIENT, SYN, ""),
            (SERVER, SYN | ACK, ""),
            (CLIENT, ACK, request),
            (SERVER, ACK, answer),
            (CLIENT, ACK, request),
        ] {
            rig.send(&talk.next(side, flags, text.as_bytes()));
        }
        let mut sids = rig.sids();
        sids.sort_unstable();
        assert_eq!(sids, expected, "{request}");
    }
}

#[test]
fn a_mask_and_a_negated_range_test_the_payloads_size() {
    let mut rig = Rig::new(&rules(&["dsize:&0xfc=4;", "dsize:!2<>6;", "dsize:!4;"]));
    for (payload, expected) in [("", &[2][..]), ("four", &[1]), ("seven..", &[1, 2, 3])] {
        rig.send(&Talk::new().udp(CLIENT, payload.as_bytes()));
        assert_eq!(rig.sids(), expected, "{payload}");
    }
}
