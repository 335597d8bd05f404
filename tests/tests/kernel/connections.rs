//! The state that the tracker gives each packet.

use std::time::Duration;

use sanitizer_dataplane::{Arrival, Outcome};
use sanitizer_policy::State::{self, *};
use sanitizer_tests::kernel::Kernel;
use sanitizer_tests::packet::*;

use crate::cases::{both_families, edited, ip};

/// Lets strangers in on port 80 alone.
pub const FIREWALL: &str = r#""default_action": "drop", "rules": [
    {"state": ["established", "related"], "action": "pass"},
    {"state": "new", "dst_port": 80, "action": "pass"}]"#;

/// A host behind a policy, and a clock.
pub struct Tracked {
    pub kernel: Kernel,
    pub arrival: Arrival,
}

impl Tracked {
    pub fn with(members: &str) -> Self {
        Self { kernel: Kernel::with(members), arrival: Arrival::default() }
    }

    pub fn send(&mut self, packet: &Packet) {
        self.kernel.run_as(Arrival { sent: true, ..self.arrival }, &packet.frame());
    }

    pub fn receive(&mut self, packet: &Packet) -> Outcome {
        self.kernel.run_as(self.arrival, &packet.frame())
    }

    pub fn state(&mut self, packet: &Packet) -> State {
        self.receive(packet).state.unwrap()
    }

    pub fn wait(&mut self, seconds: u64) {
        self.arrival.time += Duration::from_secs(seconds);
    }

    /// Takes a connection from the peer, of which `next` is then the next segment.
    pub fn accept(&mut self, next: &Packet, options: &[u8]) {
        assert_eq!(self.state(&opening(next, SYN, options)), New);
        self.send(&opening(&next.reversed(), SYN | ACK, options));
        assert_eq!(self.state(next), Established);
    }
}

/// The SYN that has come before a segment.
pub fn opening(next: &Packet, flags: u16, options: &[u8]) -> Packet {
    Packet { flags, sequence: next.sequence - 1, options: options.into(), ..next.clone() }
}

pub fn moved(packet: &Packet, sequence: i32, acknowledgment: i32) -> Packet {
    edited(packet, |p| {
        p.sequence = p.sequence.wrapping_add_signed(sequence);
        p.acknowledgment = p.acknowledgment.wrapping_add_signed(acknowledgment);
    })
}

#[test]
fn blind_segments_are_invalid_and_leave_the_connection_alone() {
    let mut host = Tracked::with(FIREWALL);
    for next in both_families(TCP) {
        assert_eq!(host.state(&next), Invalid);
        host.accept(&next, &[3, 3, 2]);
        host.send(&next.reversed());
        let (window, data) = (8192 << 2, Packet { payload: b"injected".into(), ..next.clone() });
        let reset = Packet { flags: RST, ..next.clone() };
        for forged in [
            moved(&reset, window + 1, 0),
            moved(&reset, -70_000, 0),
            moved(&data, 1 << 20, 0),
            moved(&data, 0, 1),
            moved(&data, 0, -(1 << 20)),
            Packet { flags: FIN, ..next.clone() },
        ] {
            assert_eq!(host.state(&forged), Invalid, "{forged:?}");
        }
        assert_eq!(host.state(&opening(&moved(&next, 1 << 30, 0), SYN, &[])), New);
        host.wait(3600);
        for honest in [moved(&data, window, 0), moved(&next, -1, 0), data] {
            assert_eq!(host.state(&honest), Established, "{honest:?}");
        }
        assert_eq!(host.state(&reset), Established);
        host.wait(40);
        assert_eq!(host.state(&next), Invalid);
    }
}

#[test]
fn only_the_true_answer_to_a_syn_is_established() {
    let mut host = Tracked::with(FIREWALL);
    for (next, flags) in both_families(TCP).into_iter().zip([SYN | ACK, RST | ACK]) {
        let answer = opening(&next, flags, &[]);
        assert_eq!(host.state(&answer), Invalid);
        host.send(&opening(&next.reversed(), SYN, &[]));
        assert_eq!(host.state(&moved(&answer, 0, 1)), Invalid);
        assert_eq!(host.state(&answer), Established);
    }
}

