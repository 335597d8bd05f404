//! Etags are hashes of content. Clients must not rely on that, but Sanitizer's own do.

use prost::Message;

pub fn etag(message: &impl Message) -> String {
    etag_of_bytes(&message.encode_to_vec())
}

pub fn etag_of_bytes(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}

pub fn policy_etag(policy: &sanitizer_policy::Policy) -> String {
    etag_of_bytes(&crate::convert::encode_policy(policy))
}

pub fn rule_etag(rule: &sanitizer_policy::Rule) -> String {
    etag(&crate::convert::rule_to_api(rule))
}

/// A message has lost fields that this version does not know.
#[derive(Debug, thiserror::Error)]
#[error(
    "the daemon's answer has fields that this version does not know, and would be shown wrongly; upgrade this client"
)]
pub struct Incomplete;

/// Checks that decoding has dropped no field of a message. A rule that had lost one, and was then
/// written back, would match more than it did.
pub fn check_whole(message: &impl Message, its_etag: &str) -> Result<(), Incomplete> {
    if etag(message) == its_etag { Ok(()) } else { Err(Incomplete) }
}
