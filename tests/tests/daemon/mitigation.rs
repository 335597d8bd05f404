//! `mitigation` between test hosts, beside real clients.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::floods::{
    CHANGES_AFTER, FLOODS, Flood, GAME, RESOLVER, datagram, dns_message, game_move, usual_query,
};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::Packet;
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::random::Random;
use serde_json::Value;

use crate::support::problems;

const FLOOD_RATE: f64 = 6000.0;
/// A lost datagram is not sent again, and a lost SYN only after a second.
const EXCHANGE: Duration = Duration::from_secs(3);

struct Lab {
    daemon: Daemon,
    client: Host,
}

/// The usual exchanges: all, and those that have failed.
type Tally = Mutex<[u32; 2]>;

fn answer(socket: UdpSocket, is_over: &AtomicBool) {
    let mut buffer = [0; 1500];
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    while !is_over.load(Relaxed) {
        if let Ok((length, peer)) = socket.recv_from(&mut buffer) {
            buffer[2] |= 0x80;
            _ = socket.send_to(&buffer[..length], peer);
        }
    }
}

fn ask(address: (&str, u16), question: &[u8]) -> std::io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.set_read_timeout(Some(EXCHANGE)).and(socket.send_to(question, address))?;
    socket.recv(&mut [0; 1500]).map(drop)
}

fn fetch() -> std::io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&([192, 0, 2, 2], 80).into(), EXCHANGE)?;
    stream.set_read_timeout(Some(EXCHANGE))?;
    stream.read_exact(&mut [0; 5])
}

