//! Signatures planted deep in flows, which the kernel stage must never miss.

use std::collections::BTreeSet;
use std::fmt::Write;

use rand::RngExt;
use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::packet::{Packet, TCP, UDP};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed, sid};

/// Flows take turns in groups of this many, so that an answer that is 64 packets late still comes
/// long before the flow's end.
const TOGETHER: usize = 32;
/// Segments each way before the plant. They outlast the search for an application protocol.
const LEAD_IN: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Place {
    Anywhere,
    /// At this offset in a message, or up to `slack` bytes later.
    At {
        offset: usize,
        slack: usize,
    },
    /// At the end of one.
    Last,
}

struct Rule {
    protocol: u8,
    content: Vec<u8>,
    nocase: bool,
    place: Place,
    side: usize,
}

/// Bytes that no content has, so that each rule matches only where it is planted.
fn filler(random: &mut Random, length: usize) -> Vec<u8> {
    (0..length).map(|_| random.0.random_range(0xc0..=0xff)).collect()
}

impl Rule {
    fn random(random: &mut Random, length: usize) -> Self {
        let byte = |random: &mut Random| match random.one_in(2) {
            true => random.0.random_range(b'a'..=b'z'),
            false => random.0.random_range(0..0xc0),
        };
        let (offset, slack) = (random.pick(&[0, 1, 5, 30, 40]), random.pick(&[0, 0, 1, 2, 4]));
        let at = Place::At { offset, slack };
        Self {
            protocol: random.pick(&[TCP, TCP, TCP, UDP]),
            content: (0..length).map(|_| byte(random)).collect(),
            nocase: random.one_in(2),
            place: random.pick(&[Place::Anywhere, Place::Anywhere, at, Place::Last]),
            side: random.below(2),
        }
    }

    fn text(&self, sid: u16) -> String {
        let place = match self.place {
            Place::Anywhere => String::new(),
            Place::At { offset, slack } => {
                format!("offset:{offset}; depth:{};", self.content.len() + slack)
            }
            Place::Last => "isdataat:!1,relative;".into(),
        };
        let ends = ["any any".to_owned(), format!("any {}", port(sid))];
        format!(
            "alert {} {} -> {} (content:\"|{}|\"; {} {place} flow:{}; sid:{sid};)",
            if self.protocol == TCP { "tcp" } else { "udp" },
            ends[self.side],
            ends[1 - self.side],
            hex::encode(&self.content),
            if self.nocase { "nocase;" } else { "" },
            ["to_server", "to_client"][self.side],
        )
    }

    /// A flow in which the content is cut at these places.
    fn flow(&self, random: &mut Random, ports: (u16, u16), cuts: &[usize]) -> Vec<Vec<u8>> {
        let headers = if random.one_in(2) { Packet::v4 } else { Packet::v6 }(self.protocol);
        let anywhere = random.0.random();
        let sequence = random.pick(&[anywhere, u32::MAX - 5000]);
        let vlans = random.pick(&[&[][..], &[], &[7], &[7, 8]]).to_vec();
        let mut flow = Conversation::open(Packet { ports, sequence, vlans, ..headers });
        // The other side has the last word, so the plant is in a message of its own.
        for side in [CLIENT, SERVER].repeat(LEAD_IN).into_iter().chain([1 - self.side]) {
            let length = 900 + random.below(100);
            flow.send(side, &filler(random, length));
        }

        let lengths = [0, 1, 2, 3, 511, 1000, 8000].map(|length| length + random.below(2));
        let before = match self.place {
            Place::At { offset, slack } => offset + random.below(slack + 1),
            _ => random.pick(&lengths),
        };
        let after = if let Place::Last = self.place { 0 } else { random.pick(&lengths) };
        let mut spelled = self.content.clone();
        for letter in spelled.iter_mut().filter(|byte| self.nocase && byte.is_ascii_alphabetic()) {
            *letter ^= random.pick(&[0, 0x20]);
        }
        let message = [filler(random, before), spelled, filler(random, after)].concat();
        let mut start = 0;
        for end in cuts.iter().map(|cut| before + cut).chain([message.len()]) {
            flow.send(self.side, &message[start..end]);
            start = end;
        }
        // No FIN follows, which would bring the tail up whatever the search had found.
        flow.frames
    }

    /// Whole, in two at every place, and a byte at a time.
    fn cuttings(&self) -> Vec<Vec<usize>> {
        let places = 1..if self.protocol == TCP { self.content.len() } else { 0 };
        let in_two = places.clone().map(|place| vec![place]);
        [Vec::new(), places.collect()].into_iter().chain(in_two).collect()
    }
}

fn port(sid: u16) -> u16 {
    2000 + sid
}

#[test]
fn no_split_or_spelling_hides_a_signature() {
    let seeds = std::env::var("SANITIZER_TEST_SEEDS")
        .map_or(1, |seeds| seeds.parse::<u64>().unwrap().div_ceil(100));
    for seed in 0..seeds {
        let mut random = Random::new(seed);
        let lengths = [1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8]
            .repeat(12)
            .into_iter()
            .chain([15, 16, 17, 33, 70].repeat(3));
        let (mut rules, mut flows, mut planted) = (String::new(), Vec::new(), BTreeSet::new());
        for (sid, length) in (1..).zip(lengths) {
            let rule = Rule::random(&mut random, length);
            writeln!(rules, "{}", rule.text(sid)).unwrap();
            for cuts in rule.cuttings() {
                let client_port = 10_000 + flows.len() as u16;
                flows.push(rule.flow(&mut random, (client_port, port(sid)), &cuts));
                planted.insert((u64::from(sid), u64::from(client_port)));
            }
        }
        let in_turn = |group: &[Vec<Vec<u8>>]| -> Vec<Vec<u8>> {
            let turns = 0..group.iter().map(Vec::len).max().unwrap();
            turns
                .flat_map(|turn| group.iter().filter_map(move |flow| flow.get(turn).cloned()))
                .collect()
        };
        let frames: Vec<_> = flows.chunks(TOGETHER).flat_map(in_turn).collect();

        for mode in PREFILTER_MODES {
            let replayed = Replayed::frames(&frames, &rules, mode);
            let client_port = |alert: &serde_json::Value| {
                alert["src_port"].as_u64().max(alert["dest_port"].as_u64())
            };
            let found: BTreeSet<_> =
                replayed.alerts.iter().map(|it| (sid(it), client_port(it).unwrap())).collect();
            let odd: Vec<_> = found.symmetric_difference(&planted).collect();
            let rule = odd.first().and_then(|(sid, _)| rules.lines().nth(*sid as usize - 1));
            assert!(odd.is_empty(), "seed {seed}, {mode:?}: {rule:?}\n{odd:?}");
            assert_eq!(
                replayed.alerts.len(),
                planted.len(),
                "seed {seed}, {mode:?}: some alert twice"
            );

            let unseen = replayed.count("packets") - replayed.count("inspected");
            let were_bypassed = unseen as usize > flows.len() * LEAD_IN / 2;
            assert_eq!(were_bypassed, mode != "--no-prefilter", "{mode:?}: {}", replayed.summary);
        }
    }
}
