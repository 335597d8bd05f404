//! Random signatures of every shape, in conversations that match them or nearly do.

use std::fmt::Write;

use rand::RngExt;
use rand::seq::SliceRandom;
use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER, pause};
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::random::Random;

use super::{compare, filler, in_turn, seeds, send_in_pieces};

const RULES: u16 = 240;
/// So many rules share a port and a flow bit.
const FAMILY: u16 = 4;
const FLOWS_PER_RULE: usize = 3;
const HANDSHAKE: usize = 3;
const GAPS: [usize; 14] = [0, 0, 1, 7, 60, 70, 700, 1500, 2600, 3500, 4100, 6500, 20_000, 64_000];

/// A part of a message.
#[derive(Clone)]
enum Part {
    /// After exactly this much filler, or else after any.
    Text { gap: Option<usize>, bytes: Vec<u8> },
    /// It may be anywhere, and mostly is nowhere.
    Forbidden(Vec<u8>),
}

#[derive(Default)]
struct Rule {
    options: String,
    parts: Vec<Part>,
    side: usize,
    ends_message: bool,
}

fn word(random: &mut Random) -> Vec<u8> {
    let length = random.pick(&[1, 2, 3, 4, 5, 6, 9, 16, 17, 24, 80]);
    (0..length).map(|_| random.0.random_range(b'a'..=b'z')).collect()
}

