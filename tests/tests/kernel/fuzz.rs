//! The fuzz targets, without a fuzzer.

use std::fs;

use sanitizer_tests::data::in_repository;
use sanitizer_tests::fuzz::{self, Target};
use sanitizer_tests::random::Random;

/// Names the input if it fails.
fn check(target: &Target, input: &[u8]) -> bool {
    let outcome = std::panic::catch_unwind(|| (target.check)(input));
    outcome.unwrap_or_else(|_| panic!("the input: b\"{}\"", input.escape_ascii()))
}

/// Runs the inputs that once found a fault, the seeds, and a few damaged seeds.
fn exercise(target: Target) {
    assert!(in_repository(&format!("tests/fuzz/fuzz_targets/{}.rs", target.name)).exists());
    let kept = in_repository("tests/fuzz/kept").join(target.name);
    for file in kept.read_dir().into_iter().flatten() {
        check(&target, &fs::read(file.unwrap().path()).unwrap());
    }

    let (seeds, mut random) = ((target.seeds)(), Random::new(0));
    let deep = seeds.iter().filter(|seed| check(&target, seed)).count();
    assert!(
        deep > seeds.len() * 2 / 3,
        "only {deep} of {} seeds reach the comparison",
        seeds.len()
    );
    for _ in 0..std::env::var("SANITIZER_TEST_SEEDS").map_or(100, |text| text.parse().unwrap()) {
        let (mut input, donor) = (random.pick(&seeds), random.pick(&seeds));
        let (start, from) = (random.below(input.len()), random.below(donor.len()));
        let (end, taken) = (input.len().min(start + random.below(4)), random.below(4));
        input.splice(start..end, donor.into_iter().skip(from).take(taken));
        check(&target, &input);
    }
}

#[test]
fn policy() {
    exercise(fuzz::POLICY);
}

#[test]
fn signatures() {
    exercise(fuzz::SIGNATURES);
}

#[test]
fn lists() {
    exercise(fuzz::LISTS);
}

#[test]
fn captures() {
    exercise(fuzz::CAPTURES);
}

#[test]
fn packets() {
    exercise(fuzz::PACKETS);
}

#[test]
fn streams() {
    exercise(fuzz::STREAMS);
}

#[test]
fn protocols() {
    exercise(fuzz::PROTOCOLS);
}

#[test]
fn kernel() {
    exercise(fuzz::KERNEL);
}
