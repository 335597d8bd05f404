//! How packets get from the kernel to user space.

use crate::flows::{LastSegment, Progress};
use crate::inlets::SHORTCUTS;

shared_constants! {
    /// Devices with a [`Port`]: those with a hook, and their TAP devices.
    MAX_PORTS: usize = 4096;
    /// AF_XDP sockets on all interfaces together.
    MAX_LANES: usize = 1024;
    /// Ring buffers.
    MAX_RINGS: usize = 16;
    /// The longest frame that is punted: the longest IP packet, behind two VLAN tags.
    MAX_PUNTED_BYTES: usize = 0xffff + 40 + 22;
    /// What a socket's buffer holds at least, whatever room the kernel keeps around it.
    BUFFER_BYTES: usize = 3456;
    /// The EtherType of the header in front of a frame that returns in generic mode.
    ETHERTYPE_RETURNED: u16 = 0x88b5;

    /// User space puts a VLAN tag in front of each frame that it returns, whose control word says
    /// how. With this one, the frame goes on as received.
    RETURN_RECEIVED: u16 = 1;
    /// It goes on as sent. Four more tags follow, with the halves of its mark and its priority.
    RETURN_SENT: u16 = 2;
    /// It is a reassembled datagram, which has yet to meet the policy. So is any with a higher
    /// word, which is then the size of the fragments that it is to be cut into again.
    RETURN_DATAGRAM: u16 = 3;

    /// In [`Port::flags`]: an offloaded packet that cannot be punted passes.
    PORT_OFFLOAD_FAILS_OPEN: u32 = 1;
    /// In [`Port::flags`]: a packet of interest that cannot be punted is dropped.
    PORT_INLINE_FAILS_CLOSED: u32 = 2;
    /// In [`Port::flags`]: flows in different VLANs are different flows. A host's two directions
    /// would differ in their tags wherever a NIC adds or strips them.
    PORT_SEPARATES_VLANS: u32 = 4;
    /// In [`Port::flags`]: what XDP holds is punted through the rings, as at tc, and not sockets.
    PORT_TAKES_COPIES: u32 = 8;
    /// In [`Port::flags`]: another interface is inline, and the IDS has to judge what is forwarded
    /// there as it comes in here.
    PORT_FEEDS_INLINE: u32 = 16;
    /// In [`Port::flags`]: user space reassembles its fragments.
    PORT_REASSEMBLES: u32 = 32;

    /// In [`Metadata::flags`]: the IDS is to see it.
    METADATA_INSPECT: u8 = 1;
    /// In [`Metadata::flags`]: a rule offloaded it.
    METADATA_OFFLOADED: u8 = 2;
    /// In [`Metadata::flags`]: it goes no further unless user space returns it.
    METADATA_HELD: u8 = 4;
    /// In [`Metadata::flags`]: its sender is the flow's second side.
    METADATA_SECOND_SIDE: u8 = 8;
    /// In [`Metadata::flags`]: the host sent it.
    METADATA_SENT: u8 = 16;
    /// In [`Metadata::flags`]: nothing of its flow passes unseen until user space has answered it.
    METADATA_NEEDED: u8 = 32;
    /// In [`Metadata::flags`]: it is a SYN or a RST of a blocked flow.
    METADATA_BLOCKED: u8 = 64;
    /// In [`Metadata::flags`]: it is a [heartbeat](crate::flows::HEARTBEAT_TICKS) of its flow.
    METADATA_HEARTBEAT: u8 = 128;

    /// A [`Metadata::purpose`]: it is only a copy, of a frame that has passed.
    COPY_OF_PASSED: u8 = 1;
    /// Likewise, of a frame that has been dropped as malformed.
    COPY_OF_MALFORMED: u8 = 2;
    /// Likewise: the packet will leave by an inline interface, and so is inspected inline.
    BOUND_FOR_INLINE: u8 = 3;
    /// Likewise: it is a fragment to be reassembled.
    FRAGMENT_TO_JOIN: u8 = 4;
    /// Likewise, and a datagram whose fragments overlap is to be dropped.
    FRAGMENT_TO_JOIN_STRICTLY: u8 = 5;
}

named_enum! {
    /// Where the IDS sits on an interface.
    enum Placement as placement, "PLACEMENT" {
        /// The IDS sees none of the interface's packets.
        Off = "off",
        /// The IDS gets copies.
        Host = "host",
        /// Packets of interest wait for its verdict.
        Inline = "inline",
        /// Nothing goes on to the host.
        Mirror = "mirror",
    }
}

named_enum! {
    /// Why the kernel stage wants user space to see a packet.
    enum Interest as interest, "INTEREST" {
        /// User space does not have to see the packet.
        None = "none",
        /// The payload holds a signature's pattern.
        Pattern = "pattern",
        /// The headers or the first bytes fit a signature.
        Header = "header",
        /// A signature whose trigger has come, or a parser, waits for it.
        AfterHit = "after_hit",
        /// User space has not bypassed the flow.
        FlowUp = "flow_up",
        /// The packet opens or closes a flow, or shows that one is alive.
        Control = "control",
        /// A fragment, a tunnel's packet, a segment out of order, or a payload with too many near misses.
        Doubt = "doubt",
        /// The flow table has no room for it.
        NoRoom = "no_room",
        /// The prefilter is off, or a rule offloaded it.
        Forced = "forced",
        /// The packet is of no interest, but must not overtake a packet of its flow that is held.
        Order = "order",
    }
}

