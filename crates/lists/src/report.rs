//! What the caller learns about a file that was read.

use crate::error::BadLine;

/// So many skipped lines are named. The rest are only counted.
const MAX_NAMED: usize = 10;

/// What there is to say about a file, beside its entries.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub skipped: Skipped,
    /// Why the file looks cut off, as in "its banner counts 90 entries, but 12 came".
    pub cut_off: Option<String>,
}

impl Report {
    /// What to tell the user about the lines that were left out, a line each.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.skipped.notes()
    }
}

/// The lines that were left out.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    pub count: usize,
    /// The first few.
    pub named: Vec<BadLine>,
}

impl Skipped {
    fn notes(&self) -> impl Iterator<Item = String> {
        let rest = self.count - self.named.len();
        let named = self.named.iter().map(|bad| format!("skipped {bad}"));
        named.chain((rest > 0).then(|| format!("skipped {rest} more lines")))
    }

    pub(crate) fn add(&mut self, bad: impl FnOnce() -> BadLine) {
        self.named.extend((self.count < MAX_NAMED).then(bad));
        self.count += 1;
    }
}
