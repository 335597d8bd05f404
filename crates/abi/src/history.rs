//! Histories: the last payload that a side of a flow has passed unseen, for user space to read back
//! when a signature's trigger follows.
//!
//! A history is a ring, in which a byte's place is its sequence number modulo the ring's size. User
//! space lends it to a side, and cuts it from an *arena* of rings of that size.

shared_constants! {
    /// A short history serves a side whose messages are no longer than this.
    SHORT_MESSAGE_BYTES: usize = 4 << 10;
    /// A short history also holds what a signature sees of earlier messages.
    SHORT_HISTORY_BYTES: usize = 8 << 10;
    /// A long one serves any.
    LONG_HISTORY_BYTES: usize = 64 << 10;
    /// The rings of one arena.
    ARENA_BYTES: usize = 4 << 20;
    /// The arenas of each size. Those of short histories come first.
    MAX_ARENAS: usize = 128;
    /// What an arena takes. The verifier cannot tell that a copy ends within its ring.
    ARENA_MAP_BYTES: usize = ARENA_BYTES + LONG_HISTORY_BYTES;
}
