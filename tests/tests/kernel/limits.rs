//! Limits, bans and added entries, on a test run's clock.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use sanitizer_abi::limits::MAX_BANS;
use sanitizer_dataplane::Outcome;
use sanitizer_dataplane::{Arrival, Build, Members};
use sanitizer_interpreter::Floods;
use sanitizer_policy::sets::SetId;
use sanitizer_policy::{DEFAULT_OWNER, DropReason, Ruleset};
use sanitizer_tests::kernel::{Kernel, host, policy};
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::random::Random;

use crate::cases::{datagram_from, ip};

/// A time such as captures have, at which the limiter's own clock has wrapped.
const START: Duration = Duration::from_secs(1_800_000_000);

fn run_at(kernel: &mut Kernel, time: Duration, frame: &[u8]) -> Outcome {
    kernel.runner.run_as(Arrival { time, interface: 1, ..Default::default() }, frame).unwrap().0
}

fn members(kernel: &Kernel) -> Arc<Members> {
    kernel.runner.dataplane().members().clone()
}

fn banning(limit: &str, seconds: u32) -> String {
    format!(
        r#""sets": {{"banned": {{}}, "never_ban": {{"entries": ["192.0.2.8/30", "2001:db8::8/126"]}}}},
        "rules": [
            {{"src": "@banned", "action": "drop"}},
            {{"limit": {{{limit}, "per": "src", "ban": {{"set": "banned", "seconds": {seconds}, "even_if_forged": true}}}},
              "action": "apply", "normalize": "clear_ecn"}}]"#
    )
}

