//! Opens and reads the files that users name, so that none takes time or memory without end.
//!
//! This crate is internal to Sanitizer and may change in any release.

mod input;
mod pem;

use std::path::Path;

use sanitizer_policy::text;

pub use input::{Input, length_of, open, open_list};
pub use pem::{Pem, PemError, read_pem};

/// Of settings, an access file, a key, a token or a bundle of certificates.
const MAX_BYTES: u64 = 4 << 20;

/// The text of a file that configures a program, or holds a credential.
pub fn read_text(path: &Path) -> Result<String, text::Error> {
    Ok(text::decode(&read_bytes(path)?)?.into_owned())
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, text::Error> {
    text::read_bytes(open(path)?, MAX_BYTES)
}
