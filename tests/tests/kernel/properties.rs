//! The kernel program equals the interpreter, in verdict, rule and bytes. `Kernel::run` asserts it.

use std::collections::BTreeSet;

use sanitizer_policy::{DEFAULT_OWNER, DropReason, Named, NumberField, Operator, Policy, Ruleset};
use sanitizer_tests::kernel::{Kernel, NOT_BY_POLICY};
use sanitizer_tests::random::Random;
use sanitizer_tests::{classbench, data};

/// Seeds to try. `SANITIZER_TEST_SEEDS` asks for more, or under emulation for fewer.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SANITIZER_TEST_SEEDS").map_or(400, |count| count.parse().unwrap())
}

#[test]
fn random_policies_on_valid_and_broken_packets() {
    let mut kernel = Kernel::with("");
    let (mut reasons, mut operators, mut fields) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for seed in seeds() {
        println!("seed {seed}");
        let mut random = Random::new(seed);
        let sizes = [random.pick(&[0, 1, 3, 10, 40, 400]), random.pick(&[0, 0, 5])];
        let policies =
            [random.policy(DEFAULT_OWNER, sizes[0]), random.policy("controller", sizes[1])];
        kernel.enforce(&policies);
        let rules = Ruleset::new(&policies).rules;

        for _ in 0..300 {
            let mut packet = random.odd_packet();
            if !rules.is_empty() && !random.one_in(4) {
                let target = random.pick(&rules);
                random.aim(&mut packet, &target.rule.matches);
            }
            if random.one_in(5) {
                random.nudge(&mut packet);
            }
            let mut frame = packet.frame();
            if random.one_in(5) {
                random.damage(&mut frame);
            }
            let outcome = kernel.run_on(1 + random.below(3) as u32, &frame);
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

    // A new reason, operator or field fails here until the generators reach it.
    reasons.extend(NOT_BY_POLICY);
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
