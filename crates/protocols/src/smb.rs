//! SMB is only recognised.

use crate::Direction::{self, ToClient, ToServer};
use crate::probe::Probe;
use crate::{Descriptor, Endpoints};

pub(crate) const DESCRIPTOR: Descriptor =
    Descriptor { aliases: &["netbios-ssn"], carries_files: true, ..Descriptor::new("smb", probe) };

fn probe(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    const NETBIOS_SESSION_PORT: u16 = 139;
    /// The frame's length, and the shortest header of any version.
    const HEADER_BYTES: usize = 4 + 32;
    let by_reply_flag =
        |flags: u8, mask: u8| Probe::Sent(if flags & mask == 0 { ToServer } else { ToClient });
    match data {
        [0x81, 0, 0, ..] if endpoints.server.port() == NETBIOS_SESSION_PORT => {
            Probe::Sent(ToServer)
        }
        [0, _, _, _, 0xfd..=0xff, b'S', b'M', b'B', ..] if data.len() < HEADER_BYTES => {
            Probe::TooShort
        }
        [0, _, _, _, 0xff, b'S', b'M', b'B', ..] => by_reply_flag(data[13], 0x80),
        [0, _, _, _, 0xfe, b'S', b'M', b'B', ..] => by_reply_flag(data[20], 0x01),
        [0, _, _, _, 0xfd, b'S', b'M', b'B', ..] => Probe::Sent(direction),
        [0 | 0x81, ..] if data.len() < 8 => Probe::TooShort,
        _ => Probe::No,
    }
}
