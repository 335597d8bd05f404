//! Files in mail, and in the flows that FTP and TFTP announce.

use sanitizer_ids::{Engine, EngineGroup, Settings};
use serde_json::{Value, json};

use crate::rig::*;

const RULES: &str = r#"
    drop ip any any -> any any (file.name; content:"a.exe"; file.data; content:"evil"; sid:1;)
    alert ftp any any -> any any (filesize:7; sid:2;)
    alert http any any -> any any (http.uri; content:"/page"; sid:3;)"#;

const PASSIVE: [&[u8]; 2] = [b"PASV\r\n", b"227 Passive (192,0,2,1,4,1)\r\n"];

fn passive() -> Talk {
    Talk::between("10.0.0.1:40001", "192.0.2.1:1025")
}

fn control(rig: &mut Rig, messages: &[&[u8]]) -> Talk {
    rig.converse(&[&[&b"USER me\r\n"[..], b"230 In\r\n"], messages].concat())
}

fn carry(rig: &mut Rig, talk: Talk, side: usize, data: &[u8]) {
    let mut talk = rig.connect(talk);
    rig.send(&talk.data(side, data));
    [side, 1 - side].into_iter().for_each(|it| _ = rig.send(&talk.next(it, FIN | ACK, b"")));
}

fn record<'a>(rig: &'a Rig, kind: &str) -> &'a Value {
    rig.records.iter().find(|it| it["event_type"] == kind).unwrap()
}

#[test]
fn a_data_connection_is_known_to_another_worker() {
    let active = || Talk::between("192.0.2.1:20", "10.0.0.1:1025");
    let port: [&[u8]; 2] = [b"PORT 10,0,0,1,4,1\r\n", b"200 Ok\r\n"];
    for (setup, command, talk, side) in [
        (PASSIVE, "RETR", passive(), SERVER),
        (PASSIVE, "STOR", passive(), CLIENT),
        (port, "RETR", active(), CLIENT),
        (port, "APPE", active(), SERVER),
    ] {
        let group = EngineGroup::default();
        let worker = || Rig::of(Engine::new(detector(RULES), group.clone(), Settings::default()));
        let [mut first, mut second] = [worker(), worker()].map(|it| it.recording("all"));
        control(&mut first, &[setup[0], setup[1], format!("{command} a.exe\r\n").as_bytes()]);
        carry(&mut second, talk, side, b"an evil");
        assert_eq!(second.finish(), [1, 2], "{command}");
        let data = record(&second, "ftp_data");
        assert_eq!(data["ftp_data"], json!({"command": command, "filename": "a.exe"}));
        assert_eq!(data["parent_id"], record(&first, "ftp")["flow_id"]);
        assert_eq!(record(&second, "fileinfo")["fileinfo"]["state"], "CLOSED");
    }
}

#[test]
fn an_upload_that_precedes_its_command_is_seen() {
    let mut rig = Rig::new(RULES);
    let (mut commands, mut data) = (control(&mut rig, &PASSIVE), rig.connect(passive()));
    rig.send(&data.data(CLIENT, b"an evil"));
    rig.send(&commands.data(CLIENT, b"STOR a.exe\r\n"));
    rig.send(&data.next(CLIENT, FIN | ACK, b""));
    assert_eq!(rig.finish(), [1, 2]);
}

#[test]
fn an_announcement_takes_no_other_protocols_flow_and_does_not_last() {
    let mut rig = Rig::new(RULES);
    control(&mut rig, &PASSIVE);
    carry(&mut rig, passive(), CLIENT, b"GET /page HTTP/1.1\r\n\r\n");
    rig.wait(301);
    carry(&mut rig, Talk::between("10.0.0.1:40002", "192.0.2.1:1025"), CLIENT, b"an evil");
    assert_eq!(rig.finish(), [3]);
}

#[test]
fn tftp_gives_its_blocks_once_and_in_order() {
    let block = |number: u8, data: &[u8]| [&[0, 3, 0, number], data].concat();
    for (opcode, sender, port) in [(1, SERVER, 5_000), (2, CLIENT, 5_000), (1, SERVER, 69)] {
        let mut rig = Rig::new(RULES).recording("fileinfo");
        let talk = |port| Talk::between("10.0.0.1:40000", &format!("192.0.2.1:{port}"));
        rig.send(&talk(69).udp(CLIENT, &[&[0, opcode], &b"a.exe\0octet\0"[..]].concat()));
        rig.send(&talk(port).udp(SERVER, b"\0\x06blksize\x008\0"));
        for (number, data) in [(1, "hello ev"), (1, "hello ev"), (3, "ahead"), (2, "il")] {
            rig.send(&talk(port).udp(sender, &block(number, data.as_bytes())));
        }
        assert_eq!(rig.finish(), [1]);
        let file = &record(&rig, "fileinfo")["fileinfo"];
        assert_eq!(json!([file["size"], file["state"]]), json!([10, "CLOSED"]));
    }
}

