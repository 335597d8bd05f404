//! The interfaces and addresses of this network namespace. sysfs is not used: it may show another's.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{
    ARPHRD_ETHER, ARPHRD_LOOPBACK, IFNAMSIZ, RTMGRP_IPV4_IFADDR, RTMGRP_IPV6_IFADDR, RTMGRP_LINK,
    c_ulong, ifreq,
};
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};
use sanitizer_policy::Host;

use crate::error::{Doing, Error};

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    /// Whether its frames begin with an Ethernet header.
    pub is_ethernet: bool,
    pub addresses: Vec<IpAddr>,
}

impl Interface {
    /// An address by which it can be reached from beyond its link.
    pub fn global_address(&self) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|address| match address {
            IpAddr::V4(address) => !address.is_link_local() && !address.is_loopback(),
            IpAddr::V6(address) => !address.is_unicast_link_local() && !address.is_loopback(),
        })
    }

    /// Its receive queues. A driver that does not say has one.
    pub fn queues(&self) -> u32 {
        let channels = crate::ethtool::channels(&self.name);
        (channels.receive_only.in_use + channels.combined.in_use).max(1)
    }
}

/// An empty request that names an interface.
pub(crate) fn request_about(name: &str) -> ifreq {
    // SAFETY: all zeros is a valid request.
    let mut request: ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name[..IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *place = byte as _;
    }
    request
}

/// Asks or tells the kernel something about an interface.
///
/// # Safety
/// Whatever the command takes for a pointer in `request` is a valid one.
pub(crate) unsafe fn control(command: c_ulong, request: &mut ifreq) -> nix::Result<()> {
    let any =
        socket::socket(AddressFamily::Unix, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: the request outlives the call, and the rest is as the caller says.
    Errno::result(unsafe { nix::libc::ioctl(any.as_raw_fd(), command as _, &raw mut *request) })
        .map(drop)
}

/// The namespace at one time.
pub struct Snapshot {
    interfaces: BTreeMap<String, Interface>,
    addresses: Vec<IpAddr>,
}

impl Snapshot {
    pub fn take() -> Result<Self, Error> {
        let mut snapshot = Self { interfaces: BTreeMap::new(), addresses: Vec::new() };
        for link in &nix::net::if_::if_nameindex().doing("list the interfaces")? {
            let name = link.name().to_string_lossy().into_owned();
            snapshot.interfaces.insert(
                name.clone(),
                Interface { name, index: link.index(), is_ethernet: false, addresses: Vec::new() },
            );
        }
        for entry in nix::ifaddrs::getifaddrs().doing("list the addresses")? {
            let Some(address) = entry.address else { continue };
            if let Some(link) = address.as_link_addr()
                && let Some(interface) = snapshot.interfaces.get_mut(&entry.interface_name)
            {
                interface.is_ethernet = matches!(link.hatype(), ARPHRD_ETHER | ARPHRD_LOOPBACK);
            }
            let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
            let address = v4.or(address.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())));
            snapshot.addresses.extend(address);
            // An address with a label is listed under that: `eth0:1`.
            let name = entry.interface_name.split(':').next().unwrap_or_default();
            if let Some(interface) = snapshot.interfaces.get_mut(name) {
                interface.addresses.extend(address);
            }
        }
        snapshot.addresses.sort_unstable();
        Ok(snapshot)
    }

    pub fn interface(&self, name: &str) -> Result<&Interface, Error> {
        self.interfaces.get(name).ok_or_else(|| Error::NoSuchInterface {
            name: name.to_owned(),
            known: self.interfaces.keys().take(20).cloned().collect(),
        })
    }

    /// By name.
    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.interfaces.values()
    }

    /// What a policy's names stand for here.
    pub fn host(&self) -> Host {
        Host {
            interfaces: self
                .interfaces
                .values()
                .map(|interface| (interface.name.clone(), interface.index))
                .collect(),
            addresses: self.addresses.iter().map(|&address| address.into()).collect(),
        }
    }
}

/// Tells when a new [`Snapshot`] may differ from the last.
pub struct Changes(OwnedFd);

impl Changes {
    pub fn subscribe() -> Result<Self, Error> {
        let groups = (RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR) as u32;
        socket::socket(
            AddressFamily::Netlink,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::NetlinkRoute,
        )
        .and_then(|fd| {
            socket::bind(fd.as_raw_fd(), &NetlinkAddr::new(0, groups)).map(|()| Self(fd))
        })
        .doing("watch the interfaces")
    }

    /// Blocks until something has changed. A burst of changes counts as one.
    pub fn wait(&self) -> Result<(), Error> {
        let mut flags = MsgFlags::empty();
        loop {
            match socket::recv(self.0.as_raw_fd(), &mut [0], flags) {
                // An overrun loses messages, but their content is not needed.
                Ok(_) | Err(Errno::ENOBUFS) => flags = MsgFlags::MSG_DONTWAIT,
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => return Ok(()),
                Err(error) => return Err(error).doing("watch the interfaces"),
            }
        }
    }
}
