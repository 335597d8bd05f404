//! Opens, reads and writes the files that users name, so that none takes time or memory without end.
//!
//! This crate is internal to Sanitizer and may change in any release.

mod input;
mod io_thread;
mod pem;
mod stopwatch;

use std::path::Path;

use sanitizer_text as text;

pub use self::input::{Input, open};
pub use self::io_thread::IoThread;
pub use self::pem::{Pem, PemError, read_pem};
pub use self::stopwatch::Stopwatch;

/// The size limit for settings, an access file, a key, a token or a bundle of certificates.
const MAX_BYTES: u64 = 4 << 20;

/// The text of a file in which every character counts, such as a credential.
pub fn read_text(path: &Path) -> Result<String, text::Error> {
    let text = read_commented_text(path)?;
    text::check_undamaged(&text)?;
    Ok(text)
}

/// The text of a file whose comments may [be damaged](text::is_damaged).
pub fn read_commented_text(path: &Path) -> Result<String, text::Error> {
    Ok(text::decode(&text::read_bytes(open(path)?, MAX_BYTES)?)?.into_owned())
}
