//! Bounds that the kernel program is verified against.

shared_constants! {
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
    /// Terms in one rule's conditions: the masks of three lists, and one term for each field.
    MAX_TERMS: usize = 3 * MAX_MASKS + 16;
}
