//! Keywords on what the parsers find.

use crate::rig::*;

/// Each rule is `PROTOCOL ARROW (OPTIONS`, or only the options of one for any protocol.
#[track_caller]
fn check(play: impl FnOnce(&mut Rig), matching: &[&str], others: &[&str]) {
    let all = [matching, others].concat();
    let rule = |(text, sid): (&&str, u32)| {
        let (header, options) = text.split_once(" (").unwrap_or(("ip ->", text));
        let (protocol, arrow) = header.split_once(' ').unwrap();
        format!("alert {protocol} any any {arrow} any any ({options} sid:{sid};)\n")
    };
    let mut rig = Rig::new(&String::from_iter(all.iter().zip(1..).map(rule)));
    play(&mut rig);
    let found: Vec<_> = rig.finish().into_iter().map(|sid| all[sid as usize - 1]).collect();
    assert_eq!(found, matching);
}

fn web(rig: &mut Rig) {
    let request = "GET /?c2VjcmV0IHRleHQ&H4sIAAAAAAAAAytOTS5KLVEoSa0oAQDsGiEiCwAAAA== HTTP/1.1\r\n\
        Host: www.Example.co.uk\r\nConnection: one\r\nCookie: eJwrTk0uSi1RKEmtKAEAGncEbA==\r\n\
        Accept: c2Vj cmV0\r\nAuthorization: magic\r\n\r\n";
    let response = "HTTP/1.1 200 OK\r\nConnection: two\r\nContent-Length: 4\r\n\r\nabcd";
    rig.converse(&[request.as_bytes(), response.as_bytes()]);
}

#[test]
fn absent_buffers() {
    let matching = [
        "http.referer; absent;",
        r#"http.referer; absent:or_else; content:"x";"#,
        r#"http.accept; absent:or_else; content:!"x";"#,
        r#"flow:to_server; file.data; absent;"#,
    ];
    let others = [
        "http.accept; absent;",
        r#"http.accept; absent:or_else; content:"x";"#,
        r#"http.referer; content:!"x";"#,
        r#"flow:to_client; file.data; absent;"#,
    ];
    check(web, &matching, &others);
}

#[test]
fn transforms() {
    let matching = [
        r#"http.host; domain; content:"example.co.uk"; bsize:13;"#,
        r#"http.host.raw; domain; content:"Example.co.uk"; bsize:13;"#,
        r#"http.host; tld; content:"co.uk"; bsize:5;"#,
        r#"http.uri; from_base64:offset 2; content:"secret text"; bsize:11;"#,
        r#"http.uri; from_base64:bytes 4, offset 2; content:"sec"; bsize:3;"#,
        r#"http.uri; from_base64:offset 18; gunzip; content:"secret text"; bsize:11;"#,
        r#"http.cookie; from_base64:mode strict; zlib_deflate:max-size 6; content:"secret"; bsize:6;"#,
        r#"http.accept; from_base64:mode rfc2045; content:"secret";"#,
    ];
    let others = [
        r#"http.accept; gunzip; content:"c2Vj";"#,
        r#"http.host; domain; content:"www";"#,
        r#"http.accept; from_base64; content:"secret";"#,
        r#"http.accept; from_base64:mode strict; content:"sec";"#,
    ];
    check(web, &matching, &others);
}

#[test]
fn entropies_and_sizes() {
    let matching = [
        "file.data; entropy:value 2;",
        "file.data; entropy:offset 2, value 0.5-1.5;",
        "file.data; entropy:bytes 1, value <=0;",
        "filesize:4;",
        "filesize:3<>1kb;",
        "filestore;",
    ];
    let others = ["file.data; entropy:value >2;", "file.data; entropy:value !=2;", "filesize:>4;"];
    check(web, &matching, &others);
}

#[test]
fn both_messages_of_a_transaction() {
    let matching = [
        r#"http => (http.uri; content:"/?"; http.stat_code; content:"200";"#,
        r#"http => (http.connection:to_server; content:"one"; http.connection:to_client; content:"two";"#,
        r#"http => (http.method; content:"GET"; filesize:to_client,4;"#,
        r#"http.method; content:"GET"; xbits:set,got,track tx;"#,
        r#"http.stat_code; content:"200"; xbits:isset,got,track tx;"#,
    ];
    let others = [
        r#"http => (http.uri; content:"/other"; http.stat_code; content:"200";"#,
        r#"http => (http.connection:to_server; content:"two"; http.stat_code; content:"200";"#,
        r#"http.stat_code; content:"200"; xbits:isset,other,track tx;"#,
    ];
    check(web, &matching, &others);
}