shared_struct! {
    /// The program's global variables.
    struct Switches as switches {
        /// A packet is timed when its CPU's phase is below this: 0 for none, 2^32 for all.
        sampling_threshold: u64,
        /// The `WATCHING_` bits of [`crate::samples`], so that one comparison serves all.
        watching: u64,
        /// Likewise, a packet is sampled when the phase is below this.
        sample_threshold: u64,
        /// Keeps a sender from choosing its flows' buckets.
        seeds: [u64; 6],
        /// The key of the proxy's cookies and of modulated numbers. All zeros in a test run.
        secret: [u64; 2],
        /// What user space puts in front of the frames that it returns. No sender can know it.
        token: [u64; 2],
        /// Not 0 while there are signatures.
        inspecting: u32,
        flow_buckets: u32,
        rings: u32,
        /// The tick at which the host's last question to a group expires.
        asked_until: u32,
        /// When the fragments that are ahead of their first will have left the host's memory, in
        /// ticks times [`crate::datagrams::EARLY_BYTES_PER_TICK`].
        early_until: u64,
        /// That threshold is halved when the ring of samples holds more than this.
        sample_ring_mark: u64,
        /// The row of a block of rule counters that says whose they are.
        identity_row: u32,
        /// Changes with each ban.
        ban_serial: u32,
        /// By a device's index: the slot that its packets count under, or
        /// [`crate::inlets::NO_SHORTCUT`].
        shortcuts: [u32; SHORTCUTS],
    }
}

shared_struct! {
    /// What happens on one device. The placement and the way of failing are those of the device
    /// that rules see; the rest is that of the device that the packet came by.
    struct Port as port {
        /// A [`Placement`].
        placement: u32,
        flags: u32,
        /// The lane of its first receive queue.
        first_lane: u32,
        lanes: u32,
        /// The most buffers in a frame.
        max_buffers: u32,
        /// For a TAP device of ours, the device whose frames it returns.
        returns_to: u32,
        /// For that device, the TAP device.
        returns_by: u32,
        /// An inline port of the same bridge, if this port is not inline itself; or 0.
        inline_sibling: u32,
    }
}

shared_struct! {
    /// The room in one socket. A full socket drops a frame after the program has ended, so the
    /// program has to know beforehand.
    struct Lane as lane {
        /// Buffers that the kernel has filled.
        used: u64,
        /// What `allowed` was when the worker was last seen to keep up, and that tick. A ring's
        /// lane has only these two, with its reader's position.
        last_progress: u64,
        last_moving: u64,
        padding: [u64; 5],
        /// How far `used` may go. User space raises it as it frees buffers.
        allowed: u64,
        /// How far that is ahead of `used` while the socket is empty.
        capacity: u64,
        more_padding: [u64; 6],
    }
}

shared_struct! {
    /// What the kernel puts in front of each frame that is punted.
    struct Metadata as metadata {
        /// The sequence numbers and payload counts are from before this packet.
        sender: Progress,
        receiver: Progress,
        /// The device that it came by, and the one that rules see.
        device: u32,
        interface: u32,
        /// If segments have been merged into it, the payload of each; or else 0.
        segment_bytes: u16,
        /// If it is a reassembled datagram, the word that it has [returned](RETURN_DATAGRAM) with.
        fragment_bytes: u16,
        /// The generation of the signatures that the packet met.
        generation: u32,
        /// Its flow's number, or [`crate::flows::NO_FLOW`]: then only the fields above from
        /// the device on, the owner and the metadata's own flags count.
        flow: u32,
        serial: u32,
        first_serial: u32,
        /// A hash of its two addresses, in either order; 0 if it is not IP.
        owner: u32,
        flags: u8,
        /// The [`crate::flows::FlowSide::flags`] of each side, after this packet.
        sender_flags: u8,
        receiver_flags: u8,
        /// Unless it is 0, what the frame is punted for, whatever the placement.
        purpose: u8,
        /// Where the kernel expects the sender to go on after this packet.
        sequence_after: u32,
        /// The length of the sender's message after this packet.
        message_after: u32,
        /// The [`crate::flows::FlowSide::unseen`] of each side, from before this packet.
        sender_unseen: u16,
        receiver_unseen: u16,
        /// What this packet has added to the sender's bytes.
        frame_bytes: u32,
        /// With a ledger: for how long packets have passed unseen since the last was punted.
        unseen_microseconds: u32,
        /// With a ledger: each side's last segment before this packet.
        sender_segment: LastSegment,
        receiver_segment: LastSegment,
        /// What a sent packet has beside its bytes: its firewall mark and its priority.
        mark: u32,
        priority: u32,
    }
}
