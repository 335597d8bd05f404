//! However a request is cut up, it alerts as the whole one does.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::rig::*;

const REQUEST: &[u8] =
    b"POST /admin/../cgi-bin/%72un.sh?cmd=id HTTP/1.1\r\nHost: victim.example\r\n\
    User-Agent: Evil Scanner\r\nContent-Length: 27\r\n\r\nsecret=root&secret=\x00\x04abcdOK";

const MATCHING: [&str; 11] = [
    r#"content:"Evil Scanner";"#,
    r#"content:"secret=";"#,
    r#"content:"POST /admin"; depth:11; content:"root"; distance:0;"#,
    r#"content:"cmd="; content:"EVIL SCANNER"; nocase; fast_pattern; content:"&secret"; distance:0;"#,
    r#"content:"&secret="; byte_jump:2,0,relative; content:"OK"; within:2; endswith;"#,
    r#"content:"Host:"; content:!"Referer";"#,
    r#"pcre:"/cmd=\w+ HTTP/";"#,
    r#"http.uri; content:"/cgi-bin/run.sh"; startswith;"#,
    r#"http.method; content:"POST"; http.request_body; content:"=root"; http.host; content:"victim";"#,
    r#"content:"%72un"; fast_pattern; content:"abcd"; http_client_body;"#,
    r#"http.user_agent; content:"Scanner"; pkt_data; content:"abcdOK";"#,
];

/// Each of these would match some beginning of the request.
const NOT_MATCHING: [&str; 4] = [
    r#"content:"Host:"; content:!"User-Agent";"#,
    r#"content:"root"; endswith;"#,
    r#"content:"cmd="; pcre:"/^i$/R";"#,
    r#"http.uri; content:"run.sh"; endswith;"#,
];

fn check(seeds: u64, frames: impl Fn(&Talk, &mut ChaCha8Rng) -> Vec<Vec<u8>>) {
    let rules = rules(&[&MATCHING[..], &NOT_MATCHING].concat()).replace("alert ip", "alert tcp");
    let mut rig = Rig::new(&rules);
    for seed in 0..seeds {
        let talk = rig.connect(if seed % 2 == 0 { Talk::new() } else { Talk::v6() });
        for frame in frames(&talk, &mut ChaCha8Rng::seed_from_u64(seed)) {
            rig.send(&frame);
        }
        assert_eq!(rig.sids(), Vec::from_iter(1..=MATCHING.len() as u64), "seed {seed}");
        assert_eq!(rig.finish(), NONE, "seed {seed}");
    }
}

/// Ranges that cover `length` bytes in units, each reaching up to `overlap` units into the next.
fn pieces(
    length: usize,
    unit: usize,
    overlap: usize,
    random: &mut ChaCha8Rng,
) -> Vec<std::ops::Range<usize>> {
    let (longest, mut start, mut pieces) = (random.random_range(1..=12), 0, Vec::new());
    while start < length {
        let end = start + unit * random.random_range(1..=longest);
        pieces.push(start..length.min(end + unit * random.random_range(0..=overlap)));
        start = end;
    }
    pieces
}

fn segments(talk: &Talk, pieces: Vec<std::ops::Range<usize>>) -> Vec<Vec<u8>> {
    pieces.into_iter().map(|it| talk.at(CLIENT, it.start as i32, ACK, &REQUEST[it])).collect()
}

#[test]
fn whole() {
    check(2, |talk, _| vec![talk.at(CLIENT, 0, ACK, REQUEST)]);
}

#[test]
fn in_two_at_every_place() {
    for cut in 1..REQUEST.len() {
        check(1, |talk, _| segments(talk, vec![0..cut, cut..REQUEST.len()]));
    }
}

#[test]
fn in_tiny_segments() {
    check(60, |talk, random| segments(talk, pieces(REQUEST.len(), 1, 0, random)));
}

#[test]
fn in_segments_that_are_reordered_repeated_and_overlap() {
    check(300, |talk, random| {
        let mut frames = segments(talk, pieces(REQUEST.len(), 1, 9, random));
        frames.extend_from_within(..random.random_range(0..frames.len()));
        frames.shuffle(random);
        frames
    });
}

