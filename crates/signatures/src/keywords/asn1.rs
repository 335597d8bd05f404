//! `asn1`, which looks for the lengths that have overflowed decoders of BER.

use super::Keyword::Inspect;
use super::Table;
use crate::draft::Draft;
use crate::values::{Parsed, expected, number};
use crate::{Asn1, Operation};

pub const KEYWORDS: Table = &[("asn1", Inspect(asn1))];

fn asn1(draft: &mut Draft, value: &str) -> Parsed {
    const USAGE: &str =
        "bitstring_overflow, double_overflow, oversize_length, absolute_offset or relative_offset";
    let (mut test, mut words) =
        (Asn1::default(), value.split([',', ' ']).filter(|it| !it.is_empty()));
    while let Some(word) = words.next() {
        let mut value = |range| number(words.next().unwrap_or_default(), range);
        match word {
            "bitstring_overflow" => test.bit_strings = true,
            "double_overflow" => test.reals = true,
            "oversize_length" => test.longest = Some(value(0..=u32::MAX.into())? as usize),
            "absolute_offset" => (test.offset, test.relative) = (value(0..=0xffff)?, false),
            "relative_offset" => (test.offset, test.relative) = (value(-0xffff..=0xffff)?, true),
            _ => return Err(expected(USAGE, word)),
        }
    }
    if !test.bit_strings && !test.reals && test.longest.is_none() {
        return Err(expected(
            "one of bitstring_overflow, double_overflow and oversize_length",
            value,
        ));
    }
    draft.inspections.push_following(test.relative, Operation::Asn1(test.into()));
    Ok(())
}
