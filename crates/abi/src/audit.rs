//! Rules and settings that are only tried.

use crate::tables::{Chain, Normalization};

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
    /// In [`Normalization::audit`], with [`AUDIT_DROPS`]: its rule would reject.
    AUDIT_REJECTS: u16 = 16;
}

shared_struct! {
    /// The audited part of a generation's header.
    struct Audit as audit {
        received: Chain,
        sent: Chain,
        /// Not 0 if the drop of a malformed frame that is received is only counted.
        excuses_malformed: u64,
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
