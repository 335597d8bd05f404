//! The interfaces and addresses of this network namespace. sysfs is not used: it may show another's.

pub(crate) mod bound_sockets;
pub(crate) mod conntrack;
mod driver;
pub(crate) mod ethtool;
pub(crate) mod gateways;
mod interface;
pub(crate) mod memory;
pub(crate) mod netlink;
pub(crate) mod routes;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{
    IFNAMSIZ, RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE,
    RTMGRP_LINK, RTMGRP_TC, SIOCGIFFLAGS, SIOCGIFMTU, SIOCSIFFLAGS, SIOCSIFMTU, c_int, c_ulong,
    ifreq,
};
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};
use sanitizer_policy::Host;

pub use driver::{Driver, NativeSupport, SINGLE_BUFFER_MTU};
pub use ethtool::{Channels, Queues};
pub use interface::{Framing, Interface, Kind};

use crate::error::{Doing, Error};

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

/// Whether an interface has a flag such as `IFF_UP`.
pub(crate) fn has_flag(name: &str, flag: c_int) -> nix::Result<bool> {
    flags(name).map(|flags| flags & flag != 0)
}

pub(crate) fn set_flag(name: &str, flag: c_int, is_set: bool) -> nix::Result<()> {
    let mut request = request_about(name);
    request.ifr_ifru.ifru_flags = (flags(name)? & !flag | if is_set { flag } else { 0 }) as _;
    // SAFETY: the request holds no pointer.
    unsafe { control(SIOCSIFFLAGS, &mut request) }
}

fn flags(name: &str) -> nix::Result<c_int> {
    let mut request = request_about(name);
    // SAFETY: the request holds no pointer, and the flags are what the kernel writes into it.
    unsafe { control(SIOCGIFFLAGS, &mut request).map(|()| request.ifr_ifru.ifru_flags.into()) }
}

/// Runs `work` while a device has a lower MTU. Then it and the devices above it get theirs back.
pub(crate) fn with_mtu<T>(
    host: &Snapshot,
    device: &Interface,
    mtu: u32,
    work: impl FnOnce() -> T,
) -> T {
    let set = |name: &str, mtu: u32| {
        let mut request = request_about(name);
        // SAFETY: the requests hold no pointer, and the MTU is what the kernel writes into the first.
        let outcome = unsafe {
            control(SIOCGIFMTU, &mut request).and_then(|()| {
                let is_right =
                    std::mem::replace(&mut request.ifr_ifru.ifru_mtu, mtu as _) == mtu as c_int;
                // Setting a bridge's would keep it from following its ports'.
                if is_right { Ok(()) } else { control(SIOCSIFMTU, &mut request) }
            })
        };
        outcome.unwrap_or_else(|error| {
            tracing::warn!("cannot set the MTU of {name} to {mtu}: {error}")
        });
    };
    set(&device.name, mtu);
    let outcome = work();
    host.with_uppers(device).iter().for_each(|upper| set(&upper.name, upper.mtu));
    outcome
}

/// The name that the interface with this index has now.
pub fn name_of(index: u32) -> Option<String> {
    let name = nix::net::if_::if_indextoname(index).ok()?.to_string_lossy().into_owned();
    Some(name).filter(|name| !name.is_empty())
}

/// The names of the interfaces that PPPoE sessions run over.
pub fn pppoe_carriers() -> Vec<String> {
    carriers_in(&std::fs::read_to_string("/proc/net/pppoe").unwrap_or_default())
}

/// The broadcast addresses of the host's IPv4 subnets.
pub fn broadcasts() -> Result<Vec<IpAddr>, Error> {
    let of_subnet = |entry: nix::ifaddrs::InterfaceAddress| {
        let (address, mask) =
            (entry.address?.as_sockaddr_in()?.ip(), entry.netmask?.as_sockaddr_in()?.ip());
        (mask.to_bits().count_zeros() > 1).then(|| IpAddr::V4(address | !mask))
    };
    Ok(nix::ifaddrs::getifaddrs().doing("list the addresses")?.filter_map(of_subnet).collect())
}

/// Under a heading, each line has a session's id, its peer's address and its interface.
fn carriers_in(sessions: &str) -> Vec<String> {
    let names = sessions.lines().skip(1).filter_map(|line| line.split_whitespace().nth(2));
    names.map(str::to_owned).collect()
}

/// The namespace at one time.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    interfaces: BTreeMap<u32, Interface>,
    indexes: BTreeMap<String, u32>,
    /// By the index of a master, and of a parent.
    members: BTreeMap<u32, Vec<u32>>,
    children: BTreeMap<u32, Vec<u32>>,
    addresses: Vec<IpAddr>,
}

