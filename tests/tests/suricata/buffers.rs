//! Odd messages must give the same buffers as in Suricata, to the byte.
//!
//! Each buffer that the parsers fill becomes a rule that asks for exactly its bytes, and each that
//! they leave absent a rule that asks for any. Suricata must match the first kind only.

use std::collections::BTreeSet;
use std::net::SocketAddrV4;

use sanitizer_protocols::http::{RESPONSE_LINE, START};
use sanitizer_protocols::{Counters, Endpoints, Transport};
use sanitizer_signatures::Direction::{self, ToServer};
use sanitizer_signatures::{AppProtocol, Buffer};
use sanitizer_tests::conversation::capture;
use sanitizer_tests::provoke::Script;
use sanitizer_tests::replay::sid;

use crate::trial::Trial;
use sanitizer_tests::protocols::{HTTP, SSH};

const GET: &str = "GET /file HTTP/1.1\r\nHost: example.org\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

const TARGETS: &[&str] = &[
    "/a/./b//c\\d%5ce%2f/f/.",
    "/a/b/../",
    "/a/%2e%2E/../../etc/...",
    "../a",
    "/a%00b%2561%zz%4",
    "/%u0041%U0041%uff0e%u2215x%u4e00%u12",
    "/%c3%a9%c0%af%ff%e2%82x%c4%81%f0%9f%98%80%c3",
    "/a?/../%2f//%u0041+%00%2541#%41+%u0041",
    "/a\tb;c=%41?",
    "/a b c",
    "*",
    "http://user:secret@Real.Example.:81/a?b",
    "http:///a",
];

const HEADERS: &[&str] = &[
    "Host:  Example.ORG. ",
    "Host: example.org:8080",
    "Host: [::1]:80",
    "Host: a\r\nHOST: b",
    "User-Agent:",
    "User-Agent : spaced\nAccept:a\nAccept-Encoding: b\r\nAccept-Language: c\r\nReferer: d",
    "User-Agent: folded\r\n  over\r\n\tlines",
    "Server:\r\n late",
    "A: b\r\nCookie: a=1\r\nSet-Cookie: b=2\r\ncookie: c=3\r\nset-cookie: d=4\r\nConnection: e",
    "Cookie: alone",
    "no colon\r\nLocation: /there\r\nContent-Type: a/b; c",
    "Content-Length: 0\r\nContent-Length: 0",
];

