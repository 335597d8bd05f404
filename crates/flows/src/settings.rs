//! How a tracker treats incomplete flows, and how much memory it may use.

const MEBIBYTE: usize = 1 << 20;

/// The settings of a tracker. The caps are common to its [group](crate::TrackerGroup).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Picks up TCP connections whose handshake was not seen.
    pub midstream: bool,
    /// Follows TCP connections of which only one direction is seen.
    pub async_oneside: bool,
    /// Inline, drops what cannot be inspected for lack of memory.
    pub fail_closed: bool,
    /// The most flows. At the cap, a new flow replaces the one that is least worth keeping.
    pub max_flows: usize,
    /// The most bytes in the streams and parsers of all flows.
    pub flow_memory: usize,
    /// The most bytes that wait behind holes in one direction of one flow.
    pub out_of_order_memory: usize,
    /// The most bytes in unfinished IP datagrams.
    pub fragment_memory: usize,
}

impl Settings {
    pub const DEFAULT_MEMORY: usize = 256 * MEBIBYTE;

    /// The defaults, with this many bytes for streams, parsers and fragments together.
    pub fn with_memory(bytes: usize) -> Self {
        Self {
            midstream: true,
            async_oneside: true,
            fail_closed: false,
            max_flows: 131_072,
            flow_memory: bytes - bytes / 16,
            out_of_order_memory: MEBIBYTE,
            fragment_memory: bytes / 16,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::with_memory(Self::DEFAULT_MEMORY)
    }
}
