//! How a reader tells its caller how far it has come.

/// Is called with the bytes of the text that have been read, and their total.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

/// The lines, or items of a JSON list, between two calls.
pub const PROGRESS_INTERVAL: usize = 1 << 14;
