//! The table under a flood, and as user space sees it. The interpreter knows neither.

use std::time::Duration;

use sanitizer_policy::State::{self, *};
use sanitizer_policy::interpreter::Arrival;
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::*;

use crate::connections::{FIREWALL, Tracked, opening};

const ROOM: usize = 256;

fn small_table() -> Tracked {
    let mut host = Tracked::with("");
    host.kernel.bench.size_flow_table(ROOM);
    host.kernel.enforce(&[policy(FIREWALL)]);
    host
}

fn unchecked(kernel: &mut Kernel, sent: bool, packet: &Packet) -> Option<State> {
    let arrival = Arrival { sent, ..Arrival::default() };
    kernel.bench.run_as(arrival, &packet.frame()).unwrap().0.state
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
    let table = host.kernel.bench.dataplane().tracked_flows().unwrap();
    assert_eq!(table.connections(Duration::ZERO, 0).count(), ROOM + ROOM / 4);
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
        assert_eq!(host.kernel.bench.dataplane().stats().unwrap().untracked(), 0);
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
        flood(kernel, (ROOM + ROOM / 4) / 8);
        unchecked(kernel, false, &peer.too_big()) == Some(Related)
    };
    let lasted = (1..=100).filter(lasts).count();
    assert!(lasted > 65, "{lasted}");
}

#[test]
fn a_table_full_of_established_connections_counts_what_it_cannot_hold() {
    let kernel = &mut small_table().kernel;
    (1..=4 * ROOM).for_each(|port| converse(kernel, &from_port(TCP, port)));
    let untracked = kernel.bench.dataplane().stats().unwrap().untracked();
    assert_eq!(untracked as usize, 2 * (4 * ROOM - (ROOM + ROOM / 4)));
    assert_eq!(unchecked(kernel, false, &from_port(TCP, 1)), Some(Established));
}

#[test]
fn a_deleted_connection_stays_invalid_until_a_new_syn() {
    let (mut host, next) = (small_table(), Packet::v6(TCP));
    host.accept(&next, &[]);
    let table = host.kernel.bench.dataplane().tracked_flows().unwrap();
    let listed = table.connections(Duration::ZERO, 0).next().unwrap();
    assert_eq!(
        [listed.src, listed.dst].map(|end| end.to_string()),
        ["[2001:db8::1]:40000", "[2001:db8::2]:80"]
    );

    table.delete(&listed);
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
