//! Rate limits, and what else may stand between a rule's match and its action.
//!
//! A limit's whole state is one time: that at which the packets so far will have been paid for.
//! A packet passes if this is no further ahead than a burst, and moves it on by its own cost.

use crate::counters::{BLOCK_COUNTERS, MAX_BLOCKS};

shared_constants! {
    /// Set in an action that is a link to a [`Guard`].
    ACTION_GUARDED: u32 = 2;
    /// Times are in 2^-4 nanoseconds, since a short frame at 100 Gbit/s costs only a few whole ones.
    TIME_SHIFT: u32 = 4;
    /// Further bits of a price's fraction.
    PRICE_SHIFT: u32 = 12;
    /// Times wrap. One that is further ahead than this lies in the past.
    MAX_DEBT: u64 = 1 << 56;

    /// The bits of a [`Bucket::tag`] that are those of its rule's identity.
    TAG_RULE_BITS: u64 = 0xffff;
    /// In a [`Bucket::tag`]: its source has exceeded it, and is banned.
    TAG_BANNED: u64 = 1 << 16;
    /// Buckets in a line.
    BUCKET_WAYS: usize = 4;
    /// Lines that sources are hashed into; a power of two.
    SOURCE_LINES: usize = 1 << 16;
    /// Behind those, each rule counter has a bucket for its rule as a whole.
    BUCKET_LINES: usize = SOURCE_LINES + MAX_BLOCKS * BLOCK_COUNTERS / BUCKET_WAYS;

    /// In [`Guard::flags`]: there is a limit on the rate.
    GUARD_LIMITS: u8 = 1;
    /// Likewise: it counts bytes.
    GUARD_COUNTS_BYTES: u8 = 2;
    /// Likewise: each source has its own.
    GUARD_PER_SOURCE: u8 = 4;
    /// Likewise: SYNs are answered with cookies.
    GUARD_SYN_COOKIE: u8 = 8;
    /// Likewise: only packets that prove their source lead to a ban.
    GUARD_NEEDS_PROOF: u8 = 16;
    /// Likewise: an IPv6 source in a /64 that many hosts are known to share counts by itself.
    GUARD_SPLITS_SUBNETS: u8 = 32;
    /// Likewise: there is a limit on the [connections](crate::seats).
    GUARD_COUNTS_CONNECTIONS: u8 = 64;
    /// Likewise: handshakes are made in the server's place.
    GUARD_SYN_PROXY: u8 = 128;

    /// `reject` sends one answer in so many nanoseconds, with this many at once, ...
    ANSWER_NANOSECONDS: u64 = 1_000_000;
    ANSWER_BURST: u64 = 400;
    /// ... of which half may go to the sources in each of these groups; a power of two.
    ANSWER_GROUPS: usize = 256;

    /// The high halves of `fe80::/64` and of NAT64's `64:ff9b::/96`, which are always shared.
    LINK_LOCAL_SUBNET: u64 = 0xfe80 << 48;
    NAT64_SUBNET: u64 = 0x64_ff9b << 32;
    /// So is each /64 in `64:ff9b:1::/48` (RFC 8215), and in `2001::/32`, where it names a server.
    LOCAL_NAT64_PREFIX: u64 = 0x64_ff9b_0001;
    TEREDO_PREFIX: u64 = 0x2001_0000;
}

shared_struct! {
    /// A rule's limit, and its defence against SYN floods.
    struct Guard as guard {
        /// A hash of the rule's owner, name and limit, by which it knows its buckets.
        identity: u64,
        /// The time that a packet or a byte uses up.
        price: u64,
        /// The time that a burst uses up; or the number of connections.
        depth: u64,
        /// The last bit of a source that counts, as in [`crate::sets::Member::size`]: for IPv4, and
        /// for IPv6.
        sizes: [u64; 2],
        /// The action for the packets that go on.
        then: u32,
        /// The byte offset of the [`crate::sets::SetPlace`] to ban into.
        ban_set: u32,
        /// 0 for no ban.
        ban_seconds: u32,
        /// The part of the size for IPv6.
        ipv6_part: u16,
        flags: u8,
        padding: [u8; 5],
        /// The rule counter of the packets over the limit.
        excess_counter: u32,
    }
}

shared_struct! {
    /// The state of one limit.
    struct Bucket as bucket {
        /// Whose it is.
        tag: u64,
        /// 0 until a packet has passed.
        paid_at: u64,
    }
}

shared_struct! {
    /// Buckets that share a cache line.
    struct BucketLine as bucket_line {
        ways: [Bucket; BUCKET_WAYS],
    }
}
