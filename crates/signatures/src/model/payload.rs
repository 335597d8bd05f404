//! What a signature looks for in a buffer.
//!
//! Operations run in order, and share a *cursor* that starts at 0. When one fails, the latest
//! content or regular expression before it is tried again at its next occurrence.

use std::ops::RangeInclusive;

use super::{Buffer, Direction, Lookup, Numbers, Regex, Relation, Transform};

#[derive(Clone, Debug, PartialEq)]
pub struct Inspection {
    pub buffer: Buffer,
    /// The message that it is in, if the signature [sees both](super::Signature::is_two_way).
    pub direction: Option<Direction>,
    /// Applied in order, before the operations.
    pub transforms: Vec<Transform>,
    /// Never empty.
    pub operations: Vec<Operation>,
}

impl Inspection {
    /// A content that every matching buffer holds: the one marked `fast_pattern`, else the
    /// strongest. Never a negated one, nor one that applies to decoded Base64.
    pub fn fast_pattern(&self) -> Option<&Content> {
        let required = self.contents().rev().filter(|content| !content.negated);
        required.max_by_key(|content| (content.fast_pattern.is_some(), content.strength()))
    }

    /// Whether it matches a message that lacks the buffer.
    pub fn accepts_absence(&self) -> bool {
        matches!(self.operations.first(), Some(Operation::Absent { .. }))
    }

    pub fn contents(&self) -> impl DoubleEndedIterator<Item = &Content> {
        self.operations.iter().filter_map(|operation| match operation {
            Operation::Content(content) => Some(content),
            _ => None,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Content(Content),
    /// On the whole buffer. It leaves the cursor alone.
    Lookup(Box<Lookup>),
    Regex(Regex),
    /// `isdataat`: there is a byte at this index or, if `relative`, at least this many bytes
    /// follow the cursor.
    IsDataAt {
        position: Value,
        relative: bool,
        negated: bool,
    },
    /// `bsize`, `urilen` and `bufferlen`: the buffer's length, or what is left after the cursor.
    Length {
        length: Numbers,
        relative: bool,
    },
    /// `absent`, which comes first. A buffer that is there fails, or with `or_else` meets the rest.
    Absent {
        or_else: bool,
    },
    Entropy(Box<Entropy>),
    Asn1(Box<Asn1>),
    ByteTest(Box<ByteTest>),
    ByteJump(Box<ByteJump>),
    ByteExtract(Box<ByteExtract>),
    ByteMath(Box<ByteMath>),
    Base64Decode(Box<Base64Decode>),
}

/// An index below [`Signature::variables`](super::Signature::variables).
pub type Variable = u8;

/// A number in a rule, or one that `byte_extract` or `byte_math` has stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// Only `byte_test` and `byte_math` have numbers above `i64::MAX`; `as u64` gives them back.
    Number(i64),
    Variable(Variable),
}

impl Value {
    pub fn number(self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Variable(_) => None,
        }
    }
}

/// Bytes to find. A match moves the cursor to its end; a negated content leaves it alone.
///
/// `offset` and `depth` never come together with `distance` and `within`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Content {
    /// Never empty, and in the case written.
    pub bytes: Vec<u8>,
    pub negated: bool,
    pub nocase: bool,
    /// The search starts here.
    pub offset: Option<Value>,
    /// The match ends within this many bytes of `offset`. `startswith` is a depth of its length.
    pub depth: Option<Value>,
    /// The search starts this far from the cursor, which may be backwards.
    pub distance: Option<Value>,
    /// The match ends within this many bytes of the cursor plus `distance`.
    pub within: Option<Value>,
    /// The match ends where the buffer does.
    pub ends_with: bool,
    pub fast_pattern: Option<FastPattern>,
}

/// The part of a content that its author chose as the fast pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FastPattern {
    pub start: u16,
    pub length: u16,
}

impl Content {
    /// In [`Self::starts`], stands for this place and all later ones.
    pub const FAR: usize = u16::MAX as usize;

    pub fn is_relative(&self) -> bool {
        self.distance.is_some() || self.within.is_some()
    }

    /// Where it can start, given where the cursor can be.
    pub fn starts(&self, cursor: &RangeInclusive<usize>) -> RangeInclusive<usize> {
        let clamped = |place: i64| place.clamp(0, Self::FAR as i64) as usize;
        let (origin, skip, reach) = match self.is_relative() {
            true => (cursor.clone(), self.distance, self.within),
            false => (0..=0, self.offset, self.depth),
        };
        let Some(skip) = skip.map_or(Some(0), Value::number) else { return 0..=Self::FAR };
        let first = clamped(skip.saturating_add(*origin.start() as i64));
        let last = match reach.and_then(Value::number) {
            Some(reach) if *origin.end() < Self::FAR => {
                let from = clamped(skip.saturating_add(*origin.end() as i64));
                clamped(reach.saturating_add(from as i64 - self.bytes.len() as i64))
            }
            _ => Self::FAR,
        };
        first..=last.max(first)
    }

