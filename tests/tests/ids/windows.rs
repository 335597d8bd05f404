//! SMB, DCE/RPC and Kerberos: their keywords, what they drop inline, and what stays in the kernel.

use std::collections::BTreeMap;

use sanitizer_tests::conversation::Conversation;
use sanitizer_tests::packet::{Packet, TCP, UDP};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};
use sanitizer_tests::windows_messages::*;

use crate::equivalence::filler;

fn frames(port: u16, pairs: impl IntoIterator<Item = [Vec<u8>; 2]>) -> Vec<Vec<u8>> {
    let mut flow = Conversation::open(Packet { ports: (40_000, port), ..Packet::v4(TCP) });
    for (side, message) in pairs.into_iter().flat_map(|pair| pair.into_iter().enumerate()) {
        for segments in message.chunks(2 * 1400) {
            segments.chunks(1400).for_each(|segment| flow.send(side, segment));
            flow.send(1 - side, &[]);
        }
    }
    flow.close()
}

/// Each of the `matching` options alerts once and, inline, drops a packet. None of the `others` does.
#[track_caller]
fn check(frames: &[Vec<u8>], protocol: &str, matching: &[&str], others: &[&str]) {
    let rule = |action, sid, options| {
        format!("{action} {protocol} any any -> any any ({options} sid:{sid};)\n")
    };
    let all = (1..).zip(matching.iter().chain(others));
    let rules = String::from_iter(all.map(|(sid, options)| rule("alert", sid, options)));
    rules.lines().for_each(|rule| _ = sanitizer_signatures::parse(rule).unwrap());
    let expected = BTreeMap::from_iter((1..=matching.len() as u64).map(|sid| (sid, 1)));
    for mode in PREFILTER_MODES {
        let replayed = Replayed::frames(frames, &rules, &format!("--eve-types all {mode}"));
        assert_eq!(replayed.by_sid(), expected, "{mode:?}");
    }
    for options in matching {
        let replayed = Replayed::frames(frames, &rule("drop", 1, options), "--ids inline");
        assert_eq!(replayed.alerts[0]["alert"]["action"], "blocked", "{options}");
    }
}

#[test]
fn calls_are_matched_alike_over_tcp_and_in_any_pipe() {
    let interface = |rest| format!("flow:to_server; dcerpc.iface:{SVCCTL}{rest};");
    let matching = [
        &interface(",>1,any_frag"),
        "flow:to_server; dce_opnum:3,10-12; dce_stub_data; content:\"exe\";",
        "dcerpc.stub_data; content:\"cmd\"; byte_test:2,=,0x652e,0,relative,dce;",
        "flow:to_client; dcerpc.opnum:12; dcerpc.stub_data; content:\"done\";",
    ];
    let others =
        [&interface(",1"), "dcerpc.opnum:11,13-99;", &interface("").replace("1003", "1004")];
    let refused = [call(3, 3, 0, b"in a refused context"), answer(3, b"no")];
    let calls = [bind(), [call(3, 2, 1, b"cmd.exe"), answer(2, b"done")], refused];
    check(&frames(49_152, calls.clone()), "dcerpc", &matching, &others);
    for pipe in ["svcctl", "ntsvcs"] {
        let piped = calls.iter().flat_map(|[to, from]| [write(1, 0, to), read(1, 0, from)]);
        let pairs = [connect(r"\\a\IPC$"), create(pipe, 1)].into_iter().chain(piped);
        check(&frames(445, pairs), "dcerpc", &matching, &others);
    }
}

#[test]
fn a_call_over_udp_names_its_own_interface() {
    let uuid = &bind()[0][32..48];
    let fields: [(_, &[u8]); 5] =
        [(0, &[4, 0, 0, 0, 0x10]), (24, uuid), (60, &[2]), (68, &[12]), (74, &[4])];
    let payload = laid_out(80, &fields, b"evil");
    let frame = Packet { ports: (40_000, 135), payload, ..Packet::v4(UDP) }.frame();
    let matching = format!("dcerpc.iface:{SVCCTL},2; dcerpc.opnum:12; dce_stub_data; bsize:4;");
    check(&[frame], "dcerpc", &[&matching], &["dcerpc.opnum:0;"]);
}

#[test]
fn a_copy_that_is_picked_up_is_recognised_at_its_next_message() {
    let mut frames = frames(445, [write(1, 0, &[b'x'; 9_000]), write(2, 0, b"MZ evil")]);
    frames.drain(..5);
    check(&frames, "smb", &["file.data; content:\"MZ\";"], &[]);
}

#[test]
fn shares_and_files_are_matched() {
    let pairs = [connect(r"\\a\ADMIN$"), create("a.exe", 1), write(1, 0, b"MZ evil"), close(1)];
    let matching = [
        "smb.share; content:\"ADMIN$\"; endswith;",
        "file.data; content:\"MZ\"; startswith; fileext:\"exe\";",
        "filesize:7;",
    ];
    let others = ["smb.named_pipe; content:\"$\";", "smb.version:1;", "filesize:<7;"];
    check(&frames(445, pairs), "smb", &matching, &others);
}

#[test]
fn tickets_are_matched() {
    let matching = [
        "krb5_msg_type:12;",
        "krb5.ticket_encryption:weak; krb5.sname; content:\"cifs\";",
        "krb5.ticket_encryption:-128, rc4-hmac; krb5.cname; content:\"eve\";",
    ];
    let others =
        ["krb5.ticket_encryption:!weak;", "krb5.ticket_encryption:18;", "krb5_err_code:0;"];
    check(&frames(88, [ticket_exchange("eve").map(|it| framed(&it))]), "krb5", &matching, &others);
}

#[test]
fn a_copy_stays_in_the_kernel_and_hides_nothing() {
    const RULES: &str = r#"
        alert smb any any -> any any (file.data; content:"MZ"; startswith; sid:1;)
        alert smb any any -> any any (content:"deep inside"; sid:2;)
        alert smb any any -> any any (filesize:28000013; sid:3;)
        alert smb any any -> any any (filename:"next"; sid:4;)
        alert tcp any any -> any any (content:"|fe|SMB"; offset:4; depth:4; content:"|63 00|"; distance:8; within:2; content:"never"; sid:5;)
        alert tcp any any -> any any (content:"|fe|SMB"; offset:4; depth:4; content:"|63 00|"; distance:8; within:2; pcre:"/never/"; sid:6;)"#;
    const PIECE: usize = 1 << 20;
    let mut random = Random::new(1);
    let [lead, trail] = [26_000_000, 2_000_000].map(|length| filler(&mut random, length));
    let data = [b"MZ", &lead[..], b"deep inside", &trail].concat();
    for copy in [read, write] {
        let pieces = (0..).zip(data.chunks(PIECE)).map(|(place, it)| copy(1, place * PIECE, it));
        let pairs = [connect(r"\\a\b"), create("big", 1)].into_iter().chain(pieces);
        let frames = frames(445, pairs.chain([close(1), create("next", 2), copy(2, 0, b"small")]));
        for mode in PREFILTER_MODES {
            let replayed = Replayed::frames(&frames, RULES, mode);
            assert_eq!(replayed.by_sid(), (1..=4).map(|sid| (sid, 1)).collect(), "{mode:?}");
            let share = 100 * replayed.count("inspected") / replayed.count("packets");
            assert!(!mode.is_empty() || share < 5, "{}", replayed.summary);
        }
    }
}
