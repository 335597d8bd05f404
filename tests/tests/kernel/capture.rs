//! What a capture takes, on a test run's clock.

use std::time::Duration;

use sanitizer_abi::PacketVerdict;
use sanitizer_abi::capture::MAX_SNAP_BYTES;
use sanitizer_dataplane::Arrival;
use sanitizer_dataplane::capture::{Bounds, Capture, Filter, Frame, Reader, RuleId};
use sanitizer_policy::{DropReason, Operator, ProtocolClass, Ruleset};
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::{ICMP, Packet, SYN, TCP, UDP};

const POLICY: &str = r#""rules": [
    {"name": "blocked", "dst_port": 9, "action": "drop"},
    {"name": "trimmed", "protocol": "tcp", "dst_port": 80, "normalize": ["strip_syn_data"]},
    {"name": "held", "dst_port": 7, "action": "offload_af_xdp"}]"#;
const ALL: Bounds = Bounds {
    max_packets: u64::MAX,
    packets_per_second: 1_000_000,
    one_in: 1,
    snap_bytes: MAX_SNAP_BYTES as u32,
};
const LEASE_END: Duration = Duration::from_secs(100);

fn start(kernel: &Kernel, filter: Filter, bounds: Bounds) -> (Capture, Reader) {
    kernel.runner.dataplane().capture(&filter, bounds, LEASE_END).unwrap()
}

fn rule(name: &str) -> RuleId {
    let rules = Ruleset::new([&policy(POLICY)]).rules;
    RuleId::of(rules.iter().find(|owned| owned.rule.name == name).unwrap())
}

fn to_port(packet: Packet, port: u16) -> Vec<u8> {
    Packet { ports: (40_000, port), ..packet }.frame()
}

fn syn_with_data(bytes: usize) -> Vec<u8> {
    to_port(Packet { flags: SYN, payload: vec![7; bytes], ..Packet::v4(TCP) }, 80)
}

fn run_at(kernel: &mut Kernel, seconds: u64, count: usize) {
    let arrival =
        Arrival { interface: 1, time: Duration::from_secs(seconds), ..Arrival::default() };
    let frame = to_port(Packet::v4(UDP), 9);
    (0..count).for_each(|_| drop(kernel.run_as(arrival, &frame)));
}

#[test]
fn each_field_of_a_filter_chooses_its_packets() {
    let mut kernel = Kernel::with(POLICY);
    let elsewhere = Packet { src: "198.51.100.7".parse().unwrap(), ..Packet::v4(UDP) };
    let traffic = [
        (1, to_port(Packet::v4(UDP), 9)),
        (2, to_port(Packet::v6(UDP), 9)),
        (1, syn_with_data(10)),
        (3, to_port(elsewhere, 53)),
        (1, to_port(Packet::v4(UDP), 7)),
        (1, Packet { cut: Some(10), ..Packet::v4(TCP) }.frame()),
        (1, Packet { ports: (9, 9), ..Packet::v4(ICMP) }.frame()),
        (1, vec![0; 60]),
    ];
    let any = Filter::default;
    let verdicts = |verdicts: &[PacketVerdict]| Filter { verdicts: verdicts.into(), ..any() };
    let address = |text: &str| Filter { address: text.parse().ok(), ..any() };
    let cases: [(_, &[usize]); 13] = [
        (any(), &[0, 1, 2, 3, 4, 5, 6, 7]),
        (verdicts(&[PacketVerdict::Pass]), &[2, 3, 6, 7]),
        (
            Filter {
                drop_reasons: vec![DropReason::TruncatedTcp],
                ..verdicts(&[PacketVerdict::Offload, PacketVerdict::Drop])
            },
            &[4, 5],
        ),
        (Filter { interfaces: vec![3, 2], ..any() }, &[1, 3]),
        (Filter { rules: vec![rule("held"), rule("blocked")], ..any() }, &[0, 1, 4]),
        (Filter { rules: vec![rule("blocked")], interfaces: vec![1], ..any() }, &[0]),
        (Filter { rewritten: true, ..any() }, &[2]),
        (Filter { port: Some(9), ..any() }, &[0, 1]),
        (Filter { port: Some(40_000), ..any() }, &[0, 1, 2, 3, 4]),
        (address("198.51.100.0/24"), &[3]),
        (address("0.0.0.0/0"), &[0, 2, 3, 4, 5, 6]),
        (address("2001:db8::2/128"), &[1]),
        (address("2001:db8::3/128"), &[]),
    ];
    for (filter, expected) in cases {
        let (_capture, mut reader) = start(&kernel, filter.clone(), ALL);
        traffic.iter().for_each(|(interface, frame)| drop(kernel.run_on(*interface, frame)));
        let taken =
            reader.take(100).into_iter().map(|packet| (packet.interface, packet.received.bytes));
        let numbers: Vec<_> =
            taken.map(|packet| traffic.iter().position(|sent| *sent == packet).unwrap()).collect();
        assert_eq!(numbers, expected, "{filter:?}");
    }
}

