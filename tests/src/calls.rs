//! Tries a connection between test hosts, and tells how it has ended.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, sockopt,
};
use nix::sys::time::{TimeVal, TimeValLike};

use crate::hosts::Host;
use crate::program::PATIENCE;
use crate::transfer::End;

/// Long enough to wait for what is not to come.
const BRIEFLY: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// A byte has gone there and back.
    Succeeded,
    Refused,
    TimedOut,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub kind: SockType,
    pub client: (&'a Host, SocketAddr),
    pub server: (&'a Host, SocketAddr),
    /// Another than the server's own, if something translates it.
    pub dialled: SocketAddr,
    pub is_listening: bool,
}

impl<'a> Call<'a> {
    pub fn tcp(client: End<'a>, server: End<'a>, port: u16) -> Self {
        let at = |(host, address): End<'a>, port| {
            (host, SocketAddr::new(address.parse().unwrap(), port))
        };
        let (client, server) = (at(client, 0), at(server, port));
        Self { kind: SockType::Stream, client, server, dialled: server.1, is_listening: true }
    }

    pub fn udp(client: End<'a>, server: End<'a>, port: u16) -> Self {
        Self { kind: SockType::Datagram, ..Self::tcp(client, server, port) }
    }

    #[track_caller]
    pub fn expect(self, fate: Fate) {
        let patience = if fate == Fate::TimedOut { BRIEFLY } else { PATIENCE };
        assert_eq!(
            self.fate(patience),
            fate,
            "{:?} from {} to {}",
            self.kind,
            self.client.1,
            self.dialled
        );
    }

    pub fn fate(self, patience: Duration) -> Fate {
        let open = |(host, address): (&Host, _)| host.enter(|| bound(self.kind, address, patience));
        let (near, far) = (open(self.client), self.is_listening.then(|| open(self.server)));
        if let Some(far) = far.as_ref().filter(|_| self.kind == SockType::Stream) {
            socket::listen(far, Backlog::MAXCONN).unwrap();
        }
        let echoed = std::thread::scope(|scope| {
            let server = far.as_ref().map(|far| scope.spawn(|| self.serve(far.try_clone()?)));
            let echoed = self.ask(near);
            // That ends its wait.
            far.iter()
                .for_each(|far| _ = socket::shutdown(far.as_raw_fd(), socket::Shutdown::Both));
            drop(server.map(|it| it.join().unwrap()));
            echoed
        });
        match echoed.map_err(|error| error.kind()) {
            Ok(()) => Fate::Succeeded,
            Err(ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset) => Fate::Refused,
            Err(_) => Fate::TimedOut,
        }
    }

    fn ask(self, near: OwnedFd) -> io::Result<()> {
        socket::connect(near.as_raw_fd(), &SockaddrStorage::from(self.dialled))?;
        let mut near = TcpStream::from(near);
        match near.write(b"?") {
            // A firewall may fail the call that sends a datagram, and still answer.
            Err(error)
                if self.kind == SockType::Stream
                    || error.kind() == ErrorKind::ConnectionRefused =>
            {
                Err(error)
            }
            _ => near.read_exact(&mut [0]),
        }
    }

    /// Returns the connection, whose end must not reach the client before it has read.
    fn serve(self, far: OwnedFd) -> io::Result<Option<TcpStream>> {
        if self.kind == SockType::Datagram {
            let far = UdpSocket::from(far);
            let (_, from) = socket::recvfrom::<SockaddrStorage>(far.as_raw_fd(), &mut [0])?;
            let from = from.ok_or(ErrorKind::NotConnected)?;
            socket::sendto(far.as_raw_fd(), b"!", &from, socket::MsgFlags::empty())?;
            return Ok(None);
        }
        let mut far = TcpListener::from(far).accept()?.0;
        far.set_read_timeout(Some(BRIEFLY * 5))?;
        _ = far.read_exact(&mut [0]).and_then(|()| far.write_all(b"!"));
        Ok(Some(far))
    }
}

fn bound(kind: SockType, address: SocketAddr, patience: Duration) -> OwnedFd {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let socket = socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, None).unwrap();
    let patience = TimeVal::milliseconds(patience.as_millis() as i64);
    socket::setsockopt(&socket, sockopt::ReuseAddr, &true).unwrap();
    socket::setsockopt(&socket, sockopt::SendTimeout, &patience).unwrap();
    socket::setsockopt(&socket, sockopt::ReceiveTimeout, &patience).unwrap();
    crate::program::once_free(|| {
        Ok(socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(address))?)
    });
    socket
}
