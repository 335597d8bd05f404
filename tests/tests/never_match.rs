//! The compiler leaves out rules that it finds can never match, so it must not be wrong about one.

use sanitizer_interpreter::interpret;
use sanitizer_policy::{DEFAULT_OWNER, Ruleset};
use sanitizer_tests::kernel::host;
use sanitizer_tests::random::Random;

#[test]
fn no_packet_reaches_a_rule_that_is_said_never_to_match() {
    let (host, mut found) = (host(), 0);
    for seed in 0..300 {
        let mut random = Random::new(seed);
        let ruleset = Ruleset::new([&random.policy(DEFAULT_OWNER, 30)]);
        for (rank, reason) in sanitizer_compiler::compile(&ruleset, &host).unwrap().unmatchable {
            found += 1;
            for _ in 0..20 {
                let mut packet = random.odd_packet();
                random.aim(&mut packet, &ruleset.rules[rank].rule.matches);
                let outcome =
                    interpret(&ruleset, &host, 1 + random.below(3) as u32, &packet.frame());
                assert_ne!(outcome.rule, Some(rank), "seed {seed}: {reason:?} {packet:?}");
            }
        }
    }
    assert!(found > 300, "only {found} rules were tried");
}
