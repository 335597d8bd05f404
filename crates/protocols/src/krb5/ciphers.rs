//! Kerberos's encryption types: their names, and which are weak.

use std::ops::RangeInclusive;

use kerberos_parser::krb5::EncryptionType;

use crate::List;

/// AES and Camellia.
const STRONG: [RangeInclusive<u64>; 2] = [17..=20, 25..=26];
/// Those that have a name lie within these.
const NAMED: RangeInclusive<i32> = -141..=65;

pub const USAGE: &str = "weak, !weak, or names and numbers such as rc4-hmac,3";

pub fn name(cipher: i32) -> String {
    format!("{:?}", EncryptionType(cipher))
}

pub fn value(cipher: i32) -> u64 {
    cipher.cast_unsigned().into()
}

pub fn is_weak(cipher: i32) -> bool {
    !STRONG.iter().any(|strong| strong.contains(&value(cipher)))
}

pub fn listed(text: &str) -> Option<List> {
    if let "weak" | "!weak" = text {
        return Some(List { ranges: STRONG.into(), negated: text == "weak" });
    }
    let ranges = text.split([',', ' ']).filter(|word| !word.is_empty()).map(|word| {
        let named = || { NAMED }.find(|&cipher| name(cipher).eq_ignore_ascii_case(word));
        word.parse().ok().or_else(named).map(|cipher| value(cipher)..=value(cipher))
    });
    Some(List { ranges: ranges.collect::<Option<_>>()?, negated: false })
}
