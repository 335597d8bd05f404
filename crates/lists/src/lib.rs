//! Reads lists of addresses in the forms in which they are published.
//!
//! No code knows a publisher. Each step uses only those above it:
//!
//! | Step | Modules |
//! | --- | --- |
//! | Split text into words and entries | `scan`, `comments` |
//! | Say what the words around an entry mean | `names`, `extents`, `statement`, `fields`, `marks` |
//! | Collect the entries, and judge whether they make a whole list | `tally`, `cut_off` |
//! | Read one syntax, in the layout that the first rows show | `json`, `table`, `lines`, `sample` |
//! | Choose the reader for a file | `read`, `set_files` |
//!
//! [`check_succession`] compares a list with the one that it is to replace.
//!
//! This crate is internal to Sanitizer and may change in any release.

mod comments;
mod continued;
mod cut_off;
mod error;
mod extents;
mod fields;
mod habits;
mod json;
mod length;
mod limits;
mod lines;
mod marks;
mod names;
mod progress;
mod read;
mod report;
mod sample;
mod scan;
mod set_files;
mod short_prefix;
mod short_tokens;
mod stance;
mod statement;
mod succession;
mod table;
mod tally;

pub use error::{BadLine, Error};
pub use length::{Length, open};
pub use read::{read, read_with_progress};
pub use report::{Report, Skipped};
pub use set_files::{SetFileError, read_set_files};
pub use succession::{Leap, check_succession};
