//! The kernel program equals the interpreter, in verdict, rule and bytes. `Kernel::run` asserts it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sanitizer_dataplane::Arrival;
use sanitizer_dataplane::Build;
use sanitizer_policy::{
    DEFAULT_OWNER, Direction, DropReason, Named, NumberField, Operator, Parameter, Policy, Ruleset,
    Settings, State, Tracking,
};
use sanitizer_tests::kernel::{Kernel, NOT_BY_POLICY, policy};
use sanitizer_tests::random::Random;
use sanitizer_tests::{classbench, data};

const NEED_EARLIER_FRAGMENTS: [DropReason; 2] =
    [DropReason::OverlappingFragment, DropReason::FirstFragmentDropped];

/// So many reach every reason, operator and field.
const USUAL_SEEDS: u64 = 400;
const PACKETS_PER_SEED: u64 = 300;

/// Seeds to try. `SANITIZER_TEST_SEEDS` asks for more, or under emulation for fewer.
pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SANITIZER_TEST_SEEDS").map_or(USUAL_SEEDS, |count| count.parse().unwrap())
}

fn on_packets_and_connections(build: Build) -> Kernel {
    let mut kernel = Kernel::of(build, "");
    kernel
        .runner
        .dataplane()
        .members()
        .set_host(&sanitizer_tests::kernel::host().addresses, &Default::default())
        .unwrap();
    on_valid_and_broken_packets(&mut kernel);
    // That makes the tracker forget its connections.
    kernel.enforce(&[Policy::empty(DEFAULT_OWNER)]);
    on_random_connections(&mut kernel, Duration::from_secs(seeds().end));
    kernel
}

#[test]
fn random_policies_at_xdp() {
    on_packets_and_connections(Build::Xdp);
}

#[test]
fn random_policies_at_tc() {
    let at_tc = on_packets_and_connections(Build::Tc).runner.runs_at_tc();
    // The kernel runs no long frame at tc, and none that ends inside its IP header.
    assert!(at_tc > seeds().end * PACKETS_PER_SEED * 9 / 10, "only {at_tc} frames ran at tc");
}

#[test]
fn random_policies_on_frames_whose_first_buffer_is_empty() {
    on_packets_and_connections(Build::XdpWithEmptyFirstBuffer);
}

fn on_valid_and_broken_packets(kernel: &mut Kernel) {
    let (mut reasons, mut operators, mut fields) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut answers = [0; 2];
    for seed in seeds() {
        println!("seed {seed}");
        let mut random = Random::new(seed);
        let sizes = [random.pick(&[0, 1, 3, 10, 40, 400]), random.pick(&[0, 0, 5])];
        let mut policies =
            vec![random.policy(DEFAULT_OWNER, sizes[0]), random.policy("controller", sizes[1])];
        policies.extend(random.one_in(5).then(|| random.automatic_policy()));
        kernel.enforce(&policies);
        let rules = Ruleset::new(&policies).rules;

        for _ in 0..PACKETS_PER_SEED {
            let mut packet = random.odd_packet();
            let mut sent = random.one_in(4);
            if !rules.is_empty() && !random.one_in(4) {
                let target = random.pick(&rules);
                sent = (target.rule.direction() == Direction::Out) != random.one_in(10);
                random.aim(&mut packet, &target.rule.matches);
            }
            if random.one_in(5) {
                random.nudge(&mut packet);
            }
            let mut frame = packet.frame();
            if random.one_in(5) {
                random.damage(&mut frame);
            }
            let arrival = Arrival {
                time: Duration::from_secs(seed),
                interface: 1 + random.below(3) as u32,
                sent,
                forwarded_from: random.below(2) as u16,
                is_spoofed: random.one_in(5),
                cannot_reassemble: random.one_in(3),
                random: 0x5eed,
                ..Arrival::default()
            };
            let outcome = kernel.run_as(arrival, &frame);
            answers[usize::from(sent)] += usize::from(outcome.answer.is_some());
            reasons.extend(outcome.verdict.err());
            operators.extend(outcome.operators);
            fields.extend(
                outcome
                    .rule
                    .into_iter()
                    .flat_map(|rank| rules[rank].rule.matches.numbers.keys().copied()),
            );
        }
    }

    if seeds().end < USUAL_SEEDS {
        return;
    }
    // A new reason, operator or field fails here until the generators reach it.
    reasons.extend(NOT_BY_POLICY);
    reasons.extend(NEED_EARLIER_FRAGMENTS);
    reasons.insert(DropReason::ConnectionLimit);
    assert!(answers.iter().all(|&count| count > 200), "{answers:?}");
    assert_eq!(Vec::from_iter(reasons), DropReason::ALL);
    assert_eq!(Vec::from_iter(operators), Operator::ALL);
    assert_eq!(Vec::from_iter(fields), NumberField::ALL);
}

