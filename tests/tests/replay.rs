//! `sanitizerd replay`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use sanitizer_tests::conversation::{Conversation, capture};
use sanitizer_tests::data::{self, frames, in_repository};
use sanitizer_tests::packet::{Packet, RST, SYN, TCP, UDP};
use sanitizer_tests::program::{Finished, built, run};
use serde_json::json;
use tempfile::TempDir;

struct Desk(TempDir);

impl Desk {
    fn with_policy(members: &str) -> Self {
        let desk = Self(TempDir::new().unwrap());
        fs::write(
            desk.path("policy.json"),
            sanitizer_policy::json::write_policy(&sanitizer_tests::kernel::policy(members)),
        )
        .unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn replay(&self, capture: &Path, more: &str) -> Finished {
        let mut command = Command::new(built("sanitizerd"));
        command.current_dir(self.0.path()).arg("replay").arg(capture).args([
            "--policy",
            "policy.json",
            "--json",
        ]);
        run(command.args(more.split_whitespace()))
    }

    fn replay_bytes(&self, capture: &[u8], more: &str) -> Finished {
        fs::write(self.path("in"), capture).unwrap();
        self.replay(&self.path("in"), more)
    }
}

/// A pcap file in nanoseconds, of packets with their lengths on the wire.
fn pcap(link_type: u32, packets: &[(&[u8], usize)]) -> Vec<u8> {
    let mut file =
        [0xa1b2_3c4d, 4 << 16 | 2, 0, 0, 262_144, link_type].map(u32::to_le_bytes).concat();
    for (bytes, length) in packets {
        file.extend(
            [1_700_000_000, 123_456_789, bytes.len() as u32, *length as u32]
                .map(u32::to_le_bytes)
                .concat(),
        );
        file.extend(*bytes);
    }
    file
}

fn whole(link_type: u32, packet: &[u8]) -> Vec<u8> {
    pcap(link_type, &[(packet, packet.len())])
}

#[test]
fn the_reference_capture_gives_the_expected_frames() {
    let desk = Desk::with_policy("");
    fs::copy(in_repository("tests/reference/policy.json"), desk.path("policy.json")).unwrap();
    let summary =
        desk.replay(&in_repository("tests/reference/input.pcap"), "--output out.pcap").json();

    assert_eq!(
        frames(&desk.path("out.pcap")),
        frames(&in_repository("tests/reference/expected.pcap"))
    );
    let counts =
        ["packets", "passed", "dropped", "modified", "inspected"].map(|key| summary[key].as_u64());
    assert_eq!(counts, [19, 17, 2, 13, 0].map(Some));
    assert_eq!(summary["drops"], json!({"invalid_tcp_flags": 1, "rule": 1}));
    assert_eq!((&summary["rules"]["dns"], &summary["rules"]["ntp"]), (&json!(2), &json!(1)));
}

#[test]
fn ordinary_captures_pass_unchanged_under_an_empty_policy() {
    let desk = Desk::with_policy("");
    for capture in data::captures() {
        for output in ["out.pcap", "out.pcapng"] {
            let summary = desk.replay(&capture, &format!("--output {output}")).json();
            assert_eq!(
                (&summary["drops"], &summary["modified"]),
                (&json!({}), &json!(0)),
                "{}",
                capture.display()
            );
            assert!(frames(&desk.path(output)) == frames(&capture), "{}", capture.display());
        }
    }
}

#[test]
fn the_safe_profile_drops_nothing_in_the_public_captures() {
    let desk = Desk::with_policy(r#""scrub": {"profile": "safe"}"#);
    for capture in data::captures() {
        assert_eq!(desk.replay(&capture, "").json()["drops"], json!({}), "{}", capture.display());
    }
}

#[test]
fn connections_are_tracked_both_ways_and_an_audit_is_summed_up() {
    let desk = Desk::with_policy(
        r#""audit": true, "default_action": "drop", "rules": [{"state": "established", "action": "pass"}]"#,
    );
    let mut frames = Conversation::open(Packet::v4(TCP)).close();
    frames.insert(3, Packet { flags: RST, sequence: 1 << 30, ..Packet::v4(TCP) }.frame());
    let summary = desk.replay_bytes(&capture(&frames), "--local 192.0.2.1").json();
    assert_eq!(summary["states"], json!({"established": 2}));

    let summary = desk.replay_bytes(&capture(&frames), "").json();
    assert_eq!(summary["states"], json!({"new": 1, "established": 5, "invalid": 1}));
    assert_eq!((&summary["dropped"], &summary["audit"]["dropped"]), (&json!(0), &json!(2)));
}

#[test]
fn every_link_type_is_rewritten_and_keeps_its_header_and_time() {
    let desk = Desk::with_policy(r#""scrub": {"normalize": ["strip_syn_data"]}"#);
    for (base, ethertype, family) in
        [(Packet::v4(TCP), [8, 0], 2), (Packet::v6(TCP), [0x86, 0xdd], 30)]
    {
        let stripped = Packet { flags: SYN, ..base };
        let syn = Packet { payload: vec![7; 100], ..stripped.clone() };
        let links = [
            (1, syn.frame()[..14].to_vec()),
            (101, vec![]),
            (113, [&[9; 14][..], &ethertype].concat()),
            (276, [&ethertype[..], &[9; 18]].concat()),
            (0, vec![family, 0, 0, 0]),
            (108, vec![0, 0, 0, family]),
            (9, vec![0xff, 3, 0, if family == 2 { 0x21 } else { 0x57 }]),
            (117, vec![4, family, 9, 9]),
        ];
        for (link_type, header) in links {
            let capture =
                |packet: &Packet| whole(link_type, &[&header, &packet.frame()[14..]].concat());
            desk.replay_bytes(&capture(&syn), "--output out.pcap").ok();
            assert_eq!(
                fs::read(desk.path("out.pcap")).unwrap(),
                capture(&stripped),
                "link type {link_type}"
            );
        }
    }
}

#[test]
fn a_cut_off_capture_fails_after_its_whole_packets() {
    let (desk, frame) = (Desk::with_policy(""), Packet::v4(UDP).frame());
    let capture = pcap(1, &[(&frame[..], frame.len()); 3]);
    for missing in [1, frame.len(), frame.len() + 9] {
        let finished = desk.replay_bytes(&capture[..capture.len() - missing], "--output out.pcap");
        finished.fails_with("cut off after packet 2");
        assert!(finished.stdout.contains(r#""packets": 2"#));
        assert_eq!(frames(&desk.path("out.pcap")), [frame.clone(), frame.clone()]);
    }
}

#[test]
fn an_nflog_packet_that_is_rewritten_states_its_new_length() {
    let desk = Desk::with_policy(r#""scrub": {"normalize": ["strip_syn_data"]}"#);
    let capture = |payload: &[u8]| {
        let frame = Packet { flags: SYN, payload: payload.into(), ..Packet::v4(TCP) }.frame();
        let mut packet = [&[2, 0, 0, 0, frame.len() as u8 - 10, 0, 9, 0], &frame[14..]].concat();
        packet.resize(packet.len().next_multiple_of(4), 0);
        whole(239, &[&packet[..], b"\x08\0\x02\0mark"].concat())
    };
    desk.replay_bytes(&capture(b"early"), "--output out.pcap").ok();
    assert_eq!(fs::read(desk.path("out.pcap")).unwrap(), capture(b""));
}

#[test]
fn a_gzipped_capture_with_a_fault_fails_after_its_whole_packets() {
    let (desk, frame) = (Desk::with_policy(""), Packet::v4(UDP).frame());
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(&pcap(1, &[(&frame[..], frame.len()); 3])).unwrap();
    let mut packed = encoder.finish().unwrap();
    let end = packed.len();
    desk.replay_bytes(&packed[..12], "").fails_with("cut off inside its header");
    desk.replay_bytes(&packed[..end - 20], "").fails_with("cut off after packet 2");
    desk.replay_bytes(&packed[..end - 2], "").fails_with("cut off after packet 3");
    packed[end - 5] ^= 1;
    desk.replay_bytes(&packed, "").fails_with("gzip data is damaged");
}

#[test]
fn signatures_that_cannot_do_their_job_are_warned_of() {
    let desk = Desk::with_policy("");
    let rules = r#"drop tcp any any -> any 143 (file.data; content:"a"; sid:1;)
        suppress gen_id 1, sig_id 1, track by_src, ip nowhere"#;
    fs::write(desk.path("test.rules"), rules).unwrap();
    let causes =
        ["only alerts", "HOME_NET holds none", "not seen in IMAP", "suppress line is refused"];
    for (flags, expected) in [
        ("--var HOME_NET=10.0.0.0/8", [true; 4]),
        ("--var HOME_NET=192.0.2.2 --ids inline", [false, false, true, true]),
    ] {
        let flags = format!("--signatures test.rules --local 192.0.2.0/24 {flags}");
        let stderr = desk.replay_bytes(&pcap(1, &[]), &flags).stderr;
        assert_eq!(causes.map(|cause| stderr.contains(cause)), expected, "{stderr}");
    }
}

#[test]
fn what_is_not_a_usable_capture_is_named() {
    let (desk, frame) = (Desk::with_policy(""), Packet::v4(UDP).frame());
    desk.replay_bytes(b"", "").fails_with("the file is empty");
    desk.replay_bytes(&whole(1, &frame)[..10], "").fails_with("cut off inside its header");
    desk.replay_bytes(&[b'x'; 100], "").fails_with("neither pcap nor pcapng");
    desk.replay_bytes(&whole(105, &frame), "").fails_with("its link type is 105");
    desk.replay_bytes(&whole(1, &frame), "--output in").fails_with("would overwrite the capture");
    assert_eq!(frames(&desk.path("in")), [frame]);
}

#[test]
fn a_capture_cannot_make_its_reader_grow() {
    let (desk, frame) = (Desk::with_policy(""), Packet::v4(UDP).frame());
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let giant = [whole(1, &frame), words(&[0, 0, u32::MAX, u32::MAX]), vec![0; 17 << 20]].concat();
    desk.replay_bytes(&giant, "")
        .fails_with("after packet 1, where a record is longer than the limit");

    let section = words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, u32::MAX, u32::MAX, 28]);
    let crowded = [section, words(&[1, 20, 1, 0, 20]).repeat(65_537)].concat();
    desk.replay_bytes(&crowded, "").fails_with("more interfaces than the limit of 65536");
}

#[test]
fn packets_cut_by_the_snap_length_are_not_taken_for_malformed() {
    let (desk, frame) =
        (Desk::with_policy(""), Packet { payload: vec![1; 900], ..Packet::v4(TCP) }.frame());
    let capture = pcap(1, &[(&frame[..96], frame.len())]);
    let finished = desk.replay_bytes(&capture, "--output out.pcap");
    assert!(finished.stderr.contains("1 packets are cut short"), "{finished:?}");
    assert_eq!(fs::read(desk.path("out.pcap")).unwrap(), capture);
}

#[test]
fn the_interface_and_the_hosts_addresses_can_be_given() {
    let desk =
        Desk::with_policy(r#""rules": [{"interface": "wan", "dst": "@self", "action": "drop"}]"#);
    let capture = whole(1, &Packet::v4(UDP).frame());
    for (flags, dropped) in [
        ("--interface-name wan --local 192.0.2.2", 1),
        ("--interface-name lan --local 192.0.2.2", 0),
        ("--interface-name wan", 0),
        ("--interface-name wan --local 192.0.2.0/24", 0),
    ] {
        assert_eq!(desk.replay_bytes(&capture, flags).json()["dropped"], dropped, "{flags}");
    }
}

#[test]
fn alerts_ban_on_the_captures_clock() {
    let desk = Desk::with_policy(
        r#""sets": {"banned": {}}, "rules": [{"src": "@banned", "action": "drop"}],
        "alert_bans": [{"sids": [7], "set": "banned", "seconds": 60, "even_if_forged": true}]"#,
    );
    let signature = r#"alert ip any any -> any any (content:"evil payload"; sid:7;)"#;
    fs::write(desk.path("test.rules"), signature).unwrap();
    let (plain, mut file) = (Packet::v4(UDP).frame(), pcap(1, &[]));
    let evil = Packet { payload: b"evil payload".into(), ..Packet::v4(UDP) }.frame();
    for (seconds, frame) in [(0, &plain), (1, &evil), (2, &plain), (60, &plain), (61, &plain)] {
        let length = frame.len() as u32;
        file.extend([1_700_000_000 + seconds, 0, length, length].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    let summary = desk.replay_bytes(&file, "--signatures test.rules").json();
    assert_eq!((&summary["passed"], &summary["drops"]), (&json!(3), &json!({"rule": 2})));
}
