//! The kernel program, its samples and the mitigation in a closed loop, on a test run's clock.

use std::collections::HashMap;
use std::fs::File;
use std::net::IpAddr;
use std::time::Duration;

use etherparse::{LaxNetSlice, LaxSlicedPacket};
use rand::RngExt;
use sanitizer_dataplane::{Arrival, Outcome, SampleReader};
use sanitizer_floods::{MeasureState, Mitigator, PERIOD, Sample, TalkerField, Talkers, WINDOW};
use sanitizer_policy::{MITIGATION_OWNER, Policy, json};
use sanitizer_tests::data;
use sanitizer_tests::floods::{
    CHANGES_AFTER, FLOODS, Flood, GAME, RESOLVER, datagram, dns_message, game_move, usual_query,
};
use sanitizer_tests::kernel::{Kernel, host, policy};
use sanitizer_tests::packet::{ACK, Packet, RST, SYN, TCP, UDP};
use sanitizer_tests::random::Random;

const READING: Duration = Duration::from_millis(100);
const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

struct Server {
    kernel: Kernel,
    samples: SampleReader,
    mitigator: Mitigator,
    talkers: Talkers,
    policies: [Policy; 2],
    now: Duration,
    random: Random,
    /// The usual exchanges: all, and those that have failed.
    exchanges: [u32; 2],
}

