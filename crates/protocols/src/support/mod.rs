//! What several parsers need.

pub mod ber;
pub mod fields;
pub mod line;
pub mod list;
mod members;
pub mod named_file;
pub mod outstanding;
pub mod queue;
pub mod reader;
pub mod resync;
pub mod text;

/// White space as C has it, with the vertical tab.
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// A list for EVE, whose schema allows no empty one.
pub fn unless_empty<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|all| !all.is_empty())
}
