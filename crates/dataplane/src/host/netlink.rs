//! Sends the requests of `netlink-bindings` to the kernel, and receives its replies.
//!
//! The bindings decode an attribute only when it is asked for, so one that a newer kernel adds or
//! changes does no harm. Their own socket crate is not used: it receives no message above 8 KiB,
//! and sends no batch above the default size of a socket's buffer.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use netlink_bindings::builtin::Nlmsghdr;
use netlink_bindings::traits::{NetlinkRequest, Protocol};
use netlink_bindings::utils::{NLA_F_NESTED, align, nla_align_up, push_header};
use nix::errno::Errno;
use nix::libc::{NLM_F_ACK, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};

use crate::error::checked;

/// Twice what the kernel puts into one datagram of a dump.
const RECEIVE_BYTES: usize = 64 << 10;

/// An encoded request of any type, so that one batch can hold several types.
pub struct Request {
    protocol: SockProtocol,
    header: Nlmsghdr,
    payload: Vec<u8>,
}

impl Request {
    pub fn new(request: &impl NetlinkRequest) -> Self {
        use SockProtocol::{NetlinkNetFilter, NetlinkRoute, NetlinkSockDiag};
        let Protocol::Raw { protonum, request_type } = request.protocol() else {
            unreachable!("no family of generic netlink is compiled in");
        };
        let mut protocols = [NetlinkRoute, NetlinkSockDiag, NetlinkNetFilter].into_iter();
        let protocol = protocols.find(|&it| it as u16 == protonum).expect("a listed protocol");
        let payload = request.payload().to_vec();
        let header = Nlmsghdr {
            len: (Nlmsghdr::len() + payload.len()) as u32,
            r#type: request_type,
            flags: request.flags() | NLM_F_REQUEST as u16,
            ..Default::default()
        };
        Self { protocol, header, payload }
    }

    fn append_to(&self, batch: &mut Vec<u8>, more_flags: u16) {
        let header = Nlmsghdr { flags: self.header.flags | more_flags, ..self.header };
        batch.extend(header.as_slice());
        batch.extend(&self.payload);
        align(batch);
    }
}

/// Asks for a list, and shows `visit` each reply for as long as it returns true.
pub fn dump<R: NetlinkRequest>(
    request: &R,
    mut visit: impl FnMut(R::ReplyType<'_>) -> bool,
) -> io::Result<()> {
    let (request, mut message) = (Request::new(request), Vec::new());
    request.append_to(&mut message, 0);
    let netlink = open(request.protocol)?;
    socket::send(netlink.as_raw_fd(), &message, MsgFlags::empty())?;
    receive(&netlink, |payload| visit(R::decode_reply(payload)))
}

/// Has the kernel carry out requests of one protocol in order, and returns the first error.
///
/// A request that fails does not stop the rest. The batch takes one system call, so this process
/// cannot end in the middle of it.
pub fn send(requests: &[Request]) -> io::Result<()> {
    let Some((last, others)) = requests.split_last() else { return Ok(()) };
    let mut batch = Vec::new();
    others.iter().for_each(|request| request.append_to(&mut batch, 0));
    last.append_to(&mut batch, NLM_F_ACK as u16);

    let netlink = open(last.protocol)?;
    // If the buffer may not grow, the kernel refuses a batch that exceeds it as a whole.
    _ = socket::setsockopt(&netlink, sockopt::SndBufForce, &batch.len());
    socket::send(netlink.as_raw_fd(), &batch, MsgFlags::empty())?;
    receive(&netlink, |_| true)
}

pub fn open(protocol: SockProtocol) -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)
}

/// Reads up to the end of a dump, an acknowledgement or an error.
fn receive(netlink: &OwnedFd, mut visit: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
    let mut buffer = vec![0; RECEIVE_BYTES];
    loop {
        let length = match socket::recv(netlink.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
            Err(Errno::EINTR) => continue,
            received => received?,
        };
        for (header, payload) in messages(&buffer[..length]) {
            match header.r#type.into() {
                // The last message of a dump that the kernel could not finish has an error code too.
                NLMSG_DONE | NLMSG_ERROR => {
                    let code = payload.first_chunk().map_or(0, |&code| i32::from_ne_bytes(code));
                    return checked(code).map(drop);
                }
                _ if !visit(payload) => return Ok(()),
                _ => {}
            }
        }
    }
}

/// The header and the payload of each message in a datagram.
fn messages(mut datagram: &[u8]) -> impl Iterator<Item = (Nlmsghdr, &[u8])> {
    std::iter::from_fn(move || {
        let header = Nlmsghdr::new_from_array(*datagram.first_chunk()?);
        let length = (header.len as usize).clamp(Nlmsghdr::len(), datagram.len());
        let payload = &datagram[Nlmsghdr::len()..length];
        datagram = datagram.get(nla_align_up(length)..).unwrap_or_default();
        Some((header, payload))
    })
}

/// Appends an attribute whose value is already encoded.
pub fn push(list: &mut Vec<u8>, kind: u16, value: &[u8]) {
    push_header(list, kind, value.len() as u16);
    list.extend(value);
    align(list);
}

/// Appends an attribute that holds a list of attributes.
pub fn push_nested(list: &mut Vec<u8>, kind: u16, attributes: &[u8]) {
    push(list, kind | NLA_F_NESTED, attributes);
}
