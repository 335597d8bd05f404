//! The `fileinfo` records.

use serde_json::{Value, json};

use crate::rig::*;

const GET: &[u8] = b"GET /big.exe HTTP/1.1\r\nHost: a\r\n\r\n";
const SHA256: &str = "3c65ea93424a9c362fec0e3a69ea36031e8a358441479dd665cc6110eabe7b08";

/// Three times what is inspected.
fn data() -> Vec<u8> {
    (0..300_000).map(|index| (index % 251) as u8).collect()
}

fn message(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("{head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

fn files(mut rig: Rig) -> Value {
    rig.finish();
    let facts = |record: &Value| {
        ["filename", "size", "state", "gaps", "sha256"].map(|it| record["fileinfo"][it].clone())
    };
    json!(Vec::from_iter(rig.records.iter().map(facts)))
}

#[test]
fn a_file_is_hashed_to_its_end_however_it_is_framed() {
    let whole = json!([["/big.exe", 300_000, "CLOSED", false, SHA256]]);
    let chunks: Vec<u8> =
        data().chunks(50_000).flat_map(|it| [b"c350\r\n", it, b"\r\n"].concat()).collect();
    for response in [
        message("HTTP/1.1 200 OK", &data()),
        [b"HTTP/1.0 200 OK\r\n\r\n".into(), data()].concat(),
        [
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".into(),
            chunks,
            b"0\r\n\r\n".into(),
        ]
        .concat(),
    ] {
        let mut rig = Rig::new("").recording("fileinfo");
        rig.converse(&[GET, &response]);
        assert_eq!(files(rig), whole);
    }
    let mut rig = Rig::new("").recording("fileinfo");
    rig.converse(&[&form("filename=/big.exe", &data())]);
    assert_eq!(files(rig), whole);
}

#[test]
fn a_file_that_is_not_whole_has_no_hash() {
    let response = message("HTTP/1.1 200 OK", &data());
    let (start, rest) = response.split_at(response.len() - 2_000);
    let mut rig = Rig::new("").recording("fileinfo");
    rig.converse(&[GET, start]);
    assert_eq!(files(rig), json!([["/big.exe", 298_000, "TRUNCATED", false, null]]));

    let mut rig = Rig::new("").recording("fileinfo");
    let mut talk = rig.converse(&[GET, start]);
    talk.skip(SERVER, 1_000);
    rig.send(&talk.data(SERVER, &rest[1_000..]));
    assert_eq!(files(rig), json!([["/big.exe", 300_000, "TRUNCATED", true, null]]));
}

#[test]
fn a_long_download_is_bypassed_unless_its_hash_is_wanted() {
    let response = message("HTTP/1.1 200 OK", &data());
    for (types, is_bypassed) in [("http", true), ("fileinfo", false)] {
        let mut rig = Rig::new("").recording(types);
        let mut talk = rig.converse(&[GET, &response[..200_000]]);
        let bypass = rig.send(&talk.data(SERVER, &response[200_000..][..1_000])).bypass;
        assert_eq!(bypass.is_some_and(|it| it.streams[0].unwrap().skippable > 0), is_bypassed);
    }
}

fn form(disposition: &str, data: &[u8]) -> Vec<u8> {
    let head = format!("--e\r\nContent-Disposition: form-data; {disposition}\r\n\r\n");
    let body = [head.as_bytes(), data, b"\r\n--e--\r\n"].concat();
    message("POST / HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=e", &body)
}

#[test]
fn filesize_needs_no_records_to_know_a_long_files_size() {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    std::io::Write::write_all(&mut packer, &data()).unwrap();
    let packed = message("HTTP/1.1 200 OK\r\nContent-Encoding: gzip", &packer.finish().unwrap());
    let (plain, upload) = (message("HTTP/1.1 200 OK", &data()), form("filename=a", &data()));
    for messages in [&[GET, &plain][..], &[GET, &packed], &[&upload]] {
        let mut rig = Rig::new("alert http any any -> any any (filesize:300000; sid:1;)");
        rig.converse(messages);
        assert_eq!(rig.alerts.len(), 1);
    }
}

#[test]
fn a_forms_file_is_named_without_its_escapes_and_an_unused_field_is_none() {
    for (name, expected) in
        [(r#""a\.e\xe\\""#, &[r"a.exe\"][..]), (r"a\b", &[r"a\b"]), (r#""""#, &[])]
    {
        let mut rig = Rig::new("").recording("fileinfo");
        rig.converse(&[&form(&format!("filename={name}"), b"")]);
        rig.finish();
        let names = rig.records.iter().map(|it| it["fileinfo"]["filename"].as_str().unwrap());
        assert_eq!(Vec::from_iter(names), expected);
    }
}