#[test]
fn a_closed_connection_is_forgotten_and_its_ports_can_be_used_again() {
    let (mut host, next) = (Tracked::with(FIREWALL), Packet::v4(TCP));
    for round in [next.clone(), moved(&next, 1 << 28, 1 << 29)] {
        host.accept(&round, &[]);
        assert_eq!(host.state(&Packet { flags: FIN | ACK, ..round.clone() }), Established);
        host.wait(100);
        host.send(&Packet { flags: FIN | ACK, ..moved(&round, 1, 0).reversed() });
        assert_eq!(host.state(&moved(&round, 1, 1)), Established);
    }
    host.wait(122);
    assert_eq!(host.state(&moved(&next, 1 << 28, 1 << 29)), Invalid);
}

#[test]
fn a_dropped_packet_opens_nothing() {
    let (mut host, datagram) =
        (Tracked::with(FIREWALL), Packet { ports: (53, 9), ..Packet::v4(UDP) });
    assert!(host.receive(&datagram).verdict.is_err());
    assert_eq!(host.state(&datagram.too_big()), Invalid);
}

#[test]
fn datagrams_are_established_once_answered_and_until_they_are_idle() {
    let mut host = Tracked::with(FIREWALL);
    for peer in [both_families(UDP), both_families(47)].concat() {
        assert_eq!([host.state(&peer), host.state(&peer)], [New; 2]);
        host.send(&peer.reversed());
        assert_eq!(host.state(&peer), Established);
        host.wait(25);
        assert_eq!(host.state(&peer), Established);
        host.wait(115);
        assert_eq!(host.state(&peer), Established);
        host.wait(182);
        assert_eq!(host.state(&peer), New);
    }
}

#[test]
fn an_echo_reply_needs_its_request() {
    let mut host = Tracked::with(FIREWALL);
    for (peer, request, reply) in [(Packet::v4(ICMP), 8, 0), (Packet::v6(ICMPV6), 128, 129)] {
        let reply = Packet { ports: (reply, 0), ..peer.clone() };
        assert_eq!(host.state(&reply), Invalid);
        host.send(&Packet { ports: (request, 0), ..peer.reversed() });
        assert_eq!(host.state(&reply), Established);
        assert_eq!(host.state(&Packet { id: 2, ..reply }), Invalid);
        assert_eq!(host.state(&Packet { ports: (request, 0), ..peer }), New);
    }
}

#[test]
fn a_client_that_vanishes_in_mid_download_is_forgotten_after_300_seconds() {
    let mut host = Tracked::with(FIREWALL);
    for (port, seconds, expected) in [(1, 298, Established), (2, 302, Invalid)] {
        let next = Packet { ports: (port, 80), ..Packet::v4(TCP) };
        host.accept(&next, &[]);
        host.send(&Packet { payload: vec![0; 1000], ..next.reversed() });
        host.wait(seconds);
        assert_eq!(host.state(&next), expected);
    }
}

