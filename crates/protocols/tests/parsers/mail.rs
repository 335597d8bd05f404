//! Mails and their parts, as SMTP carries them.

use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::{Buffer, Transport, smtp};
use serde_json::json;
use sha2::Digest;

use crate::SMTP;
use crate::session::{Script, Session};
use crate::smtp::turns;

pub const MAIL: &str = "Received: one\r\nReceived: two\r\nFROM: a@example.org\r\n\
    To: \"B, b\" <b@example.org>,\r\n c@example.org\r\nSubject: Hello\r\n\
    Content-Type: multipart/mixed;\r\n boundary=\"out\"\r\n\r\n\
    --out\r\nContent-Type: multipart/alternative; boundary=out2\r\n\r\n\
    --out2\r\nContent-Transfer-Encoding: Quoted-Printable\r\n\r\n\
    See HTTP://exam=\r\nple.org/a=3Db and <https://example.net>\r\n\
    --out\r\nContent-Type: a/b; name=decoy\r\nContent-Disposition: attachment; filename=a.exe\r\n\
    Content-Transfer-Encoding: base64\r\n\r\nTVogZX\r\nZp bA==\r\n\
    --out\r\nContent-Type: message/rfc822\r\n\r\n\
    Subject: inner\r\nContent-Type: text/plain; name=\"b.txt\"\r\n\r\n..dot\r\n--other\r\n\
    --out--\r\n";

fn sending(mail: &str) -> Script {
    turns(&["220 mx\r\n", "DATA\r\n", "354 Go on\r\n", &format!("{mail}\r\n.\r\n"), "250 Sent\r\n"])
}

fn sent(mail: &str) -> Session {
    Session::in_pieces(SMTP, &sending(mail), 1_400)
}

#[test]
fn nested_parts_give_their_files_and_addresses() {
    let session = Session::cut_everywhere(SMTP, &sending(MAIL));
    let texts = |buffer| session.texts(0, ToServer, buffer);
    assert_eq!(texts(Buffer::FILE_NAME), ["a.exe", "decoy", "b.txt"]);
    assert_eq!(texts(Buffer::FILE_DATA), ["MZ evil", ".dot\r\n--other"]);
    assert_eq!(
        session.bytes(0, ToServer, Buffer::FILE_SHA256)[0],
        sha2::Sha256::digest("MZ evil")[..]
    );
    assert_eq!(texts(smtp::RECEIVED), ["one", "two"]);
    assert_eq!(texts(smtp::SUBJECT), ["Hello"]);
    let record = json!({
        "status": "PARSE_DONE",
        "from": "a@example.org",
        "to": ["\"B, b\" <b@example.org>", "c@example.org"],
        "attachment": ["decoy", "b.txt"],
        "url": ["example.org/a=b", "example.net"],
    });
    assert_eq!(session.described[&0]["email"], record);
}

