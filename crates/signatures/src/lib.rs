//! Signatures: Snort 2, Snort 3 and Suricata rule text, read into one typed model.
//!
//! This crate is internal to Sanitizer and may change in any release.

mod model;

pub use model::*;
