use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::{Buffer, Status, Transport};
use serde_json::json;

use crate::POP3;
use crate::mail::MAIL;
use crate::session::{Script, Session};
use crate::smtp::turns;

pub fn ordinary() -> Script {
    turns(&[
        "+OK Ready\r\n",
        "AUTH PLAIN\r\n",
        "+ \r\n",
        "c2VjcmV0\r\n",
        "+OK\r\n",
        "LIST\r\nRETR 2 3\r\nretr 1\r\nSTLS\r\n",
        &format!("+OK\r\n1 9\r\n.\r\n-ERR No\r\n+OK 9 octets\r\n{MAIL}.\r\n+OK Go on\r\n"),
    ])
}

#[test]
fn a_fetched_mail_gives_its_files() {
    let session = Session::cut_everywhere(POP3, &ordinary());
    let record = |id: u64| &session.described[&id]["pop3"];
    assert_eq!(record(2)["request"], json!({"command": "<SASL DATA>", "args": []}));
    assert_eq!(record(3)["response"]["data"], json!(["1 9"]));
    assert_eq!(record(4)["response"]["status"], "ERR");
    assert_eq!(session.anomalies[&4], ["incorrect_argument_count"]);
    assert_eq!(session.texts(5, ToClient, Buffer::FILE_DATA), ["MZ evil", ".dot\r\n--other"]);
    assert_eq!(session.parser.status(), Status::Switched);
}

#[test]
fn a_mail_whose_end_is_lost_does_not_swallow_the_next() {
    let mut session = Session::tcp(POP3);
    session.feed(ToServer, b"RETR 1\r\n");
    session.feed(ToClient, b"+OK\r\nSubject: one\r\n\r\n");
    session.gap(ToClient, 50);
    session.feed(ToServer, b"RETR 2\r\n");
    session.feed(ToClient, format!("+OK\r\n{MAIL}.\r\n").as_bytes());
    assert_eq!(session.texts(1, ToClient, Buffer::FILE_NAME), ["a.exe", "decoy", "b.txt"]);
}

#[test]
fn what_was_bypassed_hides_no_response() {
    let mut session = Session::new(POP3, Transport::Tcp, false);
    session.feed(ToServer, b"RETR 1\r\nDELE 1\r\n");
    let head =
        "+OK\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\nContent-Type: a/b\r\n\r\n";
    session.feed(ToClient, format!("{head}{}", "some text\r\n".repeat(20_000)).as_bytes());
    session.gap(ToClient, session.parser.skippable(ToClient).min(5_000));
    session
        .feed(ToClient, b"+OK is Base64\r\n--b\r\nContent-Type: a/b; name=f\r\n\r\nevil\r\n.\r\n");
    session.expect(0, ToClient, &[(Buffer::FILE_NAME, "f"), (Buffer::FILE_DATA, "evil")]);
}
