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
    INLET_DIVERTS: u16 = 1;
    /// Likewise: the device's frames have no Ethernet header.
    INLET_LACKS_ETHERNET: u16 = 2;
    /// Likewise: such a device sends an IP packet without being told a next hop.
    INLET_IS_POINT_TO_POINT: u16 = 4;
    /// Likewise: a device above it has a hook.
    INLET_HAS_UPPERS: u16 = 8;
    /// Likewise: the device's hook is at tc.
    INLET_RUNS_AT_TC: u16 = 16;
    /// Likewise: the device's hook is in generic mode.
    INLET_RUNS_GENERIC: u16 = 1 << 5;
    /// Likewise: a device below it has a hook.
    INLET_HAS_LOWERS: u16 = 1 << 6;
    /// Likewise: the bond or bridge that it is a member of has a hook.
    INLET_IS_MEMBER: u16 = 1 << 7;
    /// Likewise: a bridge may pass its frames on to other hosts.
    INLET_IS_BRIDGED: u16 = 1 << 8;
    /// Likewise: these frames are those of a VLAN device that is not filtered.
    INLET_IS_SPARED: u16 = 1 << 9;
    /// Likewise: the engine for sent packets is on the device, and shows them to the IDS.
    INLET_FILTERS_SENT: u16 = 1 << 10;
    /// Likewise: rules tell its members apart on the way out, so it leaves sent packets to them.
    INLET_DEFERS_SENT: u16 = 1 << 11;
    /// Likewise: an engine at tc takes the datagrams that user space has reassembled.
    INLET_TAKES_DATAGRAMS: u16 = 1 << 12;

    /// A packet's mark: it has met the policy.
    MARK_HANDLED: u16 = 0x8000;
    /// Likewise: it has done so as a VLAN device's.
    MARK_HANDLED_FOR_VLAN: u16 = 0x4000;
    /// Likewise: it is an answer of ours on its way out.
    MARK_ANSWER: u16 = 0x2000;
    /// Likewise: a hook above has handled it on its way out.
    MARK_SENT: u16 = 0x1000;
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
        flags: u16,
        padding: u16,
    }
}