/// Sends packets drawn from the rules, and near misses. Returns how many rules matched one.
fn rules_reached(kernel: &mut Kernel, policy: &Policy, packets: usize) -> usize {
    let mut random = Random::new(0);
    let reached = (0..packets).filter_map(|index| {
        let (mut packet, target) = (random.plain_packet(false), random.pick(&policy.rules));
        random.aim(&mut packet, &target.matches);
        if index % 2 == 1 {
            random.nudge(&mut packet);
        }
        kernel.run(&packet.frame()).rule
    });
    reached.collect::<BTreeSet<_>>().len()
}

#[test]
fn classbench_sets_in_both_families() {
    let mut kernel = Kernel::with("");
    for path in data::public("classbench") {
        let ipv4 = classbench::read(&path);
        for policy in [classbench::as_ipv6(&ipv4), ipv4] {
            kernel.enforce(std::slice::from_ref(&policy));
            assert!(rules_reached(&mut kernel, &policy, 600) > 200, "{}", path.display());
        }
    }
}

/// With one seat, there is no doubt about which one a connection takes.
fn limited_rule(random: &mut Random) -> Arc<sanitizer_policy::Rule> {
    let (direction, per) = (random.pick(Direction::ALL), random.pick(&["", r#", "per": "src""#]));
    let (limit, audit) = (format!(r#"{{"connections": 1{per}}}"#), random.one_in(4));
    let rule = format!(
        r#"{{"direction": "{direction}", "limit": {limit}, "audit": {audit}, "action": "pass"}}"#
    );
    policy(&format!(r#""rules": [{rule}]"#)).rules.remove(0)
}

fn on_random_connections(kernel: &mut Kernel, mut time: Duration) {
    let (mut states, mut reasons, mut operators) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for seed in seeds().step_by(4) {
        println!("seed {seed}");
        let mut random = Random::new(seed);
        let mut policy = random.policy(DEFAULT_OWNER, 3);
        let Settings { tracking, default_action, scrub, .. } = &mut policy.settings;
        *tracking = Some(random.pick(&[Tracking::Strict, Tracking::Strict, Tracking::Loose]));
        *default_action = None;
        if random.one_in(2) {
            scrub.operators.extend([Operator::EnforceWscale, Operator::ClampSentMss]);
            scrub.parameters.extend([(Parameter::WindowScaleMax, 4), (Parameter::MssClamp, 1400)]);
        }
        policy.rules.extend(random.one_in(3).then(|| limited_rule(&mut random)));
        kernel.enforce(&Vec::from_iter(
            [policy].into_iter().chain(random.one_in(3).then(|| random.automatic_policy())),
        ));

        let mut exchanges = [(); 4].map(|()| random.exchange());
        for _ in 0..400 {
            let exchange = &mut exchanges[random.below(4)];
            let (packet, sent) = random.next_of(exchange);
            if random.one_in(30) {
                time +=
                    Duration::from_secs(random.pick(&[1, 3, 11, 29, 31, 61, 121, 181, 301, 901]));
            }
            let arrival = Arrival {
                time,
                sent,
                overheard: seed % 3 == 0,
                has_socket: random.one_in(10),
                interface: 1,
                forwarded_from: random.one_in(5).into(),
                cannot_reassemble: seed % 8 == 0,
                ..Arrival::default()
            };
            let outcome = kernel.run_as(arrival, &packet.frame());
            states.extend(outcome.state);
            reasons.extend(outcome.verdict.err());
            operators.extend(outcome.operators);
        }
    }
    assert_eq!(Vec::from_iter(states), State::ALL);
    if seeds().end < USUAL_SEEDS {
        return;
    }
    assert!(reasons.is_superset(&NEED_EARLIER_FRAGMENTS.into()), "{reasons:?}");
    assert!(operators.contains(&Operator::ClampSentMss));
    assert!(reasons.contains(&DropReason::ConnectionLimit));
}
