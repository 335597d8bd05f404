//! Cuts the values of one field into pieces that a test step can hold and a hash step can sort.

use sanitizer_abi::key::{Field, WORD_RANGES, WORD_RARE};

use crate::values::{Pattern, Span, Values};

/// A span of more prefixes than this is tested by a condition.
const MAX_PREFIXES: usize = 4;

/// A span is cut in two when the prefix around it is this many times as large.
const LOOSE: u128 = 4;

/// Part of a field's values. Both members hold all of that part, and perhaps more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Piece {
    pub pattern: Pattern,
    pub span: Span,
}

/// Pieces that together hold all values of a field.
pub struct Pieces {
    pub pieces: Vec<Piece>,
    /// Whether a test step lets through these values alone. If not, a condition must follow it.
    pub exact: bool,
}

/// How a test step compares a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Range,
    Mask,
    None,
}

impl Comparison {
    pub fn of(field: Field) -> Self {
        match field.place().word {
            WORD_RANGES => Self::Range,
            WORD_RARE => Self::None,
            _ if matches!(field, Field::Interface | Field::SrcMac | Field::DstMac) => Self::None,
            _ => Self::Mask,
        }
    }
}

impl Pieces {
    /// As many pieces as tell the values best.
    pub fn fine(field: Field, values: &Values) -> Self {
        let (highest, comparison) = (field.highest(), Comparison::of(field));
        if !values.sets.is_empty() {
            return Self { pieces: vec![Piece::around((0, highest), highest)], exact: false };
        }
        let mut exact = match comparison {
            Comparison::Range => values.patterns.is_empty(),
            Comparison::Mask => true,
            Comparison::None => false,
        };
        let by_pattern = |&pattern: &Pattern| Piece { pattern, span: pattern.span(highest) };
        let mut pieces: Vec<_> = values.patterns.iter().map(by_pattern).collect();
        for &span in &values.spans {
            let start = pieces.len();
            if comparison == Comparison::Mask {
                pieces.extend(
                    prefixes(span).take(MAX_PREFIXES + 1).map(|span| Piece::around(span, highest)),
                );
                if pieces.len() - start <= MAX_PREFIXES {
                    continue;
                }
                pieces.truncate(start);
                exact = false;
            }
            pieces.extend(halves_if_loose(span, highest).map(|span| Piece::around(span, highest)));
        }
        Self { pieces, exact }
    }

    /// Replaces the pieces by one that holds them all.
    pub fn merge(&mut self) {
        let merged = self.pieces.drain(..).reduce(|left, right| {
            let mask = left.pattern.mask
                & right.pattern.mask
                & !(left.pattern.value ^ right.pattern.value);
            Piece {
                pattern: Pattern { value: left.pattern.value & mask, mask },
                span: (left.span.0.min(right.span.0), left.span.1.max(right.span.1)),
            }
        });
        self.pieces.extend(merged);
        self.exact = false;
    }
}

impl Piece {
    fn around(span: Span, highest: u128) -> Self {
        Self { pattern: Pattern::around(span, highest), span }
    }
}

/// The fewest aligned blocks that make up a span.
fn prefixes((first, last): Span) -> impl Iterator<Item = Span> {
    let block_at = move |start: u128| {
        let by_alignment = u128::MAX.unbounded_shr(128 - start.trailing_zeros());
        let by_room =
            (last - start).checked_add(1).map_or(u128::MAX, |room| (1 << room.ilog2()) - 1);
        (start, start + by_alignment.min(by_room))
    };
    std::iter::successors(Some(block_at(first)), move |block| {
        (block.1 < last).then(|| block_at(block.1 + 1))
    })
}

/// A short span across a high boundary, such as 32767-32768, has no prefix that says much of it.
fn halves_if_loose((first, last): Span, highest: u128) -> impl Iterator<Item = Span> {
    let (low, high) = Pattern::around((first, last), highest).span(highest);
    let middle = low + (high - low) / 2;
    let halves = if (high - low) / LOOSE > last - first {
        [Some((first, middle)), Some((middle + 1, last))]
    } else {
        [Some((first, last)), None]
    };
    halves.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_tile_every_small_span_exactly() {
        for span in (0..64).flat_map(|first| (first..64).map(move |last| (first, last))) {
            let blocks: Vec<_> = prefixes(span).collect();
            assert!(blocks.iter().all(|&block| Pattern::around(block, 63).span(63) == block));
            assert_eq!(Values::from_spans(blocks).spans, [span]);
        }
        assert_eq!(prefixes((0, u128::MAX)).count(), 1);
        assert_eq!(prefixes((1, u128::MAX - 1)).count(), 254);
    }
}
