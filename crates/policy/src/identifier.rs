//! What owners and sets may be called.

use sanitizer_text::quoted;

const MAX_IDENTIFIER_BYTES: usize = 64;

pub(crate) fn check_identifier(name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=MAX_IDENTIFIER_BYTES).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(format!(
        "{} is not 1 to {MAX_IDENTIFIER_BYTES} letters, digits, dots, hyphens and underscores",
        quoted(name)
    ))
}

pub fn validate_set_name(name: &str) -> Result<(), String> {
    if name.eq_ignore_ascii_case("self") {
        return Err("\"self\" stands for the host's addresses, and cannot name a set".into());
    }
    check_identifier(name)
}
