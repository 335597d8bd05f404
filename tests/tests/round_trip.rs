//! What is read back equals what was written.

use prost::Message;
use sanitizer_api::convert;
use sanitizer_policy::{DEFAULT_OWNER, json};
use sanitizer_tests::random::Random;

#[test]
fn random_policies_read_back_the_same() {
    for seed in 0..300 {
        let mut random = Random::new(seed);
        let (owner, rules) = (random.pick(&[DEFAULT_OWNER, "controller"]), random.below(30));
        let mut policy = random.policy(owner, rules);
        if random.one_in(2) {
            let text = String::from_utf8_lossy(&random.bytes(40)).into_owned();
            policy.metadata.insert(text.clone(), format!("\u{202e}{text}"));
        }
        assert_eq!(json::read_policy(&json::write_policy(&policy)).as_ref(), Ok(&policy), "{seed}");
        let message = convert::policy_to_api(&policy);
        assert_eq!(convert::encode_policy(&policy), message.encode_to_vec(), "{seed}");
        assert_eq!(convert::policy_from_api(message).as_ref(), Ok(&policy), "{seed}");
        for rule in &policy.rules {
            assert_eq!(json::read_rule(&json::write_rule(rule)).as_ref(), Ok(&**rule), "{seed}");
        }
    }
}
