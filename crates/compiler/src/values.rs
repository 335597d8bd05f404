//! Sets of values of one field.

/// An inclusive range.
pub type Span = (u128, u128);

/// The values whose bits under `mask` equal `value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub value: u128,
    pub mask: u128,
}

impl Pattern {
    /// The longest prefix that holds all of `span`, in a field whose highest value is `highest`.
    pub fn around((first, last): Span, highest: u128) -> Self {
        let mask = highest & !u128::MAX.unbounded_shr((first ^ last).leading_zeros());
        Self { value: first & mask, mask }
    }

    /// From its lowest value to its highest.
    pub fn span(self, highest: u128) -> Span {
        (self.value, self.value | highest & !self.mask)
    }

    fn covers(self, other: Self) -> bool {
        self.mask & !other.mask == 0 && other.value & self.mask == self.value
    }
}

/// The addresses that one of the ruleset's sets holds, or those that it does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SetTest {
    pub index: usize,
    pub negated: bool,
}

/// The values that lie in any of the spans, fit any of the patterns or pass any of the set tests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Values {
    /// Sorted, with gaps between them.
    pub spans: Vec<Span>,
    pub patterns: Vec<Pattern>,
    pub sets: Vec<SetTest>,
}

impl Values {
    pub fn from_spans(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut spans: Vec<_> = spans.into_iter().collect();
        spans.sort_unstable();
        spans.dedup_by(|later, kept| {
            let touches = later.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(later.1);
            }
            touches
        });
        Self { spans, ..Self::default() }
    }

    pub fn one(value: u128) -> Self {
        Self::from_spans([(value, value)])
    }

    pub fn len(&self) -> usize {
        self.spans.len() + self.patterns.len() + self.sets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Some value of the set.
    pub fn example(&self) -> Option<u128> {
        let first = self.spans.first().map(|span| span.0);
        first.or(self.patterns.first().map(|pattern| pattern.value))
    }

    /// These spans less those of `other`.
    pub fn without(&self, other: &Self) -> Self {
        let mut spans = Vec::new();
        for &(first, last) in &self.spans {
            let holes = &other.spans[other.spans.partition_point(|hole| hole.1 < first)..];
            let mut from = Some(first);
            for &(hole_first, hole_last) in holes.iter().take_while(|hole| hole.0 <= last) {
                spans.extend(
                    from.filter(|&from| from < hole_first).map(|from| (from, hole_first - 1)),
                );
                from = hole_last.checked_add(1);
            }
            spans.extend(from.filter(|&from| from <= last).map(|from| (from, last)));
        }
        Self { spans, ..Self::default() }
    }

    /// False if no value is in both. A set may hold any.
    pub fn may_meet(&self, other: &Self, highest: u128) -> bool {
        let meets = |spans: &[Span], (first, last): Span| {
            spans.get(spans.partition_point(|own| own.1 < first)).is_some_and(|own| own.0 <= last)
        };
        let fits = |pattern: &Pattern, values: &Self| {
            let around = values.spans.iter().map(|&span| Pattern::around(span, highest));
            let mut all = values.patterns.iter().copied().chain(around);
            all.any(|it| (it.value ^ pattern.value) & it.mask & pattern.mask == 0)
        };
        !(self.sets.is_empty() && other.sets.is_empty())
            || self.spans.iter().any(|&span| meets(&other.spans, span))
            || self.patterns.iter().any(|pattern| fits(pattern, other))
            || other.patterns.iter().any(|pattern| fits(pattern, self))
    }

    /// Whether each span and pattern of `other` lies within one of these.
    pub fn covers(&self, other: &Self, highest: u128) -> bool {
        let holds = |span: Span, pattern: Pattern| {
            let candidate = self.spans.get(self.spans.partition_point(|own| own.1 < span.1));
            candidate.is_some_and(|own| own.0 <= span.0)
                || self.patterns.iter().any(|own| own.covers(pattern))
        };
        other.sets.iter().all(|test| self.sets.contains(test))
            && other.spans.iter().all(|&span| holds(span, Pattern::around(span, highest)))
            && other.patterns.iter().all(|&pattern| holds(pattern.span(highest), pattern))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_bits(bits: u8) -> Values {
        Values::from_spans((0..8).filter(|bit| bits >> bit & 1 == 1).map(|bit| (bit, bit)))
    }

    #[test]
    fn every_small_set_subtracts_and_covers_as_its_bits_do() {
        for (left, right) in (0..=255).flat_map(|left| (0..=255).map(move |right| (left, right))) {
            assert_eq!(from_bits(left).without(&from_bits(right)), from_bits(left & !right));
            assert_eq!(from_bits(left).covers(&from_bits(right), 7), right & !left == 0);
        }
    }

    #[test]
    fn the_ends_of_the_widest_field_do_not_overflow() {
        let all = Values::from_spans([(0, u128::MAX), (u128::MAX, u128::MAX)]);
        let ends = Values::from_spans([(0, 0), (u128::MAX, u128::MAX)]);
        assert_eq!(all.without(&ends).spans, [(1, u128::MAX - 1)]);
        assert_eq!(Pattern::around((0, u128::MAX), u128::MAX).mask, 0);
        assert_eq!(Pattern::around((5, 5), u128::MAX).mask, u128::MAX);
    }
}
