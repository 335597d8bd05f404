//! Lists what the kernel knows, and asks it for changes, through netlink.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};

const HEADER_BYTES: usize = 16;
/// Marks an attribute that holds attributes. Newer parts of the kernel insist on it.
pub const NESTED: u16 = 0x8000;

/// A change to ask for.
pub struct Request {
    pub kind: u16,
    /// Such as `NLM_F_CREATE`.
    pub flags: i32,
    pub body: Vec<u8>,
}

/// Asks for a list, and shows `visit` the body of each message for as long as it returns true.
pub fn dump(
    protocol: SockProtocol,
    kind: u16,
    body: &[u8],
    visit: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let netlink = open(protocol)?;
    socket::send(netlink.as_raw_fd(), &message(kind, NLM_F_DUMP, body), MsgFlags::empty())?;
    receive(&netlink, visit)
}

/// Has the kernel carry out requests in order, and returns the first error. One that fails does
/// not stop the rest. All take one system call, so this process cannot end between two of them.
pub fn request(protocol: SockProtocol, requests: &[Request]) -> io::Result<()> {
    let Some((last, others)) = requests.split_last() else { return Ok(()) };
    let mut batch: Vec<u8> =
        others.iter().flat_map(|it| message(it.kind, it.flags, &it.body)).collect();
    batch.extend(message(last.kind, last.flags | NLM_F_ACK, &last.body));

    let netlink = open(protocol)?;
    // Where this is not allowed, a batch that exceeds the usual buffer is refused as a whole.
    _ = socket::setsockopt(&netlink, sockopt::SndBufForce, &batch.len());
    socket::send(netlink.as_raw_fd(), &batch, MsgFlags::empty())?;
    receive(&netlink, |_| true)
}

fn open(protocol: SockProtocol) -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)
}

fn message(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let mut message = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes().to_vec();
    message.extend([kind, (NLM_F_REQUEST | flags) as u16].map(u16::to_ne_bytes).as_flattened());
    message.resize(HEADER_BYTES, 0);
    message.extend(body);
    message.resize(message.len().next_multiple_of(4), 0);
    message
}

/// Reads up to the end of a list, an acknowledgement or an error.
fn receive(netlink: &OwnedFd, mut visit: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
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
                // A list that the kernel could not finish has the reason in its last message.
                NLMSG_DONE | NLMSG_ERROR => {
                    let code = body.first_chunk().map_or(0, |&code| i32::from_ne_bytes(code));
                    return crate::error::checked(code).map(drop);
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

/// The kind and the value of each attribute.
pub fn attributes(list: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    const KIND: u16 = 0x3fff;
    records(list).map(|record| (u16::from_ne_bytes([record[2], record[3]]) & KIND, &record[4..]))
}

/// The value of the first attribute of a kind.
pub fn attribute(list: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(list).find(|&(kind, _)| kind == wanted).map(|(_, value)| value)
}

pub fn array<const N: usize>(list: &[u8], wanted: u16) -> Option<[u8; N]> {
    attribute(list, wanted)?.try_into().ok()
}

/// An attribute of 32 bits in the host's byte order.
pub fn number(list: &[u8], wanted: u16) -> Option<u32> {
    array(list, wanted).map(u32::from_ne_bytes)
}

/// An attribute that is a string with a zero at its end.
pub fn text(list: &[u8], wanted: u16) -> Option<&str> {
    std::ffi::CStr::from_bytes_until_nul(attribute(list, wanted)?).ok()?.to_str().ok()
}

/// Adds an attribute to a list.
pub fn put(list: &mut Vec<u8>, kind: u16, value: &[u8]) {
    list.extend([(4 + value.len()) as u16, kind].map(u16::to_ne_bytes).as_flattened());
    list.extend(value);
    list.resize(list.len().next_multiple_of(4), 0);
}

pub fn put_text(list: &mut Vec<u8>, kind: u16, value: &str) {
    put(list, kind, &[value.as_bytes(), &[0]].concat());
}
