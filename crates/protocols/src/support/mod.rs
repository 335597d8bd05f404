//! What several parsers need.

pub mod line;
pub mod reader;
pub mod starttls;

use serde_json::{Map, Value};

/// White space as C has it, with the vertical tab.
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Adds bytes from the wire to an EVE object, if there are any.
pub fn insert_text(object: &mut Map<String, Value>, key: &str, bytes: Option<&[u8]>) {
    if let Some(bytes) = bytes {
        object.insert(key.into(), String::from_utf8_lossy(bytes).into());
    }
}