impl Snapshot {
    pub fn take() -> Result<Self, Error> {
        let all = interface::all().doing("list the interfaces")?;
        let mut all: BTreeMap<_, _> = all.into_iter().map(|it| (it.name.clone(), it)).collect();
        let mut addresses = Vec::new();
        for entry in nix::ifaddrs::getifaddrs().doing("list the addresses")? {
            let Some(address) = entry.address else { continue };
            let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
            let address = v4.or(address.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())));
            addresses.extend(address);
            // An address with a label is listed under that: `eth0:1`.
            let name = entry.interface_name.split(':').next().unwrap_or_default();
            if let Some(interface) = all.get_mut(name) {
                interface.addresses.extend(address);
            }
        }
        addresses.sort_unstable();
        Ok(Self { addresses, ..Self::of(all.into_values()) })
    }

    /// A namespace with these interfaces, each of which comes with only its own addresses.
    pub fn of(interfaces: impl IntoIterator<Item = Interface>) -> Self {
        let mut snapshot = Self::default();
        for interface in interfaces {
            let index = interface.index;
            interface.master.inspect(|&it| snapshot.members.entry(it).or_default().push(index));
            interface.parent.inspect(|&it| snapshot.children.entry(it).or_default().push(index));
            snapshot.indexes.insert(interface.name.clone(), index);
            snapshot.interfaces.insert(index, interface);
        }
        let reached = |interface: &Interface| -> Vec<IpAddr> {
            let (over, under) = (snapshot.with_uppers(interface), snapshot.with_members(interface));
            // Each port that joins a bridge would bring a link-local address that nothing uses.
            let members = under[1..].iter().filter(|it| it.global_address().is_some());
            over.iter().chain(members).flat_map(|it| it.addresses.clone()).collect()
        };
        let addresses: Vec<_> = snapshot.interfaces.values().map(reached).collect();
        for (interface, addresses) in snapshot.interfaces.values_mut().zip(addresses) {
            interface.addresses = addresses;
        }
        snapshot
    }

    pub fn interface(&self, name: &str) -> Result<&Interface, Error> {
        let found = self.indexes.get(name).and_then(|&index| self.at(index));
        found.ok_or_else(|| Error::NoSuchInterface {
            name: name.to_owned(),
            known: self.indexes.keys().take(20).cloned().collect(),
        })
    }

    pub fn at(&self, index: u32) -> Option<&Interface> {
        self.interfaces.get(&index)
    }

    /// By name.
    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.indexes.values().filter_map(|&index| self.at(index))
    }

    pub fn master(&self, interface: &Interface) -> Option<&Interface> {
        self.at(interface.master?)
    }

    pub fn parent(&self, interface: &Interface) -> Option<&Interface> {
        self.at(interface.parent?)
    }

    pub fn members(&self, interface: &Interface) -> Vec<&Interface> {
        self.listed(&self.members, interface)
    }

    /// The interface, then its members and theirs.
    pub fn with_members<'a>(&'a self, interface: &'a Interface) -> Vec<&'a Interface> {
        reach(interface, |it| self.members(it))
    }

    /// The interface, then all that it gets its frames from.
    pub fn with_lowers<'a>(&'a self, interface: &'a Interface) -> Vec<&'a Interface> {
        reach(interface, |it| self.members(it).into_iter().chain(self.parent(it)))
    }

    /// The interface, then all that get their frames from it.
    pub fn with_uppers<'a>(&'a self, interface: &'a Interface) -> Vec<&'a Interface> {
        reach(interface, |it| self.listed(&self.children, it).into_iter().chain(self.master(it)))
    }

    fn listed(&self, lists: &BTreeMap<u32, Vec<u32>>, interface: &Interface) -> Vec<&Interface> {
        let indexes = lists.get(&interface.index).into_iter().flatten();
        indexes.filter_map(|&index| self.at(index)).collect()
    }

    /// What a policy's names stand for here.
    pub fn host(&self) -> Host {
        let devices = |interface| self.with_members(interface).iter().map(|it| it.index).collect();
        Host {
            interfaces: self.interfaces().map(|it| (it.name.clone(), devices(it))).collect(),
            addresses: self.addresses.iter().map(|&address| address.into()).collect(),
        }
    }
}

/// `start`, and all that `next` leads to, each once and the nearest first.
pub(crate) fn reach<'a, I: IntoIterator<Item = &'a Interface>>(
    start: &'a Interface,
    next: impl Fn(&'a Interface) -> I,
) -> Vec<&'a Interface> {
    let (mut found, mut done) = (vec![start], 0);
    let mut seen = std::collections::BTreeSet::from([start.index]);
    while let Some(&interface) = found.get(done) {
        found.extend(next(interface).into_iter().filter(|it| seen.insert(it.index)));
        done += 1;
    }
    found
}

/// Tells when a new [`Snapshot`] may differ from the last, or a classic tc filter may be gone.
pub struct Changes(OwnedFd);

impl Changes {
    pub fn subscribe() -> Result<Self, Error> {
        Self::of(RTMGRP_LINK | RTMGRP_TC | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR)
    }

    /// Tells of the routes instead.
    pub(crate) fn of_routes() -> Result<Self, Error> {
        Self::of(RTMGRP_LINK | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE)
    }

    fn of(groups: c_int) -> Result<Self, Error> {
        let groups = groups as u32;
        netlink::open(SockProtocol::NetlinkRoute)
            .and_then(|fd| {
                socket::bind(fd.as_raw_fd(), &NetlinkAddr::new(0, groups)).map(|()| Self(fd))
            })
            .doing("watch the interfaces")
    }

    /// Blocks until something has changed. A burst of changes counts as one.
    pub fn wait(&self) -> Result<(), Error> {
        self.read_all(MsgFlags::empty())
    }

    /// Forgets the changes so far.
    pub(crate) fn discard(&self) -> Result<(), Error> {
        self.read_all(MsgFlags::MSG_DONTWAIT)
    }

    fn read_all(&self, mut flags: MsgFlags) -> Result<(), Error> {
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

impl AsFd for Changes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[test]
fn the_interfaces_of_pppoe_sessions_are_found() {
    let sessions = "Id       Address              Device\n00000100 02:00:00:00:00:01   eth0.7\n";
    assert_eq!(carriers_in(sessions), ["eth0.7"]);
}
