//! `syn_proxy` and `modulate_sequence` between two ends that go by what they are told. Each step is
//! also held to the interpreter.

use std::collections::BTreeMap;
use std::time::Duration;

use etherparse::{SlicedPacket, TcpOptionElement, TransportSlice};
use rand::RngExt;
use sanitizer_dataplane::{Arrival, Build};
use sanitizer_policy::DropReason;
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::{ACK, Checksum, FIN, Packet, RST, SYN, TCP};
use sanitizer_tests::random::Random;

use crate::properties::seeds;

const CLIENT: usize = 0;
const SERVER: usize = 1;

/// What an end hears in a segment.
#[derive(Clone, Copy, Debug, Default)]
struct Heard {
    flags: u16,
    sequence: u32,
    acknowledgment: u32,
    window: u16,
    scale: Option<u8>,
    permits_sack: bool,
    timestamps: Option<(u32, u32)>,
    sack: Option<(u32, u32)>,
}

fn hear(frame: &[u8]) -> Heard {
    let Some(TransportSlice::Tcp(tcp)) = SlicedPacket::from_ethernet(frame).unwrap().transport
    else {
        panic!("no segment: {frame:02x?}");
    };
    let mut heard = Heard {
        flags: tcp.slice()[13].into(),
        sequence: tcp.sequence_number(),
        acknowledgment: tcp.acknowledgment_number(),
        window: tcp.window_size(),
        ..Heard::default()
    };
    for option in tcp.options_iterator().flatten() {
        match option {
            TcpOptionElement::WindowScale(scale) => heard.scale = Some(scale),
            TcpOptionElement::SelectiveAcknowledgementPermitted => heard.permits_sack = true,
            TcpOptionElement::Timestamp(own, echo) => heard.timestamps = Some((own, echo)),
            TcpOptionElement::SelectiveAcknowledgement(block, _) => heard.sack = Some(block),
            _ => {}
        }
    }
    heard
}

/// One end of a connection.
struct End {
    /// Its addresses, and the number of its SYN.
    first: Packet,
    scale: Option<u8>,
    permits_sack: bool,
    clock: Option<u32>,
    /// The other end's SYN, as it has come.
    peer: Heard,
    bytes_sent: u32,
}

impl End {
    fn new(random: &mut Random, first: Packet) -> Self {
        Self {
            first,
            scale: random.pick(&[None, Some(0), Some(7), Some(7), Some(14)]),
            permits_sack: !random.one_in(4),
            clock: (!random.one_in(4)).then(|| random.0.random()),
            peer: Heard::default(),
            bytes_sent: 0,
        }
    }

    fn timestamps(&self) -> Vec<u8> {
        let echo = self.peer.timestamps.map(|(own, _)| own).or((self.peer.flags == 0).then_some(0));
        let both =
            self.clock.zip(echo).map(|(own, echo)| [own, echo].map(u32::to_be_bytes).concat());
        both.map_or(Vec::new(), |both| [vec![1, 8, 10], both].concat())
    }

    /// A SYN offers all that the end can do, and a SYN-ACK what it was offered too.
    fn syn(&self) -> Packet {
        let is_first = self.peer.flags == 0;
        let mut options = [vec![2, 4, 5, 100], self.timestamps()].concat();
        options.extend(
            self.scale
                .filter(|_| is_first || self.peer.scale.is_some())
                .iter()
                .flat_map(|&it| [3, 3, it]),
        );
        options.extend(
            (self.permits_sack && (is_first || self.peer.permits_sack))
                .then_some([4, 2])
                .iter()
                .flatten(),
        );
        let (flags, acknowledgment) =
            if is_first { (SYN, 0) } else { (SYN | ACK, self.peer.sequence.wrapping_add(1)) };
        Packet { flags, acknowledgment, options, ..self.first.clone() }
    }

    /// Its next segment, once so many bytes have come.
    fn next(&self, received: u32) -> Packet {
        Packet {
            sequence: self.first.sequence.wrapping_add(1 + self.bytes_sent),
            acknowledgment: self.peer.sequence.wrapping_add(1 + received),
            options: self.timestamps(),
            ..self.first.clone()
        }
    }
}

struct Trial<'a> {
    kernel: &'a mut Kernel,
    time: Duration,
    /// The end whose packets are received.
    outside: usize,
    ends: [End; 2],
}

