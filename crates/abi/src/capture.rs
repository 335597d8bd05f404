//! Copies of chosen packets, with their verdicts.

shared_constants! {
    /// The most that is kept of a frame: a jumbo frame.
    MAX_SNAP_BYTES: usize = 9216;
    /// The most interfaces, and the most rules, that a capture can name.
    MAX_CHOICES: usize = 8;
    /// How far ahead of its rate a capture may get, in nanoseconds.
    CAPTURE_BURST: u64 = 1_000_000_000;
}

shared_struct! {
    /// Which packets are wanted. A list ends at its first 0, and an empty one fits any packet.
    struct CaptureFilter as capture_filter {
        /// A bit for each [`crate::PacketVerdict`].
        verdicts: u64,
        /// A bit for each [`crate::DropReason`]. Only dropped packets are held to it.
        drop_reasons: u64,
        interfaces: [u64; MAX_CHOICES],
        /// The second word of each rule's identity, as its counter has it.
        rules: [u64; MAX_CHOICES],
        /// A prefix that holds one of the two addresses. IPv4 is the low half of the first word.
        address: [u64; 2],
        mask: [u64; 2],
        /// The IP version of `address`, or 0 if there is none.
        ip_version: u16,
        /// Not 0 if an operator must have acted.
        rewritten: u8,
        /// A bit for each [`crate::Direction`].
        directions: u8,
        /// One more than one of the two ports, or 0.
        port: u32,
    }
}

shared_struct! {
    /// The capture that is running.
    struct CaptureControl as capture_control {
        filter: CaptureFilter,
        /// A packet is looked at when its CPU's sampling phase is below this.
        sampling_threshold: u64,
        /// The nanoseconds that a packet takes out of the rate.
        cost: u64,
        max_packets: u64,
        snap_bytes: u32,
        /// The tick at which the program turns the capture off. The daemon keeps moving it on.
        lease_end: u32,
        padding: [u32; 10],
        /// When the packets so far are paid for. The program writes only from here on.
        paid_until: u64,
        packets: u64,
    }
}

shared_struct! {
    /// What stands in front of the frame as it came, and of any rewritten one behind that.
    struct CaptureRecord as capture_record {
        time: u64,
        /// A bit for each operator that changed or dropped it.
        operators: u64,
        /// As in [`CaptureFilter::rules`], or 0.
        rule: u64,
        interface: u32,
        verdict: u8,
        /// A [`crate::Direction`].
        direction: u8,
        /// One past the last reason if the packet was not dropped.
        drop_reason: u16,
        /// The length of each frame, and how much of it is here.
        lengths: [u32; 2],
        kept: [u32; 2],
    }
}

shared_struct! {
    /// Wanted packets that were not captured. Each CPU counts its own.
    struct CaptureMisses as capture_misses {
        over_rate: u64,
        /// The ring buffer was full.
        lost: u64,
    }
}
