//! A link that loses and reorders frames, for kernels without netem.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;

use nix::libc::PACKET_OUTGOING;
use nix::sys::socket::{self, LinkAddr, MsgFlags, SockProtocol, sockopt};
use nix::sys::time::TimeVal;

use crate::hosts::{Host, packet_socket, packet_socket_for};
use crate::random::Random;

const LOSES_ONE_IN: u32 = 100;
const DELAYS_ONE_IN: u32 = 30;

/// A host between two others, whose `eth0` and `eth1` it joins until it is dropped.
pub struct BadLink {
    pub host: Host,
    shared: Arc<Shared>,
    carriers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    is_mended: AtomicBool,
    lost: AtomicU64,
    reordered: AtomicU64,
}

impl BadLink {
    /// Each end is a host and the name for its interface. They are left with no offloads, as the
    /// frames have to be those of a wire.
    pub fn between(ends: [(&Host, &str); 2]) -> Self {
        let (host, shared) = (Host::create(), Arc::<Shared>::default());
        host.shell("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6");
        for ((end, name), own) in ends.into_iter().zip(["eth0", "eth1"]) {
            host.connect(own, end, name);
            end.shell(&format!("ethtool -K {name} tx off"));
            host.shell(&format!("ip link set {own} gro_max_size 0"));
        }
        let carriers =
            [("eth0", "eth1"), ("eth1", "eth0")].into_iter().zip(0..).map(|((from, to), seed)| {
                let (from, to) = host.enter(|| (listener(from), packet_socket(to).unwrap()));
                let shared = shared.clone();
                std::thread::spawn(move || carry(&from, &to, &shared, Random::new(seed)))
            });
        Self { carriers: carriers.collect(), host, shared }
    }

    /// From now on it loses nothing.
    pub fn mend(&self) {
        self.shared.is_mended.store(true, Relaxed);
    }

    /// How many frames it has lost, and how many it has let others overtake.
    pub fn harm(&self) -> [u64; 2] {
        [&self.shared.lost, &self.shared.reordered].map(|count| count.load(Relaxed))
    }
}

impl Drop for BadLink {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        self.carriers.drain(..).for_each(|carrier| _ = carrier.join());
    }
}

fn listener(interface: &str) -> OwnedFd {
    let socket = packet_socket_for(interface, Some(SockProtocol::EthAll)).unwrap();
    socket::setsockopt(&socket, sockopt::ReceiveTimeout, &TimeVal::new(0, 10_000)).unwrap();
    socket::setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20)).unwrap();
    socket
}

fn carry(from: &OwnedFd, to: &OwnedFd, shared: &Shared, mut random: Random) {
    let send = |frame: &[u8]| _ = socket::send(to.as_raw_fd(), frame, MsgFlags::empty());
    let (mut buffer, mut delayed) = ([0; 2048], None::<Vec<u8>>);
    while !shared.stop.load(Relaxed) {
        match socket::recvfrom::<LinkAddr>(from.as_raw_fd(), &mut buffer) {
            Ok((_, Some(address))) if address.pkttype() == PACKET_OUTGOING => continue,
            Ok(_) if random.one_in(LOSES_ONE_IN) && !shared.is_mended.load(Relaxed) => {
                shared.lost.fetch_add(1, Relaxed);
            }
            Ok((length, _)) if delayed.is_none() && random.one_in(DELAYS_ONE_IN) => {
                delayed = Some(buffer[..length].into());
                continue;
            }
            Ok((length, _)) => {
                send(&buffer[..length]);
                shared.reordered.fetch_add(delayed.is_some().into(), Relaxed);
            }
            Err(_) => {}
        }
        delayed.take().inspect(|frame| send(frame));
    }
}
