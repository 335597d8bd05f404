//! The hello of Google's QUIC, which is a list of tagged values, and its CYU fingerprint.

use md5::{Digest, Md5};

use super::version::Version;
use crate::support::reader::Reader;

/// The most tags that a message may have.
const TAG_LIMIT: usize = 128;

#[derive(Default)]
pub(super) struct Tagged {
    pub server_name: Option<Vec<u8>>,
    pub user_agent: Option<Vec<u8>>,
    pub cyu: Option<Cyu>,
}

#[derive(serde::Serialize)]
pub(super) struct Cyu {
    pub hash: String,
    pub string: String,
}

impl Tagged {
    /// Of a client's hello.
    pub fn parse(version: Version, message: &[u8]) -> Option<Self> {
        let mut reader = Reader(message.strip_prefix(b"CHLO")?);
        let (count, _padding) = (usize::from(reader.u16()?.swap_bytes()), reader.u16()?);
        let mut index = Reader(reader.bytes(8 * count).filter(|_| count <= TAG_LIMIT)?);
        let (mut tagged, mut tags, mut start) = (Self::default(), Vec::new(), 0);
        while let (Some(tag), Some(end)) = (index.bytes(4), index.u32()) {
            let end = end.swap_bytes() as usize;
            let value = reader.0.get(std::mem::replace(&mut start, end)..end);
            match tag {
                b"SNI\0" => tagged.server_name = value.map(Vec::from),
                b"UAID" => tagged.user_agent = value.map(Vec::from),
                _ => {}
            }
            tags.push(tag.split(|&byte| byte == 0).next()?.escape_ascii().to_string());
        }
        tagged.cyu = version.is_in_the_clear().then(|| {
            // Suricata takes Q045 for its predecessor, and lists of fingerprints come from it.
            let number = if &version.0 == b"Q045" { b"44" } else { &version.0[2..] };
            let string = format!("{},{}", number.escape_ascii(), tags.join("-"));
            Cyu { hash: hex::encode(Md5::digest(&string)), string }
        });
        Some(tagged)
    }

    pub fn memory(&self) -> usize {
        let values = [&self.server_name, &self.user_agent].into_iter().flatten();
        values.map(Vec::len).sum::<usize>() + self.cyu.as_ref().map_or(0, |cyu| cyu.string.len())
    }
}
