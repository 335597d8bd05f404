//! The tables of the IDS's kernel stage. They fill one map value.
//!
//! TCP and UDP each have a *section* with three searches:
//!
//! - *Grams.* At every third byte of a payload, 4 bytes are hashed and looked up in a Bloom filter.
//! - *Pairs.* Every 2 bytes index a table, which has a bit for each of 8 groups of pairs. Only flows
//!   that shorter patterns apply to pay for it. The pairs that apply to the most flows are *lone*:
//!   each is a group, and where no others apply it is compared with 8 places at a time instead.
//! - *Heads.* Each of the payload's first bytes, and some header fields, pick a word from their own
//!   row. A bit that is set in all those words is a group of signatures that may match.
//!
//! A gram or a pair leads through a slot to some [`Candidate`]s, and each of those to a [`Pattern`].

shared_constants! {
    /// From one gram of a payload to the next.
    GRAM_STRIDE: usize = 3;
    /// Set in a gram before it is hashed, which puts its letters in lower case.
    GRAM_FOLD: u32 = 0x2020_2020;
    /// A gram's hash is its product with this.
    GRAM_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    /// The hash, shifted down by this, and masked, is the offset of 8 bytes in the Bloom filter.
    /// For a gram of a pattern, they have all the hash's bits clear.
    GRAM_SHIFT: u32 = 45;
    /// The hash of a gram or a pair, shifted down by this, is its slot.
    SLOT_SHIFT: u32 = 48;
    /// The most of a content that the kernel compares.
    PATTERN_BYTES: usize = 16;
    /// The most candidates in a slot.
    MAX_SLOT_CANDIDATES: usize = 64;
    /// The candidates of both sections. The first is never used.
    MAX_CANDIDATES: usize = 1 << 18;
    /// Their patterns.
    MAX_PATTERNS: usize = 1 << 16;

    /// The payload's bytes that have a row of their own.
    HEAD_BYTES: usize = 32;
    /// The row of the payload's length, or 255 if it is longer.
    ROW_LENGTH: usize = HEAD_BYTES;
    /// The row of an eighth of that length, likewise.
    ROW_LENGTH_EIGHTHS: usize = HEAD_BYTES + 1;
    /// The row of the TCP flags.
    ROW_FLAGS: usize = HEAD_BYTES + 2;
    /// The row of the time to live.
    ROW_TTL: usize = HEAD_BYTES + 3;
    /// The row of the TCP window's low byte.
    ROW_WINDOW: usize = HEAD_BYTES + 4;
    /// The row of the low byte of the TCP acknowledgment number.
    ROW_ACKNOWLEDGMENT: usize = HEAD_BYTES + 5;
    /// All rows.
    HEAD_ROWS: usize = HEAD_BYTES + 6;

    /// TCP's section is at the start of the tables, and UDP's this far in.
    SECTION_BYTES: usize = 1 << 20;
    /// Where a section has its Bloom filter.
    GRAMS_OFFSET: usize = 4 << 10;
    /// Where it has a byte for each pair.
    PAIRS_OFFSET: usize = 520 << 10;
    /// Where it has the 32-bit number of each slot's first candidate.
    SLOTS_OFFSET: usize = 584 << 10;
    /// Where it has the rows.
    HEADS_OFFSET: usize = 840 << 10;
    /// Where the candidates are.
    CANDIDATES_OFFSET: usize = 2 * SECTION_BYTES;
    /// Where the patterns are.
    PATTERNS_OFFSET: usize = CANDIDATES_OFFSET + MAX_CANDIDATES * size_of::<Candidate>();
    /// All of the tables.
    PREFILTER_BYTES: usize = PATTERNS_OFFSET + MAX_PATTERNS * size_of::<Pattern>();

    /// The number of groups of pairs, the first ones, that each have a lone pair.
    LONE_PAIRS: usize = 3;

    /// In [`Prefilter::checks`]: packets with unusual headers, and frames that are not IP, are punted.
    CHECK_HEADERS: u32 = 1;
    /// In [`Prefilter::checks`]: packets with a wrong checksum are punted.
    CHECK_CHECKSUMS: u32 = 2;
    /// In [`Prefilter::checks`]: flows have a ledger, and a segment is punted unless it follows
    /// plainly from the last ones.
    CHECK_SEGMENTS: u32 = 4;
    /// In [`Prefilter::checks`]: user space gets a copy of each frame that is dropped as malformed.
    CHECK_MALFORMED: u32 = 8;
    /// In [`Prefilter::checks`]: a signature can drop frames that are not IP, so inline they are held.
    CHECK_HOLDS_NON_IP: u32 = 16;

    /// In [`Scope::flags`]: some signature looks at more than one segment, so payload passes unseen
    /// only if it can be kept in a history.
    SCOPE_READS_STREAM: u8 = 1;
    /// In [`Scope::flags`]: all payload is punted, since a signature or a parser waits for it.
    SCOPE_AWAITED: u8 = 2;
    /// In [`Scope::flags`]: payload that goes past [`Scope::limit`] is punted.
    SCOPE_LIMITED: u8 = 4;
    /// In [`Scope::flags`]: [`Scope::history`] is the number of a short history.
    SCOPE_SHORT_HISTORY: u8 = 8;
    /// In [`Scope::flags`]: it is that of a long one.
    SCOPE_LONG_HISTORY: u8 = 16;
}

const _: () = assert!(HEADS_OFFSET + HEAD_ROWS * 256 * size_of::<u64>() <= SECTION_BYTES);

/// The hash of a folded gram, or of a pair.
pub const fn gram_hash(gram: u32) -> u64 {
    (gram as u64).wrapping_mul(GRAM_MULTIPLIER)
}

shared_struct! {
    /// The start of the tables.
    struct Prefilter as prefilter {
        /// Never 0.
        generation: u32,
        /// Not 0 if every packet is of interest.
        everything: u32,
        /// The `CHECK_` bits: what is done for events and records.
        checks: u32,
        padding: u32,
        /// A bit for each IP protocol that some signature applies to.
        protocols: [u64; 4],
        /// For each section, the highest offset in its Bloom filter: a power of two, less one.
        gram_masks: [u32; 2],
        /// For each section, its lone pairs.
        lone_pairs: [[u32; LONE_PAIRS]; 2],
    }
}

shared_struct! {
    /// The signatures that can apply to one direction of a flow, and how much of its payload may
    /// pass unseen, as user space has found.
    struct Scope as scope {
        /// A bit for each [`Pattern::class`].
        classes: u64,
        /// A bit for each head group.
        heads: u64,
        /// A bit for each group of pairs.
        pairs: u8,
        flags: u8,
        history: u16,
        /// A sequence number.
        limit: u32,
    }
}

shared_struct! {
    /// A pattern that has some gram or pair in it.
    struct Candidate as candidate {
        /// The folded gram, or the pair.
        key: u32,
        pattern: u16,
        /// From the pattern's start to the byte after the key's first, which may be a wildcard.
        lead: u8,
        ends_slot: u8,
    }
}

shared_struct! {
    /// A piece of a content, and the conditions under which it counts.
    struct Pattern as pattern {
        bytes: [u64; 2],
        masks: [u64; 2],
        /// The lowest and the highest, here and in the next two.
        src_ports: [u16; 2],
        dst_ports: [u16; 2],
        payload_lengths: [u16; 2],
        /// The most payload before it.
        max_before: u16,
        /// The most payload after it.
        max_after: u16,
        length: u8,
        /// Its bit in [`Scope::classes`].
        class: u8,
        padding: [u8; 14],
    }
}