#[test]
fn random_limits_bans_and_added_entries_equal_the_interpreter() {
    let mut seen = std::collections::BTreeMap::<_, u32>::new();
    for seed in 0..20 {
        let mut random = Random::new(seed);
        let rate = random.pick(&[
            r#""packets_per_second": 0.7"#,
            r#""packets_per_second": 3, "burst": 2"#,
            r#""bytes_per_second": 900, "burst": 700"#,
        ]);
        let (v4, v6) = (random.pick(&[32, 30, 1]), random.pick(&[128, 126, 65, 64, 63, 1]));
        let text = match seed % 4 {
            0 => format!(
                r#""sets": {{"banned": {{}}}}, "rules": [{{"not_src": "@banned", "limit": {{{rate}}}}}]"#
            ),
            1 => banning(rate, 2),
            _ => banning(&format!(r#"{rate}, "ipv4_prefix": {v4}, "ipv6_prefix": {v6}"#), 2),
        };
        let build = if seed % 3 == 2 { Build::Tc } else { Build::Xdp };
        let (mut kernel, ruleset, mut floods) =
            (Kernel::of(build, &text), Ruleset::new([&policy(&text)]), Floods::default());
        floods.spared = [host().addresses, vec![ip("192.0.2.5").into()]].concat();
        members(&kernel)
            .set_host(
                &host().addresses,
                &sanitizer_dataplane::Surroundings {
                    gateways: vec![ip("192.0.2.5")],
                    ..Default::default()
                },
            )
            .unwrap();

        let mut time = START;
        for _ in 0..1500 {
            time += Duration::from_micros(random.pick(&[0, 1, 500, 30_000]));
            let ipv6 = random.one_in(2);
            let src = random.address(ipv6);
            if random.one_in(40) {
                let longest = IpNet::from(src).prefix_len();
                let length =
                    if random.one_in(4) { 1 + random.below(longest.into()) as u8 } else { longest };
                let prefix = IpNet::new_assert(src, length).trunc();
                let set = SetId::of(DEFAULT_OWNER, random.pick(&["banned", "never_ban"]));
                let end = time + Duration::from_millis(random.pick(&[20, 1000]));
                members(&kernel).add(set, prefix, Some(end)).unwrap();
                floods.added.insert((set, prefix), end);
            }
            if let Some(&(set, prefix)) = floods.added.keys().min().filter(|_| random.one_in(60)) {
                members(&kernel).remove(set, prefix).unwrap();
                floods.added.remove(&(set, prefix));
            }
            let plain = if ipv6 { Packet::v6(TCP) } else { Packet::v4(TCP) };
            let payload = vec![0; random.pick(&[0, 300, 1400])];
            let frame = Packet { src, flags: 0x50, payload, ..plain }.frame();
            let outcome = run_at(&mut kernel, time, &frame);
            assert_eq!(
                outcome,
                floods.run(
                    &ruleset,
                    &host(),
                    Arrival { time, interface: 1, ..Default::default() },
                    &frame
                ),
                "seed {seed}: {src}"
            );
            *seen.entry(outcome.verdict.err()).or_default() += 1;
        }
    }
    assert!(seen.len() == 3 && seen.values().all(|&count| count > 1000), "{seen:?}");
}

#[test]
fn a_burst_passes_and_then_the_rate_even_across_commits() {
    let frame = datagram_from(ip("192.0.2.1"));
    let bytes = |packets| packets * frame.len();
    for limit in [
        r#""packets_per_second": 1000, "burst": 50"#.into(),
        format!(r#""bytes_per_second": {}, "burst": {}"#, bytes(1000), bytes(50) + 1),
    ] {
        let text = format!(r#""rules": [{{"limit": {{{limit}}}}}]"#);
        let (mut kernel, mut passed) = (Kernel::with(&text), 0);
        for step in 0..10_000 {
            if step % 1000 == 0 {
                kernel.enforce(&[policy(&text)]);
            }
            passed += u32::from(
                run_at(&mut kernel, START + Duration::from_micros(100) * step, &frame)
                    .verdict
                    .is_ok(),
            );
        }
        assert_eq!(passed, 1049, "{limit}");
    }
}

#[test]
fn a_source_whose_ban_is_lifted_or_over_has_its_whole_burst_again() {
    let mut kernel = Kernel::with(&banning(r#""packets_per_second": 0.001, "burst": 2"#, 60));
    let (members, src) = (members(&kernel), ip("198.51.100.1"));
    let mut verdicts =
        |time| [(); 4].map(|()| run_at(&mut kernel, time, &datagram_from(src)).verdict.err());
    let expected = [None, None, Some(DropReason::RateLimit), Some(DropReason::Rule)];
    assert_eq!(verdicts(START), expected);
    members.lift_ban(SetId::of(DEFAULT_OWNER, "banned"), src.into());
    assert_eq!(verdicts(START), expected);
    assert_eq!(verdicts(START + Duration::from_secs(60)), expected);
}

#[test]
fn an_ipv6_source_is_its_subnet_unless_many_hosts_are_known_to_share_that() {
    use DropReason::{RateLimit, Rule};
    let (as_one, apart) = ([None, Some(RateLimit), Some(Rule)], [None; 3]);
    for (prefix, subnet, expected, banned) in [
        ("", "2001:db8:7::", as_one, "2001:db8:7::/64"),
        ("", "2001:db8::", apart, "2001:db8::a1/128"),
        ("", "fe80::", apart, "fe80::a1/128"),
        ("", "64:ff9b::c633:", apart, "64:ff9b::c633:a1/128"),
        ("", "64:ff9b:1:7::c633:", apart, "64:ff9b:1:7::c633:a1/128"),
        ("", "2001:0:c000:201::", apart, "2001:0:c000:201::a1/128"),
        (r#", "ipv6_prefix": 128"#, "2001:db8:7::", apart, "2001:db8:7::a1/128"),
        (r#", "ipv6_prefix": 64"#, "2001:db8::", as_one, "2001:db8::/64"),
    ] {
        let limit = format!(r#""packets_per_second": 1, "burst": 1{prefix}"#);
        let mut kernel = Kernel::with(&banning(&limit, 60));
        let members = members(&kernel);
        members.set_host(&host().addresses, &Default::default()).unwrap();
        let trusted = ip(&format!("{subnet}b1"));
        members.add(SetId::of(DEFAULT_OWNER, "never_ban"), trusted.into(), None).unwrap();
        let mut verdict = |end| {
            let frame = datagram_from(ip(&format!("{subnet}{end}")));
            run_at(&mut kernel, START, &frame).verdict.err()
        };
        assert_eq!(["a1", "a2", "a3"].map(&mut verdict), expected, "{subnet}{prefix}");
        assert_eq!(["a1", "a1"].map(&mut verdict)[1], Some(Rule));
        assert_ne!(verdict("b1"), Some(Rule));
        let bans = members.bans(START).unwrap();
        assert_eq!(Vec::from_iter(bans.iter().map(|ban| ban.1.to_string())), [banned]);
    }
}

#[test]
fn a_flood_of_forged_sources_lifts_no_ban_and_no_limit() {
    let mut kernel = Kernel::with(&banning(r#""packets_per_second": 1, "burst": 1"#, 60));
    let (members, set) = (members(&kernel), SetId::of(DEFAULT_OWNER, "banned"));
    let mut verdict =
        |src: IpAddr, time| run_at(&mut kernel, time, &datagram_from(src)).verdict.err();
    let (first, late, added) = (ip("198.51.100.1"), ip("198.51.100.2"), ip("198.51.100.3"));
    let verdicts = [(); 3].map(|()| verdict(first, START));
    assert_eq!(verdicts, [None, Some(DropReason::RateLimit), Some(DropReason::Rule)]);

    for forged in (0..MAX_BANS as u32 * 5 / 4).map(|index| Ipv4Addr::from_bits(0x0a00_0000 + index))
    {
        _ = [(); 2].map(|()| verdict(forged.into(), START));
    }
    assert_eq!(members.bans(START).unwrap().len(), MAX_BANS);
    let verdicts = [(); 3].map(|()| verdict(late, START));
    assert_eq!(verdicts, [None, Some(DropReason::RateLimit), Some(DropReason::RateLimit)]);
    members.add(set, added.into(), None).unwrap();
    assert_eq!(verdict(added, START), Some(DropReason::Rule));

    let end = START + Duration::from_secs(60);
    assert_eq!(verdict(first, end - Duration::from_nanos(1)), Some(DropReason::Rule));
    assert_eq!(verdict(first, end), None);
    assert_eq!([(); 2].map(|()| members.sweep_bans(end).unwrap().len()), [MAX_BANS, 0]);
}

#[test]
fn a_flood_of_forged_sources_on_a_slow_rule_frees_no_offender_of_another() {
    let mut kernel = Kernel::with(
        r#""rules": [
            {"src": "10.0.0.0/8", "limit": {"packets_per_second": 0.01, "burst": 1, "per": "src"}},
            {"limit": {"packets_per_second": 1000, "burst": 1, "per": "src"}}]"#,
    );
    let mut passed = |first: u32, count: u32| {
        let frames = (first..first + count).map(|bits| datagram_from(Ipv4Addr::from(bits).into()));
        frames.filter(|frame| run_at(&mut kernel, START, frame).verdict.is_ok()).count()
    };
    let (offenders, forged) = (0xc612_0000, 0x0a00_0000);
    assert_eq!(passed(offenders, 300), 300);
    assert_eq!(passed(forged, 120_000), 120_000);
    // A rule that has three ways of a line gives one up, and chance can bring that about.
    let freed = passed(offenders, 300);
    assert!(freed <= 3, "{freed}");
}

#[test]
fn a_limit_without_its_table_is_an_internal_error_and_a_ban_without_its_set_is_none() {
    let ruleset = |members: &str| Ruleset::new([&policy(members)]);
    let limit = r#""packets_per_second": 1, "burst": 1, "per": "src""#;
    let with_ban = ruleset(&format!(
        r#""sets": {{"banned": {{}}}}, "rules": [
            {{"limit": {{{limit}, "ban": {{"set": "banned", "seconds": 9, "even_if_forged": true}}}}}}]"#
    ));
    // The loader makes only what the ruleset that it is given needs.
    for (rule, reason) in [
        (String::new(), DropReason::InternalError),
        (format!(r#""limit": {{{limit}}}"#), DropReason::RateLimit),
    ] {
        let mut kernel = Kernel::with("");
        let tables = sanitizer_compiler::compile(&with_ban, &host()).unwrap().tables;
        kernel.runner.enforce(&ruleset(&format!(r#""rules": [{{{rule}}}]"#)), tables).unwrap();
        let frame = datagram_from(ip("198.51.100.1"));
        let [_, second] = [(); 2].map(|()| run_at(&mut kernel, START, &frame).verdict);
        assert_eq!(second, Err(reason));
        assert_eq!(members(&kernel).bans(START).unwrap(), []);
    }
}