impl Lab {
    /// Runs a test on a server that has had ten seconds of usual traffic, and goes on getting it.
    fn run(mode: &str, test: impl FnOnce(&mut Self, &Tally)) {
        let (client, server) = Host::pair();
        client.shell(&format!("ip address add {RESOLVER}/24 dev eth0"));
        server.shell(
            "ip link set eth0 address 02:00:00:00:00:02; ip route add default via 192.0.2.1",
        );
        let mut lab = Self { daemon: Daemon::on(&server), client: client.clone() };
        lab.daemon.start("--interface eth0");
        lab.daemon
            .apply(&format!(r#""mitigation": {{"mode": "{mode}", "packets_per_second": 1000}}"#));

        let (is_over, tally) = (&AtomicBool::new(false), &Tally::default());
        let repeat = move |host: &Host, exchange: fn(&mut Random) -> std::io::Result<()>| {
            let mut random = Random::new(0);
            host.enter(|| {
                while !is_over.load(Relaxed) {
                    let has_failed = exchange(&mut random).is_err();
                    tally
                        .lock()
                        .unwrap()
                        .iter_mut()
                        .zip([1, has_failed.into()])
                        .for_each(|(count, more)| *count += more);
                    std::thread::sleep(Duration::from_millis(20));
                }
            });
        };
        let listener = server.listen("192.0.2.2:80");
        nix::sys::socket::setsockopt(
            &listener,
            nix::sys::socket::sockopt::ReceiveTimeout,
            &nix::sys::time::TimeVal::new(0, 100_000),
        )
        .unwrap();
        let sockets = [
            server.bind_udp("192.0.2.2:53"),
            server.bind_udp(("192.0.2.2", GAME)),
            client.bind_udp((RESOLVER, 53)),
        ];
        std::thread::scope(|scope| {
            sockets.into_iter().for_each(|socket| _ = scope.spawn(move || answer(socket, is_over)));
            scope.spawn(|| {
                listener
                    .incoming()
                    .take_while(|_| !is_over.load(Relaxed))
                    .flatten()
                    .for_each(|mut it| _ = it.write(b"hello"))
            });
            scope.spawn(|| repeat(&client, |_| fetch()));
            scope.spawn(|| repeat(&client, |random| ask(("192.0.2.2", 53), &usual_query(random))));
            scope.spawn(|| repeat(&client, |random| ask(("192.0.2.2", GAME), &game_move(random))));
            scope.spawn(|| {
                repeat(&server, |_| {
                    ask((&RESOLVER.to_string(), 53), &dns_message("example.com", 1, None))
                })
            });
            std::thread::sleep(Duration::from_secs(10));
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&mut lab, tally)));
            is_over.store(true, Relaxed);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }

    /// Floods until `is_enough` says so. Returns how many packets that were.
    fn flood(&self, flood: Flood, begun: Instant, mut is_enough: impl FnMut() -> bool) -> u64 {
        let (wire, start, mut sent) = (self.client.wire("eth0"), Instant::now(), 0);
        let mut random = Random::new(begun.elapsed().as_micros() as u64);
        while !is_enough() {
            assert!(start.elapsed() < PATIENCE, "the flood goes on in vain");
            while (sent as f64) < FLOOD_RATE * start.elapsed().as_secs_f64() {
                wire.send(&flood(&mut random, begun.elapsed()).frame());
                sent += 1;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        sent
    }

    /// The share of half a second of a flood that is dropped.
    fn dropped_share(&self, flood: Flood, begun: Instant) -> f64 {
        let (before, start) = (self.daemon.count("/total/dropped"), Instant::now());
        let sent = self.flood(flood, begun, || start.elapsed() > Duration::from_millis(500));
        (self.daemon.count("/total/dropped") - before) as f64 / sent as f64
    }

    fn measures(&self) -> Vec<Value> {
        self.daemon.sanctl("mitigation list -o json").json()["mitigations"]
            .as_array()
            .unwrap()
            .clone()
    }

    fn enforced(&self) -> usize {
        self.daemon.sanctl("rule list --owner mitigation -o json").json().as_array().unwrap().len()
    }
}

/// The kernel's tests try more kinds, and each on a server of its own.
#[test]
fn nine_floods_are_cut_within_five_seconds_while_real_clients_get_through() {
    Lab::run("enforce", |lab, tally| {
        lab.client.echo(&lab.daemon.host, "192.0.2.2", 50 << 20);
        assert!(lab.measures().is_empty());
        for (name, flood) in &FLOODS[..9] {
            let (begun, rules) = (Instant::now(), || lab.daemon.sanctl("mitigation list").ok());
            let change = if *name == "one that changes" { CHANGES_AFTER } else { Duration::ZERO };
            lab.flood(*flood, begun, || begun.elapsed() > change);
            while let share @ ..0.99 = lab.dropped_share(*flood, begun) {
                let is_in_time = begun.elapsed() < change + Duration::from_secs(5);
                assert!(is_in_time, "{name}: {share} are dropped, under\n{}", rules());
            }
        }
        let [all, failed] = *tally.lock().unwrap();
        assert!(failed * 100 <= all && all > 2000, "{failed} of {all} exchanges have failed");
        assert_eq!(problems(&lab.daemon), [""; 0]);

        lab.daemon
            .sanctl("rule add --owner mitigation --action drop")
            .fails_with("mitigation dismiss");
        lab.daemon.stop(Signal::SIGKILL);
        lab.daemon.start("--interface eth0");
        assert!(lab.enforced() > 0);
        eventually("the rules are withdrawn", || lab.enforced() == 0);
        lab.daemon.sanctl("rollback --owner mitigation").fails_with("the daemon's own");
    });
}

#[test]
fn a_suggestion_waits_for_the_operator_and_a_limit_shows_in_the_status() {
    Lab::run("suggest", |lab, _| {
        let (marked, begun) = (FLOODS[5].1, Instant::now());
        lab.flood(marked, begun, || !lab.measures().is_empty());
        let [suggestion] = &lab.measures()[..] else { panic!("{:?}", lab.measures()) };
        assert_eq!(
            (&suggestion["state"], suggestion["usual_share"].as_f64()),
            (&"suggested".into(), Some(0.0))
        );
        assert_eq!(suggestion["rule"]["payload"]["hex"], "ffffffff54536f75726365");
        assert!(
            lab.daemon.sanctl("mitigation list").ok().contains("packets a second to 27015/udp")
        );
        assert!(lab.enforced() == 0 && lab.dropped_share(marked, begun) == 0.0);

        lab.daemon.sanctl("mitigation accept flood-9").fails_with("no rule \"flood-9\"");
        assert_eq!(lab.daemon.sanctl("mitigation accept").ok(), "accepted flood-1\n");
        assert!(lab.dropped_share(marked, begun) >= 1.0);
        lab.daemon.sanctl("mitigation dismiss flood-1").ok();
        assert_eq!(lab.dropped_share(marked, begun), 0.0);

        lab.daemon.apply(r#""mitigation": {"mode": "enforce", "packets_per_second": 1000}"#);
        let like_the_game: Flood = |random, _| {
            let payload = game_move(random);
            Packet {
                src: [1 + random.below(100) as u8, 0, random.below(256) as u8, 1].into(),
                ..datagram(random, GAME, payload)
            }
        };
        lab.flood(like_the_game, begun, || problems(&lab.daemon).concat().contains("only limited"));
        lab.daemon.apply("");
        eventually("it has let go", || lab.enforced() == 0 && problems(&lab.daemon).is_empty());
    });
}