#[test]
fn states_and_events() {
    let matching = [
        "http1:request_complete -> (",
        "http1:response_headers -> (",
        "http -> (app-layer-state:>response_body;",
        "flow:to_server; app-layer-event:http.request_auth_unrecognized;",
        "app-layer-protocol:unknown; flags:S;",
    ];
    let others = [
        "http -> (app-layer-state:<request_line;",
        "app-layer-event:http.missing_host_header;",
        "app-layer-event:http.lzma_memlimit_reached;",
        "app-layer-event:applayer_mismatch_protocol_both_directions;",
    ];
    check(web, &matching, &others);
    let matching = [
        "app-layer-event:applayer_mismatch_protocol_both_directions;",
        "flow:to_client; app-layer-protocol:http,to_server; app-layer-protocol:ssh;",
    ];
    let play = |rig: &mut Rig| _ = rig.converse(&[b"GET / HTTP/1.0\r\n\r\n", b"SSH-2.0-x\r\n"]);
    check(play, &matching, &["app-layer-protocol:ssh,final;"]);
}

#[test]
fn dns_answers() {
    let play = |rig: &mut Rig| {
        let message = b"\0\x07\x81\x83\0\x01\0\x01\0\0\0\0\x01a\x03org\0\0\x01\0\x01\
            \x01b\xc0\x0e\0\x05\0\x01\0\0\0\x3c\0\x04\x01c\xc0\x0e";
        rig.send(&Talk::between("10.0.0.1:40000", "10.0.0.2:53").udp(SERVER, message));
    };
    let matching = [
        r#"dns.queries.rrname; content:"a.org";"#,
        r#"dns.answers.rrname; content:"b.org";"#,
        r#"dns.response.rrname; content:"c.org";"#,
        "dns.rcode:NXDOMAIN;",
        "dns.rcode:>2;",
        "dns.rrtype:cname;",
        "dns.additionals.rrname; absent;",
    ];
    let others = [
        r#"dns.query; content:"a.org";"#,
        r#"dns.answers.rrname; content:"c.org";"#,
        "dns.rrtype:1;",
        "dns.rcode:!NXDOMAIN;",
    ];
    check(play, &matching, &others);
}

#[test]
fn the_validity_and_the_length_of_a_chain() {
    let play = |rig: &mut Rig| {
        let mut parameters = rcgen::CertificateParams::new(["a.example".into()]).unwrap();
        parameters.not_before = rcgen::date_time_ymd(1969, 6, 1);
        parameters.not_after = rcgen::date_time_ymd(2020, 2, 29);
        let certificate = parameters.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        let sized =
            |width: usize, bytes: &[u8]| [&bytes.len().to_be_bytes()[8 - width..], bytes].concat();
        let record = |kind: u8, body: &[u8]| {
            [vec![22, 3, 3], sized(2, &[vec![kind], sized(3, body)].concat())].concat()
        };
        let hello = |kind, rest: &[u8]| record(kind, &[&[3, 3], &[0; 33][..], rest].concat());
        let chain = record(11, &sized(3, &sized(3, certificate.der())));
        rig.converse(&[&hello(1, &[0, 2, 0, 47, 1, 0]), &[hello(2, &[0, 47, 0]), chain].concat()]);
    };
    let matching = [
        "tls_cert_expired;",
        "tls_cert_notbefore:<1970;",
        "tls_cert_notafter:2020-02-29;",
        "tls_cert_notafter:2020-02<>2020-02-29T00:00:01;",
        "tls_cert_notafter:>=1582934400;",
        "tls.cert_chain_len:1;",
        r#"tls.subjectaltname; content:"a.example";"#,
        "tls:server_cert_done -> (",
    ];
    let others = [
        "tls_cert_valid;",
        "tls_cert_notafter:>2020-02-29;",
        "tls.cert_chain_len:>1;",
        "flow:to_server; tls.cert_chain_len:<9;",
    ];
    check(play, &matching, &others);
}

#[test]
fn asn1_and_ftp_bounces() {
    let datagram = |payload: &'static [u8]| {
        move |rig: &mut Rig| {
            _ = rig.send(&Talk::between("10.0.0.1:1", "10.0.0.2:2").udp(CLIENT, payload))
        }
    };
    let matching = [
        r#"content:"x"; asn1:bitstring_overflow, relative_offset 0;"#,
        "asn1:oversize_length 2, absolute_offset 1;",
    ];
    let others =
        ["asn1:bitstring_overflow;", "asn1:double_overflow oversize_length 3 absolute_offset 1;"];
    check(datagram(b"x\x30\x03\x03\x01\x09"), &matching, &others);
    check(datagram(b"PORT 10,0,0,9,4,1\r\n"), &["ftpbounce;"], &[]);
    check(datagram(b"PORT 10,0,0,1,4,1\r\n"), &[], &["ftpbounce;"]);
}
