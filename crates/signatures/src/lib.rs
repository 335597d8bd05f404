//! Signatures: Snort 2, Snort 3 and Suricata rule text, read into one typed model.
//!
//! [`load`] cuts each [`Source`] into statements, and each rule into a header and options, which
//! the `keywords` apply to a draft. Only [`files`] does I/O.
//!
//! This crate is internal to Sanitizer and may change in any release.

mod classes;
mod coherence;
mod dialect;
mod draft;
mod entries;
pub mod files;
mod foreign;
mod header;
mod indicators;
mod inspections;
mod keywords;
pub mod limits;
mod lists;
mod load;
mod model;
mod options;
mod reason;
mod references;
mod rule;
mod settings;
pub mod state;
mod statements;
mod thresholds;
pub mod trigger;
mod values;
mod variables;
mod warnings;

pub use entries::{Entry, load_chosen};
pub use load::{Loaded, Source, load, parse};
pub use model::*;
pub use reason::{Reason, Refused};
pub use sanitizer_indicators::Registry;
pub use variables::{VariableError, Variables};
pub use warnings::about;
