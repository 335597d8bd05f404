//! How `sansock` asks the daemon for filters.
//!
//! It sends a version with the sockets attached, and then a plan for each. A plan is only tables:
//! no code crosses. The daemon answers with [`GRANTED`], or else with a sentence that says why not.

use std::io::{self, IoSlice, Read, Write};
use std::mem::offset_of;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use sanitizer_abi::ReprC;
use sanitizer_abi::socket_filter::{
    self, MAX_SOURCE_CHECKS, MAX_SOURCE_RANGES, SocketSettings, SourceRange,
};

use super::plan::bytes_of;
use super::{Plan, Table, Transport};

pub const DEFAULT_PATH: &str = "/run/sanitizer/sansock.sock";
pub const GRANTED: &str = "granted";
/// The most descriptors that Linux passes in a message.
pub const MAX_SOCKETS: usize = 253;
/// Raise this when the order or meaning of what is sent changes.
const FORMAT: u64 = 1;

fn version() -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64_with_seed(socket_filter::layout().as_bytes(), FORMAT).to_ne_bytes()
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

pub fn send_sockets(stream: &UnixStream, sockets: &[BorrowedFd]) -> io::Result<()> {
    let sockets: Vec<_> = sockets.iter().map(AsRawFd::as_raw_fd).collect();
    let (version, rights) = (version(), [ControlMessage::ScmRights(&sockets)]);
    let flags = MsgFlags::MSG_NOSIGNAL;
    sendmsg::<()>(stream.as_raw_fd(), &[IoSlice::new(&version)], &rights, flags, None)?;
    Ok(())
}

/// nix's `recvmsg` will not do: when only some of the descriptors fit, it leaves those open and unseen.
pub fn receive_sockets(stream: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    /// The only kind of control message that a socket gets without asking.
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        descriptors: [RawFd; MAX_SOCKETS],
    }
    let mut theirs = [0u8; 8];
    let mut buffer = libc::iovec { iov_base: theirs.as_mut_ptr().cast(), iov_len: theirs.len() };
    // SAFETY: all zeros is valid for both.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut buffer, 1);
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = size_of::<Rights>() as _;
    // SAFETY: the message points to buffers of the lengths that it gives, which outlive the call.
    Errno::result(unsafe {
        libc::recvmsg(stream.as_raw_fd(), &raw mut message, libc::MSG_CMSG_CLOEXEC)
    })?;
    let has_rights =
        (rights.header.cmsg_level, rights.header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    let end: usize = if has_rights { rights.header.cmsg_len as _ } else { 0 };
    let count = end.saturating_sub(offset_of!(Rights, descriptors)) / size_of::<RawFd>();
    // SAFETY: the kernel has just made these descriptors, and nothing else has them.
    let own = |&raw| unsafe { OwnedFd::from_raw_fd(raw) };
    let sockets = rights.descriptors.iter().take(count).map(own).collect();
    if message.msg_flags & libc::MSG_CTRUNC != 0 {
        return Err(invalid("the daemon cannot take all the sockets; is it out of descriptors?"));
    }
    if theirs != version() {
        return Err(invalid("this is not a request of this release's sansock; use that one"));
    }
    Ok(sockets)
}

pub fn write_plan(mut stream: impl Write, plan: &Plan) -> io::Result<()> {
    let address = match plan.address {
        SocketAddr::V4(address) => address.ip().to_ipv6_mapped(),
        SocketAddr::V6(address) => *address.ip(),
    };
    let parts = [
        address.octets().to_vec(),
        plan.address.port().to_bytes(),
        plan.settings().to_bytes(),
        (plan.table.checks.len() as u32).to_bytes(),
        bytes_of(&plan.table.ranges),
        bytes_of(&plan.table.checks),
    ];
    stream.write_all(&parts.concat())
}

/// Reads a plan from a stranger. The transport is the socket's own, whatever the plan says.
pub fn read_plan(mut stream: impl Read, transport: Transport) -> io::Result<Plan> {
    let address = Ipv6Addr::from(read::<[u8; 16]>(&mut stream, 1)?[0]).to_canonical();
    let port = read::<u16>(&mut stream, 1)?[0];
    let settings = read::<SocketSettings>(&mut stream, 1)?[0];
    let check_count = read::<u32>(&mut stream, 1)?[0] as usize;
    let range_count = settings.range_count as usize;
    if !(1..=MAX_SOURCE_RANGES).contains(&range_count)
        || !(1..=MAX_SOURCE_CHECKS).contains(&check_count)
    {
        return Err(invalid("a table is empty or too large"));
    }
    let ranges = read::<SourceRange>(&mut stream, range_count)?;
    if ranges.iter().any(|range| range.first_check >= check_count as u64) {
        return Err(invalid("a range points outside its table"));
    }
    Ok(Plan {
        transport,
        address: SocketAddr::new(address, port),
        table: Table { ranges, checks: read(&mut stream, check_count)? },
        knocks: settings.knocks,
        knock: settings.knock,
        knock_within: Duration::from_nanos(settings.knock_within),
        open_for: Duration::from_nanos(settings.open_for),
    })
}

fn read<T: ReprC>(stream: &mut impl Read, count: usize) -> io::Result<Vec<T>> {
    let mut bytes = vec![0; count * T::SIZE];
    stream.read_exact(&mut bytes)?;
    Ok(bytes.chunks(T::SIZE).map(T::read).collect())
}
