//! Test hosts: nameless network namespaces with no route out, which vanish with the test.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{
    CloneFlags, CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity, setns, unshare,
};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType};
use nix::unistd::Pid;

use crate::program::{PATIENCE, once_free, run};

#[derive(Clone)]
pub struct Host(Arc<File>);

impl Host {
    /// A host with only its loopback interface.
    pub fn create() -> Self {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("test hosts need root");
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let host = Self(Arc::new(std::thread::spawn(create).join().unwrap()));
        host.shell("ip link set lo up");
        host
    }

    /// A client at 192.0.2.1 and 2001:db8::1, and a server at .2 and ::2, each with an `eth0`.
    pub fn pair() -> (Self, Self) {
        let (client, server) = (Self::create(), Self::create());
        client.connect("eth0", &server, "eth0");
        client.shell(
            "ip address add 192.0.2.1/24 dev eth0; ip address add 2001:db8::1/64 dev eth0 nodad",
        );
        server.shell(
            "ip address add 192.0.2.2/24 dev eth0; ip address add 2001:db8::2/64 dev eth0 nodad",
        );
        (client, server)
    }

    /// Joins two hosts by a veth pair.
    pub fn connect(&self, interface: &str, peer: &Self, peer_interface: &str) {
        self.connect_with_queues(interface, peer, peer_interface, None);
    }

    /// Without a count, each end uses one queue and has room for more.
    pub fn connect_with_queues(
        &self,
        interface: &str,
        peer: &Self,
        peer_interface: &str,
        queues: Option<u32>,
    ) {
        let queues =
            queues.map_or(String::new(), |it| format!("numtxqueues {it} numrxqueues {it}"));
        let namespace = format!("/proc/{}/fd/{}", std::process::id(), peer.0.as_raw_fd());
        self.shell(&format!(
            "ip link add {interface} up {queues} type veth peer name {peer_interface} {queues} netns {namespace}"
        ));
        peer.shell(&format!("ip link set {peer_interface} up"));
    }

    /// Runs `work` on this host. The sockets and processes that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let inside = scope.spawn(|| {
                setns(&*self.0, CloneFlags::CLONE_NEWNET).unwrap();
                work()
            });
            inside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub fn shell(&self, script: &str) -> String {
        self.enter(|| run(Command::new("sh").args(["-ec", script])).ok())
    }

    pub fn bind_udp(&self, address: impl ToSocketAddrs + Sync) -> UdpSocket {
        self.enter(|| once_free(|| UdpSocket::bind(&address)))
    }

    pub fn listen(&self, address: impl ToSocketAddrs + Sync) -> TcpListener {
        self.enter(|| once_free(|| TcpListener::bind(&address)))
    }

    pub fn has_xdp(&self, interface: &str) -> bool {
        self.shell(&format!("ip link show {interface}")).contains("prog/xdp")
    }

    /// Sends `bytes` to a server at `address` and back, and asserts that they come intact.
    /// Returns the MSS of the server's side.
    pub fn echo(&self, server: &Self, address: &str, bytes: usize) -> u32 {
        let listener = server
            .enter(|| TcpListener::bind(SocketAddr::new(address.parse().unwrap(), 0)).unwrap());
        let mut near = self.enter(|| {
            TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE).unwrap()
        });
        let (mut far, _) = listener.accept().unwrap();
        let data: Vec<_> = (0..bytes).map(|index| (index % 251) as u8).collect();
        let send = |from: &mut TcpStream, to: &mut TcpStream| {
            from.set_write_timeout(Some(PATIENCE)).unwrap();
            to.set_read_timeout(Some(PATIENCE)).unwrap();
            let mut received = vec![0; bytes];
            std::thread::scope(|scope| {
                scope.spawn(|| from.write_all(&data).unwrap());
                to.read_exact(&mut received).unwrap();
            });
            assert!(received == data, "the data came changed");
        };
        send(&mut near, &mut far);
        send(&mut far, &mut near);
        socket::getsockopt(&far, socket::sockopt::TcpMaxSeg).unwrap()
    }

    /// A packet socket that sends from an interface.
    pub fn wire(&self, interface: &str) -> Wire {
        Wire(self.enter(|| packet_socket(interface)).unwrap())
    }
}

/// A socket that sends frames from an interface of the calling thread's network namespace.
pub fn packet_socket(interface: &str) -> nix::Result<OwnedFd> {
    packet_socket_for(interface, None)
}

/// One that receives a protocol too.
pub fn packet_socket_for(
    interface: &str,
    protocol: Option<socket::SockProtocol>,
) -> nix::Result<OwnedFd> {
    let on_it = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == interface);
    let link = on_it.filter_map(|entry| entry.address?.as_link_addr().copied()).next();
    let link = link.ok_or(nix::Error::ENODEV)?;
    let socket =
        socket::socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    socket::bind(socket.as_raw_fd(), &link).map(|()| socket)
}

pub struct Wire(OwnedFd);

impl Wire {
    /// A veth that has just come up, or whose ring is full, refuses frames for a moment.
    pub fn send(&self, frame: &[u8]) {
        crate::program::eventually("the frame is sent", || self.try_send(frame));
    }

    /// Returns whether the interface took it.
    pub fn try_send(&self, frame: &[u8]) -> bool {
        socket::send(self.0.as_raw_fd(), frame, MsgFlags::empty()).is_ok()
    }

    /// Sends a frame again and again, until the result is dropped or for five minutes.
    pub fn flood(self, frame: Vec<u8>) -> Flood {
        let (stop, end) =
            (Arc::new(AtomicBool::new(false)), Instant::now() + Duration::from_secs(300));
        let stopped = stop.clone();
        let sender = std::thread::spawn(move || {
            let mut sent = 0;
            while !stopped.load(Relaxed) && Instant::now() < end {
                (0..20).for_each(|_| self.send(&frame));
                sent += 20;
                std::thread::sleep(Duration::from_micros(100));
            }
            sent
        });
        Flood { stop, sender: Some(sender) }
    }
}

pub struct Flood {
    stop: Arc<AtomicBool>,
    sender: Option<JoinHandle<u64>>,
}

impl Flood {
    /// Returns how many frames were sent.
    pub fn stop(mut self) -> u64 {
        self.stop.store(true, Relaxed);
        self.sender.take().unwrap().join().unwrap()
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

/// A file system that is unmounted when dropped.
pub struct Mount(PathBuf);

impl Mount {
    pub fn new(kind: &str, options: &str, path: PathBuf) -> Self {
        std::fs::create_dir_all(&path).unwrap();
        mount(Some(kind), &path, Some(kind), MsFlags::empty(), Some(options)).unwrap();
        Self(path)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

/// Keeps this thread on the nth CPU that the process may use.
pub fn pin_to_cpu(nth: usize) {
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
    pin_to(cpus.cycle().nth(nth).unwrap());
}

/// Keeps this thread on the CPU that it is on. A veth's packets take the queue of their sender's CPU.
pub fn stay_on_this_cpu() {
    pin_to(sched_getcpu().unwrap());
}

fn pin_to(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu).unwrap();
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
}