impl Rule {
    fn random(random: &mut Random) -> Self {
        let mut rule = Self { side: random.below(2), ..Self::default() };
        let (steps, marked) = (1 + random.below(4), random.below(6));
        for step in 0..steps {
            let is_plain = rule.add_step(random, step == 0);
            if is_plain && step == marked {
                rule.options += "fast_pattern; ";
            }
        }
        rule.ends_message = random.one_in(8);
        if rule.ends_message {
            rule.options += random.pick(&["isdataat:!1,relative; ", r#"pcre:"/^$/R"; "#]);
        }
        rule.options += random.pick(
            &[
                &["flowbits:set,FAMILY; ", "flowbits:isset,FAMILY; ", "flowbits:isnotset,FAMILY; "]
                    [..],
                &["flowbits:unset,FAMILY; ", "stream_size:either,>,12000; ", "isdataat:!3000; "],
                &["app-layer-protocol:!http; ", "app-layer-protocol:failed; "],
                &["threshold:type both,track by_src,count 2,seconds 10; "],
                &[""; 8],
            ]
            .concat(),
        );
        rule
    }

    /// Returns whether it has ended in a content that must be there.
    fn add_step(&mut self, random: &mut Random, is_first: bool) -> bool {
        let (bytes, slack, gap) =
            (word(random), random.pick(&[0, 0, 3, 40]), random.pick(&GAPS[..12]));
        let (text, length) = (String::from_utf8(bytes.clone()).unwrap(), bytes.len());
        let content = format!("content:\"{text}\"; {}", random.pick(&["", "nocase; "]));
        let text_after = |gap| Part::Text { gap, bytes: bytes.clone() };
        let near = Some(gap + random.below(slack + 1));
        let (options, part) = match (random.below(if is_first { 7 } else { 13 }), is_first) {
            (0 | 1, true) => {
                (format!("{content}offset:{gap}; depth:{}; ", length + slack), text_after(near))
            }
            (2, true) => (format!("{content}depth:{}; ", length + slack), text_after(Some(slack))),
            (3, true) => (format!("{content}offset:{gap}; "), text_after(near)),
            (0 | 1, _) => (format!("{content}distance:0; "), text_after(None)),
            (2 | 3, _) => {
                (format!("{content}distance:{gap}; within:{}; ", length + slack), text_after(near))
            }
            (4 | 5, _) => (content, text_after(None)),
            (6, _) => (
                format!("pcre:\"/{text}/{}\"; ", if is_first { "" } else { "R" }),
                text_after(None),
            ),
            (7 | 8, _) => (format!("content:!\"{text}\"; "), Part::Forbidden(bytes.clone())),
            (9, _) => {
                let place =
                    random.pick(&["distance:0", "within:5000", "distance:-3000; within:3000"]);
                (format!("content:!\"{text}\"; {place}; "), Part::Forbidden(bytes.clone()))
            }
            (10, _) => {
                let test = format!("byte_test:1,=,{},{gap},relative; ", bytes[0]);
                (test, text_after(Some(gap)))
            }
            (11, _) => {
                let jump = [&(gap as u16).to_be_bytes()[..], &filler(random, gap), &bytes].concat();
                let options = format!("byte_jump:2,0,relative; {content}within:{length}; ");
                (options, Part::Text { gap: Some(0), bytes: jump })
            }
            _ => (format!("isdataat:{},relative; ", gap + 1), text_after(Some(gap))),
        };
        self.options += &options;
        let is_plain = options.starts_with("content:\"");
        self.parts.push(part);
        is_plain
    }

    fn text(&self, sid: u16, action: &str) -> String {
        let ends = ["any any".to_owned(), format!("any {}", port(sid))];
        let direction = ["to_server", "to_client"][self.side];
        let options = self.options.replace("FAMILY", &format!("bit{}", sid / FAMILY));
        format!(
            "{action} tcp {} -> {} (flow:established,{direction}; {options}sid:{sid};)",
            ends[self.side],
            ends[1 - self.side],
        )
    }

    /// Its parts, in one message as a rule, but now and then out of order, or with one left out.
    fn messages(&self, random: &mut Random) -> Vec<Vec<u8>> {
        let mut parts = self.parts.clone();
        parts.retain(|part| !random.one_in(if let Part::Text { .. } = part { 12 } else { 2 }));
        if random.one_in(4) {
            parts.shuffle(&mut random.0);
        }
        let mut messages = vec![Vec::new()];
        for part in parts {
            let (gap, bytes) = match part {
                Part::Text { gap, bytes } => (gap, bytes),
                Part::Forbidden(bytes) => (None, bytes),
            };
            if gap.is_none() && random.one_in(8) {
                messages.push(Vec::new());
            }
            let gap = gap.unwrap_or_else(|| random.pick(&GAPS));
            messages.last_mut().unwrap().extend([filler(random, gap), bytes].concat());
        }
        let trail = if self.ends_message { 0 } else { random.pick(&GAPS[..13]) };
        messages.last_mut().unwrap().extend(filler(random, trail));
        messages.retain(|message| !message.is_empty());
        messages
    }
}

fn port(sid: u16) -> u16 {
    2000 + sid / FAMILY
}

fn chat(flow: &mut Conversation, side: usize, random: &mut Random) {
    let length = random.pick(&[1, 20, 500, 3000, 9000]);
    send_in_pieces(flow, side, &filler(random, length), random);
}

/// A flow that has long been the kernel's, with the messages of a rule and some of its family.
fn flow(family: &[Rule], own: &Rule, ports: (u16, u16), random: &mut Random) -> Vec<Vec<u8>> {
    let headers = if random.one_in(4) { Packet::v6 } else { Packet::v4 }(TCP);
    let anywhere = random.0.random();
    let sequence = random.pick(&[anywhere, u32::MAX - 20_000]);
    let mut flow = Conversation::open(Packet { ports, sequence, ..headers });
    let is_picked_up = random.one_in(6);
    for side in [CLIENT, SERVER].repeat(if is_picked_up { random.below(2) } else { 4 }) {
        flow.send(side, &filler(random, 200));
    }
    let relative = &family[random.below(family.len())];
    for rule in [relative, own] {
        let mut messages = rule.messages(random);
        // Two rules' parts may also come in one message.
        if let (true, Some(last)) = (random.one_in(4), messages.last_mut()) {
            last.extend(own.messages(random).concat());
        }
        for message in messages {
            if !(is_picked_up && random.one_in(2)) {
                chat(&mut flow, 1 - rule.side, random);
            }
            send_in_pieces(&mut flow, rule.side, &message, random);
        }
    }
    for side in [1 - own.side, own.side].into_iter().take(random.below(3)) {
        chat(&mut flow, side, random);
    }
    let frames = if random.one_in(2) { flow.close() } else { flow.frames };
    frames[if is_picked_up { HANDSHAKE } else { 0 }..].to_vec()
}

/// Puts in silences around each timeout.
fn with_pauses(frames: Vec<Vec<u8>>, random: &mut Random) -> Vec<Vec<u8>> {
    const SECONDS: [u16; 14] = [2, 2, 6, 6, 14, 14, 25, 50, 75, 580, 595, 610, 625, 720];
    let mut silence = || random.one_in(500).then(|| pause(random.pick(&SECONDS)));
    frames.into_iter().flat_map(|frame| silence().into_iter().chain([frame])).collect()
}

fn check(action: &str, options: &str, modes: &[&str], pauses: bool) {
    for seed in 0..seeds() {
        let mut random = Random::new(seed + options.len() as u64 * 1000);
        let rules: Vec<_> = (0..RULES).map(|_| Rule::random(&mut random)).collect();
        let (mut text, mut flows) = (String::new(), Vec::new());
        for (sid, rule) in (FAMILY..).zip(&rules) {
            writeln!(text, "{}", rule.text(sid, action)).unwrap();
            let family = &rules[usize::from(sid - FAMILY - sid % FAMILY)..][..FAMILY.into()];
            for _ in 0..FLOWS_PER_RULE {
                flows.push(flow(
                    family,
                    rule,
                    (10_000 + flows.len() as u16, port(sid)),
                    &mut random,
                ));
            }
        }
        let file = tempfile::NamedTempFile::with_suffix(".rules").unwrap();
        std::fs::write(&file, &text).unwrap();
        let describe = |sid: u64| {
            format!(
                "seed {seed}: {}",
                text.lines().nth(sid as usize - usize::from(FAMILY)).unwrap()
            )
        };
        let frames =
            if pauses { with_pauses(in_turn(&flows), &mut random) } else { in_turn(&flows) };
        let (all, unseen) = compare(&frames, file.path(), options, modes, describe);
        let alerting = all.by_sid().len();
        assert!(alerting > usize::from(RULES) / 2, "only {alerting} rules have matched");
        assert!(unseen > 0.25, "only {unseen} of the packets have stayed in the kernel");
    }
}

#[test]
fn alerts_are_the_same_however_late_the_answers_come() {
    check("alert", "", &["", "--answer-delay 7", "--answer-delay 64"], false);
}

#[test]
fn so_are_drops() {
    check("drop", "--ids inline", &["", "--answer-delay 30"], false);
}

#[test]
fn and_flows_time_out_alike() {
    check("alert", "", &["", "--answer-delay 7"], true);
}
