//! Reads a policy from a file, in the encodings that editors save.

use std::io::Read;

use sanitizer_text as text;

use super::node::Node;
use super::read_policy;
use crate::Policy;

/// Room for the most rules at over 2 kB each.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Why a file is not a policy.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Unreadable(#[from] text::Error),
    #[error(transparent)]
    Invalid(#[from] super::Error),
}

/// Reads a policy from a file that the caller has opened.
pub fn read_file(file: impl Read) -> Result<Policy, FileError> {
    let bytes = text::read_bytes(file, MAX_FILE_BYTES)?;
    let document = text::decode(&bytes).map_err(text::Error::from)?;
    let policy = read_policy(&document)?;
    // A name may hold U+FFFD itself, and what `get` prints must load again.
    if text::is_damaged(&document) && str::from_utf8(&bytes).is_err() {
        check_undamaged(Node::parse(&document)?)?;
    }
    Ok(policy)
}

/// Refuses bytes that are not UTF-8, except in free text such as a description.
fn check_undamaged(node: Node) -> Result<(), super::Error> {
    if node.is_object() {
        let mut members = node.members()?.into_iter();
        let is_free = |name: &str| ["description", "metadata"].contains(&name);
        members
            .try_for_each(|it| if is_free(&it.name) { Ok(()) } else { check_undamaged(it.value) })
    } else if node.is_string() && text::is_damaged(&node.string()?) {
        Err(node.error(text::NOT_UTF8))
    } else {
        node.list().unwrap_or_default().into_iter().try_for_each(check_undamaged)
    }
}
