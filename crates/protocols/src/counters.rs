//! The parsers' statistics.

sanitizer_flows::counters! {
    /// Transactions begun, such as requests with their responses, or handshakes.
    app_transactions: Total,
    /// Messages that broke their protocol too badly to parse.
    app_errors: Total,
    /// Lines, headers, messages or queues of requests that were cut at their limit.
    app_limit_hits: Total,
    /// Bodies that were inspected only up to their limit.
    body_limit_hits: Total,
    /// Compressed bodies that were not expanded to their end, because of a limit.
    decompression_limit_hits: Total,
}
