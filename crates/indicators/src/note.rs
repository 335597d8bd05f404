//! What a list says about an entry.

/// The default says only that the entry is listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// Its reputation.
    pub score: Option<u16>,
    /// A JSON object, on one line.
    pub context: Option<String>,
}

impl Note {
    pub fn scored(score: Option<u16>) -> Self {
        Self { score, context: None }
    }
}
