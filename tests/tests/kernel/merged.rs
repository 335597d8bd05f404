//! At tc, a frame that GRO has merged is treated as its segments were on the wire.

use std::time::Duration;

use sanitizer_dataplane::{Arrival, Build, Tally, TestRunner};
use sanitizer_policy::DropReason;
use sanitizer_policy::PacketVerdict;
use sanitizer_tests::kernel::Kernel;
use sanitizer_tests::packet::{Checksum, Packet, TCP, UDP};

const SEGMENT_BYTES: usize = 500;

/// Five full segments and one of 100 bytes, with a stale checksum.
fn merged(packet: Packet) -> Packet {
    Packet { payload: vec![7; 5 * SEGMENT_BYTES + 100], checksum: Checksum::Fixed(1), ..packet }
}

fn runner(members: &str, counted_segments: u32) -> TestRunner {
    let mut runner = Kernel::of(Build::Tc, members).runner;
    runner.merge(SEGMENT_BYTES as u32, counted_segments);
    runner
}

fn verdict(runner: &mut TestRunner, packet: &Packet) -> Result<(), DropReason> {
    let arrival = Arrival { interface: 1, time: Duration::from_secs(1), ..Default::default() };
    runner.run_as(arrival, &packet.frame()).unwrap().0.verdict.map(drop)
}

#[test]
fn counters_have_the_packets_and_bytes_of_the_wire() {
    for counted_segments in [6, 0] {
        let mut runner =
            runner(r#""rules": [{"dst_port": 80, "action": "drop"}]"#, counted_segments);
        let mut expected = Tally::default();
        for packet in
            [Packet::v4(TCP), Packet::v6(UDP), Packet { vlans: vec![7], ..Packet::v6(TCP) }]
        {
            let bytes = 6 * packet.frame().len() + merged(packet.clone()).payload.len();
            expected = expected + Tally { packets: 6, bytes: bytes as u64 };
            assert_eq!(verdict(&mut runner, &merged(packet)), Err(DropReason::Rule));
        }
        let stats = runner.dataplane().stats().unwrap();
        assert_eq!(
            (stats.total().received, runner.dataplane().rule_stats()[0]),
            (expected, expected)
        );
        assert_eq!(
            (stats.drops(DropReason::Rule), stats.total().by_verdict.of(PacketVerdict::Drop).bytes),
            (18, expected.bytes)
        );
    }
}

#[test]
fn limits_charge_for_every_segment() {
    // Room for three such frames, but not for four.
    let (packet, wire_bytes) = (merged(Packet::v4(TCP)), 6 * 54 + 2600);
    let limits = [
        r#""packets_per_second": 1, "burst": 23"#.to_owned(),
        format!(r#""bytes_per_second": 10, "burst": {}"#, 4 * wire_bytes - 1),
    ];
    for limit in limits {
        let mut runner = runner(&format!(r#""rules": [{{"limit": {{{limit}}}}}]"#), 6);
        let verdicts = [(); 4].map(|()| verdict(&mut runner, &packet));
        assert_eq!(verdicts, [Ok(()), Ok(()), Ok(()), Err(DropReason::RateLimit)], "{limit}");
    }
}

#[test]
fn rules_see_a_segments_length_and_no_checksum_is_held_against_it() {
    let mut runner = runner(
        r#""default_action": "drop", "scrub": {"normalize": ["verify_checksums"]}, "rules": [
            {"protocol": "tcp", "ip_length": 540, "action": "pass"},
            {"ip_length": 528, "udp_length": 508, "action": "pass"}]"#,
        6,
    );
    for protocol in [TCP, UDP] {
        assert_eq!(verdict(&mut runner, &merged(Packet::v4(protocol))), Ok(()));
        let single = Packet { payload: vec![7; SEGMENT_BYTES], ..merged(Packet::v4(protocol)) };
        assert_eq!(verdict(&mut runner, &single), Err(DropReason::BadChecksum));
    }
}
