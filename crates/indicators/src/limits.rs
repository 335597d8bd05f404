//! The bounds on lists.

/// In one load of signatures.
pub const LISTS: usize = 1024;
/// In one list's file.
pub const ENTRIES: usize = 16_000_000;
/// Of one string, and of one entry's context.
pub const VALUE_BYTES: usize = 65_535;
/// Entries that the API has added to one list, or removed from it.
pub const CHANGES: usize = 1_000_000;
/// Of what rules have set in one list, unless its `memcap` says otherwise.
pub const DEFAULT_MEMCAP: usize = 32 << 20;
/// Of what rules have set in all lists.
pub const LEARNED_BYTES: usize = 512 << 20;
/// The parent domains that `match subdomain` tries, from the shortest.
pub const PARENT_DOMAINS: usize = 127;
