//! Whether a file can have been cut off on its way here.

use std::os::fd::AsFd;
use std::path::Path;

use nix::sys::stat::{SFlag, fstat};
use sanitizer_files::Input;

/// Whether all of a file is known to have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// Nothing is known, as of a pipe.
    Unknown,
    /// A regular file. It may be a cut download, but may also end in a line that someone has typed.
    Saved,
    /// A download that would have failed had it ended early. An odd last line is then no sign of a
    /// cut.
    Verified,
}

impl Length {
    /// Tells a regular file from a stream.
    pub fn of(file: impl AsFd) -> Self {
        let kind = fstat(file).map(|it| SFlag::from_bits_truncate(it.st_mode) & SFlag::S_IFMT);
        if kind == Ok(SFlag::S_IFREG) { Self::Saved } else { Self::Unknown }
    }
}

pub fn open(path: impl AsRef<Path>) -> std::io::Result<(Input, Length)> {
    let input = sanitizer_files::open(path)?;
    let length = Length::of(&input);
    Ok((input, length))
}
