//! Indicator lists: the names, hashes and addresses that `dataset`, `datarep`, `iprep` and
//! `filemd5` look up.
//!
//! [`read`] turns a file's text into a [`Table`], which never changes. A [`List`] puts two layers
//! over it: the changes that were made through the API, and above those what rules have `set` and
//! `unset`. The [`Registry`] keeps the layers from one load of signatures to the next.
//!
//! This crate does no I/O. It is internal to Sanitizer and may change in any release.

mod changes;
mod contexts;
mod kind;
mod learned;
pub mod limits;
mod list;
mod note;
mod prefix;
pub mod read;
mod registry;
mod sets;
mod table;

pub use changes::{Change, Edit};
pub use contexts::Contexts;
pub use kind::Kind;
pub use list::{Counts, Definition, List};
pub use note::Note;
pub use registry::Registry;
pub use sets::{AddressSets, NamedSet};
pub use table::Table;
