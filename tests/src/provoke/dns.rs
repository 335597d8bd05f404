//! A DNS query and its answer.

use sanitizer_protocols::dns;
use sanitizer_signatures::Direction::{ToClient, ToServer};

use super::{Buffers, Messages, with_length};

pub fn messages(buffers: &Buffers, is_tcp: bool) -> Messages {
    let name = buffers.get(&dns::QUERY).map_or(&b"example.org"[..], Vec::as_slice);
    let labels = name.split(|&byte| byte == b'.').flat_map(|label| match label {
        [] => b"www".chunks(63),
        label => label.chunks(63),
    });
    let name: Vec<u8> = labels.flat_map(|label| with_length(1, label)).collect();
    let message = |flags: u16| {
        let header = [0x1234, flags, 1, 0, 0, 0].map(u16::to_be_bytes);
        let message = [header.as_flattened(), &name, &[0, 0, 1, 0, 1]].concat();
        if is_tcp { with_length(2, &message) } else { message }
    };
    vec![(ToServer, message(0x0100)), (ToClient, message(0x8180))]
}
