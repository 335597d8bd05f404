//! The version and the bounds of what a fleet stores.

/// Rises when an older reader could misread a revision. Readers ignore keys that they do not know.
pub(crate) const FORMAT: u32 = 1;
pub(crate) const MAX_REVISION_BYTES: usize = 256 << 20;
