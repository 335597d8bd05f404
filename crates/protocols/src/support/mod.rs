//! What several parsers need.

pub mod ber;
pub mod fields;
pub mod ledger;
pub mod line;
mod members;
pub mod reader;
pub mod resync;
pub mod starttls;
pub mod text;

/// White space as C has it, with the vertical tab.
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}
