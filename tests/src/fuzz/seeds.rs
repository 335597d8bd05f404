//! What several targets start from.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sanitizer_signatures::Direction::{ToClient, ToServer};
use sanitizer_signatures::parse;

use super::session::Script;
use super::web_frames::{self, PREFACE, SETTINGS, SWITCH, UPGRADE, frame, get, websocket};
use crate::data::in_repository;
use crate::provoke::Provoker;
use crate::windows_messages::*;

pub fn file(path: &str) -> Vec<u8> {
    std::fs::read(in_repository(path)).unwrap()
}

/// The text of each file in a folder.
pub fn texts(folder: &str) -> Vec<String> {
    let mut paths: Vec<_> =
        in_repository(folder).read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

/// The whole policies in the manual's examples, and those that are shipped.
pub fn policies() -> Vec<Vec<u8>> {
    let manual = texts("docs").concat();
    let blocks = manual.split("```json\n").skip(1).filter_map(|rest| rest.split("```").next());
    let shipped = ["deploy/policies/server.json", "tests/reference/policy.json"].map(file);
    blocks.filter(|block| block.contains("\"version\"")).map(Vec::from).chain(shipped).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// One or more for each protocol that is parsed.
pub fn conversations() -> Vec<Script> {
    let talk = |messages: &[&[u8]]| -> Script {
        [ToServer, ToClient]
            .into_iter()
            .cycle()
            .zip(messages.iter().map(|it| it.to_vec()))
            .collect()
    };
    let in_turns =
        |pairs: &[[Vec<u8>; 2]]| talk(&Vec::from_iter(pairs.iter().flatten().map(Vec::as_slice)));
    let message = |head: &str, body: &[u8]| {
        [format!("{head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
    };
    let form = b"--b\r\nContent-Disposition: form-data; name=f; filename=\"a.php\"\r\n\r\nevil\r\n--b--\r\n";
    let ssh = b"SSH-2.0-evil comment\r\n\0\0\0\x06\x04\x14\0\0\0\0\0\0\0\x06\x04\x15\0\0\0\0";
    let mail = b"To: a, evil\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\
        Content-Transfer-Encoding: quoted-printable\r\n\r\nhttp://ev=\r\n=69l\r\n--b\r\n\
        Content-Type: a/b; name*0*=''%65vil; name*1=\"=?a?B?YQ==?=\"\r\n\
        Content-Transfer-Encoding: base64\r\n\r\nZXZpbA==\r\n--b--\r\n.\r\n";
    let mut all = vec![
        talk(&[
            b"GET http://evil:80/a/../%65vil%u0041?b HTTP/1.1\r\nHost: evil\r\nCookie: evil\r\nUser-Agent: a\r\n evil\r\n\r\n",
            b"HTTP/1.1 200 evil\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\nev\r\n2\r\nil\r\n0\r\nA: b\r\n\r\n",
            b"HEAD / HTTP/1.1\r\n\r\nGET /evil HTTP/1.0\r\n\r\n",
            b"HTTP/1.1 304 Same\r\n\r\nHTTP/1.0 200 OK\r\n\r\nevil to the end",
        ]),
        talk(&[
            &message("POST / HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=b", form),
            &message("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Encoding: gzip", &gzip(b"an evil page")),
        ]),
        talk(&[b"CONNECT evil:443 HTTP/1.1\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n"]),
        talk(&[
            &[PREFACE, &get(1, "/evil"), &get(3, "/?dns=AAABAAABAAAAAAAABGV2aWwAAAEAAQ")].concat(),
            &[frame(SETTINGS, 0, 0, b"\0\x01\0\0\x20\0"), web_frames::answer(1, &[], b"an evil page")].concat(),
        ]),
        talk(&[UPGRADE, SWITCH, &websocket(0x81, Some(*b"mask"), b"evil")]),
        talk(&[ssh, ssh]),
        talk(&[b"HELO a\r\nRCPT TO:<b>\r\nDATA\r\n", b"220 a\r\n250 b\r\n250 c\r\n354 d\r\n", mail, b"250 e\r\n", b"BDAT 2 LAST\r\nabRSET\r\n"]),
        talk(&[b"USER a\r\nPASV\r\nRETR evil\r\n", b"230-a\r\n230 b\r\n227 (192,0,2,1,4,1)\r\n150 c\r\n226 d\r\n"]),
        vec![(ToClient, b"+OK a\r\n".into()), (ToServer, b"TOP 1 9\r\n".into()), (ToClient, [b"+OK\r\n", &mail[..]].concat())],
        in_turns(&[connect(r"\\a\b"), create("evil", 1), write(1, 2, b"il"), write(1, 0, b"ev"), read(1, 0, b"evil"), close(1)]),
        in_turns(&[connect(r"\\a\IPC$"), create("svcctl", 1), write(1, 0, &bind()[0]), read(1, 0, &bind()[1]), write(1, 0, &call(3, 2, 1, b"evil"))]),
        in_turns(&[bind(), [call(3, 2, 1, b"evil"), answer(2, b"evil")]]),
        in_turns(&[ticket_exchange("evil").map(|message| framed(&message))]),
        talk(&[b"EHLO evil\r\n", b"250 STARTTLS\r\n", b"STARTTLS\r\n", b"220 Go on\r\n"]),
        talk(&[b"\x01\x02 evil \x00\x02..payload", b"\x03 an EVIL answer", b"key=1234;"]),
    ];
    for rule in [
        r#"alert dns any any -> any any (dns.query; content:"evil.example"; sid:10;)"#,
        r#"alert tls any any -> any any (tls.sni; content:"evil"; sid:1;)"#,
        r#"alert tls any any -> any any (tls.cert_subject; content:"CN=evil"; sid:1;)"#,
    ] {
        let scripts = Provoker::new(&[]).scripts(&parse(rule).unwrap());
        all.extend(scripts.into_iter().map(|script| script.messages));
    }
    all
}
