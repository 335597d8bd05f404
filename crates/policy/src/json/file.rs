//! Policies as people save them.

use std::io::Read;

use super::read_policy;
use crate::Policy;
use crate::text;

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
    Ok(read_policy(&text::decode(&bytes).map_err(text::Error::from)?)?)
}
