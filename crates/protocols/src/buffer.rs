//! The bytes that a signature can look at.

use std::sync::LazyLock;

use crate::{AppProtocol, Direction, ProtocolSet};

/// A buffer is known by its name, and holds what Suricata's keyword of that name does. Any number
/// of protocols can [provide](crate::Descriptor::buffers) it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Buffer {
    /// A hash of the name. It comes first, so that comparisons seldom get further.
    id: u32,
    pub name: &'static str,
    /// A parser fills it. Otherwise it is a part of the packet.
    pub is_parsed: bool,
    /// The only direction that has it; `None` if both do.
    pub direction: Option<Direction>,
    /// One message can have several values, of which any may match.
    pub repeats: bool,
    /// It holds the same few values always, and is a poor place for a fast pattern.
    pub is_uniform: bool,
    pub case: Case,
}

/// What the case of a buffer's letters means for a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Case {
    AsSent,
    /// A content with a capital cannot match.
    Lower,
    /// Rules spell the digits in either case, and Suricata converts them to the buffer's.
    Hexadecimal,
}

/// The parts of a packet, and the buffers that are no one protocol's own.
impl Buffer {
    /// The payload of a packet, or the reassembled stream.
    pub const PAYLOAD: Buffer = Buffer::of_packet("pkt_data");
    pub const IPV4_HEADER: Buffer = Buffer::of_packet("ipv4.hdr");
    /// With the extension headers.
    pub const IPV6_HEADER: Buffer = Buffer::of_packet("ipv6.hdr");
    pub const TCP_HEADER: Buffer = Buffer::of_packet("tcp.hdr");
    pub const UDP_HEADER: Buffer = Buffer::of_packet("udp.hdr");
    pub const ICMPV4_HEADER: Buffer = Buffer::of_packet("icmpv4.hdr");
    pub const ICMPV6_HEADER: Buffer = Buffer::of_packet("icmpv6.hdr");
    /// The 4 or 16 bytes of an address.
    pub const IP_SOURCE: Buffer = Buffer::of_packet("ip.src");
    pub const IP_DESTINATION: Buffer = Buffer::of_packet("ip.dst");
    /// A file that is transferred, decompressed.
    pub const FILE_DATA: Buffer = Buffer::new("file.data").repeated();
    pub const FILE_NAME: Buffer = Buffer::new("file.name").repeated();
    /// The digest's bytes, for each file that is whole. So are the next two.
    pub const FILE_MD5: Buffer = Buffer::new("file.md5").repeated();
    pub const FILE_SHA1: Buffer = Buffer::new("file.sha1").repeated();
    pub const FILE_SHA256: Buffer = Buffer::new("file.sha256").repeated();
    pub const FILE_HASHES: [Buffer; 3] = [Self::FILE_MD5, Self::FILE_SHA1, Self::FILE_SHA256];
}

impl Buffer {
    pub const fn new(name: &'static str) -> Self {
        let id = xxhash_rust::const_xxh32::xxh32(name.as_bytes(), 0);
        let (direction, case) = (None, Case::AsSent);
        Self { id, name, is_parsed: true, direction, repeats: false, is_uniform: false, case }
    }

    const fn of_packet(name: &'static str) -> Self {
        Self { is_parsed: false, ..Self::new(name) }
    }

    pub const fn only(self, direction: Direction) -> Self {
        Self { direction: Some(direction), ..self }
    }

    pub const fn repeated(self) -> Self {
        Self { repeats: true, ..self }
    }

    pub const fn uniform(self) -> Self {
        Self { is_uniform: true, ..self }
    }

    pub const fn in_case(self, case: Case) -> Self {
        Self { case, ..self }
    }

    /// Those of the packet and of every protocol, each once.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Buffer>> = LazyLock::new(|| {
            let mut all = vec![
                Buffer::PAYLOAD,
                Buffer::IPV4_HEADER,
                Buffer::IPV6_HEADER,
                Buffer::TCP_HEADER,
                Buffer::UDP_HEADER,
                Buffer::ICMPV4_HEADER,
                Buffer::ICMPV6_HEADER,
                Buffer::IP_SOURCE,
                Buffer::IP_DESTINATION,
            ];
            all.extend(AppProtocol::all().flat_map(|protocol| protocol.descriptor().buffers));
            all.sort_unstable_by_key(|buffer| buffer.name);
            all.dedup();
            all
        });
        &ALL
    }

    /// It is the same for all packets that go one way in a flow.
    pub fn is_address(self) -> bool {
        matches!(self, Self::IP_SOURCE | Self::IP_DESTINATION)
    }

    pub fn providers(self) -> ProtocolSet {
        AppProtocol::all().filter(|it| it.descriptor().buffers.contains(&self)).collect()
    }

    /// Whether a message that goes this way can have a value at this position.
    pub fn may_have(self, direction: Direction, position: usize) -> bool {
        self.direction != Some(direction.opposite()) && (position == 0 || self.repeats)
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}