#[test]
fn odd_paths_get_the_timeouts_that_netfilter_gives_them() {
    let next = Packet::v4(TCP);
    let lasts = |host: &mut Tracked, seconds, next: &Packet| {
        host.wait(seconds);
        host.state(next) == Established
    };

    let host = &mut Tracked::with(FIREWALL);
    host.accept(&next, &[]);
    host.receive(&Packet { fragment: Some((0, true)), payload: vec![0; 4], ..next.clone() });
    host.send(&moved(&next, 20, 0).reversed());
    assert!(lasts(host, 3600, &moved(&next, 20, 0)), "a fragmented segment is acknowledged");

    let fin = Packet { flags: FIN | ACK, ..moved(&next, 20, 0) };
    host.receive(&fin);
    host.send(&fin);
    assert!(lasts(host, 100, &moved(&next, 21, 0)), "a FIN that is forwarded counts once");

    let host = &mut Tracked::with(&format!(r#""tracking": "loose", {FIREWALL}"#));
    host.receive(&opening(&next, SYN, &[]));
    assert!(lasts(host, 0, &next) && !lasts(host, 302, &next), "only one way is seen");
}

#[test]
fn anyone_may_answer_a_question_to_a_group() {
    let mut host = Tracked::with(FIREWALL);
    let query = |plain: Packet, ports| Packet { ports, ..plain };
    let cases = [
        (query(Packet::v4(ICMP), (0, 0)), (8, 0), "224.0.0.1"),
        (Packet { id: 5, ..query(Packet::v4(ICMP), (0, 0)) }, (8, 0), "255.255.255.255"),
        (query(Packet::v6(ICMPV6), (129, 0)), (128, 0), "ff02::1"),
        (query(Packet::v4(UDP), (1900, 40_000)), (40_000, 1900), "239.255.255.250"),
        (query(Packet::v6(UDP), (5353, 40_000)), (40_000, 5353), "ff02::fb"),
    ];
    for (answer, ports, group) in cases {
        assert_ne!(host.state(&answer), Established);
        host.send(&Packet { ports, dst: ip(group), ..answer.reversed() });
        assert_eq!(host.state(&answer), Established, "{group}");
        let unasked = match answer.protocol {
            UDP => Packet { ports: (9, 40_000), ..answer.clone() },
            _ => Packet { id: 9, ..answer.clone() },
        };
        assert_ne!(host.state(&unasked), Established);
        host.wait(31);
        assert_ne!(host.state(&answer), Established);
    }

    // A service's announcement does not open its port.
    for ports in [(5353, 5353), (67, 68)] {
        let own = Packet { ports, ..Packet::v4(UDP).reversed() };
        host.send(&Packet { dst: ip("224.0.0.251"), ..own.clone() });
        assert_eq!(host.state(&own.reversed()), New);
    }
}

#[test]
fn an_answered_echo_lets_no_other_query_in() {
    let mut host = Tracked::with(r#""tracking": "strict""#);
    let query = |kind| Packet { ports: (kind, 0), ..Packet::v4(ICMP) };
    host.receive(&query(8));
    host.send(&Packet { ports: (0, 0), ..query(8).reversed() });
    assert_eq!([host.state(&query(8)), host.state(&query(13))], [Established, New]);
}

#[test]
fn an_error_is_related_if_it_quotes_what_may_be_in_flight() {
    let mut host = Tracked::with(FIREWALL);
    for next in both_families(TCP) {
        let own = next.reversed();
        assert_eq!(host.state(&own.too_big()), Invalid);
        host.accept(&next, &[]);
        assert_eq!(host.state(&own.too_big()), Related);
        assert_eq!(host.state(&moved(&own, 1 << 24, 0).too_big()), Invalid);
        assert_eq!(host.state(&Packet { dst: next.src, ..own.too_big() }), Invalid);

        let first = Packet { protocol: UDP, fragment: Some((0, true)), ..own };
        host.send(&first);
        assert_eq!(host.state(&first.too_big()), Related);
    }
}

#[test]
fn a_connection_from_before_is_picked_up_by_its_socket_or_its_next_packet() {
    let (mut host, [v4, v6]) = (Tracked::with(FIREWALL), both_families(TCP));
    host.send(&v6.reversed());
    assert_eq!([host.state(&v6), host.state(&moved(&v6, 0, 1))], [Established, Invalid]);

    host.arrival.has_socket = true;
    assert_eq!(host.state(&Packet { flags: RST, ..v4.clone() }), Invalid);
    // A forgery that comes first must not shut the true peer out.
    assert_eq!(host.state(&moved(&v4, 1 << 30, 1 << 30)), Established);
    host.send(&v4.reversed());
    assert_eq!([host.state(&v4), host.state(&moved(&v4, 1 << 30, 0))], [Established, Invalid]);
}

#[test]
fn loose_tracking_needs_only_one_direction() {
    let next = Packet::v4(TCP);
    for (tracking, expected) in [("strict", Invalid), ("loose", Established)] {
        let mut host = Tracked::with(&format!(r#""tracking": "{tracking}", {FIREWALL}"#));
        assert_eq!(host.state(&opening(&next, SYN, &[])), New);
        assert_eq!([host.state(&next), host.state(&moved(&next, 1 << 30, 0))], [expected; 2]);
    }
}

#[test]
fn windows_make_up_for_a_lowered_scale() {
    let scrub = r#""scrub": {"normalize": "enforce_wscale", "window_scale_max": 4}"#;
    let (mut host, [v4, v6]) = (Tracked::with(&format!("{scrub}, {FIREWALL}")), both_families(TCP));
    host.accept(&v4, &[3, 3, 7]);
    host.send(&opening(&v6.reversed(), SYN, &[3, 3, 9]));
    host.receive(&opening(&v6, SYN | ACK, &[3, 3, 7]));
    for next in [&v4, &v6] {
        for windows in [[0, 0], [500, 4000], [8192, 65_535]] {
            let [sent, seen] = windows.map(|window| Packet { window, ..next.clone() });
            assert_eq!(host.receive(&sent).verdict, Ok(seen.frame()));
        }
    }

    // Unless both ends offer a scale, neither has one.
    let unscaled = Packet { ports: (1, 80), ..v4 };
    host.receive(&opening(&unscaled, SYN, &[3, 3, 7]));
    host.send(&opening(&unscaled.reversed(), SYN | ACK, &[]));
    assert_eq!(host.receive(&unscaled).verdict, Ok(unscaled.frame()));
}