    /// What a prefilter should search for: the part chosen with `fast_pattern`, else everything.
    pub fn fast_bytes(&self) -> &[u8] {
        let Some(FastPattern { start, length }) = self.fast_pattern else { return &self.bytes };
        &self.bytes[usize::from(start)..][..usize::from(length)]
    }

    /// Grows with how rare the bytes are likely to be: long and varied is better.
    pub fn strength(&self) -> usize {
        let mut seen = [false; 256];
        let weight = |&byte: &u8| match byte {
            _ if std::mem::replace(&mut seen[usize::from(byte)], true) => 1,
            0x00 | 0x01 | 0xff | b' ' => 2,
            _ if byte.is_ascii_alphabetic() => 3,
            _ => 4,
        };
        self.fast_bytes().iter().map(weight).sum()
    }
}

/// Some object of BER, from an offset on, has one of these faults. It leaves the cursor alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Asn1 {
    pub offset: i64,
    pub relative: bool,
    /// More bits are to be ignored than there are.
    pub bit_strings: bool,
    /// A number has more than 256 digits.
    pub reals: bool,
    /// An object is longer than this.
    pub longest: Option<usize>,
}

/// Shannon's, in bits for each byte. It leaves the cursor alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Entropy {
    pub offset: usize,
    /// The most bytes that count.
    pub length: usize,
    pub among: RangeInclusive<f64>,
    pub negated: bool,
    /// Under which the flow keeps the value.
    pub name: std::sync::Arc<str>,
}

/// How a number is read from a buffer. If the bytes are not there, the operation fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteRead {
    /// At most 8 for a binary number and 23 for text; a variable that holds more fails. A length
    /// of 0 reads all the digits of a text, and gives 0 as a binary number.
    pub length: Value,
    /// From the buffer's start, or from the cursor if `relative`: then it may be negative.
    pub offset: Value,
    pub relative: bool,
    pub encoding: Encoding,
    /// The number is ANDed with this, then shifted right by its trailing zeros. Never 0.
    pub bitmask: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    BigEndian,
    LittleEndian,
    /// In the order that the DCE/RPC message declares. Without one, big-endian.
    Dce,
    /// Leading digits as `strtoull` reads them, in base 8, 10 or 16. With 0 the prefix decides.
    Text {
        radix: u8,
    },
}

/// Leaves the cursor alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByteTest {
    pub read: ByteRead,
    pub operator: TestOperator,
    pub negated: bool,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestOperator {
    /// With the number that was read on the left.
    Compare(Relation),
    /// `&`: the result is not 0.
    And,
    /// `^`: the result is not 0.
    Xor,
}

/// Moves the cursor to `origin + align(number * multiplier) + post_offset`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByteJump {
    pub read: ByteRead,
    pub multiplier: u32,
    /// Round up to a multiple of 4.
    pub align: bool,
    pub origin: JumpOrigin,
    pub post_offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JumpOrigin {
    AfterNumber,
    BufferStart,
    BufferEnd,
}

/// Stores `align(number * multiplier)`, and moves the cursor past the bytes read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByteExtract {
    pub read: ByteRead,
    pub multiplier: u32,
    /// Round up to a multiple of this: 1, 2 or 4.
    pub align: u8,
    pub variable: Variable,
}

/// Stores `number operator operand`, and moves the cursor past the bytes read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByteMath {
    /// Has no bitmask of its own.
    pub read: ByteRead,
    pub operator: MathOperator,
    pub operand: Value,
    /// Applied to the result, in the manner of [`ByteRead::bitmask`].
    pub bitmask: Option<u64>,
    pub variable: Variable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MathOperator {
    Add,
    Subtract,
    Multiply,
    Divide,
    ShiftLeft,
    ShiftRight,
}

/// `base64_decode` with what follows `base64_data`. It fails if nothing can be decoded, and
/// leaves the cursor alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Base64Decode {
    /// The most bytes to decode; `None` for the rest of the buffer.
    pub length: Option<u32>,
    pub offset: u32,
    pub relative: bool,
    /// Run on the decoded bytes, with a cursor of their own.
    pub operations: Vec<Operation>,
}