#[test]
fn a_name_is_read_as_a_mail_program_reads_it() {
    for (parameters, name) in [
        (r#"size=1; FILENAME = "a;\"b\".exe"; x=y"#, "a;\"b\".exe"),
        ("filename*1*=%2Eexe; filename*0*=utf-8'en'a%20b", "a b.exe"),
        ("filename*=UTF-8''%C3%A9.exe", "é.exe"),
        ("filename*0=\"a%20\";\r\n filename*1=.exe", "a%20.exe"),
        ("filename=\"=?utf-8?B?w6k=?= =?utf-8?q?a_b=2Eexe?=\"", "éa b.exe"),
        ("size=1", ""),
    ] {
        let session = sent(&format!("Content-Disposition: attachment; {parameters}\r\n\r\nx"));
        session.expect(0, ToServer, &[(Buffer::FILE_NAME, name), (Buffer::FILE_DATA, "x")]);
    }
    let session = sent(&format!("Content-Type: a/b; name={}.exe\r\n\r\nx", "a".repeat(3_000)));
    assert!(session.texts(0, ToServer, Buffer::FILE_NAME)[0].ends_with("a.exe"));
    assert!(session.anomalies[&0].contains(&"MIME_LONG_FILENAME"));
}

#[test]
fn odd_heads_and_delimiters_hide_no_attachment() {
    let multipart = "Content-Type: multipart/mixed; boundary=b\r\n\r\n";
    let file = "Content-Type: a/b; name=f\r\n\r\nevil";
    for mail in [
        format!("{multipart}--b and more\r\n{file}\r\n--b--x"),
        format!("Content-Type: multipart/mixed; x=a\"b; boundary=b\r\n\r\n--b\r\n{file}"),
        format!("Content-Type: text/plain\r\n{multipart}--b\r\n{file}"),
        format!(
            "Content-Type: message/rfc822\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n{file}"
        ),
        "Content-Type: a/b; name=f\r\nContent-Transfer-Encoding: quoted-printable\r\n\
            Content-Transfer-Encoding: base64\r\n\r\nZXZpbA=="
            .into(),
    ] {
        let session = Session::cut_everywhere(SMTP, &sending(&mail));
        session.expect(0, ToServer, &[(Buffer::FILE_NAME, "f"), (Buffer::FILE_DATA, "evil")]);
    }
}

#[test]
fn addresses_of_one_scheme_do_not_crowd_out_the_others() {
    let session = sent(&format!("\r\n{}http://evil", "https://example.org\r\n".repeat(1_100)));
    assert_eq!(session.texts(0, ToServer, smtp::URL)[1_000], "evil");
}

#[test]
fn a_line_of_any_length_is_decoded_whole() {
    for (coding, unit) in [("base64", "YWJj"), ("quoted-printable", "a=62c"), ("binary", "abc")] {
        let head = format!("Content-Type: a/b; name=f\r\nContent-Transfer-Encoding: {coding}");
        let session = sent(&format!("{head}\r\n\r\n{}", unit.repeat(20_000)));
        session.expect(0, ToServer, &[(Buffer::FILE_DATA, &"abc".repeat(20_000))]);
    }
}

#[test]
fn the_rest_of_a_long_attachment_is_skipped_up_to_the_next() {
    let mut session = Session::new(SMTP, Transport::Tcp, false);
    let head = "DATA\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n";
    session.feed(ToServer, format!("{head}--b\r\nContent-Type: a/b; name=1\r\n\r\n").as_bytes());
    assert_eq!(session.parser.skippable(ToServer), 0);
    session.feed(ToServer, &b"a line of text\r\n".repeat(7_000));
    assert_eq!([ToServer, ToClient].map(|it| session.parser.skippable(it)), [u64::MAX, 0]);
    session.gap(ToServer, 1 << 30);
    session.feed(ToServer, b"xt\r\n--b\r\nContent-Type: a/b; name=2\r\n\r\nevil\r\n.\r\n");
    assert_eq!(session.texts(0, ToServer, Buffer::FILE_DATA)[1], "evil");
}

#[test]
fn padding_stays_within_the_limits_and_hides_no_attachment() {
    let nested: String = (0..5_000)
        .map(|n| format!("Content-Type: multipart/mixed; boundary={n}\r\n\r\n--{n}\r\n"))
        .collect();
    let multipart = "Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n";
    let large =
        format!("Content-Type: a/b; name=f\r\n\r\n{}--b\r\n", "some text\r\n".repeat(9_000));
    for (padding, most) in [
        (nested, 20_000),
        ("Received: by someone\r\n".repeat(5_000), 20_000),
        (format!("{multipart}\r\n{}--b\r\n", "http://example.org\r\n".repeat(5_000)), 50_000),
        (format!("{multipart}{}", large.repeat(25)), 2_000_000),
    ] {
        let mail = format!("{padding}Content-Type: a/b; name=f\r\n\r\nevil");
        let session = Session::in_pieces(SMTP, &sending(&mail), 20_000);
        assert_eq!(session.texts(0, ToServer, Buffer::FILE_DATA).last().unwrap(), "evil");
        assert!(session.peak_memory < most, "{}: {}", &padding[..60], session.peak_memory);
    }
}
