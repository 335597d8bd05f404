//! Lists what the kernel knows, through netlink.

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::{NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

const HEADER_BYTES: usize = 16;

/// Asks for a list, and shows `visit` the body of each message for as long as it returns true.
pub fn dump(
    protocol: SockProtocol,
    kind: u16,
    body: &[u8],
    mut visit: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let netlink =
        socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let mut request = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes().to_vec();
    let flags = (NLM_F_REQUEST | NLM_F_DUMP) as u16;
    request.extend([kind, flags].map(u16::to_ne_bytes).as_flattened());
    request.resize(HEADER_BYTES, 0);
    request.extend(body);
    socket::send(netlink.as_raw_fd(), &request, MsgFlags::empty())?;

    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = match socket::recv(netlink.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
            Err(Errno::EINTR) => continue,
            received => received?,
        };
        let mut rest = &buffer[..length];
        while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
            let length = (u32::from_ne_bytes([a, b, c, d]) as usize).max(HEADER_BYTES);
            let body = rest.get(HEADER_BYTES..length).unwrap_or_default();
            match u16::from_ne_bytes([e, f]).into() {
                NLMSG_DONE => return Ok(()),
                NLMSG_ERROR => {
                    let code = body.first_chunk().map_or(0, |&code| i32::from_ne_bytes(code));
                    return Err(io::Error::from_raw_os_error(-code));
                }
                _ if !visit(body) => return Ok(()),
                _ => rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default(),
            }
        }
    }
}

/// The records of a list in which each begins with its length in 16 bits.
pub fn records(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = usize::from(u16::from_ne_bytes(*list.first_chunk()?));
        let record = list.get(..length).filter(|_| length >= 4)?;
        list = list.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

/// The value of the first attribute of a kind.
pub fn attribute(list: &[u8], wanted: u16) -> Option<&[u8]> {
    const KIND: u16 = 0x3fff;
    let is_wanted = |record: &&[u8]| u16::from_ne_bytes([record[2], record[3]]) & KIND == wanted;
    records(list).find(is_wanted).map(|record| &record[4..])
}

pub fn array<const N: usize>(list: &[u8], wanted: u16) -> Option<[u8; N]> {
    attribute(list, wanted)?.try_into().ok()
}
