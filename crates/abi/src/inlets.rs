//! The ways by which packets come in: which interface a device's packets belong to, and which of
//! the hooks on stacked devices handles them.

shared_constants! {
    /// Devices with a hook or above one, and diversions, together.
    MAX_INLETS: usize = 1 << 16;
    /// Devices with a lower index are spared the look-up of their [`Inlet`] at XDP; a power of two.
    SHORTCUTS: usize = 1024;
    /// In place of a shortcut's slot: there is more to know of the device.
    NO_SHORTCUT: u32 = u32::MAX;

    /// In [`Inlet::flags`]: the device has further inlets, by tag or by address.
    INLET_DIVERTS: u8 = 1;
    /// Likewise: the device's frames have no Ethernet header.
    INLET_LACKS_ETHERNET: u8 = 2;
    /// Likewise: such a device sends an IP packet without being told a next hop.
    INLET_IS_POINT_TO_POINT: u8 = 4;
    /// Likewise: a device above it has a hook.
    INLET_HAS_UPPERS: u8 = 8;
    /// Likewise: the device's hook is at tc.
    INLET_RUNS_AT_TC: u8 = 16;

    /// A packet's mark: it has met the policy.
    MARK_HANDLED: u16 = 0x8000;
    /// Likewise: it has done so as a VLAN device's.
    MARK_HANDLED_FOR_VLAN: u16 = 0x4000;
    /// Likewise: it is a SYN cookie on its way out.
    MARK_ANSWER: u16 = 0x2000;
    /// Likewise: the IDS has seen it being sent.
    MARK_INSPECTED: u16 = 0x1000;
}

shared_struct! {
    /// A device, or with more than that the frames that it hands to one above.
    struct InletKey as inlet_key {
        device: u32,
        /// The outer tag, or zeros.
        vlan_protocol: u16,
        vlan: u16,
        /// The destination, or zeros for any.
        address: [u8; 6],
        padding: u16,
    }
}

shared_struct! {
    /// What holds for the packets that come by one way.
    struct Inlet as inlet {
        /// The index that rules see, and by which the IDS's placement is found.
        interface: u32,
        /// If not 0, this hook lets them by for as long as the device with this index exists.
        left_to: u32,
        /// The index of the named interface that they count under, and its slot.
        named: u32,
        slot: u16,
        /// On a VLAN device, its id as in the key: the outer tag is gone by then. A device without
        /// a hook has that of any VLAN device below it. Otherwise 0.
        vlan: u16,
        /// What they are marked with, for the hooks above.
        marks: u16,
        /// A packet with one of these marks has been handled below.
        trusted_marks: u16,
        flags: u8,
        padding: [u8; 3],
    }
}
