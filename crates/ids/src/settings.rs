//! How an engine treats incomplete flows, and how much memory it may use.

const MEBIBYTE: usize = 1 << 20;

/// The settings of one engine. Each engine has the caps to itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Picks up TCP connections whose handshake was not seen.
    pub midstream: bool,
    /// Follows TCP connections of which only one direction is seen.
    pub async_oneside: bool,
    /// The most flows. At the cap, a new flow replaces the one that is least worth keeping.
    pub max_flows: usize,
    /// The most bytes in the TCP streams of all flows.
    pub stream_memory: usize,
    /// The most bytes that wait behind holes in one direction of one flow.
    pub out_of_order_memory: usize,
    /// The most bytes in unfinished IP datagrams.
    pub fragment_memory: usize,
    /// The most bytes in the HTTP, DNS and TLS parsers of all flows.
    pub app_memory: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            midstream: true,
            async_oneside: true,
            max_flows: 131_072,
            stream_memory: 64 * MEBIBYTE,
            out_of_order_memory: MEBIBYTE,
            fragment_memory: 16 * MEBIBYTE,
            app_memory: 128 * MEBIBYTE,
        }
    }
}
