//! A policy, as JSON or as the API's message. One that is valid compiles, and reads back the same.

use prost::Message;
use sanitizer_api::{convert, v1};
use sanitizer_lists::Length;
use sanitizer_policy::{DEFAULT_OWNER, Policy, Ruleset, json};

use super::{Target, assert_printable, seeds, with_crlf};
use crate::random::Random;

pub const POLICY: Target = Target { name: "policy", check, seeds };

fn check(input: &[u8]) -> bool {
    let from_json = json::read_file(input).map_err(assert_printable).ok();
    if let Some(saved) = with_crlf(input) {
        assert_eq!(json::read_file(&saved[..]).ok(), from_json);
    }
    let from_api =
        || convert::policy_from_api(v1::Policy::decode(input).ok()?).map_err(assert_printable).ok();
    from_json.or_else(from_api).map(check_valid).is_some()
}

fn check_valid(mut policy: Policy) {
    policy.validate().unwrap();
    // JSON names a set's files, and only the API's form says what they held.
    if policy.sets.values().all(|set| set.filed.is_none()) {
        assert_eq!(json::read_policy(&json::write_policy(&policy)).as_ref(), Ok(&policy));
    }
    sanitizer_lists::read_set_files(&mut policy, |_| Ok((&b"192.0.2.0/24"[..], Length::Saved)))
        .unwrap();
    let (message, bytes) = (convert::policy_to_api(&policy), convert::encode_policy(&policy));
    assert_eq!(v1::Policy::decode(&bytes[..]).as_ref(), Ok(&message));
    assert_eq!(convert::policy_from_api(message).as_ref(), Ok(&policy));

    // No input is long enough to reach a limit of the compiler.
    let ruleset = Ruleset::new([&policy]);
    let compiled = sanitizer_compiler::compile(&ruleset, &crate::kernel::host()).unwrap();
    let warnings = [policy.warnings(), compiled.warnings(&ruleset, &policy.owner, true)];
    warnings.iter().flatten().for_each(assert_printable);
}

fn seeds() -> Vec<Vec<u8>> {
    let random = (0..30).map(|seed| Random::new(seed).policy(DEFAULT_OWNER, 2));
    let written = seeds::policies();
    let read = written.iter().filter_map(|text| json::read_file(&text[..]).ok());
    let both =
        |policy: Policy| [json::write_policy(&policy).into(), convert::encode_policy(&policy)];
    read.chain(random).flat_map(both).chain(written.iter().cloned()).collect()
}
