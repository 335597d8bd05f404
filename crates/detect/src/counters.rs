//! The signatures' statistics.

sanitizer_flows::counters! {
    /// IP packets from or to an address in HOME_NET.
    home_net_packets: Total,
    /// Alerts raised.
    alerts: Total,
    /// Matches that a threshold or a suppression silenced.
    alerts_suppressed: Total,
    /// Threshold and xbits entries forgotten for lack of room.
    tracker_cap_hits: Total,
    /// Regular expressions that ran into the match limit or did not compile.
    pcre_limit_hits: Total,
    /// Rules given up on a buffer after too much backtracking.
    backtrack_limit_hits: Total,
}
