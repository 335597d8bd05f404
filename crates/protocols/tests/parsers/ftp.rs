use sanitizer_protocols::Direction::{ToClient, ToServer};
use sanitizer_protocols::{Status, ftp};
use serde_json::json;

use crate::FTP;
use crate::session::{Script, Session};
use crate::smtp::turns;

pub fn ordinary() -> Script {
    turns(&[
        "220-Welcome\r\n230 is no end\r\n220 Ready\r\n",
        "user me\r\nEPRT |2|2001:db8::1|5000|\r\nPASV\r\nRETR a b.txt\r\n",
        "230 In\r\n200 Ok\r\n227 Passive (10,0,0,2,4,1).\r\n150 Here\r\n226 Done\r\n",
        "STOR c\r\nAUTH TLS\r\n",
        "425 No\r\n234 Go on\r\n",
    ])
}

#[test]
fn replies_are_paired_with_their_commands() {
    let session = Session::cut_everywhere(FTP, &ordinary());
    let record = |id: u64| &session.described[&id]["ftp"];
    assert_eq!(record(0)["reply"], json!(["220-Welcome", "230 is no end", "Ready"]));
    session.expect(1, ToServer, &[(ftp::COMMAND, "USER"), (ftp::COMMAND_DATA, "me")]);
    let port = |id| json!([record(id)["mode"], record(id)["dynamic_port"]]);
    assert_eq!([port(2), port(3)], [json!(["active", 5000]), json!(["passive", 1025])]);
    assert_eq!(session.texts(4, ToClient, ftp::COMPLETION_CODE), ["150", "226"]);
    assert_eq!(session.anomalies[&5], ["file_before_port"]);
    assert_eq!(session.parser.status(), Status::Switched);
}

#[test]
fn a_lost_reply_shifts_no_later_one() {
    let mut session = Session::tcp(FTP);
    session.feed(ToServer, b"PWD\r\n");
    session.gap(ToClient, 10);
    session.feed(ToServer, b"SYST\r\n");
    session.feed(ToClient, b"215 UNIX\r\n");
    assert_eq!(session.described[&0]["ftp"]["reply_received"], "no");
    session.expect(1, ToClient, &[(ftp::REPLY, "UNIX")]);
}

#[test]
fn floods_stay_within_the_limits() {
    let mut session = Session::tcp(FTP);
    (0..20).for_each(|_| session.feed(ToServer, &b"NOOP\r\n".repeat(100)));
    assert_eq!(session.anomalies[&0], ["too_many_transactions"]);
    (0..20).for_each(|_| session.feed(ToClient, &b"150 Wait\r\n211-More\r\n".repeat(500)));
    assert!(session.peak_memory < 300_000, "{}", session.peak_memory);
}