impl Trial<'_> {
    fn run(&mut self, from: usize, packet: &Packet) -> sanitizer_dataplane::Outcome {
        let arrival = Arrival {
            time: self.time,
            interface: 1,
            sent: from != self.outside,
            ..Arrival::default()
        };
        self.kernel.run_as(arrival, &packet.frame())
    }

    fn pass(&mut self, from: usize, packet: &Packet) -> Heard {
        hear(&self.run(from, packet).verdict.unwrap())
    }

    fn modulated_handshake(&mut self) {
        for (from, to) in [(CLIENT, SERVER), (SERVER, CLIENT)] {
            self.ends[to].peer = self.pass(from, &self.ends[from].syn());
            assert_ne!(self.ends[to].peer.sequence, self.ends[from].first.sequence);
        }
        self.pass(CLIENT, &self.ends[CLIENT].next(0));
    }

    /// Returns false if the server has refused.
    fn proxied_handshake(&mut self, random: &mut Random) -> bool {
        let outcome = self.run(CLIENT, &self.ends[CLIENT].syn());
        assert_eq!(outcome.verdict, Err(DropReason::SynProxy));
        self.ends[CLIENT].peer = hear(&outcome.answer.unwrap());
        self.time += Duration::from_secs(random.pick(&[0, 0, 0, 60]));

        let mut forged = self.ends[CLIENT].next(0);
        forged.acknowledgment ^= 1 << random.below(32);
        assert!(self.run(CLIENT, &forged).verdict.is_err());
        // The client's probe of the shut window stands in for an ACK that is lost.
        let ack = self.ends[CLIENT].next(0);
        let probe = Packet { sequence: ack.sequence.wrapping_sub(1), ..ack.clone() };
        for packet in random.pick(&[vec![&ack], vec![&probe], vec![&ack, &probe]]) {
            self.ends[SERVER].peer = self.pass(CLIENT, packet);
            assert_eq!(self.ends[SERVER].peer.flags, SYN);
        }

        let expected = self.ends[CLIENT].peer.sequence.wrapping_add(1);
        if random.one_in(8) {
            let refusal = Packet {
                flags: RST | ACK,
                sequence: 0,
                options: Vec::new(),
                ..self.ends[SERVER].syn()
            };
            assert_eq!(self.pass(SERVER, &refusal).sequence, expected);
            return false;
        }
        for _ in 0..=random.below(2) {
            let outcome = self.run(SERVER, &self.ends[SERVER].syn());
            let [to_server, to_client] =
                [outcome.answer, outcome.substitute].map(|it| hear(&it.unwrap()));
            assert_eq!(to_server.acknowledgment, self.ends[SERVER].first.sequence.wrapping_add(1));
            assert_eq!((to_client.sequence, to_client.acknowledgment), (expected, ack.sequence));
            assert!(to_client.window > 0);
        }
        true
    }

    /// Each end must hear numbers that fit the SYN that it has heard, and those of its own.
    fn exchange(&mut self, random: &mut Random) {
        let from = random.below(2);
        let (sender, receiver) = (&self.ends[from], &self.ends[1 - from]);
        let (mut packet, own) =
            (sender.next(receiver.bytes_sent), receiver.next(sender.bytes_sent));
        packet.payload = vec![7; random.pick(&[0, 1, 1000]).min(usize::from(packet.window) / 32)];
        packet.checksum = random.pick(&[Checksum::Valid, Checksum::Partial]);
        let block = [10, 20].map(|ahead| packet.acknowledgment.wrapping_add(ahead));
        let has_sack = sender.peer.permits_sack && random.one_in(3);
        if has_sack {
            packet.options.extend([vec![5, 10], block.map(u32::to_be_bytes).concat()].concat());
        }
        let scale_of = |end: &End, peer: &End| {
            end.peer.scale.and(end.scale).zip(peer.peer.scale.and(peer.scale))
        };
        let (scales, clock) = (scale_of(sender, receiver), receiver.clock);
        let (told, takes_sack) =
            (receiver.peer, receiver.peer.permits_sack && receiver.permits_sack);

        let heard = self.pass(from, &packet);
        assert_eq!((heard.sequence, heard.acknowledgment), (own.acknowledgment, own.sequence));
        let blocks = (own.sequence.wrapping_add(10), own.sequence.wrapping_add(20));
        assert!(!(has_sack && takes_sack) || heard.sack == Some(blocks), "{heard:?}");
        if let Some(((value, echo), (first, _))) =
            heard.timestamps.zip(told.timestamps).filter(|_| clock.is_some())
        {
            assert_eq!((value, Some(echo)), (first, clock));
        }
        if let Some(((scale, _), told)) = scales.zip(told.scale) {
            let (meant, taken) =
                (u32::from(packet.window) << scale, u32::from(heard.window) << told);
            assert!(meant.min(0xffff << told).abs_diff(taken) < 1 << told, "{meant} {taken}");
        }
        if random.one_in(6) {
            let quoted = Packet {
                sequence: heard.sequence,
                acknowledgment: heard.acknowledgment,
                ..packet.clone()
            };
            let error = self.run(1 - from, &quoted.too_big()).verdict.unwrap();
            let at = if packet.src.is_ipv4() { 14 + 20 + 8 + 20 } else { 14 + 40 + 8 + 40 };
            assert_eq!(error[at + 4..at + 8], packet.sequence.to_be_bytes());
        }
        self.ends[from].bytes_sent += packet.payload.len() as u32;
    }

    /// Anything, for the interpreter to agree on.
    fn disturb(&mut self, random: &mut Random) {
        let from = random.below(2);
        let (sender, receiver) = (&self.ends[from], &self.ends[1 - from]);
        let mut packet = if random.one_in(4) {
            sender.syn()
        } else {
            sender.next(random.pick(&[0, receiver.bytes_sent]))
        };
        packet.flags = random.pick(&[packet.flags, packet.flags, FIN | ACK, RST, RST | ACK]);
        packet.sequence =
            random.pick(&[packet.sequence, packet.sequence, sender.first.sequence, 77]);
        self.time += Duration::from_secs(random.pick(&[0, 0, 0, 0, 1, 3, 130]));
        let outcome = self.run(from, &packet);
        if let Some(frame) = outcome.answer.filter(|_| packet.flags == SYN) {
            (self.ends[from].peer, self.ends[from].bytes_sent) = (hear(&frame), 0);
        } else if let Some(frame) =
            outcome.verdict.ok().filter(|frame| hear(frame).flags & SYN != 0)
        {
            self.ends[1 - from].peer = hear(&frame);
        }
    }
}

