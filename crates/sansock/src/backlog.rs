//! What reached a socket from systemd before it had a filter.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{MsgFlags, accept, recv};
use sanitizer_dataplane::socket_filter::Transport;

use crate::sockets::Socket;

/// More than any queue holds. The bound ends the discarding if packets that the filter passes keep
/// coming.
const MAX_WAITING: usize = 1 << 20;

/// Empties a socket's queue, unless it holds only connections from peers that the filter passes.
/// Single items cannot be dropped: a queue is taken from the front, and nothing can be put back.
pub fn screen(socket: &Socket, passes: impl Fn(SocketAddr) -> bool) -> Result<()> {
    let is_clean = || {
        socket.transport == Transport::Tcp
            && waiting_peers(socket).is_some_and(|peers| peers.into_iter().all(&passes))
    };
    if !socket.was_handed || is_clean() {
        return Ok(());
    }
    discard(socket).with_context(|| format!("cannot empty the queue of {socket}"))
}

fn discard(socket: &Socket) -> nix::Result<()> {
    let flags = OFlag::from_bits_retain(fcntl(socket, FcntlArg::F_GETFL)?);
    fcntl(socket, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    let descriptor = socket.as_fd().as_raw_fd();
    for _ in 0..MAX_WAITING {
        let taken = match socket.transport {
            Transport::Tcp => accept(socket).map(drop),
            Transport::Udp => recv(descriptor, &mut [0], MsgFlags::empty()).map(drop),
        };
        match taken {
            Ok(()) | Err(Errno::ECONNABORTED | Errno::EINTR) => {}
            Err(Errno::EAGAIN) => break,
            Err(error) => return Err(error),
        }
    }
    fcntl(socket, FcntlArg::F_SETFL(flags)).map(drop)
}

/// The peers in a listener's queue, if the kernel's list accounts for every one of them.
fn waiting_peers(listener: &Socket) -> Option<Vec<SocketAddr>> {
    const ESTABLISHED: &str = "01";
    const CLOSE_WAIT: &str = "08";
    let inode = nix::sys::stat::fstat(listener).ok()?.st_ino.to_string();
    let own = listener.address;
    let path = if own.is_ipv4() { "/proc/self/net/tcp" } else { "/proc/self/net/tcp6" };
    let (mut peers, mut queue_length) = (Vec::new(), None);
    for line in fs::read_to_string(path).ok()?.lines().skip(1) {
        let columns: Vec<_> = line.split_whitespace().collect();
        let &[_, local, peer, state, queues, _, _, _, _, its_inode] =
            columns.first_chunk::<10>()?;
        let local = endpoint(local)?;
        let is_here =
            local.port() == own.port() && (own.ip().is_unspecified() || own.ip() == local.ip());
        if its_inode == inode {
            queue_length = usize::from_str_radix(queues.split_once(':')?.1, 16).ok();
        } else if is_here && its_inode == "0" && [ESTABLISHED, CLOSE_WAIT].contains(&state) {
            // A connection has no inode until it is accepted.
            peers.push(endpoint(peer)?);
        }
    }
    (queue_length? == peers.len()).then_some(peers)
}

/// The kernel prints an address as 32-bit words in the host's byte order.
fn endpoint(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ipv4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = ipv4.or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}