impl Server {
    /// After ten seconds of usual traffic. `members` are further ones of its policy.
    fn trained(members: &str) -> Self {
        let members = format!(r#""mitigation": {{"mode": "enforce"}}{members}"#);
        let (kernel, policies) =
            (Kernel::with(&members), [policy(&members), Policy::empty(MITIGATION_OWNER)]);
        let samples = SampleReader::new(kernel.runner.dataplane().steering().clone()).unwrap();
        let mut mitigator =
            Mitigator::new(policies[0].settings.mitigation.unwrap(), &policies[1], 0);
        mitigator.circumstances.addresses = host().addresses.iter().map(|it| it.addr()).collect();
        mitigator.circumstances.can_challenge = true;
        samples.adapt();
        let (talkers, random) = (Talkers::default(), Random::new(0));
        let mut server = Self {
            kernel,
            samples,
            mitigator,
            talkers,
            policies,
            now: Duration::ZERO,
            random,
            exchanges: [0; 2],
        };
        server.spend(seconds(10), |_, _| {});
        server
    }

    fn run(&mut self, frame: &[u8], sent: bool) -> Outcome {
        let arrival =
            Arrival { time: seconds(1000) + self.now, interface: 1, sent, ..Arrival::default() };
        self.kernel.runner.run_as(arrival, frame).unwrap().0
    }

    /// Its services answer whatever reaches them. Returns whether the packet has.
    fn serve(&mut self, packet: &Packet) -> bool {
        let has_passed = self.run(&packet.frame(), false).verdict.is_ok();
        let is_heard = matches!(
            (packet.protocol, packet.ports.1, packet.flags),
            (UDP, 53 | GAME, _) | (TCP, 80, SYN)
        );
        if has_passed && is_heard && packet.fragment.is_none() {
            let acknowledgment = packet.sequence.wrapping_add(1);
            self.run(
                &Packet { flags: SYN | ACK, sequence: 5000, acknowledgment, ..packet.reversed() }
                    .frame(),
                true,
            );
        }
        // A live host resets a handshake that it has not begun.
        if has_passed && is_heard && packet.src == IpAddr::from([203, 0, 113, 9]) {
            self.run(
                &Packet { flags: RST, sequence: packet.sequence.wrapping_add(1), ..packet.clone() }
                    .frame(),
                false,
            );
        }
        has_passed
    }

    /// A real client's handshake, with the server or with the proxy.
    fn connect(&mut self, src: IpAddr) -> bool {
        let ports = (self.random.0.random_range(1024..65_535), 80);
        let syn = Packet {
            src,
            ports,
            flags: SYN,
            sequence: self.random.0.random::<u32>() / 2,
            ..Packet::v4(TCP)
        };
        let outcome = self.run(&syn.frame(), false);
        let sequence = match outcome.answer {
            Some(answer) => u32::from_be_bytes(*answer[38..].first_chunk().unwrap()),
            None if outcome.verdict.is_err() => return false,
            None => {
                let answer = Packet {
                    flags: SYN | ACK,
                    sequence: 5000,
                    acknowledgment: syn.sequence + 1,
                    ..syn.reversed()
                };
                self.run(&answer.frame(), true);
                5000
            }
        };
        self.serve(&Packet {
            flags: ACK,
            sequence: syn.sequence + 1,
            acknowledgment: sequence.wrapping_add(1),
            ..syn
        })
    }

    /// One in five clients has not been here before.
    fn usual_traffic(&mut self) {
        let client =
            if self.random.one_in(5) { self.random.below(1 << 16) } else { self.random.below(20) };
        let src = IpAddr::from([172, 16, (client >> 8) as u8, client as u8]);
        let (query, action) = (usual_query(&mut self.random), game_move(&mut self.random));
        let [query, action] = [(53, query), (GAME, action)]
            .map(|(port, payload)| Packet { src, ..datagram(&mut self.random, port, payload) });
        let ports = (53, self.random.0.random_range(32_768..61_000));
        let answer = Packet {
            src: RESOLVER,
            ports,
            payload: dns_message("example.com", 1, Some(4)),
            ..Packet::v4(UDP)
        };
        self.run(
            &Packet { payload: dns_message("example.com", 1, None), ..answer.reversed() }.frame(),
            true,
        );
        for has_worked in
            [self.connect(src), self.serve(&query), self.serve(&action), self.serve(&answer)]
        {
            self.exchanges = [self.exchanges[0] + 1, self.exchanges[1] + u32::from(!has_worked)];
        }
    }

    /// Lets time pass with usual traffic. `more` is called for each tenth of a second, with the time so far.
    fn spend(&mut self, time: Duration, mut more: impl FnMut(&mut Self, Duration)) {
        let start = self.now;
        while self.now - start < time {
            (0..3).for_each(|_| self.usual_traffic());
            more(self, self.now - start);
            self.now += READING;
            self.samples.read(|record, payload| {
                Sample::read(record)
                    .inspect(|it| self.talkers.add(it))
                    .inspect(|it| self.mitigator.add(it, payload));
            });
            self.samples.adapt();
            self.talkers.advance(self.now);
            if self.now.as_millis().is_multiple_of(PERIOD.as_millis()) {
                self.mitigator.end_period(PERIOD);
            }
            if self.mitigator.policy() != self.policies[1] {
                self.policies[1] = self.mitigator.policy();
                self.policies[1].validate().unwrap();
                self.kernel.enforce(&self.policies);
            }
        }
    }

    /// At 8,000 packets a second. Returns the share that has got through in the last half second.
    fn flood(&mut self, flood: Flood, time: Duration) -> f64 {
        let (mut random, mut passed) = (Random::new(1), Vec::new());
        self.spend(time, |server, so_far| {
            passed.push((0..800).filter(|_| server.serve(&flood(&mut random, so_far))).count())
        });
        passed.iter().rev().take(5).sum::<usize>() as f64 / 4000.0
    }

    fn rules(&self) -> String {
        self.mitigator
            .measures()
            .iter()
            .map(|it| json::one_line(&json::rule_value(&it.rule)) + "\n")
            .collect()
    }
}

#[test]
fn each_flood_is_cut_within_five_seconds_spares_usual_traffic_and_leaves_no_rule() {
    let mut failures = Vec::new();
    for (name, flood) in FLOODS {
        let mut server = Server::trained("");
        let time = if name == "one that changes" { CHANGES_AFTER + seconds(4) } else { seconds(4) };
        let (passed, rules) = (server.flood(flood, time), server.rules());
        server.exchanges = [0; 2];
        server.spend(seconds(12), |_, _| {});
        let [all, failed] = server.exchanges;
        let report = format!(
            "{name}: {passed} passed, and {failed} of {all} exchanges failed, under\n{rules}"
        );
        println!("{report}");
        failures.extend(
            (passed > 0.01 || failed * 100 > all || server.policies[1].automatic).then_some(report),
        );
    }
    assert!(failures.is_empty(), "{}", failures.concat());
}

#[test]
fn a_flood_that_nothing_tells_apart_is_limited_and_usual_sources_get_through() {
    let mut server = Server::trained("");
    let like_the_game: Flood = |random, _| {
        let payload = game_move(random);
        Packet {
            src: std::net::Ipv4Addr::from_bits(random.0.random()).into(),
            ..datagram(random, GAME, payload)
        }
    };
    assert!(server.flood(like_the_game, seconds(6)) < 0.1, "{}", server.rules());
    assert!(server.mitigator.measures().iter().all(|it| it.is_limit()), "{}", server.rules());
    let packet = like_the_game(&mut server.random, Duration::ZERO);
    (0..2000).for_each(|_| _ = server.serve(&packet));
    assert!(
        !server.serve(&packet) && server.serve(&Packet { src: [172, 16, 0, 1].into(), ..packet })
    );
}

#[test]
fn no_flood_in_a_usual_sources_name_shuts_it_out() {
    let forged: [Flood; 3] = [
        |random, _| Packet { src: [172, 16, 0, 1].into(), ..FLOODS[0].1(random, Duration::ZERO) },
        |random, _| Packet { src: [172, 16, 0, 1].into(), ..FLOODS[5].1(random, Duration::ZERO) },
        |random, _| Packet { src: [172, 16, 0, 1].into(), ..FLOODS[4].1(random, Duration::ZERO) },
    ];
    for flood in forged {
        let mut server = Server::trained("");
        assert!(server.flood(flood, seconds(4)) <= 0.01, "{}", server.rules());
        assert_eq!(server.exchanges[1], 0, "{}", server.rules());
    }
}

#[test]
fn a_flood_that_swells_or_is_rehearsed_is_not_learned() {
    let rehearsed: fn(Duration) -> u128 = |time| if time < seconds(4) { 60 } else { 800 };
    let swelling: fn(Duration) -> u128 = |time| time.as_millis() / 16;
    for (flood, rate, time) in [(FLOODS[4].1, rehearsed, 7), (FLOODS[5].1, swelling, 17)] {
        let (mut server, mut random, mut passed) = (Server::trained(""), Random::new(1), 0);
        server.spend(seconds(time), |server, so_far| {
            passed =
                (0..rate(so_far)).filter(|_| server.serve(&flood(&mut random, so_far))).count();
        });
        assert!(
            passed <= 8 && server.exchanges[1] == 0,
            "{passed} have passed, under {}",
            server.rules()
        );
    }
}

#[test]
fn the_second_pulse_of_a_strong_flood_is_cut() {
    let (mut server, mut random, mut passed) = (Server::trained(""), Random::new(1), [0; 2]);
    server.spend(seconds(7), |server, so_far| {
        let count = if so_far.as_secs().is_multiple_of(6) { 2500 } else { 0 };
        passed[so_far.as_secs() as usize / 6] +=
            (0..count).filter(|_| server.serve(&FLOODS[5].1(&mut random, so_far))).count();
    });
    assert_eq!(passed, [25_000, 0], "{}", server.rules());
}

#[test]
fn without_the_proxy_syns_to_all_ports_leave_the_open_ones_alone() {
    let mut server = Server::trained("");
    server.mitigator.circumstances.can_challenge = false;
    server.mitigator.circumstances.open_ports = [(TCP, 22)].into();
    assert!(
        server.flood(FLOODS[12].1, seconds(4)) <= 0.01 && server.exchanges[1] == 0,
        "{}",
        server.rules()
    );
    let syn = FLOODS[12].1(&mut server.random, Duration::ZERO);
    assert!(server.serve(&Packet { ports: (4000, 22), ..syn }));
}

#[test]
fn never_ban_is_spared_and_a_dismissed_rule_stays_away() {
    let (mut server, flood) =
        (Server::trained(r#", "sets": {"never_ban": {"entries": ["203.0.113.1"]}}"#), FLOODS[5].1);
    assert_eq!(server.flood(flood, seconds(3)), 0.0);
    let packet = flood(&mut server.random, Duration::ZERO);
    assert!(server.serve(&Packet { src: [203, 0, 113, 1].into(), ..packet }));
    server.mitigator.settle("flood-1", MeasureState::Dismissed);
    assert_eq!(server.flood(flood, seconds(4)), 1.0, "{}", server.rules());
}

#[test]
fn a_crowd_of_clients_and_a_transfer_over_udp_are_no_flood() {
    let mut server = Server::trained("");
    server.spend(seconds(4), |server, _| {
        for _ in 0..800 {
            let src = datagram(&mut server.random, 0, Vec::new()).src;
            assert!(server.connect(src));
        }
        assert_eq!(server.rules(), "");
    });
    let players = Vec::from_iter((0..800).map(|_| datagram(&mut server.random, GAME, Vec::new())));
    server.spend(seconds(4), |server, _| {
        for player in &players {
            let payload = game_move(&mut server.random);
            server.serve(&Packet { payload, ..player.clone() });
        }
        assert_eq!(server.rules(), "");
    });
    let transfer = datagram(&mut server.random, GAME, Vec::new());
    server.spend(seconds(4), |server, _| {
        for _ in 0..800 {
            let payload = server.random.bytes(1200);
            server.serve(&Packet { payload, ..transfer.clone() });
        }
        assert_eq!(server.rules(), "");
    });
}

/// The host is each capture's busiest address; and then every address, so that all packets are received.
#[test]
fn the_public_captures_at_ten_times_their_speed_are_no_flood() {
    for (path, is_one_way) in data::captures().iter().flat_map(|path| [(path, false), (path, true)])
    {
        let (mut reader, mut packets) =
            (sanitizer_pcapng::Reader::new(File::open(path).unwrap()).unwrap(), Vec::new());
        while let Some(mut record) = reader.next_record().unwrap() {
            // Linux's cooked header ends as Ethernet's does.
            record.bytes.drain(..if record.format.link_type == 113 { 2 } else { 0 });
            let ends: [IpAddr; 2] =
                match LaxSlicedPacket::from_ethernet(&record.bytes).ok().and_then(|it| it.net) {
                    Some(LaxNetSlice::Ipv4(ip)) => {
                        [ip.header().source().into(), ip.header().destination().into()]
                    }
                    Some(LaxNetSlice::Ipv6(ip)) => {
                        [ip.header().source().into(), ip.header().destination().into()]
                    }
                    _ => continue,
                };
            packets.push((record.time, ends, record.bytes));
        }
        let (mut server, mut received) = (Server::trained(""), HashMap::<_, usize>::new());
        packets.iter().for_each(|(_, [_, dst], _)| *received.entry(*dst).or_default() += 1);
        let own =
            received.iter().max_by_key(|(address, count)| (**count, **address)).map(|it| *it.0);
        server.mitigator.circumstances.addresses.extend(received.keys());
        // A pause of over a second is cut to that.
        let (mut rest, mut clock) = (&packets[..], packets[0].0);
        while let Some(&(next, ..)) = rest.first() {
            clock = clock.max(next) + 10 * READING;
            let due = rest.split_off(..rest.iter().take_while(|it| it.0 < clock).count()).unwrap();
            server.spend(READING, |server, _| {
                due.iter().for_each(|(_, [src, _], frame)| {
                    _ = server.run(frame, !is_one_way && Some(*src) == own)
                });
            });
            assert_eq!(server.rules(), "", "{}, one way: {is_one_way}", path.display());
        }
    }
}

#[test]
fn talkers_names_the_ten_heaviest_of_a_million_sources_within_five_percent() {
    let mut server = Server::trained("");
    let (mut frame, mut next) = (Packet::v4(UDP).frame(), 0u32);
    let mut sources = Vec::from_iter((0..1_000_000u32).map(|number| 10 << 24 | number));
    let heavy =
        Vec::from_iter((0..10).map(|rank| (203 << 24 | rank, 60_000 - 3000 * rank as usize)));
    heavy.iter().for_each(|&(source, count)| sources.extend(vec![source; count]));
    rand::seq::SliceRandom::shuffle(&mut sources[..], &mut server.random.0);
    server.spend(seconds(10), |server, _| {
        for source in sources.chunks(sources.len() / 100).nth(next as usize).unwrap() {
            frame[26..30].copy_from_slice(&source.to_be_bytes());
            server.run(&frame, false);
        }
        next += 1;
    });
    let ranking = server.talkers.rank(TalkerField::Src, None, WINDOW, 10);
    let found = HashMap::<_, _>::from_iter(
        ranking.talkers.iter().map(|(it, volume)| (it.to_string(), volume.packets)),
    );
    for (source, count) in heavy {
        let estimate = found[&std::net::Ipv4Addr::from_bits(source).to_string()];
        assert!((estimate / count as f64 - 1.0).abs() < 0.05, "{estimate} for {count}");
    }
}
