//! A client's or a server's hello, and its JA3 or JA3S fingerprint.

use std::fmt::Write;

use crate::Direction::{self, ToClient, ToServer};
use md5::{Digest, Md5};

use crate::support::reader::Reader;

const SERVER_NAME: u16 = 0;
const SUPPORTED_GROUPS: u16 = 10;
const POINT_FORMATS: u16 = 11;
const SUPPORTED_VERSIONS: u16 = 43;

pub(super) struct Hello {
    /// The one that a client prefers, or that a server chose.
    pub version: u16,
    pub random: [u8; 32],
    pub server_name: Option<Vec<u8>>,
    pub ja3: String,
    pub ja3_hash: String,
}

impl Hello {
    pub fn parse(direction: Direction, body: &[u8]) -> Option<Self> {
        let mut reader = Reader(body);
        let legacy_version = reader.u16()?;
        let random = reader.bytes(32)?.try_into().ok()?;
        let _session = reader.vector(1)?;
        let (ciphers, _compression) = match direction {
            ToServer => (reader.vector(2)?, reader.vector(1)?.0),
            ToClient => (Reader(reader.bytes(2)?), reader.bytes(1)?),
        };
        // Extensions are optional, and those before a broken one still count.
        let claimed = reader.length(2).unwrap_or(0);
        let extensions = Extensions(Reader(&reader.0[..claimed.min(reader.0.len())]));

        let mut ja3 = String::with_capacity(256);
        add_list(&mut ja3, [legacy_version]);
        add_list(&mut ja3, ciphers.u16s());
        add_list(&mut ja3, extensions.map(|(kind, _)| kind));
        let mut versions = extensions.get(SUPPORTED_VERSIONS);
        if direction == ToServer {
            add_list(&mut ja3, extensions.list(SUPPORTED_GROUPS, 2).u16s());
            add_list(&mut ja3, extensions.list(POINT_FORMATS, 1).0.iter().map(|&it| it.into()));
            versions = extensions.list(SUPPORTED_VERSIONS, 1);
        }
        ja3.pop();

        let mut names = extensions.list(SERVER_NAME, 2);
        let host_name = names.u8().filter(|&kind| kind == 0).and_then(|_| names.vector(2));
        // Servers in C end a name at a zero byte, and so does Suricata.
        let host_name = host_name.and_then(|name| name.0.split(|&byte| byte == 0).next());
        Some(Self {
            version: versions.u16s().find(|&it| !is_grease(it)).unwrap_or(legacy_version),
            random,
            server_name: host_name.filter(|name| !name.is_empty()).map(Vec::from),
            ja3_hash: hex::encode(Md5::digest(&ja3)),
            ja3,
        })
    }

    pub fn memory(&self) -> usize {
        let server_name = self.server_name.as_ref().map_or(0, Vec::capacity);
        server_name + self.ja3.capacity() + self.ja3_hash.capacity()
    }
}

#[derive(Clone, Copy)]
struct Extensions<'a>(Reader<'a>);

impl<'a> Iterator for Extensions<'a> {
    type Item = (u16, Reader<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.u16()?, self.0.vector(2)?))
    }
}

impl<'a> Extensions<'a> {
    /// The data of an extension; none if it is absent.
    fn get(mut self, wanted: u16) -> Reader<'a> {
        self.find(|&(kind, _)| kind == wanted).map_or(Reader(&[]), |(_, data)| data)
    }

    /// The items of an extension that is one vector.
    fn list(self, wanted: u16, length_width: usize) -> Reader<'a> {
        self.get(wanted).vector(length_width).unwrap_or(Reader(&[]))
    }
}

/// The meaningless values of RFC 8701, which clients choose at random.
fn is_grease(value: u16) -> bool {
    let [high, low] = value.to_be_bytes();
    high == low && low & 0x0f == 0x0a
}

/// Adds `1-2-3,`.
fn add_list(ja3: &mut String, values: impl IntoIterator<Item = u16>) {
    for value in values.into_iter().filter(|&value| !is_grease(value)) {
        write!(ja3, "{value}-").expect("a string has room");
    }
    if ja3.ends_with('-') {
        ja3.pop();
    }
    ja3.push(',');
}
