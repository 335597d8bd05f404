//! The sockets: those to open, and those that systemd hands over.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::str::FromStr;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, setsockopt, sockopt,
};
use sanitizer_dataplane::socket_filter::{Transport, descriptors, transport_of};

/// systemd's limit.
const MAX_NAME_BYTES: usize = 255;

/// A socket to open.
#[derive(Clone)]
pub struct Listen {
    pub name: String,
    pub transport: Transport,
    pub address: SocketAddr,
    pub is_ipv6_only: bool,
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.split_once('=').map_or((None, text), |(a, b)| (Some(a), b));
        let (scheme, place) = rest.split_once(':').unwrap_or_default();
        let transport = match scheme {
            "tcp" | "tcp6" => Transport::Tcp,
            "udp" | "udp6" => Transport::Udp,
            _ => return Err("it must begin with tcp:, udp:, tcp6: or udp6:".into()),
        };
        let is_ipv6_only = scheme.ends_with('6');
        let address = (place.to_socket_addrs().into_iter().flatten())
            .find(|address| address.port() != 0 && (address.is_ipv6() || !is_ipv6_only))
            .ok_or("expected a host and a port, such as tcp:0.0.0.0:80 or tcp6:[::]:80")?;
        let name = name.map_or_else(|| format!("{transport}-{}", address.port()), str::to_owned);
        let is_plain = name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("a name is 1 to {MAX_NAME_BYTES} ASCII characters, without ':'"));
        }
        Ok(Self { name, transport, address, is_ipv6_only })
    }
}

pub struct Socket {
    pub descriptor: OwnedFd,
    pub name: String,
    pub transport: Transport,
    pub address: SocketAddr,
    /// Such a socket is bound already, and packets may have come.
    pub was_handed: bool,
}

impl Socket {
    /// The sockets that systemd passes in `LISTEN_FDS`. Call this before anything else is opened.
    pub fn handed() -> Result<Vec<Self>> {
        let variable = |name| env::var(name).unwrap_or_default();
        if variable("LISTEN_PID").parse() != Ok(std::process::id()) {
            return Ok(Vec::new());
        }
        let count: u16 = variable("LISTEN_FDS").parse().context("LISTEN_FDS is not a count")?;
        let names = variable("LISTEN_FDNAMES");
        let mut names = names.split_terminator(':');
        let numbers = descriptors::FIRST..descriptors::FIRST + i32::from(count);
        // From the last descriptor down: a duplicate gets a higher number than its original, and
        // must not fill a gap in the list.
        let mut sockets = Vec::new();
        for number in numbers.rev() {
            let socket = Self::inherit(number);
            sockets.push(socket.with_context(|| format!("descriptor {number} of LISTEN_FDS"))?);
        }
        sockets.reverse();
        for socket in &mut sockets {
            socket.name = names.next().unwrap_or("unknown").to_owned();
        }
        Ok(sockets)
    }

    fn inherit(number: i32) -> Result<Self> {
        let descriptor = descriptors::inherited(number)?;
        let transport = transport_of(descriptor.as_fd())
            .context("it is not a TCP or UDP socket, and sansock can filter no other")?;
        ensure!(
            transport == Transport::Udp || socket::getsockopt(&descriptor, sockopt::AcceptConn)?,
            "it is not a listening socket; set Accept=no in the socket unit"
        );
        let bound: SockaddrStorage = socket::getsockname(descriptor.as_raw_fd())?;
        let ipv4 = bound.as_sockaddr_in().map(|&address| SocketAddr::from(address));
        let address = ipv4.or(bound.as_sockaddr_in6().map(|&address| address.into()));
        let address = address.context("it has no address")?;
        Ok(Self { descriptor, name: String::new(), transport, address, was_handed: true })
    }

    pub fn open_all(wanted: &[Listen]) -> Result<Vec<Self>> {
        let open = |listen: &Listen| {
            let ipv4 = SocketAddr::from((Ipv4Addr::UNSPECIFIED, listen.address.port()));
            let leaves_ipv4 = listen.address.ip() == Ipv6Addr::UNSPECIFIED
                && wanted.iter().any(|it| it.transport == listen.transport && it.address == ipv4);
            Self::open(Listen {
                is_ipv6_only: listen.is_ipv6_only || leaves_ipv4,
                ..listen.clone()
            })
        };
        wanted.iter().map(open).collect()
    }

    /// Opens a socket without binding it, so no packet can reach it yet.
    pub fn open(Listen { name, transport, address, is_ipv6_only }: Listen) -> Result<Self> {
        let create = || -> nix::Result<OwnedFd> {
            let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
            let is_tcp = transport == Transport::Tcp;
            let kind = if is_tcp { SockType::Stream } else { SockType::Datagram };
            let descriptor = socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, None)?;
            // On UDP it would let another socket, with no filter, share the port.
            setsockopt(&descriptor, sockopt::ReuseAddr, &is_tcp)?;
            if address.is_ipv6() {
                setsockopt(&descriptor, sockopt::Ipv6V6Only, &is_ipv6_only)?;
            }
            Ok(descriptor)
        };
        let descriptor = create().with_context(|| format!("cannot open {transport}:{address}"))?;
        Ok(Self { descriptor, name, transport, address, was_handed: false })
    }

    /// Lets the socket receive, now that it has its filter.
    pub fn listen(&self) -> Result<()> {
        if self.was_handed {
            return Ok(());
        }
        let bound = socket::bind(self.descriptor.as_raw_fd(), &SockaddrStorage::from(self.address));
        let outcome = bound.and_then(|()| match self.transport {
            Transport::Tcp => socket::listen(self, Backlog::MAXALLOWABLE),
            Transport::Udp => Ok(()),
        });
        outcome.with_context(|| match outcome {
            Err(Errno::EACCES) => {
                format!("cannot listen on {self} without root or CAP_NET_BIND_SERVICE")
            }
            _ => format!("cannot listen on {self}"),
        })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.transport, self.address)
    }
}
