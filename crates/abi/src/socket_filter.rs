//! The tables of the filter that `sansock` puts on a socket.
//!
//! Sources are points in the IPv6 address space, with IPv4 at `::ffff:0:0/96`. A binary search finds
//! a source's [`SourceRange`], and the first [`SourceCheck`] from there on that matches decides.

use crate::counters::Tally;

shared_constants! {
    /// The steps of the binary search.
    SOURCE_SEARCH_STEPS: usize = 18;
    MAX_SOURCE_RANGES: usize = 1 << SOURCE_SEARCH_STEPS;
    MAX_SOURCE_CHECKS: usize = 1 << 16;
    /// The most checks that one packet can meet.
    MAX_CHECKS_IN_TURN: usize = 256;
    /// The sources that can be part-way through the knocks; and, apart from them, those let in.
    MAX_KNOCKERS: usize = 8192;
}

shared_struct! {
    struct SocketSettings as socket_settings {
        /// Nanoseconds from the first knock to the last, at most.
        knock_within: u64,
        /// Nanoseconds for which a source is then let in.
        open_for: u64,
        /// The knocks that a source must make; 0 if none.
        knocks: u32,
        /// Which knock this socket hears, from 1; 0 if it is one of the program's.
        knock: u32,
        is_tcp: u32,
        range_count: u32,
    }
}

shared_struct! {
    /// The sources from this address up to the next range's.
    struct SourceRange as source_range {
        high: u64,
        low: u64,
        first_check: u64,
    }
}

shared_struct! {
    /// Both ends of each range are included.
    struct SourceCheck as source_check {
        first_interface: u32,
        last_interface: u32,
        /// Of the source port's bits under `port_mask`.
        first_port: u16,
        last_port: u16,
        port_mask: u16,
        passes: u16,
    }
}

shared_struct! {
    struct SocketCounters as socket_counters {
        passed: Tally,
        dropped: Tally,
    }
}

/// These declarations in C. Programs that agree on it can exchange tables.
pub fn layout() -> String {
    let sections = [
        c_constants(),
        SocketSettings::c_definition(),
        SourceRange::c_definition(),
        SourceCheck::c_definition(),
        SocketCounters::c_definition(),
    ];
    sections.join("\n")
}
