//! The bounds on what is read.

/// Of a file, before and after unpacking.
pub const MAX_BYTES: u64 = 512 << 20;
/// Comments and skipped lines count too.
pub const MAX_LINES: usize = 16_000_000;
pub const MAX_LINE_BYTES: usize = 64 << 10;
/// In one JSON document. Each item of a list is held as a slice while the list is read.
pub const MAX_VALUES: usize = 16_000_000;
/// The rows from which a file's layout is inferred.
pub const SAMPLED_ROWS: usize = 1000;
