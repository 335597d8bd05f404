//! The JSON form of a policy. Reading is strict, and an error says where it is.

mod contents;
mod file;
mod floods;
mod node;
mod raw_members;
mod read;
mod syntax;
mod values;
mod write;

use std::fmt;

pub use file::{FileError, read_file};
pub use raw_members::RawMembers;
pub use read::{read_policy, read_rule};
pub use syntax::check_syntax;
pub use write::{one_line, rule_value, write_policy, write_rule};

/// The only version of the format.
const VERSION: &str = "1";

/// Why a document is not a policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    /// The rule that it is in: its name in quotes, or its number from 1.
    pub rule: Option<String>,
    pub cause: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: ", self.line, self.column)?;
        if let Some(rule) = &self.rule {
            write!(f, "rule {rule}: ")?;
        }
        f.write_str(&self.cause)
    }
}
