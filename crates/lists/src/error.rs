//! Why a file is not a list, and why a line gives no entry.

use sanitizer_abi::limits::MAX_LISTED_ENTRIES;
use sanitizer_policy::sets::TooMany;
use sanitizer_text as text;

use crate::limits::{MAX_LINE_BYTES, MAX_LINES, MAX_VALUES};

/// Why a file is not a list.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] text::Error),
    #[error("it has more lines than the limit of {MAX_LINES}")]
    TooManyLines,
    #[error(
        "line {0} is longer than the limit of {MAX_LINE_BYTES} bytes; put each entry on a line"
    )]
    LongLine(usize),
    #[error("it cannot be unpacked ({0}); was the download cut short?")]
    Gzip(std::io::Error),
    #[error("its JSON has more values than the limit of {MAX_VALUES}")]
    TooManyValues,
    #[error("it is a hosts file, which lists names and not addresses; line {line} is {text}")]
    HostsFile { line: usize, text: String },
    #[error(
        "line {} {} an address and line {} {} one; keep only the lines that belong in the set",
        .0[0].0, .0[0].1, .0[1].0, .0[1].1
    )]
    Mixed([(usize, &'static str); 2]),
    #[error("it is a web page, not a list; did the download fail?")]
    WebPage,
    #[error("it has no entries; did the download fail?")]
    Empty,
    /// Skipping such lines gives the right list.
    #[error(transparent)]
    Line(BadLine),
    /// Skipping such lines may give a wrong list, or none.
    #[error(transparent)]
    Unclear(BadLine),
    #[error(transparent)]
    TooMany(#[from] TooMany),
    #[error("with it the sets' files hold more entries than the limit of {MAX_LISTED_ENTRIES}")]
    TooManyInAll,
}

/// A line that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct BadLine {
    pub line: usize,
    pub cause: String,
}

/// Why a line gives no entry.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Nothing in the line belongs in the list, so the list is right without it.
    Junk(String),
    /// The line says something about addresses, so the list may be wrong without it.
    Unclear(String),
}
