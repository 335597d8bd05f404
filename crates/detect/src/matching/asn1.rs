//! Walks BER for `asn1`.

use sanitizer_signatures::Asn1;

const BIT_STRING: u8 = 3;
const REAL: u8 = 9;
const CONSTRUCTED: u8 = 0x20;

/// The most objects that are looked at, nested ones included.
const OBJECT_LIMIT: usize = 1_024;

/// Only objects that are whole count, so that other bytes seldom pass for one.
pub fn has_fault(test: &Asn1, mut bytes: &[u8]) -> bool {
    for _ in 0..OBJECT_LIMIT {
        let Some((tag, length, rest)) = header(bytes) else { return false };
        let Some((content, after)) = rest.split_at_checked(length) else { return false };
        let is_faulty = match (tag, content) {
            _ if test.longest.is_some_and(|longest| length > longest) => true,
            (BIT_STRING, &[ignored, ..]) => test.bit_strings && usize::from(ignored) > 8 * length,
            (REAL, [0..0x40, ..]) => test.reals && length > 256,
            _ => false,
        };
        if is_faulty {
            return true;
        }
        bytes = if tag & CONSTRUCTED == 0 { after } else { rest };
    }
    false
}

/// The first byte of a tag, the length, and what follows. An indefinite length counts as 0.
fn header(bytes: &[u8]) -> Option<(u8, usize, &[u8])> {
    let (&tag, mut rest) = bytes.split_first()?;
    if tag & 0x1f == 0x1f {
        rest = &rest[rest.iter().position(|&byte| byte < 0x80)? + 1..];
    }
    let (&first, rest) = rest.split_first()?;
    let Some(width) = first.checked_sub(0x80) else { return Some((tag, first.into(), rest)) };
    let (digits, rest) = rest.split_at_checked(width.into())?;
    let length =
        digits.iter().try_fold(0usize, |sum, &it| Some(sum.checked_mul(256)? | usize::from(it)));
    Some((tag, length?, rest))
}
