//! Sets of addresses.
//!
//! A set's list is a *table* of its own, which generations share: a [`SetHeader`], then search
//! trees. Their keys are the addresses behind which membership changes, so an address is listed if
//! an odd number of keys are below it. Two [`Division`]s lead from an address to its tree: the first
//! chooses a district, and the second fits the keys in that. So most trees are a single node, whether
//! a list is spread evenly or crowds into some networks.
//!
//! Entries that come and go are prefixes in hash maps, which are asked once for each size in use.

shared_constants! {
    /// The size of a table's elements: the header, one IPv6 node, four IPv4 nodes or 16 districts.
    SET_BLOCK_BYTES: usize = 256;
    /// Words in a node: its sorted keys, padded with the highest number, and then its link.
    NODE_WORDS: usize = 16;
    /// In a link: the node is a leaf, and the lowest bit counts as a further key below any address.
    /// Any other link is the number of the node's first child.
    NODE_IS_LEAF: u32 = 1 << 31;
    /// Enough levels for all the keys of the largest set.
    MAX_TREE_DEPTH: usize = 6;

    /// The slot of the host's own addresses, and their id.
    SLOT_OWN: u32 = 0;
    /// The slot of the host's addresses and its gateways, which are never banned.
    SLOT_SPARED: u32 = 1;
    /// The slot of the sources that operators have banned.
    SLOT_BANNED: u32 = 2;
    /// The id of the host's own IPv6 subnets. It has only added entries, each a /64, and no slot.
    SET_OF_OWN_SUBNETS: u32 = 3;
    /// Likewise, of the broadcast addresses of the host's IPv4 subnets.
    SET_OF_BROADCASTS: u32 = 4;
    /// The three slots, and the tables of two generations.
    SET_SLOTS: usize = 3 + 2 * (crate::limits::MAX_SETS + crate::limits::KEPT_SETS);
    /// In place of a slot.
    NO_SLOT: u32 = u32::MAX;

    /// A prefix's *part* says in which word its last bit lies: in an IPv4 address, ...
    PART_IPV4: usize = 0;
    /// ... in the high half of an IPv6 address, ...
    PART_HIGH: usize = 1;
    /// ... or in the low half.
    PART_LOW: usize = 2;
    /// The bits of a [`Member::set`] that hold the part.
    PART_MASK: u64 = 3;

    /// In [`crate::tables::Term::test`]: the term asks a set.
    TEST_SET: u8 = 1;
    /// Likewise: it holds for an address that is not in the set.
    TEST_NEGATED: u8 = 2;
    /// Likewise: it asks about the destination.
    TEST_DESTINATION: u8 = 4;
}

shared_struct! {
    /// Chooses among districts or trees, by an IPv4 address or the high half of an IPv6 one.
    struct Division as division {
        /// The first share begins here, and also takes what lies below.
        base: u64,
        /// The first share's district or root. Each is numbered from the table's start, in its own size.
        first: u32,
        /// The last share, which also takes what lies above.
        last: u16,
        /// Each share takes 2^shift numbers.
        shift: u16,
    }
}

impl Division {
    /// The share of a number, from 0.
    #[inline]
    pub fn share_of(&self, number: u64) -> u32 {
        (number.saturating_sub(self.base) >> self.shift).min(self.last.into()) as u32
    }
}

shared_struct! {
    /// The start of a table. What an IPv4 address needs is in its first cache line.
    struct SetHeader as set_header {
        /// For IPv4, and for IPv6. A district is a [`Division`] into trees.
        districts: [Division; 2],
        /// For each part, the sum of the different sizes that added entries have.
        added_sizes: [u64; 3],
        /// Likewise for bans.
        banned_sizes: [u64; 3],
        id: u64,
    }
}

shared_struct! {
    /// Where a generation finds one of its sets. These lie in its first page.
    struct SetPlace as set_place {
        slot: u32,
        /// The slots of the sets whose members are spared its bans, or [`NO_SLOT`].
        never_ban: [u32; 2],
        padding: u32,
    }
}

shared_struct! {
    /// A prefix in a set: the key to the time at which it leaves. Bans outlive upgrades, so a
    /// change here takes a migration.
    struct Member as member {
        /// The set's id, and the part.
        set: u64,
        /// The prefix's last bit, as a number in the part's word.
        size: u64,
        /// The high half first. An IPv4 address is all in that.
        address: [u64; 2],
    }
}

shared_struct! {
    /// Why a [`Member`] is banned. It outlives upgrades too.
    struct BanCause as ban_cause {
        /// On the program's clock. A ban that is made longer keeps it.
        start: u64,
        /// The second word of the identity of the rule whose limit has banned, or 0.
        rule: u64,
        /// The signature whose alert has, or 0.
        sid: u32,
        /// Not 0 once a daemon has given the event of its start.
        is_reported: u32,
    }
}

#[test]
fn pinned_bans_keep_their_layout() {
    use std::mem::offset_of;
    let offsets = [offset_of!(Member, set), offset_of!(Member, size), offset_of!(Member, address)];
    assert_eq!((offsets, size_of::<Member>(), crate::limits::MAX_BANS), ([0, 8, 16], 32, 131_072));
}
