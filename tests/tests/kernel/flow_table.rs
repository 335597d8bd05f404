//! The table under a flood, and as user space sees it. The interpreter knows neither.

use std::time::Duration;

use sanitizer_dataplane::Arrival;
use sanitizer_policy::State::{self, *};
use sanitizer_tests::hosts::pin_to_cpu;
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::*;

use crate::connections::{FIREWALL, Tracked, opening};

const ROOM: usize = 256;
const PLACES: usize = ROOM + ROOM / 2;

fn small_table() -> Tracked {
    table_for(ROOM)
}

fn table_for(max_flows: usize) -> Tracked {
    let mut host = Tracked::with("");
    host.kernel.runner.size_flow_table(max_flows);
    host.kernel.enforce(&[policy(FIREWALL)]);
    host
}

fn unchecked(kernel: &mut Kernel, sent: bool, packet: &Packet) -> Option<State> {
    let arrival = Arrival { sent, ..Arrival::default() };
    kernel.runner.run_as(arrival, &packet.frame()).unwrap().0.state
}

fn from_port(protocol: u8, port: usize) -> Packet {
    Packet { ports: (port as u16, 80), ..Packet::v4(protocol) }
}

#[test]
fn a_flood_evicts_no_established_connection_and_shuts_no_new_one_out() {
    let mut host = small_table();
    let (established, query) = (1..=ROOM / 4, from_port(UDP, 53));
    established.clone().for_each(|port| host.accept(&from_port(TCP, port), &[]));
    host.send(&query.reversed());

    let kernel = &mut host.kernel;
    for port in 1000..1000 + 10 * ROOM {
        let syn = Packet { flags: SYN, ..from_port(TCP, port) };
        unchecked(kernel, false, &syn);
        unchecked(
            kernel,
            true,
            &Packet { flags: SYN | ACK, acknowledgment: 1001, ..syn.reversed() },
        );
        // An acknowledgment of nothing, from a sender who cannot see the answer.
        unchecked(kernel, false, &Packet { acknowledgment: 1 << 30, ..from_port(TCP, port) });
        unchecked(kernel, false, &from_port(UDP, port));
    }
    for packet in established.map(|port| from_port(TCP, port)).chain([query]) {
        assert_eq!(host.state(&packet), Established, "{:?}", packet.ports);
    }
    host.accept(&from_port(TCP, 999), &[]);
    let table = host.kernel.runner.dataplane().tracked_flows().unwrap();
    assert_eq!(table.connections(Duration::ZERO, 0).count(), PLACES);
}

/// Has a peer speak, the host answer, and the peer go on.
fn converse(kernel: &mut Kernel, next: &Packet) {
    unchecked(kernel, false, &opening(next, SYN, &[]));
    unchecked(kernel, true, &opening(&next.reversed(), SYN | ACK, &[]));
    unchecked(kernel, false, next);
}

