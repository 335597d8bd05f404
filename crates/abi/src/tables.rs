//! The tables of one generation.
//!
//! A generation is one or more equal pages. It begins with a [`Header`]; everything else
//! is reached by a *link*, which names a 64-byte line. Nothing crosses the end of a page.
//!
//! The classifier is a graph of steps. A [`HashStep`] sends a packet to the few rules that agree
//! with it on some bits, a [`TestStep`] tries one of them, and every step says where to go on.

use crate::audit::Audit;

shared_constants! {
    /// A link's unit, and a cache line.
    LINE_BYTES: usize = 64;
    /// A page costs one map look-up to enter, so one holds an ordinary policy whole.
    PAGE_BYTES: usize = 2 << 20;
    /// The size of a page's map value. The verifier wants room for any record at any line.
    PAGE_VALUE_BYTES: usize = PAGE_BYTES + LINE_BYTES;
    /// Pages in a generation.
    MAX_PAGES: usize = 64;
    /// The slot whose page begins the generation in force.
    SELECTOR_SLOT: u32 = 0;
    /// The selector, then two banks: for the later pages of one generation, and of the next.
    PAGE_SLOTS: usize = 2 * MAX_PAGES;

    /// The position of the line number in a link, above the filter and the kind.
    LINK_LINE_SHIFT: u32 = 10;
    /// Set in a link to a [`HashStep`].
    LINK_TO_HASH: u32 = 1 << 8;
    /// Bits of the hash that choose one of the eight filter bits at the bottom of a slot's link.
    FILTER_INDEX_BITS: u32 = 3;
    /// The link that ends a walk.
    LINK_END: u32 = 0;

    /// An action: pass. Any action that neither is this nor drops is a link to a [`Normalization`],
    /// or to a [`crate::limiter::Guard`].
    ACTION_PASS: u32 = 0;
    /// Set in an action that drops.
    ACTION_DROP: u32 = 1;
    /// With [`ACTION_DROP`]: the policy may pass the first fragment of a later one that ends here.
    ACTION_UNSURE: u32 = 4;
    /// With [`ACTION_DROP`]: "packet too big" passes, if it is about a flow that the policy passes.
    ACTION_SPARES_PATH_MTU: u32 = 8;
    /// With [`ACTION_DROP`]: the sender is told.
    ACTION_REJECTS: u32 = 16;
    /// Set in any action but [`ACTION_PASS`]: its drops are logged.
    ACTION_LOGS: u32 = 32;
    /// Stands for the unknown window, UDP length and UDP checksum of that flow's packets.
    USUAL_VALUE: u16 = 512;
    /// The rank of a packet that no rule has matched.
    NO_RANK: u32 = u32::MAX;
    /// Key words that one [`HashStep`] mixes.
    HASH_WORDS: usize = 3;

    /// In [`Header::stages`]: the fragments of a datagram are remembered.
    STAGE_FRAGMENTS: u32 = 1;
    /// In [`Header::stages`], only with that: connections are tracked.
    STAGE_TRACKING: u32 = 2;
    /// In [`Header::stages`]: one direction of a connection may go by another path.
    STAGE_LOOSE: u32 = 4;
    /// In [`Header::stages`]: something is audited.
    STAGE_AUDIT: u32 = 8;
    /// In [`Header::stages`]: a rule answers SYNs with cookies.
    STAGE_SYN_COOKIES: u32 = 16;
    /// In [`Header::stages`]: the essentials pass before the rules.
    STAGE_ESSENTIALS: u32 = 32;
    /// In [`Header::stages`]: a rule matches on MAC addresses.
    STAGE_MACS: u32 = 64;
    /// In [`Header::stages`]: sent packets meet rules or a default action, if only audited ones.
    STAGE_SENT_RULES: u32 = 128;
    /// In [`Header::stages`]: some of those are enforced, so malformed packets may not leave.
    STAGE_SENT_ENFORCED: u32 = 256;
    /// In [`Header::stages`], only with tracking: connections may have a
    /// [translation](crate::translation).
    STAGE_TRANSLATION: u32 = 512;
    /// In [`Header::stages`], only with that: a rule has the action `syn_proxy`.
    STAGE_SYN_PROXY: u32 = 1024;
    /// In [`Header::stages`]: `reassemble` is enforced.
    STAGE_REASSEMBLY: u32 = 2048;
    /// In [`Header::stages`], only with tracking: floods are looked for, or mitigated.
    STAGE_MITIGATION: u32 = 4096;
    /// In [`Header::stages`]: an operator has banned sources. It changes within a generation.
    STAGE_BANS: u32 = 8192;

    /// The index in [`Chain::roots`] for frames that are not IP. IPv4 has 0, and IPv6 has 1.
    ROOT_NON_IP: usize = 2;
}

/// The link to the line at byte `offset` of a generation.
pub const fn link_to(offset: usize) -> u32 {
    ((offset / LINE_BYTES) as u32) << LINK_LINE_SHIFT
}

