//! What several parsers need.

pub mod ber;
pub mod fields;
pub mod ledger;
pub mod line;
pub mod list;
mod members;
pub mod named_file;
pub mod reader;
pub mod resync;
pub mod open;
pub mod text;

/// White space as C has it, with the vertical tab.
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}
