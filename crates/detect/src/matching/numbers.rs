//! Numbers in a buffer, for `byte_test` and its kin.

use sanitizer_protocols::is_space;
use sanitizer_signatures::{Encoding, MathOperator};

/// The number in the first `length` bytes, and how many of them it takes up.
pub fn decode(bytes: &[u8], length: usize, encoding: Encoding) -> Option<(u64, usize)> {
    const LONGEST_TEXT: usize = 23;
    let field = |longest| bytes.get(..length).filter(|_| length <= longest);
    let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
    match encoding {
        Encoding::BigEndian | Encoding::Dce => Some((field(8)?.iter().fold(0, append), length)),
        Encoding::LittleEndian => Some((field(8)?.iter().rev().fold(0, append), length)),
        Encoding::Text { radix } if length == 0 => {
            parse(&bytes[..bytes.len().min(LONGEST_TEXT)], radix.into())
        }
        Encoding::Text { radix } => parse(field(LONGEST_TEXT)?, radix.into()),
    }
}

/// As `strtoull`, but no digits or too many are a failure.
fn parse(text: &[u8], radix: u32) -> Option<(u64, usize)> {
    let spaces = text.iter().take_while(|&&byte| is_space(byte)).count();
    let (is_negative, unsigned) = match &text[spaces..] {
        [sign @ (b'+' | b'-'), rest @ ..] => (*sign == b'-', rest),
        rest => (false, rest),
    };
    let (radix, digits) = match (radix, unsigned) {
        (0 | 16, [b'0', b'x' | b'X', first, ..]) if first.is_ascii_hexdigit() => {
            (16, &unsigned[2..])
        }
        (0, [b'0', ..]) => (8, unsigned),
        (0, _) => (10, unsigned),
        _ => (radix, unsigned),
    };
    let (mut number, mut count) = (0u64, 0);
    for digit in digits.iter().map_while(|&byte| char::from(byte).to_digit(radix)) {
        number = number.checked_mul(radix.into())?.checked_add(digit.into())?;
        count += 1;
    }
    let number = if is_negative { number.wrapping_neg() } else { number };
    (count > 0).then_some((number, text.len() - digits.len() + count))
}

pub fn mask(number: u64, bitmask: Option<u64>) -> u64 {
    bitmask.map_or(number, |bitmask| (number & bitmask) >> bitmask.trailing_zeros())
}

/// `None` for a division by zero.
pub fn calculate(left: u64, operator: MathOperator, right: u64) -> Option<u64> {
    let shift = u32::try_from(right).unwrap_or(u32::MAX);
    Some(match operator {
        MathOperator::Add => left.wrapping_add(right),
        MathOperator::Subtract => left.wrapping_sub(right),
        MathOperator::Multiply => left.wrapping_mul(right),
        MathOperator::Divide => left.checked_div(right)?,
        MathOperator::ShiftLeft => left.unbounded_shl(shift),
        MathOperator::ShiftRight => left.unbounded_shr(shift),
    })
}

/// Shannon's, in bits for each byte.
pub fn entropy<'a>(bytes: impl Iterator<Item = &'a u8>) -> f64 {
    let mut counts = [0u32; 256];
    bytes.for_each(|&byte| counts[usize::from(byte)] += 1);
    let total = f64::from(counts.iter().sum::<u32>());
    let shares = counts.into_iter().filter(|&count| count > 0).map(|it| f64::from(it) / total);
    shares.fold(0.0, |sum, share| sum - share * share.log2())
}
