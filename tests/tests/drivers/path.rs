//! Traffic between real sockets on two hosts.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::Duration;

use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{PATIENCE, eventually};

/// The datagrams that one check sends.
pub const BURST: u64 = 5;
/// Every policy passes this port, so its datagrams show that a path works.
pub const MARKER_PORT: u16 = 7;
const GRACE: Duration = Duration::from_millis(300);

/// The way from one host's address to another's.
#[derive(Clone)]
pub struct Path {
    pub from: Host,
    pub to: Host,
    pub src: IpAddr,
    pub dst: IpAddr,
}

fn socket(host: &Host, address: IpAddr, port: u16) -> UdpSocket {
    host.bind_udp((address, port))
}

fn receive(socket: &UdpSocket, time: Duration) -> Option<Vec<u8>> {
    let mut buffer = vec![0; 10_000];
    socket.set_read_timeout(Some(time)).unwrap();
    socket.recv(&mut buffer).ok().map(|length| buffer[..length].to_vec())
}

impl Path {
    /// From 198.18.NETWORK.1 to 198.18.NETWORK.2, which are outside the default `HOME_NET`.
    pub fn new(from: &Host, to: &Host, network: u8) -> Self {
        let [src, dst] = [1, 2].map(|end| Ipv4Addr::new(198, 18, network, end).into());
        Self { from: from.clone(), to: to.clone(), src, dst }
    }

    pub fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone(), src: self.dst, dst: self.src }
    }

    fn sockets(&self, port: u16) -> (UdpSocket, UdpSocket) {
        (socket(&self.from, self.src, 0), socket(&self.to, self.dst, port))
    }

    /// Waits for carrier and ARP, which take a while after a driver has reset.
    #[track_caller]
    pub fn wait(&self) {
        self.wait_for(b"marker");
    }

    /// Waits until a datagram with this payload arrives.
    #[track_caller]
    pub fn wait_for(&self, payload: &[u8]) {
        let (sender, receiver) = self.sockets(MARKER_PORT);
        eventually(&format!("{} bytes reach {}", payload.len(), self.dst), || {
            _ = sender.send_to(payload, (self.dst, MARKER_PORT));
            receive(&receiver, GRACE).is_some_and(|received| received == payload)
        });
    }

    /// Sends a burst, which must arrive intact, and only once.
    #[track_caller]
    pub fn assert_passes(&self, port: u16, payload: &[u8]) {
        let (sender, receiver) = self.sockets(port);
        for _ in 0..BURST {
            sender.send_to(payload, (self.dst, port)).unwrap();
            let is_intact = receive(&receiver, PATIENCE).is_some_and(|it| it == payload);
            assert!(is_intact, "a datagram did not reach {}:{port} intact", self.dst);
        }
        assert!(receive(&receiver, GRACE).is_none(), "a datagram reached {} twice", self.dst);
    }

    /// Sends a burst, of which nothing may arrive, and then one marker, which must.
    #[track_caller]
    pub fn assert_blocks(&self, port: u16, payload: &[u8]) {
        let (sender, receiver) = self.sockets(port);
        let marked = socket(&self.to, self.dst, MARKER_PORT);
        for _ in 0..BURST {
            sender.send_to(payload, (self.dst, port)).unwrap();
        }
        sender.send_to(b"marker", (self.dst, MARKER_PORT)).unwrap();
        assert!(receive(&marked, PATIENCE).is_some(), "nothing reaches {}", self.dst);
        assert!(receive(&receiver, GRACE).is_none(), "a datagram reached {}:{port}", self.dst);
    }

    /// The sockets are not connected, so only a tracked question lets the answer past a firewall.
    #[track_caller]
    pub fn assert_is_answered(&self) {
        let (asker, answerer) = self.sockets(53);
        asker.send_to(b"question", (self.dst, 53)).unwrap();
        assert!(receive(&answerer, PATIENCE).is_some(), "no question reached {}", self.dst);
        answerer.send_to(b"answer", asker.local_addr().unwrap()).unwrap();
        assert!(receive(&asker, PATIENCE).is_some(), "no answer reached {}", self.src);
    }

    /// Opens a TCP connection, and sends enough each way for segments to be merged.
    pub fn echo(&self) {
        self.from.echo(&self.to, &self.dst.to_string(), 200_000);
    }
}
