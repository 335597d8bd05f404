//! Limits on connections. A limit of N has N *seats* for each source, and a new connection must
//! find one that is free. A seat names its holder's flow, and is free again once that has closed or
//! gone. So nothing has to be counted down, and no count drifts while the daemon is away.

shared_constants! {
    /// The highest limit. A search for a seat may have to try them all.
    MAX_CONNECTION_LIMIT: u32 = 65_535;
    /// Among more seats than this, a search that has found none is not repeated at once, ...
    SEATS_ALWAYS_SEARCHED: u32 = 64;
    /// ... but only after so many nanoseconds for each seat.
    FULL_NANOSECONDS_PER_SEAT: u64 = 1000;
    /// In place of a seat's number: the entry that says when that search was.
    SEAT_OF_LAST_SEARCH: u32 = u32::MAX;
}

shared_struct! {
    struct SeatKey as seat_key {
        /// The rule's [`crate::limiter::Guard::identity`].
        identity: u64,
        /// As in a [`crate::sets::Member`]; zeros if the limit is the whole rule's.
        address: [u64; 2],
        part: u32,
        number: u32,
    }
}

shared_struct! {
    struct Seat as seat {
        /// In nanoseconds.
        claimed_at: u64,
        /// Where its holder's flow can be, and the hash in that flow's label.
        buckets: [u32; 2],
        tag: u32,
        /// One of [`crate::flows::Flow::claims`], for as long as the same connection has the flow.
        claim: u32,
    }
}