#[test]
fn forged_conversations_evict_no_established_one_and_leave_room() {
    for (tracking, protocol) in [("strict", UDP), ("loose", TCP)] {
        let mut host = small_table();
        host.kernel.enforce(&[policy(&format!(r#""tracking": "{tracking}", {FIREWALL}"#))]);
        let kernel = &mut host.kernel;
        (1..=4 * ROOM).for_each(|port| converse(kernel, &from_port(protocol, port)));
        for packet in (1..=ROOM / 8).map(|port| from_port(protocol, port)) {
            assert_eq!(unchecked(kernel, false, &packet), Some(Established));
        }

        let answer = Packet { ports: (53, 5353), ..Packet::v6(UDP) };
        host.send(&answer.reversed());
        host.accept(&Packet::v6(TCP), &[]);
        assert_eq!(host.state(&answer), Established);
        assert_eq!(host.kernel.runner.dataplane().stats().unwrap().untracked(), 0);
    }
}

#[test]
fn most_handshakes_outlast_a_flood_in_which_all_flows_are_of_one_age() {
    let (kernel, mut ports) = (&mut small_table().kernel, 1000..);
    let mut flood = |kernel: &mut Kernel, count| {
        for port in ports.by_ref().take(count) {
            unchecked(kernel, false, &from_port(UDP, port));
        }
    };
    flood(kernel, 2 * ROOM);
    let lasts = |&port: &usize| {
        let peer = from_port(UDP, port);
        unchecked(kernel, false, &peer);
        // As many as there are buckets: one place in 8 changes hands.
        flood(kernel, PLACES / 8);
        unchecked(kernel, false, &peer.too_big()) == Some(Related)
    };
    let lasted = (1..=100).filter(lasts).count();
    assert!(lasted > 65, "{lasted}");
}

/// Has the host begin a connection, and the peer answer. Returns the state of the answer.
fn connect(kernel: &mut Kernel, next: &Packet) -> Option<State> {
    unchecked(kernel, true, &opening(&next.reversed(), SYN, &[]));
    let state = unchecked(kernel, false, &opening(next, SYN | ACK, &[]));
    unchecked(kernel, true, &next.reversed());
    state
}

#[test]
fn idle_connections_of_either_side_leave_room_for_what_the_host_begins() {
    // In a smaller table, chance could give the queries of one round the same few places.
    const ROOM: usize = 4096;
    for by_host in [false, true] {
        let kernel = &mut table_for(ROOM).kernel;
        for next in (1..=3 * ROOM).map(|port| from_port(TCP, port)) {
            if by_host {
                assert_eq!(connect(kernel, &next), Some(Established));
            } else {
                converse(kernel, &next);
            }
        }

        // Eight of each kind are under way at a time.
        for round in 0..20 {
            let numbers = || (0..8).map(move |index| 5000 + 8 * round + index);
            let answers = numbers().map(|port| Packet { ports: (53, port), ..Packet::v4(UDP) });
            let echoes = numbers().map(|id| Packet { id, ports: (0, 0), ..Packet::v4(ICMP) });
            let answers = Vec::from_iter(answers.chain(echoes));
            for answer in &answers {
                let ports = if answer.protocol == ICMP { (8, 0) } else { answer.reversed().ports };
                unchecked(kernel, true, &Packet { ports, ..answer.reversed() });
            }
            for answer in &answers {
                assert_eq!(unchecked(kernel, false, answer), Some(Established), "{answer:?}");
            }
            let next = Packet { ports: (443, 5000 + round), ..Packet::v6(TCP) };
            assert_eq!(
                [connect(kernel, &next), unchecked(kernel, false, &next)],
                [Some(Established); 2]
            );
        }
        // Chance denies a few of the first a firm place.
        let first = (1..=ROOM * 3 / 4).map(|port| from_port(TCP, port));
        let lost = first.filter(|next| unchecked(kernel, false, next) != Some(Established)).count();
        assert!(lost < ROOM / 100, "{lost}");
        assert_eq!(kernel.runner.dataplane().stats().unwrap().untracked(), 0);
    }
}

#[test]
fn pressure_shortens_the_timeouts_of_idle_connections() {
    let kernel = &mut small_table().kernel;
    let table = kernel.runner.dataplane().tracked_flows().unwrap();
    let hours_left = || {
        let first = table.connections(Duration::ZERO, 0).filter(|it| it.src.port() <= 100);
        let mut left = Vec::from_iter(first.map(|it| it.expires_in.as_secs() / 3600));
        left.sort();
        left[left.len() / 2]
    };
    (1..=ROOM / 2).for_each(|port| converse(kernel, &from_port(TCP, port)));
    // No forgery has that effect.
    (1..=4 * ROOM).for_each(|port| {
        _ = unchecked(kernel, false, &Packet { flags: SYN, ..from_port(TCP, 9000 + port) })
    });
    assert_eq!(hours_left(), 120);

    (1000..1000 + 4 * ROOM).for_each(|port| converse(kernel, &from_port(TCP, port)));
    assert_eq!(hours_left(), 0);
    (1..=100).for_each(|port| _ = unchecked(kernel, false, &from_port(TCP, port)));
    assert_eq!(hours_left(), 120);
}

#[test]
fn short_and_refused_connections_put_no_pressure_on_a_table_that_has_room() {
    let kernel = &mut small_table().kernel;
    let table = kernel.runner.dataplane().tracked_flows().unwrap();
    (1..=ROOM / 4).for_each(|port| converse(kernel, &from_port(TCP, port)));
    for next in (1000..1000 + 20 * ROOM).map(|port| from_port(TCP, port)) {
        if next.ports.0 % 2 == 0 {
            converse(kernel, &next);
        } else {
            unchecked(kernel, false, &opening(&next, SYN, &[]));
        }
        unchecked(kernel, true, &Packet { flags: RST | ACK, ..next.reversed() });
    }
    let idle = table.connections(Duration::ZERO, 0).filter(|it| it.expires_in.as_secs() >= 432_000);
    assert_eq!([idle.count(), table.load(Duration::ZERO)], [ROOM / 4; 2]);
}

#[test]
fn a_deleted_connection_stays_invalid_until_a_new_syn() {
    let (mut host, next) = (small_table(), Packet::v6(TCP));
    host.accept(&next, &[]);
    let table = host.kernel.runner.dataplane().tracked_flows().unwrap();
    let listed = table.connections(Duration::ZERO, 0).next().unwrap();
    assert_eq!(
        [listed.src, listed.dst].map(|end| end.to_string()),
        ["[2001:db8::1]:40000", "[2001:db8::2]:80"]
    );

    host.send(&Packet { payload: b"unacknowledged".into(), ..next.reversed() });
    table.delete(&listed, Duration::ZERO);
    let later = Arrival { time: Duration::from_secs(3600), has_socket: true, ..Arrival::default() };
    assert_eq!(host.kernel.runner.run_as(later, &next.frame()).unwrap().0.state, Some(Invalid));
    unchecked(&mut host.kernel, true, &next.reversed());
    assert_eq!(unchecked(&mut host.kernel, false, &next), Some(Invalid));
    assert_eq!(table.connections(Duration::ZERO, 0).count(), 0);
    host.accept(&next, &[]);
}

#[test]
fn connections_last_through_commits_until_none_tracks() {
    let (mut host, next) = (small_table(), Packet::v4(TCP));
    host.accept(&next, &[]);
    host.kernel.enforce(&[policy(r#""tracking": "strict""#)]);
    assert_eq!(host.state(&next), Established);
    host.kernel.enforce(&[policy("")]);
    assert_eq!(host.receive(&next).state, None);
    host.kernel.enforce(&[policy(FIREWALL)]);
    assert_eq!(host.state(&next), Invalid);
}

/// A router with all its interfaces filtered. It translates addresses unless `translated` is `None`.
fn forward(kernel: &mut Kernel, [from, to]: [u16; 2], packet: &Packet, translated: Option<Packet>) {
    let received = Arrival { interface: from.into(), ..Arrival::default() };
    kernel.runner.run_as(received, &packet.frame()).unwrap();
    let sent = Arrival { interface: to.into(), sent: true, forwarded_from: from, ..received };
    kernel.runner.run_as(sent, &translated.as_ref().unwrap_or(packet).frame()).unwrap();
}

#[test]
fn a_flood_through_a_router_spares_what_its_inside_begins() {
    const ROOM: usize = 4096;
    const INSIDE: u16 = 1;
    let server = Packet::v4(0).dst;
    let cases = [(&[2][..], false), (&[2], true), (&[2, 2, 2, 2, 3], true), (&[257], false)];
    for (outsides, translates) in cases {
        let kernel = &mut table_for(ROOM).kernel;
        kernel.enforce(&[policy(r#""tracking": "strict""#)]);
        let mut strangers = (1..).zip(outsides.iter().cycle());
        let mut flood = |kernel: &mut Kernel| {
            pin_to_cpu(0);
            for (port, &outside) in strangers.by_ref().take(3 * ROOM) {
                let syn = Packet { flags: SYN, ..from_port(TCP, port) };
                let public = Packet { dst: [203, 0, 113, 1].into(), ..syn };
                let translated = Packet { dst: server, ..public.clone() };
                forward(kernel, [outside, INSIDE], &public, translates.then_some(translated));
                // The server repeats its answer to a SYN whose flow is long gone.
                let late =
                    Packet { flags: SYN | ACK, ports: (81, port as u16), ..public.reversed() };
                forward(kernel, [INSIDE, outside], &late, None);
            }
        };

        flood(kernel);
        let answers = (5000..5100).map(|port| Packet { ports: (53, port), ..Packet::v4(UDP) });
        pin_to_cpu(1);
        answers.clone().for_each(|it| forward(kernel, [INSIDE, 2], &it.reversed(), None));
        flood(kernel);
        let lost = answers.filter(|answer| unchecked(kernel, false, answer) != Some(Established));
        assert_eq!(lost.count(), 0, "{outsides:?} {translates}");
    }
}
