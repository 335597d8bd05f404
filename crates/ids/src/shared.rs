//! What the engines of one daemon count and remember together: thresholds and `xbits`.

/// State that outlives flows and reloads.
#[derive(Default)]
pub struct Shared {}
