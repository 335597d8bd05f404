//! Rules and settings that are only tried.

use crate::tables::Normalization;

shared_constants! {
    /// Audited rules that are counted for one packet; a power of two.
    MAX_AUDITED_MATCHES: usize = 8;

    /// In [`Normalization::audit`]: it changes no frame.
    AUDIT_ONLY: u16 = 1;
    /// In [`Normalization::audit`]: its rule would drop.
    AUDIT_DROPS: u16 = 2;
    /// In [`Normalization::audit`]: its rule would end the search, being of an audited policy.
    AUDIT_DECIDES: u16 = 4;
    /// In [`Normalization::audit`]: as [`crate::tables::ACTION_UNSURE`].
    AUDIT_UNSURE: u16 = 8;
}

shared_struct! {
    /// The audited part of a generation's header.
    struct Audit as audit {
        /// The first step of the audited rules for IPv4, and for IPv6.
        roots: [u32; 2],
        default_action: u32,
        /// A bit for each [`crate::ProtocolClass`] whose header any part of the policy looks at.
        inspected: u32,
        /// A bit for each [`crate::DropReason`] before `scrub` that is only counted.
        excused: u64,
        scrub: Normalization,
    }
}

shared_struct! {
    /// What would have been done to a packet.
    struct Findings as findings {
        operators: u64,
        /// The first reason to drop it, or one past the last reason.
        drop_reason: u32,
        /// How many audited rules have matched.
        rules: u32,
        ranks: [u32; MAX_AUDITED_MATCHES],
    }
}
