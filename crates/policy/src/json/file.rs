//! Policies as people save them.

use std::io::Read;

use super::read_policy;
use crate::Policy;
use crate::text::{Undecodable, decode};

/// Room for the most rules at over 2 kB each.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Why a file is not a policy.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("it is larger than the limit of {MAX_FILE_BYTES} bytes")]
    TooLarge,
    #[error(transparent)]
    NotText(#[from] Undecodable),
    #[error(transparent)]
    Invalid(#[from] super::Error),
}

/// Reads a policy from a file that the caller has opened.
pub fn read_file(file: impl Read) -> Result<Policy, FileError> {
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(FileError::TooLarge);
    }
    Ok(read_policy(&decode(&bytes)?)?)
}
