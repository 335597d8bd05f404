//! Base64, as `base64_decode` and `from_base64` read it.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use sanitizer_signatures::Base64Mode;

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Decodes at most `length` bytes from an offset on. `None` if that gives nothing.
pub fn decode(bytes: &[u8], offset: usize, length: usize, mode: Base64Mode) -> Option<Vec<u8>> {
    let text = bytes.get(offset..)?;
    let text = &text[..text.len().min(length)];
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    // One digit alone holds less than a byte.
    let lenient = |digits: &[u8]| {
        LENIENT.decode(&digits[..digits.len() - usize::from(digits.len() % 4 == 1)]).ok()
    };
    let decoded = match mode {
        Base64Mode::Strict => BASE64_STANDARD.decode(text).ok()?,
        Base64Mode::Ends => lenient(text.split(|byte| !is_digit(byte)).next()?)?,
        Base64Mode::Skipped => {
            let padded = text.split(|&byte| byte == b'=');
            let pieces = padded.map(|piece| Vec::from_iter(piece.iter().copied().filter(is_digit)));
            pieces.filter_map(|digits| lenient(&digits)).flatten().collect()
        }
    };
    (!decoded.is_empty()).then_some(decoded)
}
