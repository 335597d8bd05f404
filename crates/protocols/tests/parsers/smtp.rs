use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::{Buffer, Status, smtp};
use serde_json::json;

use crate::SMTP;
use crate::mail::MAIL;
use crate::session::{Script, Session};

/// The server and the client take turns.
pub fn turns(messages: &[&str]) -> Script {
    [ToClient, ToServer].into_iter().cycle().zip(messages.iter().map(|&it| it.into())).collect()
}

pub fn ordinary() -> Script {
    turns(&[
        "220 mx\r\n",
        "EHLO client\r\n",
        "250-mx\r\n250 PIPELINING\r\n",
        "MAIL FROM: <a@example.org> SIZE=9\r\nrcpt to:<b@example.org>\r\nRCPT TO:<c>\r\nDATA\r\n",
        "250 a\r\n250 b\r\n250 c\r\n354 Go on\r\n",
        &format!("{MAIL}.\r\nRSET\r\nMAIL FROM:<>\r\nBDAT 6\r\nSubjecBDAT 9 LAST\r\nt: hi\r\n\r\n"),
        "250 Sent\r\n250 Reset\r\n250 Ok\r\n250 Ok\r\n250 Sent\r\n",
        "QUIT\r\n",
        "221 Bye\r\n",
    ])
}

#[test]
fn each_mail_is_a_transaction() {
    let session = Session::cut_everywhere(SMTP, &ordinary());
    let envelope = json!({"helo": "client", "mail_from": "<a@example.org>", "rcpt_to": ["<b@example.org>", "<c>"]});
    assert_eq!(session.described[&0]["smtp"], envelope);
    let second = [(smtp::HELO, "client"), (smtp::MAIL_FROM, "<>"), (smtp::SUBJECT, "hi")];
    session.expect(1, ToServer, &second);
    assert_eq!(Vec::from_iter(session.anomalies.into_values()), [[""; 0]; 2]);
}

#[test]
fn a_refused_command_hides_neither_the_next_sender_nor_the_mail() {
    let script = turns(&[
        "220 mx\r\n",
        "MAIL FROM:<decoy>\r\nDATA\r\n",
        "550 No\r\n503 No\r\n",
        "MAIL FROM:<real>\r\nDATA\r\n",
        "250 Ok\r\n354 Go on\r\n",
        "Subject: real\r\n\r\n.\r\n",
    ]);
    let session = Session::cut_everywhere(SMTP, &script);
    assert_eq!(session.texts(0, ToServer, smtp::MAIL_FROM), ["<decoy>", "<real>"]);
    session.expect(0, ToServer, &[(smtp::SUBJECT, "real")]);
    let anomalies = ["DUPLICATE_FIELDS", "UNPARSABLE_CONTENT", "DATA_COMMAND_REJECTED"];
    assert_eq!(session.anomalies[&0], anomalies);
}

#[test]
fn a_dot_beside_a_bare_line_feed_is_read_both_ways() {
    let start = "Content-Type: a/b; name=f\r\n\r\none\n.\n";
    let file = |rest: &[&str]| {
        let script = turns(&[&["220 mx\r\n", "DATA\r\n", "354 Go on\r\n", start], rest].concat());
        Session::cut_everywhere(SMTP, &script).texts(0, ToServer, Buffer::FILE_DATA)
    };
    assert_eq!(file(&["", "two\r\n.\r\n"]), ["one\n\ntwo"]);
    assert_eq!(file(&["250 Sent\r\n", "QUIT\r\n"]), ["one\n"]);

    let smuggled = "MAIL FROM:<eve>\r\nDATA\r\nContent-Type: a/b; name=g\r\n\r\nevil\r\n.\r\n";
    let session = Session::cut_everywhere(
        SMTP,
        &turns(&["", "DATA\r\n", "354 Go on\r\n", start, "", smuggled]),
    );
    session.expect(1, ToServer, &[(smtp::MAIL_FROM, "<eve>"), (Buffer::FILE_DATA, "evil")]);
    assert!(session.texts(0, ToServer, Buffer::FILE_DATA)[0].ends_with("evil"));
}

#[test]
fn the_reply_to_a_lost_command_does_not_refuse_the_mail() {
    let mut session = Session::tcp(SMTP);
    session.feed(ToClient, b"220 mx\r\n");
    session.gap(ToServer, 20);
    session.feed(ToServer, b"DATA\r\n");
    session.feed(ToClient, b"250 Ok\r\n354 Go on\r\n");
    session.feed(ToServer, b"Subject: hi\r\n\r\n.\r\n");
    session.close();
    assert_eq!(session.anomalies[&0], [""; 0]);
}

#[test]
fn the_servers_replies_make_up_for_lost_commands() {
    let mut session = Session::tcp(SMTP);
    session.feed(ToClient, b"220 mx\r\n");
    for subject in ["first", "second"] {
        session.gap(ToServer, 6);
        session.feed(ToClient, b"354 Go on\r\n");
        session.feed(ToServer, format!("Subject: {subject}\r\n\r\n").as_bytes());
        session.gap(ToServer, 100);
        session.feed(ToClient, b"250 Sent\r\n");
    }
    assert_eq!(session.described.len(), 2);
    session.expect(1, ToServer, &[(smtp::SUBJECT, "second")]);
}

#[test]
fn floods_of_commands_stay_within_the_limits() {
    for command in ["RCPT TO:<someone@example.org>\r\n", "BDAT 0 LAST\r\n", "NOOP\r\nRSET\r\n"] {
        let mut session = Session::tcp(SMTP);
        (0..200).for_each(|_| session.feed(ToServer, command.repeat(20).as_bytes()));
        assert!(session.peak_memory < 100_000, "{command}: {}", session.peak_memory);
        assert!(session.counters.app_limit_hits > 0 && session.parser.status() == Status::Parsing);
    }
}
