//! Descriptions of single packets: the samples that show who sends what, and logged drops.

use crate::key::WORD_MACS;

shared_constants! {
    /// In [`crate::steering::Switches::watching`], and like the next two above any sampling
    /// phase: a capture runs.
    WATCHING_CAPTURE: u64 = 1 << 32;
    /// Likewise: some drops are logged.
    WATCHING_DROPS: u64 = 1 << 33;
    /// Likewise: so are those that no rule has a say in.
    WATCHING_OTHER_DROPS: u64 = 1 << 34;

    SAMPLE_RING_BYTES: usize = 2 << 20;
    /// From half of the ring on, each time that it fills by so much the rate of samples is halved.
    SAMPLE_RING_STEP: u64 = 64 << 10;
    /// How much of its payload a suspect's sample has.
    SAMPLED_PAYLOAD_BYTES: usize = 256;

    /// One drop is logged in so many nanoseconds, with this many at once, ...
    LOG_NANOSECONDS: u64 = 1_000_000;
    LOG_BURST: u64 = 2000;
    /// ... of which one in so many may be of one rule and reason.
    LOG_SHARE: u64 = 10;
    /// Rules and reasons are hashed into these; a power of two.
    LOG_GROUPS: usize = 256;

    /// In [`Sample::suspicion`]: the packet may be part of a flood, and meets the mitigation's rules.
    SUSPICION_SUSPECT: u8 = 1;
    /// Likewise: one of those has matched it.
    SUSPICION_MATCHED: u8 = 2;
    /// Likewise: it is a SYN, and if the policy passes it the proxy answers it.
    SUSPICION_CHALLENGED: u8 = 4;
    /// Likewise: it completes a handshake.
    SUSPICION_COMPLETES: u8 = 8;
    /// Likewise: only the host's socket knows its connection.
    SUSPICION_BY_SOCKET: u8 = 16;
}

shared_struct! {
    /// The start of the payload may follow it.
    struct Sample as sample {
        key: [u64; WORD_MACS],
        /// The [`crate::steering::Switches::sample_threshold`] that has chosen it; 0 for a logged drop.
        threshold: u64,
        /// Of a logged drop: when, and the second word of its rule's identity or 0.
        time: u64,
        rule: u64,
        /// Of a logged drop: how many its CPU has left out since the one before.
        left_out: u32,
        /// As on the wire.
        bytes: u32,
        packets: u16,
        /// How much of what follows is payload.
        payload_bytes: u16,
        verdict: u8,
        /// One past the last reason if the packet was not dropped.
        drop_reason: u8,
        /// 4 or 6; or 0 if it is not IP.
        ip_version: u8,
        /// A [`crate::Direction`].
        direction: u8,
        /// The `SUSPICION_` bits. They are set only under `mitigation`.
        suspicion: u8,
        padding: [u8; 7],
    }
}
