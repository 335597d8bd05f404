//! Users' text: reading it as editors save it, and showing it so that it stays text.
//!
//! This crate is internal to Sanitizer and may change in any release.

mod decode;
mod show;

pub use decode::{Error, Undecodable, check_undamaged, decode, is_damaged, line_of, read_bytes};
pub use show::{is_unprintable, printable, quoted, stray_character, unknown};

/// What to say of a value that [is damaged](is_damaged).
pub const NOT_UTF8: &str = "it has a byte that is not UTF-8; save the file as UTF-8";
