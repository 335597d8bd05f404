//! Long attachments and FTP transfers stay in the kernel, and hide nothing that is behind them.

use std::collections::BTreeMap;

use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};

const RULES: &str = r#"
    alert tcp any any -> any any (file.data; content:"evil"; sid:1;)
    alert tcp any any -> any any (file.name; content:"last.exe"; sid:2;)
    alert tcp any any -> any any (filesize:>50000; sid:3;)"#;

fn frames(port: u16, messages: &[(usize, &str)]) -> Vec<Vec<u8>> {
    let mut flow = Conversation::open(Packet { ports: (40_000, port), ..Packet::v4(TCP) });
    for &(side, message) in messages {
        for segments in message.as_bytes().chunks(2 * 1400) {
            segments.chunks(1400).for_each(|segment| flow.send(side, segment));
            flow.send(1 - side, &[]);
        }
    }
    flow.close()
}

#[track_caller]
fn check(frames: &[Vec<u8>], alerts: &[(u64, u64)]) {
    for mode in PREFILTER_MODES {
        let replayed = Replayed::frames(frames, RULES, mode);
        assert_eq!(replayed.by_sid(), BTreeMap::from_iter(alerts.iter().copied()), "{mode}");
        let inspected = replayed.count("inspected");
        let is_bypassed = inspected * 100 < frames.len() as u64 * 20;
        assert!(is_bypassed || mode == "--no-prefilter", "{mode}: {inspected} of {}", frames.len());
    }
}

/// A mail whose first attachment ends so many bytes in front of a segment's end.
fn mail(before_cut: usize, rest: &str) -> String {
    let mut mail = format!(
        "Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\nContent-Type: a/b; name=big\r\n\
         Content-Transfer-Encoding: base64\r\n\r\n{}",
        format!("{}\r\n", "QUJD".repeat(19)).repeat(120_000)
    );
    mail += &"A".repeat(2800 - mail.len() % 1400 - before_cut);
    mail + rest + "\r\n.\r\n"
}

const LAST: &str = "\r\n--b\r\nContent-Type: a/b; name=last.exe\r\n\r\nevil\r\n--b--";

#[test]
fn what_follows_a_long_attachment_is_seen_wherever_segments_end() {
    for before_cut in 0..=5 {
        let [first, second] = [mail(before_cut, ""), mail(before_cut, LAST)];
        let go_on = (SERVER, "354 Go on\r\n");
        let sent = [
            (SERVER, "220 mx\r\n"),
            (CLIENT, "DATA\r\n"),
            go_on,
            (CLIENT, &(first.clone() + "DATA\r\n")),
            (SERVER, "250 Sent\r\n"),
            go_on,
            (CLIENT, &second),
        ];
        check(&frames(25, &sent), &[(1, 1), (2, 1), (3, 2)]);
        let ok = (SERVER, "+OK\r\n");
        let fetched =
            [ok, (CLIENT, "RETR 1\r\nRETR 2\r\n"), ok, (SERVER, &first), ok, (SERVER, &second)];
        check(&frames(110, &fetched), &[(1, 1), (2, 1), (3, 2)]);
    }
}

#[test]
fn a_long_download_is_bypassed_behind_its_start() {
    let commands = [
        (SERVER, "220 Ready\r\n"),
        (CLIENT, "EPSV\r\n"),
        (SERVER, "229 Passive (|||5000|)\r\n"),
        (CLIENT, "RETR last.exe\r\n"),
    ];
    let file = format!("{}evil{}", "a".repeat(90_000), "b".repeat(10_000_000));
    let both = [frames(21, &commands), frames(5_000, &[(SERVER, &file)])];
    check(&both.concat(), &[(1, 1), (2, 1), (3, 1)]);
}
