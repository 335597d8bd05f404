//! DNS over HTTP/2 (RFC 8484). A flow becomes this with its first DNS message, and keeps its parser.

use super::from_base64;
use super::keywords::{self, joined};
use crate::dns::{self, Message, Service};
use crate::probe::Probe;
use crate::{Buffer, Descriptor, Direction, Keyword, probe};

pub(super) const LONGEST_MESSAGE: u64 = u16::MAX as u64;

const BUFFERS: [Buffer; keywords::BUFFERS.len() + dns::DESCRIPTOR.buffers.len()] =
    joined(&keywords::BUFFERS, dns::DESCRIPTOR.buffers);

const KEYWORDS: [(&str, Keyword); keywords::KEYWORDS.len() + dns::DESCRIPTOR.keywords.len()] =
    joined(&keywords::KEYWORDS, dns::DESCRIPTOR.keywords);

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    name: "doh2",
    stands_for: &["http", "http2", "dns"],
    probe: |_, _, _| Probe::No,
    seeker: None,
    buffers: &BUFFERS,
    keywords: &KEYWORDS,
    ..super::DESCRIPTOR
};

pub(super) fn is_buffer(buffer: Buffer) -> bool {
    dns::DESCRIPTOR.buffers.contains(&buffer)
}

pub(super) fn is_type(content_type: &[u8]) -> bool {
    probe::starts_with(content_type.trim_ascii_start(), b"application/dns-message")
}

/// The query in a `dns` parameter. The path is the server's choice, so any counts.
pub(super) fn in_path(path: &[u8]) -> Option<Box<Message>> {
    let mut parameters = path[memchr::memchr(b'?', path)? + 1..].split(|&byte| byte == b'&');
    let coded = parameters.find_map(|parameter| parameter.strip_prefix(b"dns="))?;
    let bytes = from_base64(coded)?;
    in_body(Direction::ToServer, &bytes).filter(|message| message.is_query())
}

pub(super) fn in_body(direction: Direction, bytes: &[u8]) -> Option<Box<Message>> {
    let message = Message::parse(0, Service::Unicast, direction, bytes)?;
    (!message.is_broken()).then(|| message.into())
}
