//! What a sender can make of the tracker if it writes any source, and sees no answer.

use sanitizer_dataplane::{Arrival, Outcome};
use sanitizer_interpreter::Floods;
use sanitizer_policy::State::*;
use sanitizer_policy::{DropReason, Ruleset};
use sanitizer_tests::kernel::{Kernel, host, policy};
use sanitizer_tests::packet::*;

use crate::cases::both_families;
use crate::connections::{FIREWALL, Tracked, moved, opening};

/// The kernel program beside an interpreter that has limits.
pub struct Limited {
    kernel: Kernel,
    ruleset: Ruleset,
    floods: Floods,
}

impl Limited {
    pub fn with(members: &str) -> Self {
        let ruleset = Ruleset::new([&policy(members)]);
        Self { kernel: Kernel::with(members), ruleset, floods: Floods::default() }
    }

    pub fn run(&mut self, arrival: Arrival, frame: &[u8]) -> Outcome {
        let outcome = self.kernel.runner.run_as(arrival, frame).unwrap().0;
        assert_eq!(outcome, self.floods.run(&self.ruleset, &host(), arrival, frame));
        outcome
    }

    fn send(&mut self, packet: &Packet) {
        self.run(Arrival { sent: true, ..Arrival::default() }, &packet.frame());
    }

    /// Why each of four copies of a packet is dropped.
    fn drops(&mut self, packet: &Packet, has_socket: bool) -> [Option<DropReason>; 4] {
        let arrival = Arrival { has_socket, ..Arrival::default() };
        [(); 4].map(|()| self.run(arrival, &packet.frame()).verdict.err())
    }

    /// Takes the SYN that comes before a segment, and answers it.
    fn answer(&mut self, next: &Packet) {
        self.run(Arrival::default(), &opening(next, SYN, &[]).frame());
        self.send(&opening(&next.reversed(), SYN | ACK, &[]));
    }
}

#[test]
fn a_packet_in_the_hosts_name_opens_no_way_in() {
    let mut host = Tracked::with(FIREWALL);
    for closed in [both_families(TCP), both_families(UDP)].concat() {
        let closed = Packet { ports: (80, 22), ..closed };
        let forged = opening(&closed.reversed(), SYN, &[]);
        assert!(host.receive(&forged).verdict.is_ok());
        let answers = [SYN, ACK, SYN | ACK].map(|flags| opening(&closed, flags, &[]));
        for answer in &answers {
            assert!(host.receive(answer).verdict.is_err(), "{answer:?}");
        }

        // As a router does with a true one.
        host.send(&forged);
        answers.iter().for_each(|answer| assert_eq!(host.state(answer), Established));
    }
}

#[test]
fn a_handshake_needs_the_exact_number() {
    let (mut host, next) = (Tracked::with(FIREWALL), Packet::v4(TCP));
    host.receive(&opening(&next, SYN, &[]));
    host.send(&opening(&next.reversed(), SYN | ACK, &[]));
    let states = [-50_000, -1, 1, 0].map(|error| host.state(&moved(&next, 0, error)));
    assert_eq!(states, [Invalid, Invalid, Invalid, Established]);
}

#[test]
fn a_refused_connection_cannot_be_reopened() {
    let (mut host, [v4, v6]) = (Tracked::with(FIREWALL), both_families(TCP));
    host.receive(&opening(&v4, SYN, &[]));
    host.send(&Packet { flags: RST | ACK, ..v4.reversed() });
    host.receive(&opening(&v6, SYN, &[]));
    assert_eq!(host.state(&Packet { flags: RST, ..v6.clone() }), Established);
    assert_eq!([host.state(&v4), host.state(&v6)], [Invalid; 2]);
}

fn banning(tracking: &str) -> Limited {
    Limited::with(&format!(
        r#""tracking": "{tracking}", "sets": {{"banned": {{}}}}, "rules": [
            {{"src": "@banned", "action": "drop"}},
            {{"protocol": "tcp", "state": "established", "action": "pass", "limit":
              {{"packets_per_second": 1, "burst": 2, "per": "src", "ban": {{"set": "banned", "seconds": 60}}}}}}]"#
    ))
}

#[test]
fn only_a_whole_handshake_leads_to_a_ban() {
    let (limited, banned) = (Some(DropReason::RateLimit), Some(DropReason::Rule));
    let from_port = |port| Packet { ports: (port, 80), ..Packet::v4(TCP) };
    let (mut host, real) = (banning("strict"), from_port(1));
    host.answer(&real);
    host.run(Arrival::default(), &real.frame());

    // The end of one's own SYN, a guess at a connection from before, and a RST in the window.
    host.answer(&from_port(2));
    assert_eq!(host.drops(&Packet { flags: RST, ..from_port(2) }, false), [None; 4]);
    assert_eq!(host.drops(&from_port(3), true), [limited; 4]);
    assert_eq!(host.drops(&Packet { flags: RST, ..real.clone() }, false), [limited; 4]);
    assert_eq!(host.drops(&real, false), [None, None, limited, banned]);

    let mut host = banning("strict");
    host.send(&real.reversed());
    assert_eq!(host.drops(&real, false), [None, None, limited, limited], "picked up");
    let mut host = banning("loose");
    host.answer(&real);
    assert_eq!(host.drops(&real, false), [None, None, limited, limited], "loose");
}
