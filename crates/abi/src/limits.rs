//! Bounds that the kernel program is verified against.

shared_constants! {
    /// Different MAC addresses of the host's devices that DHCP replies can be for.
    MAX_MAC_ADDRESSES: usize = 16_384;
    /// At tc, a frame cannot be cut to more than this. Only merging makes one so long.
    MAX_RESIZED_BYTES: usize = 15_360;
    /// Rules of all owners together.
    MAX_RULES: usize = 100_000;
    /// VLAN tags in front of the IP header.
    MAX_VLAN_TAGS: usize = 2;
    /// IPv6 extension headers in front of the transport header.
    MAX_EXTENSION_HEADERS: usize = 8;
    /// The kernel gives no access to bytes further into a frame, so no checksum reaches past here.
    MAX_SUMMED_BYTES: usize = 0xffff;
    /// Classifier steps for one packet, on the worst path.
    MAX_STEPS: u32 = 20_000;
    /// Values with a mask in one list of a rule.
    MAX_MASKS: usize = 16;
    /// Patterns in one rule's `payload`, and the bytes of each.
    MAX_PAYLOADS: usize = 64;
    MAX_PAYLOAD_BYTES: usize = 128;
    /// Terms in one rule's conditions: the masks of three lists, its sets, a payload's words, and
    /// one for each field.
    MAX_TERMS: usize = 3 * MAX_MASKS + MAX_RULE_SETS + MAX_PAYLOAD_BYTES / 8 + 21;

    /// Sets of all owners together.
    MAX_SETS: usize = 1024;
    /// Sets that one rule matches on.
    MAX_RULE_SETS: usize = 16;
    /// Entries in the files of one set, or in one load.
    MAX_LIST_ENTRIES: usize = 4_000_000;
    /// Entries in the lists of all sets together.
    MAX_LISTED_ENTRIES: usize = 8_000_000;
    /// Prefixes added to all sets at run time.
    MAX_ADDED: usize = 250_000;
    /// [`MAX_ADDED`], and room for the host's own addresses and its gateways.
    ADDED_ROOM: usize = 1 << 18;
    /// Automatic bans in all sets.
    MAX_BANS: usize = 1 << 17;

    /// What the owner `default` may have beyond the limit, where other owners have taken the rest.
    KEPT_RULES: usize = 300;
    /// The same, of sets.
    KEPT_SETS: usize = 32;
    /// The same, of entries in lists.
    KEPT_LISTED_ENTRIES: usize = 100_000;
    /// The same, of added prefixes.
    KEPT_ADDED: usize = 4000;
}