const EXCHANGES: &[[&str; 2]] = &[
    ["GET  /a  HTTP/1.1 \r\n\r\n", "HTTP/1.1  404  Not  here \r\nContent-Length: 0\r\n\r\n"],
    ["\r\nget\t/a\tHTTP/1.0\r\nA: b\r\n\r\n", "HTTP/1.0 200\r\nA: b\r\n\r\nuntil the end"],
    ["GET /a\r\nUser-Agent: no protocol\r\n\r\n", OK],
    ["POST /a.php?b HTTP/1.1\r\nContent-Length: 3\r\n\r\na=b", OK],
    ["POST /a HTTP/1.1\r\nHost: h\r\n\r\nno=length\r\n", OK],
    ["GET /a HTTP/1.1\r\nContent-Length: 4\r\n\r\nbody", OK],
    ["PUT /a HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n1;x\r\na\r\n02\r\nbc\r\n0\r\n\r\n", OK],
    ["HEAD /a HTTP/1.1\r\nA: b\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"],
    [GET, "no status line\r\nat all\r\n"],
    [GET, "\r\nhttp/1.1 200OK\r\nContent-Length: +2 bytes\r\n\r\nok"],
    [GET, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n<not chunked>\r\nat all"],
    [
        GET,
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: a, chunked\r\nContent-Length: 1\r\n\r\n 2 \nok\n0\n\n",
    ],
    [GET, "HTTP/1.1 206 Part\r\nContent-Range: bytes 5-6/9\r\nContent-Length: 2\r\n\r\nok"],
    [GET, "HTTP/1.1 200 OK\r\nContent-Disposition: inline; filename=a.exe; b=c\r\n\r\nMZ"],
    ["CONNECT Example.org:443 HTTP/1.1\r\nHost: other\r\n\r\n", "HTTP/1.1 403 No\r\nA: b\r\n\r\n"],
    ["PATCH /a HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}", "HTTP/1.1 204 None\r\nA: b\r\n\r\n"],
    [GET, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ncut short"],
    [GET, "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n<html>not compressed</html>"],
    [GET, "HTTP/1.1 200 OK\r\nContent-Disposition: attachment; filename=\"a b.exe\"\r\n\r\nMZ"],
    [
        "POST /up HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=edge\r\n\
        Content-Length: 146\r\n\r\n--edge\r\nContent-Disposition: form-data; name=a\r\n\r\nb\r\n\
        --edge\r\nContent-Disposition: form-data; name=f; filename=\"a.php\"\r\n\r\n<?php echo 1;\r\n--edge--\r\n",
        OK,
    ],
];

fn cases() -> Vec<(AppProtocol, [String; 2])> {
    let targets =
        TARGETS.iter().map(|it| [format!("GET {it} HTTP/1.1\r\nA: b\r\n\r\n"), OK.into()]);
    let headers = HEADERS.iter().map(|header| {
        ["GET / HTTP/1.1", "HTTP/1.1 200 OK"].map(|line| format!("{line}\r\n{header}\r\n\r\n"))
    });
    let http = targets.chain(headers).chain(EXCHANGES.iter().map(|it| it.map(String::from)));
    let banners = ["SSH-2.0-a-b_1\n", "SSH-1.99-OpenSSH_9.2p1 Debian-2\r\n"].map(String::from);
    http.map(|it| (HTTP, it)).chain([(SSH, banners)]).collect()
}

/// The conditions of rules, and whether each should hold.
fn claims(protocol: AppProtocol, script: &Script) -> Vec<(String, bool)> {
    let (client, server) = (script.client.into(), script.server.into());
    let endpoints = Endpoints { transport: Transport::Tcp, client, server };
    let mut counters = Counters::default();
    let mut parser = protocol.descriptor().parser.unwrap()(&endpoints, false);
    for (way, bytes) in &script.messages {
        parser.feed(*way, bytes, &mut counters);
    }
    Direction::BOTH.into_iter().for_each(|direction| parser.close(direction, &mut counters));
    let transaction = parser.transaction(0).unwrap();

    let mut claims = Vec::new();
    // Suricata has no such keywords.
    let is_shared = |buffer: &&Buffer| !Buffer::FILE_HASHES.contains(buffer);
    for &buffer in protocol.descriptor().buffers.iter().filter(is_shared) {
        for direction in buffer.direction.map_or(Direction::BOTH.into(), |only| vec![only]) {
            let flow = if direction == ToServer { "to_server" } else { "to_client" };
            let claim = |pattern| format!(r#"flow:{flow}; {}; pcre:"/{pattern}/s";"#, buffer.name);
            let values: Vec<_> =
                (0..).map_while(|n| transaction.buffer(buffer, direction, n)).collect();
            claims.extend(values.is_empty().then(|| (claim("^.".into()), false)));
            // Suricata leaves a status line its line break.
            let has_status = direction != ToServer && [RESPONSE_LINE, START].contains(&buffer);
            let pattern = |value: &[u8]| {
                let line = value.iter().position(|&byte| byte == b'\r').unwrap_or(value.len());
                let [line, rest] = <[_; 2]>::from(value.split_at(line)).map(spelt);
                format!(r"^{line}{}{rest}\z", if has_status { r"(\r?\n)?" } else { "" })
            };
            claims.extend(values.iter().map(|value| (claim(pattern(value)), true)));
        }
    }
    claims
}

fn spelt(bytes: &[u8]) -> String {
    let spell = |byte: &u8| match byte.is_ascii_alphanumeric() {
        true => char::from(*byte).into(),
        false => format!(r"\x{byte:02x}"),
    };
    bytes.iter().map(spell).collect()
}

#[test]
fn buffers_hold_the_same_bytes_as_in_suricata() {
    let (mut frames, mut rules, mut expected) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (port, (protocol, texts)) in (10_000..).zip(cases()) {
        let script = Script {
            client: SocketAddrV4::new([10, 0, 0, 1].into(), 40_000),
            server: SocketAddrV4::new([10, 0, 0, 2].into(), port),
            is_tcp: true,
            messages: Direction::BOTH.into_iter().zip(texts.map(Vec::from)).collect(),
        };
        frames.extend(script.frames());
        for (claim, holds) in claims(protocol, &script) {
            let (name, sid) = (protocol.name(), rules.len() as u64 + 1);
            let ends = if claim.starts_with("flow:to_server") {
                format!("any -> any {port}")
            } else {
                format!("{port} -> any any")
            };
            rules.push(format!("alert {name} any {ends} ({claim} sid:{sid};)\n"));
            expected.extend(holds.then_some(sid));
        }
    }
    let trial = Trial::new(&capture(&frames), &rules.concat());
    let check = |who: &str, alerts: Vec<_>| {
        let fired = alerts.iter().map(sid).collect();
        let wrong = expected.symmetric_difference(&fired).map(|&sid| &rules[sid as usize - 1][..]);
        let wrong: String = wrong.collect();
        assert!(wrong.is_empty(), "{who} disagrees with the parsers on:\n{wrong}");
    };
    check("Suricata", trial.suricata());
    check("The engine", trial.sanitizer(""));
}
