//! What one protocol makes of a flow's first bytes.

use crate::Direction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    No,
    TooShort,
    /// The protocol sends such bytes in this direction.
    Sent(Direction),
}

impl Probe {
    /// The more hopeful of the two.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::No, _) | (Self::TooShort, Self::Sent(_)) => other,
            _ => self,
        }
    }
}

/// Ignores case.
pub fn starts_with(data: &[u8], prefix: &[u8]) -> bool {
    data.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// Looks for any of the words that start a direction.
pub fn prefixes(data: &[u8], words: &[&str], direction: Direction) -> Probe {
    if words.iter().any(|word| starts_with(data, word.as_bytes())) {
        Probe::Sent(direction)
    } else if words.iter().any(|word| starts_with(word.as_bytes(), data)) {
        Probe::TooShort
    } else {
        Probe::No
    }
}