shared_struct! {
    /// Operators and their parameters.
    struct Normalization as normalization {
        /// A bit for each [`crate::Operator`].
        operators: u64,
        /// Always 0, which the verifier does not know.
        zero: u64,
        mss_clamp: u16,
        window_scale_max: u16,
        window_min: u16,
        window_max: u16,
        window_value: u16,
        /// Not 0 if the packet then goes to user space.
        offload: u16,
        /// The `AUDIT_` bits, or 0 if it is enforced.
        audit: u16,
        ttl_min: u8,
        dscp_value: u8,
        /// A bit for each kind of TCP option.
        allowed_options: [u64; 4],
    }
}

shared_struct! {
    /// The way into the classifier for one direction, and what decides where no rule does.
    struct Chain as chain {
        /// The first step for IPv4, for IPv6, and for other frames.
        roots: [u32; 3],
        default_action: u32,
        non_ip_action: u32,
        /// A bit for each [`crate::ProtocolClass`] whose header the chain looks at.
        inspected: u32,
    }
}

shared_struct! {
    /// The host-wide settings, and the enforced chains. What every received packet needs is first.
    struct Header as header {
        received: Chain,
        /// Page `n`, from 1 on, is in slot `bank + n`.
        bank: u32,
        /// The `STAGE_` bits.
        stages: u32,
        scrub: Normalization,
        sent: Chain,
        audit: Audit,
        /// The first steps of the mitigation's rules, as in [`Chain::roots`].
        mitigation_roots: [u32; 3],
        /// The slot of the set whose members those spare, or [`crate::sets::NO_SLOT`].
        never_ban: u32,
    }
}

shared_struct! {
    /// What both kinds of step begin with.
    struct Step as step {
        /// The best (lowest) rank that this step can yield. A rule's rank is its place in the order.
        rank: u32,
        /// Where to go when the step yields nothing.
        next: u32,
        /// The first step along `next` with a better rank: where to go once `rank` is matched or beaten.
        skip: u32,
    }
}

shared_struct! {
    /// Hashes some bits of the key into the table of links that follows this line.
    struct HashStep as hash_step {
        step: Step,
        /// Where the hashed words are in the key, in bytes.
        offsets: [u8; HASH_WORDS],
        /// How far to shift the hash down, to leave the slot's index above the filter's.
        shift: u8,
        masks: [u64; HASH_WORDS],
        multipliers: [u64; HASH_WORDS],
    }
}

impl HashStep {
    /// The indexes of the hashed words.
    pub fn words(&self) -> [usize; HASH_WORDS] {
        self.offsets.map(|offset| usize::from(offset) / size_of::<u64>())
    }

    /// The slot that `key` falls into, and its bit in that slot's filter.
    pub fn slot(&self, key: &crate::key::Key) -> (usize, u32) {
        let hash = (0..HASH_WORDS).fold(0u64, |sum, index| {
            let bits = key[self.words()[index]] & self.masks[index];
            sum.wrapping_add(bits.wrapping_mul(self.multipliers[index]))
        }) >> self.shift;
        ((hash >> FILTER_INDEX_BITS) as usize, 1 << (hash % (1 << FILTER_INDEX_BITS)))
    }
}

shared_struct! {
    /// Tries one rule, or one combination of the values in its lists.
    struct TestStep as test_step {
        step: Step,
        /// A link to the [`Term`]s that must hold too, or [`LINK_END`].
        conditions: u32,
        /// The rule's place among the rule counters.
        counter: u32,
        action: u32,
        traits: u32,
        traits_mask: u32,
        /// The lower bounds of the fields in the word of ranges.
        low: u64,
        /// Their upper bounds, with the guard bits set.
        high: u64,
        /// The first word of the addresses. For IPv6 an [`Ipv6Tail`] follows this line.
        addresses: u64,
        addresses_mask: u64,
    }
}

shared_struct! {
    /// The other three words of a test's IPv6 addresses.
    struct Ipv6Tail as ipv6_tail {
        addresses: [u64; 3],
        masks: [u64; 3],
    }
}

shared_struct! {
    /// Holds when 128 masked bits of the key lie in one of some sorted [`Span`]s.
    ///
    /// Terms stand in a row, grouped in clauses: one term of every clause must hold.
    struct Term as term {
        /// Where the high half and the low half are in the key, in bytes.
        offsets: [u16; 2],
        ends_clause: u16,
        ends_conditions: u8,
        /// The `TEST_` bits of [`crate::sets`] or of [`crate::contents`]; or 0 for bits of the key.
        test: u8,
        /// The byte offset of the first span, in the term's own page; or of the set's place.
        spans: u32,
        span_count: u32,
        masks: [u64; 2],
    }
}

shared_struct! {
    /// An inclusive range of 128-bit values, each with its high half first.
    struct Span as span {
        first: [u64; 2],
        last: [u64; 2],
    }
}
