//! How an interface's offloaded packets are taken.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consumer {
    /// The IDS gives each packet its verdict.
    Ids,
    /// Packets pass, and their copies go into a capture file.
    File,
    /// A gRPC client gives each packet its verdict.
    Stream,
    /// Packets pass, and only watching clients get copies.
    Watch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OffloadSettings {
    pub consumer: Consumer,
    /// How many of a device's first queues get a socket. `None` means all.
    pub queues: Option<u32>,
    pub ring_size: Option<u32>,
    /// Whether a packet passes if its consumer gives no verdict.
    pub fail_open: bool,
    pub max_file_bytes: Option<u64>,
}
