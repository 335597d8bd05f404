//! What can go wrong.

use std::path::PathBuf;

use sanitizer_abi::limits::MAX_LISTED_ENTRIES;
use sanitizer_lists::Leap;
use sanitizer_policy::json;
use sanitizer_text::quoted;

use crate::format::{FORMAT, MAX_REVISION_BYTES};

const MAX_ERROR_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("a password is not sent in plain text to another host; give --etcd-ca, for TLS")]
    PasswordInPlainText,
    #[error("cannot use etcd at {}", .0.join("; "))]
    NoMember(Vec<String>),
    /// A call that got no answer, or a refusal.
    #[error("{0}")]
    Call(String),
    #[error("{0}; `sanctl fleet status` shows whether the revision was published")]
    Undecided(Box<Self>),
    #[error("someone else has published meanwhile, so this was not; see `sanctl fleet status`")]
    Overtaken,
    #[error("the fleet is at revision {found}, not {expected}, so nothing was published")]
    OtherRevision { expected: u64, found: u64 },
    #[error("{0}; --force replaces it")]
    InTheWay(BadRevision),
    #[error("nothing was published: set \"{set}\": {leap}; if that is meant, give --force")]
    SuspectList { set: String, leap: Box<Leap> },
    #[error(transparent)]
    Bad(#[from] BadRevision),
}

/// Why what etcd holds, or is to hold, is not a revision.
#[derive(Debug, thiserror::Error)]
pub enum BadRevision {
    #[error("the manifest is not one of Sanitizer's: {0}")]
    Manifest(String),
    #[error("the manifest has format {0}, and this version reads only {FORMAT}")]
    Format(u32),
    #[error("the chunk {} is missing or damaged; publish the policy again", quoted(.0))]
    Chunk(String),
    #[error("the policy and its lists are larger than the limit of {MAX_REVISION_BYTES} bytes")]
    TooLarge,
    #[error("all sets together list more entries than the limit of {MAX_LISTED_ENTRIES}")]
    TooManyEntries,
    #[error("the policy: {0}")]
    Policy(#[from] json::FileError),
    #[error("the set {} must have both \"files\" and a list, or neither", quoted(.0))]
    Unpaired(String),
    #[error("the list of the set {}, line {line}: {cause}", quoted(set))]
    List { set: String, line: usize, cause: String },
}

/// An error's message, cut to a length that a report can hold. It may quote a value of any size.
pub(crate) fn cut(error: &impl ToString) -> String {
    let message = error.to_string();
    let fits = |(start, letter): &(usize, char)| start + letter.len_utf8() <= MAX_ERROR_BYTES;
    message.char_indices().take_while(fits).map(|(_, letter)| letter).collect()
}

pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_error_is_cut_between_letters() {
        assert_eq!(cut(&"€".repeat(1000)), "€".repeat(341));
    }
}