fn on_random_ends(build: Build) {
    const REST: &str = r#"{"state": ["established", "related"], "action": "pass"}"#;
    const MODULATED: &str = r#""scrub": {"normalize": "modulate_sequence"},"#;
    let kinds = [
        (
            "proxy",
            "",
            r#"{"tcp_flags": {"set": ["syn"], "clear": ["ack"]}, "action": "syn_proxy"}"#,
        ),
        (
            "proxy",
            "",
            r#"{"protocol": "tcp", "action": "syn_proxy", "limit": {"connections": 1, "per": "src"}}"#,
        ),
        ("proxy", MODULATED, r#"{"protocol": "tcp", "action": "syn_proxy"}"#),
        ("in", "", r#"{"state": "new", "action": "apply", "normalize": ["modulate_sequence"]}"#),
        (
            "out",
            "",
            r#"{"direction": "out", "action": "apply", "normalize": ["modulate_sequence"]}"#,
        ),
    ];
    let (mut kernel, mut time, mut done) = (Kernel::of(build, ""), Duration::ZERO, BTreeMap::new());
    for seed in seeds() {
        println!("seed {seed}");
        let random = &mut Random::new(seed);
        let (kind, scrub, rule) = random.pick(&kinds);
        kernel.enforce(&[policy(&format!(
            r#"{scrub} "default_action": "drop", "rules": [{rule}, {REST}]"#
        ))]);
        let base = if random.one_in(2) { Packet::v6(TCP) } else { Packet::v4(TCP) };
        let first = Packet {
            ports: (1024 + seed as u16, 80),
            sequence: random.pick(&[0, u32::MAX - 500, seed as u32 * 7919]),
            acknowledgment: random.0.random(),
            window: random.pick(&[1, 502, 65_535]),
            vlans: random.pick(&[vec![], vec![], vec![7], vec![7, 8]]),
            ..base
        };
        let ends = [first.clone(), first.reversed()].map(|first| End::new(random, first));
        let mut trial =
            Trial { kernel: &mut kernel, time, outside: usize::from(kind == "out"), ends };
        let is_open = match kind {
            "proxy" => trial.proxied_handshake(random),
            _ => (trial.modulated_handshake(), true).1,
        };
        (0..if is_open && first.vlans.is_empty() { 20 } else { 0 })
            .for_each(|_| trial.exchange(random));
        (0..40).for_each(|_| trial.disturb(random));
        *done.entry(kind).or_insert(0) += u32::from(is_open);
        // By then no connection is left.
        time = trial.time + Duration::from_secs(6 * 24 * 60 * 60);
    }
    assert_eq!(done.values().filter(|&&count| count > 0).count(), 3, "{done:?}");
}

#[test]
fn each_end_hears_what_the_other_means_at_xdp() {
    on_random_ends(Build::Xdp);
}

#[test]
fn each_end_hears_what_the_other_means_at_tc() {
    on_random_ends(Build::Tc);
}