#[test]
fn inline_the_packet_with_the_match_is_dropped() {
    let mail =
        b"Content-Type: a/b; name=a.exe\r\nContent-Transfer-Encoding: base64\r\n\r\nZXZpbA==\r\n";
    let check = |last: &dyn Fn(&mut Rig) -> Vec<u8>| {
        let mut rig = Rig::inline(RULES);
        let frame = last(&mut rig);
        assert!(rig.send(&frame).drop);
        assert_eq!(rig.alerts[0]["alert"]["action"], "blocked");
    };
    check(&|rig| rig.converse(&[b"HELO a\r\nDATA\r\n", b"250 a\r\n354 b\r\n"]).data(CLIENT, mail));
    check(&|rig| rig.converse(&[b"", b"+OK Hi\r\n", b"RETR 1\r\n", b"+OK\r\n"]).data(SERVER, mail));
    check(&|rig| {
        control(rig, &[PASSIVE[0], PASSIVE[1], b"RETR a.exe\r\n"]);
        rig.connect(passive()).data(SERVER, b"evil")
    });
    check(&|rig| {
        rig.send(
            &Talk::between("10.0.0.1:40001", "192.0.2.1:69").udp(CLIENT, b"\0\x01a.exe\0octet\0"),
        );
        passive().udp(SERVER, b"\0\x03\0\x01evil")
    });
}

#[test]
fn a_transfer_keeps_its_name_whatever_else_the_control_connection_says() {
    for messages in [
        &[&b"\r\nSTOR a.exe\r\n"[..], b"500 What?\r\n150 Go on\r\n"][..],
        &[b"STOR a.exe\r\n", b"150 Go on\r\n426 Lost\r\n"],
        &[b"PORT 10,9,9,9,4,1\r\n", b"500 No\r\n", b"STOR a.exe\r\n"],
        &[b"PORT 10,9,9,9,4,1\r\nSTOR a.exe\r\n", b"500 No\r\n"],
    ] {
        let mut rig = Rig::new(RULES);
        control(&mut rig, &[&PASSIVE, messages].concat());
        carry(&mut rig, passive(), CLIENT, b"an evil");
        assert_eq!(rig.finish(), [1, 2], "{messages:?}");
    }
}

#[test]
fn a_transfer_is_seen_under_the_name_that_the_server_takes_however_late() {
    let mut rig = Rig::new(RULES);
    let mut commands = control(&mut rig, &PASSIVE);
    rig.wait(400);
    rig.send(&commands.data(CLIENT, b"STOR /no/a.txt\r\nSTOR a.exe\r\n"));
    let mut data = rig.connect(passive());
    rig.send(&data.data(CLIENT, b"a"));
    rig.send(&commands.data(SERVER, b"553 No\r\n150 Go on\r\n"));
    rig.send(&data.next(CLIENT, FIN | ACK, b"n evil"));
    assert_eq!(rig.finish(), [1, 2]);
}

#[test]
fn tftp_believes_a_gap_only_if_both_ends_are_past_it() {
    let (block, acknowledge) = (
        |number: u8, data: &[u8]| (SERVER, [&[0, 3, 0, number], data].concat()),
        |number| (CLIENT, vec![0, 4, 0, number]),
    );
    for datagrams in [
        vec![acknowledge(200), block(1, b"evil")],
        vec![block(1, &[0; 512]), block(3, b"evil"), acknowledge(3)],
    ] {
        let mut rig = Rig::new(RULES);
        // The second file travels between the same ports as the first.
        for _ in 0..2 {
            rig.send(
                &Talk::between("10.0.0.1:40001", "192.0.2.1:69")
                    .udp(CLIENT, b"\0\x01a.exe\0octet\0"),
            );
            rig.send(&passive().udp(SERVER, b"\0\x06tsize\x004\0"));
            datagrams.iter().for_each(|(side, bytes)| _ = rig.send(&passive().udp(*side, bytes)));
        }
        assert_eq!(rig.finish(), [1, 1]);
    }
}

#[test]
fn the_name_the_size_and_the_contents_must_be_those_of_one_file() {
    let rules = rules(&[
        r#"fileext:"exe"; file.data; content:"evil";"#,
        r#"fileext:"exe"; filesize:>5;"#,
        r#"fileext:"txt"; filesize:>5; file.data; content:"evil";"#,
        r#"fileext:"scr"; file.data; content:"evil";"#,
    ]);
    let mail = "Content-Type: multipart/mixed; boundary=b\r\n\r\n\
        --b\r\nContent-Type: a/b; name=a.exe\r\n\r\ngood\r\n\
        --b\r\nContent-Type: a/b; name=b.txt\r\nContent-Disposition: inline; filename=b.scr\r\n\r\n\
        an evil one\r\n--b--\r\n.\r\n";
    let mut rig = Rig::new(&rules);
    rig.converse(&[b"HELO a\r\nDATA\r\n", b"250 a\r\n354 b\r\n", mail.as_bytes()]);
    assert_eq!(rig.finish(), [3, 4]);
}

#[test]
fn a_file_is_searched_and_dropped_up_to_its_first_megabyte() {
    for (lead, is_found) in [(1_000_000, true), (1_100_000, false)] {
        let mut rig = Rig::inline(RULES);
        control(&mut rig, &[PASSIVE[0], PASSIVE[1], b"RETR a.exe\r\n"]);
        let mut data = rig.connect(passive());
        (0..lead / 1_000).for_each(|_| _ = rig.send(&data.data(SERVER, &[b'x'; 1_000])));
        assert_eq!(rig.send(&data.data(SERVER, b"evil")).drop, is_found);
    }
}
