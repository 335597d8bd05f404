//! Bounds on what is read, so that no input takes time or memory without end.

/// Of all files together.
pub const FILE_BYTES: u64 = 256 << 20;
/// Rules and configuration lines in one load, whether they are refused or not.
pub const STATEMENTS: usize = 500_000;
/// Of one statement, with its continuation lines.
pub const STATEMENT_BYTES: usize = 65_535;
/// Of the end of a source's name that each refusal repeats.
pub const NAME_CHARACTERS: usize = 255;
/// In one rule.
pub const OPTIONS: usize = 512;
/// Names that one rule's `byte_extract` and `byte_math` define.
pub const BYTE_VARIABLES: usize = 32;
/// Of lists, negations and variables within each other.
pub const NESTING: usize = 32;
/// Address and port ranges that one load handles. A list that rules spell alike counts once.
pub const RANGES: usize = 8_000_000;
/// Of all members of one archive, unpacked, whether they are read or not.
pub const ARCHIVE_BYTES: u64 = 1 << 30;
pub const ARCHIVE_MEMBERS: usize = 100_000;
/// The members of one archive that are rules, and those that are lists.
pub const ARCHIVE_FILES: usize = 4096;
/// Of a `suricata.yaml`, and of each file that it includes.
pub const SETTINGS_BYTES: u64 = 8 << 20;
/// A `suricata.yaml` and its includes.
pub const SETTINGS_FILES: usize = 64;
