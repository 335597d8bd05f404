//! TCP transfers between test hosts, with socket options that the standard library lacks.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::time::Duration;

use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, sockopt,
};
use nix::sys::time::TimeVal;

use crate::hosts::Host;
use crate::program::{PATIENCE, once_free};

/// A host, and its address as the other end sees it.
pub type End<'a> = (&'a Host, &'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    None,
    /// The SYN has data, if the hosts' sysctls allow it.
    FastOpen,
    Md5,
    /// A small buffer, which is left full for a while.
    SlowReader,
}

/// Both ends of a connection.
pub struct Transfer {
    pub client: TcpStream,
    pub server: TcpStream,
    feature: Feature,
}

fn new_socket(host: &Host, peer: IpAddr, feature: Feature) -> OwnedFd {
    let family = if peer.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let open = || socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
    let (socket, patience) = (host.enter(open), TimeVal::new(PATIENCE.as_secs() as _, 0));
    socket::setsockopt(&socket, sockopt::ReuseAddr, &true).unwrap();
    socket::setsockopt(&socket, sockopt::SendTimeout, &patience).unwrap();
    socket::setsockopt(&socket, sockopt::ReceiveTimeout, &patience).unwrap();
    match feature {
        Feature::Md5 => sign(&socket, peer),
        Feature::SlowReader => socket::setsockopt(&socket, sockopt::RcvBuf, &20_000).unwrap(),
        Feature::None | Feature::FastOpen => {}
    }
    socket
}

/// Sets TCP_MD5SIG, for which nix has no wrapper.
fn sign(socket: &OwnedFd, peer: IpAddr) {
    const SCRIPT: &str = "
import socket, struct, sys
end = socket.socket(fileno=0)
gap = 2 if end.family == socket.AF_INET else 6
address = struct.pack('H', end.family) + bytes(gap) + socket.inet_pton(end.family, sys.argv[1])
end.setsockopt(socket.IPPROTO_TCP, 14, struct.pack('128s2xH4x80s', address, 3, b'key'))";
    let mut command = Command::new("python3");
    command.args(["-c", SCRIPT, &peer.to_string()]).stdin(socket.try_clone().unwrap());
    assert!(command.status().unwrap().success());
}

impl Transfer {
    /// Connects to port 80, and sends a byte.
    pub fn open(client: End, server: End, feature: Feature) -> Self {
        let [client_ip, server_ip] =
            [client.1, server.1].map(|text| text.parse::<IpAddr>().unwrap());
        let address = SockaddrStorage::from(SocketAddr::new(server_ip, 80));
        let listener = new_socket(server.0, client_ip, feature);
        once_free(|| Ok(socket::bind(listener.as_raw_fd(), &address)?));
        socket::listen(&listener, Backlog::MAXCONN).unwrap();

        let caller = new_socket(client.0, server_ip, feature);
        if feature == Feature::FastOpen {
            socket::setsockopt(&caller, sockopt::TcpFastOpenConnect, &true).unwrap();
        }
        socket::connect(caller.as_raw_fd(), &address).unwrap();
        let mut client = TcpStream::from(caller);
        client.write_all(b"!").unwrap();
        let mut server = TcpListener::from(listener).accept().unwrap().0;
        server.read_exact(&mut [0]).unwrap();
        Self { client, server, feature }
    }

    /// Completes a client's connection to a listener, and sends a byte.
    pub fn between(mut client: TcpStream, listener: &TcpListener) -> Self {
        let patience = TimeVal::new(PATIENCE.as_secs() as _, 0);
        socket::setsockopt(listener, sockopt::ReceiveTimeout, &patience).unwrap();
        client.write_all(b"!").unwrap();
        let mut server = listener.accept().unwrap().0;
        for end in [&client, &server] {
            end.set_read_timeout(Some(PATIENCE))
                .and(end.set_write_timeout(Some(PATIENCE)))
                .unwrap();
        }
        server.read_exact(&mut [0]).unwrap();
        Self { client, server, feature: Feature::None }
    }

    /// Sends this many bytes each way, and asserts that they come intact.
    pub fn exchange(&self, bytes: usize) {
        let data: Vec<_> = (0..bytes).map(|index| (index % 251) as u8).collect();
        for (mut from, mut to) in [(&self.client, &self.server), (&self.server, &self.client)] {
            let mut received = vec![0; bytes];
            std::thread::scope(|scope| {
                scope.spawn(|| from.write_all(&data).unwrap());
                if self.feature == Feature::SlowReader {
                    std::thread::sleep(Duration::from_millis(500));
                }
                to.read_exact(&mut received).unwrap();
            });
            assert!(received == data, "the data came changed");
        }
    }
}
