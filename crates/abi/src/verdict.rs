//! The verdicts that users see. The C header, the counters, captures, the API's conversions, `sanctl`
//! and the exporter all take them from here.

named_enum! {
    /// What the kernel program has done with a received packet. Each packet is counted under one.
    enum PacketVerdict as verdict, "VERDICT" {
        Pass = "pass",
        /// With a [`crate::DropReason`]. A packet that the program has answered counts as dropped.
        Drop = "drop",
        /// User space holds it, for a rule or for the IDS.
        Offload = "offload",
    }
}

impl PacketVerdict {
    /// The field that counts it in the API's `Traffic` and `InterfaceTraffic`, and the name of its
    /// column and its graph in `sanctl`.
    pub const fn participle(self) -> &'static str {
        match self {
            Self::Pass => "passed",
            Self::Drop => "dropped",
            Self::Offload => "offloaded",
        }
    }

    /// What `--help` says of it, where the name is not enough.
    pub const fn help(self) -> Option<&'static str> {
        match self {
            Self::Offload => Some("Left to the IDS or a consumer"),
            _ => None,
        }
    }
}