#[test]
fn in_fragments_that_are_reordered_and_overlap() {
    check(200, |talk, random| {
        let (whole, id) = (talk.at(CLIENT, 0, ACK, REQUEST), random.random());
        let mut pieces = pieces(fragmentable(&whole), 8, 2, random);
        pieces.shuffle(random);
        pieces.into_iter().map(|piece| fragment(&whole, id, piece)).collect()
    });
}

#[test]
fn of_overlapping_fragments_the_one_that_starts_first_wins() {
    let talk = Talk::new();
    let (good, evil) = (
        talk.udp(CLIENT, b"--------goodgood--------"),
        talk.udp(CLIENT, b"--------evilevil--------"),
    );
    let rules = rules(&[r#"content:"goodgood";"#, r#"content:"evilevil";"#]);
    for (pieces, sid) in [
        ([(&good, 16..24), (&evil, 16..32), (&good, 0..16)], 1),
        ([(&good, 16..24), (&evil, 8..32), (&good, 0..8)], 2),
    ] {
        let mut rig = Rig::inline(&rules);
        let drops = pieces.map(|(frame, range)| rig.send(&fragment(frame, 1, range)).drop);
        assert_eq!(rig.finish(), [sid]);
        assert_eq!(drops, [false, false, true], "inline, the contradiction is not let through");
    }
}

#[test]
fn a_tunnel_may_begin_in_the_segment_that_grants_it() {
    let rules = r#"alert ssh any any -> any any (ssh.software; content:"evil"; sid:1;)
        alert ssh any any -> any any (content:"evil"; sid:2;)
        alert ssh any any -> any any (content:"SSH-2.0-e"; depth:9; sid:3;)
        alert tcp any any -> any any (content:"evil"; sid:4;)"#;
    let answer = [&b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-evil\r\n\0\0\x20\0"[..], &[1; 5000]].concat();
    for (cut, is_inline) in (1..33).flat_map(|cut| [(cut, false), (cut, true)]) {
        let mut rig = if is_inline { Rig::inline(rules) } else { Rig::new(rules) };
        let mut talk = rig.connect(Talk::new());
        rig.send(&talk.data(CLIENT, b"CONNECT host:22 HTTP/1.1\r\n\r\n"));
        for piece in [&answer[..cut], &answer[cut..]] {
            rig.send(&talk.data(SERVER, piece));
        }
        rig.send(&talk.data(CLIENT, b"SSH-2.0-good\r\n"));
        assert_eq!(rig.finish(), [1, 2, 3, 4], "{cut} {is_inline}");
    }
}

#[test]
fn a_match_that_waits_is_decided_when_the_protocol_changes() {
    let rule = r#"alert tcp any any -> any any (content:"220 Go"; content:!"never"; sid:1;)"#;
    for rest in ["", "\x16\x03\x03"] {
        let mut rig = Rig::new(rule);
        let mut talk = rig.connect(Talk::new());
        let consent = format!("220 Go on\r\n{rest}");
        let lines = ["220 mx\r\n", "EHLO a\r\n", "250 STARTTLS\r\n", "STARTTLS\r\n", &consent];
        for (side, line) in [SERVER, CLIENT].into_iter().cycle().zip(lines) {
            rig.send(&talk.data(side, line.as_bytes()));
        }
        assert_eq!(rig.finish(), [1], "{rest:?}");
    }
}

#[test]
fn blank_lines_hide_no_request_however_they_are_cut() {
    let request = "\r\n".repeat(500) + "GET /evil HTTP/1.1\r\n\r\n";
    for length in [1, 70, 600] {
        let mut rig =
            Rig::inline(r#"drop http any any -> any any (http.uri; content:"/evil"; sid:1;)"#);
        let mut talk = rig.connect(Talk::new());
        let mut pieces = request.as_bytes().chunks(length);
        assert!(pieces.any(|piece| rig.send(&talk.data(CLIENT, piece)).drop), "{length}");
    }
}