#[test]
fn a_rewritten_packet_comes_before_and_after_up_to_the_snap_length() {
    let mut kernel = Kernel::with(POLICY);
    for (payload, snap) in [(100, MAX_SNAP_BYTES), (100, 14), (20_000, MAX_SNAP_BYTES)] {
        let bounds = Bounds { snap_bytes: snap as u32, ..ALL };
        let (_capture, mut reader) = start(&kernel, Filter::default(), bounds);
        let before = syn_with_data(payload);
        let after = kernel.run(&before).verdict.unwrap();
        assert!(after.len() < before.len());
        let kept = |frame: &[u8]| Frame {
            bytes: frame[..snap.min(frame.len())].into(),
            length: frame.len() as u32,
        };
        let packet = reader.take(1).remove(0);
        assert_eq!((packet.received, packet.rewritten), (kept(&before), Some(kept(&after))));
        assert_eq!(
            (packet.rule, packet.operators),
            (Some(rule("trimmed")), vec![Operator::StripSynData])
        );

        run_at(&mut kernel, 0, 1);
        assert_eq!(reader.take(1)[0].rewritten, None);
    }
}

#[test]
fn a_chosen_rule_is_followed_through_its_deletion_and_return() {
    let mut kernel = Kernel::with(POLICY);
    let filter = Filter { rules: vec![rule("blocked")], ..Default::default() };
    let (_capture, mut reader) = start(&kernel, filter, ALL);
    for (members, expected) in [(POLICY.replace("blocked", "other"), 0), (POLICY.into(), 1)] {
        kernel.enforce(&[policy(&members)]);
        run_at(&mut kernel, 0, 1);
        assert_eq!(reader.take(9).len(), expected);
    }
}

#[test]
fn every_chosen_packet_is_captured_or_counted_until_the_count_is_reached() {
    let mut kernel = Kernel::with(POLICY);
    let bounds = Bounds { packets_per_second: 10, max_packets: 25, ..ALL };
    let (capture, mut reader) = start(&kernel, Filter::default(), bounds);
    for (second, captured, over_rate) in [(1, 10, 20), (50, 10, 40), (51, 5, 40)] {
        run_at(&mut kernel, second, 30);
        assert_eq!((reader.take(99).len(), capture.misses().over_rate), (captured, over_rate));
    }
    drop(capture);

    let (capture, mut reader) = start(&kernel, Filter::default(), ALL);
    let jumbo = to_port(Packet { payload: vec![7; 9000], ..Packet::v4(UDP) }, 9);
    (0..1000).for_each(|_| drop(kernel.runner.run(1, &jumbo).unwrap()));
    let misses = capture.misses();
    assert!(misses.lost > 0 && misses.over_rate == 0, "{misses:?}");
    assert_eq!(reader.take(1000).len() as u64 + misses.lost, 1000);
}

#[test]
fn capturing_and_timing_each_keep_their_own_sample() {
    let mut kernel = Kernel::with(POLICY);
    kernel.runner.dataplane().set_sampling(4);
    let (_capture, mut reader) = start(&kernel, Filter::default(), Bounds { one_in: 10, ..ALL });
    run_at(&mut kernel, 1, 1000);
    let latency = kernel.runner.dataplane().protocol_latency(ProtocolClass::Udp).unwrap();
    // Each CPU has its own phase, and can be a few off.
    let (captured, timed) = (reader.take(1000).len(), latency.samples());
    assert!((70..130).contains(&captured) && (220..280).contains(&timed), "{captured} {timed}");
    assert_eq!(latency.max, 0, "a test run's clock stands still");
}

#[test]
fn the_kernel_turns_off_a_capture_that_is_not_renewed() {
    let mut kernel = Kernel::with(POLICY);
    let (capture, mut reader) = start(&kernel, Filter::default(), ALL);
    assert!(capture.renew(2 * LEASE_END));
    run_at(&mut kernel, 150, 1);
    assert_eq!(reader.take(9).len(), 1);

    run_at(&mut kernel, 201, 1);
    assert!(!capture.renew(3 * LEASE_END));
    run_at(&mut kernel, 202, 1);
    assert_eq!(reader.take(9), []);
}
