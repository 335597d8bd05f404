//! The socket options that concern filters.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc::{self, c_int};

use super::Transport;

/// Of classic BPF.
pub type Instruction = libc::sock_filter;

/// `None` for anything but a TCP or UDP socket of IPv4 or IPv6.
pub fn transport_of(socket: BorrowedFd) -> Option<Transport> {
    let [domain, kind, protocol] =
        [libc::SO_DOMAIN, libc::SO_TYPE, libc::SO_PROTOCOL].map(|name| get(socket, name).ok());
    match (domain?, kind?, protocol?) {
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, libc::IPPROTO_TCP) => {
            Some(Transport::Tcp)
        }
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, libc::IPPROTO_UDP) => {
            Some(Transport::Udp)
        }
        _ => None,
    }
}

/// Whether nobody can change its filter any more.
pub fn is_locked(socket: BorrowedFd) -> bool {
    get(socket, libc::SO_LOCK_FILTER).is_ok_and(|locked| locked != 0)
}

/// Attaches a classic program, and locks it there.
pub fn attach_classic(socket: BorrowedFd, program: &[Instruction]) -> io::Result<()> {
    let len = program.len().try_into().map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    set(socket, libc::SO_ATTACH_FILTER, &program)?;
    set(socket, libc::SO_LOCK_FILTER, &1)
}

pub(super) fn attach(socket: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    set(socket, libc::SO_ATTACH_BPF, &program.as_raw_fd())?;
    set(socket, libc::SO_LOCK_FILTER, &1)
}

fn get(socket: BorrowedFd, name: c_int) -> io::Result<c_int> {
    let (mut value, mut length): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, which `value` has.
    Errno::result(unsafe {
        let value = (&raw mut value).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, value, &mut length)
    })?;
    Ok(value)
}

fn set<T>(socket: BorrowedFd, name: c_int, value: &T) -> io::Result<()> {
    let (value, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads the value, and checks any pointer in it.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, value, length)
    })?;
    Ok(())
}
