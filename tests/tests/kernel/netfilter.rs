//! The same connections past netfilter, on a router, and past the kernel program.
//!
//! What netfilter lets through we do too, and after each packet both have the same time left for its
//! flow. The exceptions are the [`Reason`]s. netfilter's `nf_conntrack_tcp_loose` is off: with it, a
//! bare ACK to an open port makes a connection, where we ask the host's sockets.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};
use nix::sys::time::TimeVal;
use rand::RngExt;
use rand::seq::SliceRandom;
use sanitizer_dataplane::Arrival;
use sanitizer_tests::hosts::{Host, Wire, stay_on_this_cpu};
use sanitizer_tests::kernel::Kernel;
use sanitizer_tests::packet::*;
use sanitizer_tests::program::PATIENCE;
use sanitizer_tests::random::Random;

use crate::cases::ip;
use crate::connections::FIREWALL;

const OUTSIDE: usize = 0;
const INSIDE: usize = 1;
/// The protocol of the packet that follows each trial, to show that the router is done with it.
const MARKER: u8 = 253;
/// We count in ticks of 1.07 s, and netfilter's listing in whole seconds.
const TOLERANCE: f64 = 2.5;

const ROUTER: &str = "
    for side in out in; do ip link set $side address 02:00:00:00:00:02; done
    ip address add 192.0.2.254/24 dev out; ip address add 2001:db8::fe/64 dev out nodad
    ip address add 198.51.100.254/24 dev in; ip address add 2001:db8:1::fe/64 dev in nodad
    for end in '192.0.2.1 dev out' '2001:db8::1 dev out' '198.51.100.2 dev in' '2001:db8:1::2 dev in'; do
        ip neighbour add $end lladdr 02:00:00:00:00:01
    done
    echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
    nft 'table inet filter { chain forward {
        type filter hook forward priority 0; policy drop
        iifname in accept; meta l4proto 253 accept
        ct state established,related accept
        ct state new meta l4proto { tcp, udp } th dport 80 accept
    }; }'
    echo 0 >/proc/sys/net/netfilter/nf_conntrack_tcp_loose";

/// Why the two may differ on the time that a flow has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    /// We forget a connection at once that is reset in its handshake, or whoever forged its SYN could
    /// reopen it. netfilter keeps it for 10 s, in which nothing of use can pass.
    ResetInHandshake,
    /// We take the first unanswered probe for a sign that the peer has gone, and netfilter the
    /// fourth. A live peer answers long before the 300 s are over.
    FirstProbes,
    /// After a RST, netfilter lets a new SYN by, but may begin its connection only with the answer.
    SynAfterReset,
}

struct Rig {
    router: Host,
    wires: [Wire; 2],
    /// Sees what the router forwards to either side.
    listener: OwnedFd,
    kernel: Kernel,
    start: Instant,
    reasons: BTreeSet<Reason>,
    /// The timeouts that both have agreed on.
    timeouts: BTreeSet<u64>,
}

impl Rig {
    fn new() -> Self {
        // One CPU keeps the marker behind the trial.
        stay_on_this_cpu();

        let (router, ends) = (Host::create(), Host::create());
        ["out", "in"].iter().for_each(|side| router.connect(side, &ends, side));
        router.shell(ROUTER);
        let listener = ends.enter(|| {
            socket::socket(
                AddressFamily::Packet,
                SockType::Raw,
                SockFlag::SOCK_CLOEXEC,
                SockProtocol::EthAll,
            )
        });
        let listener = listener.unwrap();
        let patience = TimeVal::new(PATIENCE.as_secs() as _, 0);
        socket::setsockopt(&listener, sockopt::ReceiveTimeout, &patience).unwrap();
        socket::setsockopt(&listener, sockopt::RcvBufForce, &(8 << 20)).unwrap();
        Self {
            wires: ["out", "in"].map(|side| ends.wire(side)),
            router,
            listener,
            kernel: Kernel::with(FIREWALL),
            start: Instant::now(),
            reasons: BTreeSet::new(),
            timeouts: BTreeSet::new(),
        }
    }

    fn netfilter_passes(&self, side: usize, frames: &[Vec<u8>]) -> bool {
        frames.iter().for_each(|frame| self.wires[side].send(frame));
        self.wires[side].send(&Packet::new(MARKER, ip("192.0.2.1"), ip("198.51.100.2")).frame());
        let (mut frame, mut passed) = ([0; 64], false);
        loop {
            socket::recv(self.listener.as_raw_fd(), &mut frame, MsgFlags::empty()).unwrap();
            if frame[..6] == [2, 0, 0, 0, 0, 1] {
                if frame[12..14] == [8, 0] && frame[23] == MARKER {
                    return passed;
                }
                passed = true;
            }
        }
    }

    fn netfilter_time_left(&self, packet: &Packet) -> u64 {
        let listing =
            self.router.enter(|| std::fs::read_to_string("/proc/thread-self/net/nf_conntrack"));
        let mark = match packet.protocol {
            ICMP | ICMPV6 => format!(" id={} ", packet.id),
            TCP | UDP => format!(" sport={} ", packet.ports.0.max(packet.ports.1)),
            other => format!(" {other} "),
        };
        let family = if packet.src.is_ipv4() { "ipv4" } else { "ipv6" };
        let listing = listing.unwrap();
        let mut lines =
            listing.lines().filter(|line| line.starts_with(family) && line.contains(&mark));
        let line =
            lines.find(|line| line.split_whitespace().nth(3) == Some(&packet.protocol.to_string()));
        line.map_or(0, |line| line.split_whitespace().nth(4).unwrap().parse().unwrap())
    }

    fn own_time_left(&self, packet: &Packet, now: Duration) -> Duration {
        let port = match packet.protocol {
            ICMP | ICMPV6 => packet.id,
            TCP | UDP => packet.ports.0.max(packet.ports.1),
            _ => 0,
        };
        let table = self.kernel.runner.dataplane().tracked_flows().unwrap();
        let found = table.connections(now, 0).find(|flow| {
            (flow.protocol, flow.src.is_ipv4(), flow.src.port().max(flow.dst.port()))
                == (packet.protocol, packet.src.is_ipv4(), port)
        });
        found.map_or(Duration::ZERO, |flow| flow.expires_in)
    }

    /// Shows both a packet, in these frames. Returns whether netfilter has passed it.
    fn compare(
        &mut self,
        side: usize,
        packet: &Packet,
        frames: &[Vec<u8>],
        excuse: Option<Reason>,
    ) -> bool {
        let arrival =
            Arrival { time: self.start.elapsed(), sent: side == INSIDE, ..Arrival::default() };
        let (theirs, their_time) =
            (self.netfilter_passes(side, frames), self.netfilter_time_left(packet));
        // A busy machine may have let netfilter's clock run on.
        let slack = TOLERANCE + (self.start.elapsed() - arrival.time).as_secs_f64();
        let drops =
            frames.iter().filter(|frame| self.kernel.run_as(arrival, frame).verdict.is_err());
        let (ours, own_time) = (drops.count() == 0, self.own_time_left(packet, arrival.time));

        let headers = Packet { payload: Vec::new(), ..packet.clone() };
        let context =
            format!("{headers:?} in {} frames: {own_time:?} against {their_time}", frames.len());
        assert_eq!(ours, theirs, "{context}");
        if (own_time.as_secs_f64() - their_time as f64).abs() > slack {
            self.reasons.insert(excuse.expect(&context));
        } else {
            self.timeouts.insert((their_time + 5) / 10 * 10);
        }
        theirs
    }
}

/// Two ends of a flow, of which the first begins it.
struct Flow<'a> {
    rig: &'a mut Rig,
    random: &'a mut Random,
    /// The side of each end, and its next packet.
    ends: [(usize, Packet); 2],
    /// No SYN has been answered since.
    was_reset: bool,
}

const CLIENT: usize = 0;
const SERVER: usize = 1;

impl<'a> Flow<'a> {
    fn new(rig: &'a mut Rig, random: &'a mut Random, protocol: u8, port: u16) -> Self {
        let sides = random.pick(&[[OUTSIDE, INSIDE], [INSIDE, OUTSIDE]]);
        let addresses: [IpAddr; 2] =
            random.pick(&[["192.0.2.1", "198.51.100.2"], ["2001:db8::1", "2001:db8:1::2"]]).map(ip);
        let first = Packet {
            ports: (port, random.pick(&[80, 80, 80, 81])),
            id: port,
            sequence: random.0.random(),
            acknowledgment: random.0.random(),
            window: u16::MAX,
            ..Packet::new(protocol, addresses[sides[CLIENT]], addresses[sides[SERVER]])
        };
        Self {
            rig,
            random,
            ends: [(sides[CLIENT], first.clone()), (sides[SERVER], first.reversed())],
            was_reset: false,
        }
    }

    fn next(&self, end: usize, flags: u16) -> Packet {
        let acknowledgment = if flags & ACK == 0 { 0 } else { self.ends[1 - end].1.sequence };
        Packet { flags, acknowledgment, ..self.ends[end].1.clone() }
    }

    fn send_as(&mut self, end: usize, packet: &Packet, excuse: Option<Reason>) -> bool {
        self.rig.compare(self.ends[end].0, packet, &[packet.frame()], excuse)
    }

    fn segment(&mut self, end: usize, flags: u16, bytes: usize) -> bool {
        let packet = Packet { payload: vec![0; bytes], ..self.next(end, flags) };
        let taken = bytes as u32 + (flags & (SYN | FIN)).count_ones();
        self.ends[end].1.sequence = packet.sequence.wrapping_add(taken);
        let excuse = self.was_reset.then_some(Reason::SynAfterReset);
        self.send_as(end, &packet, excuse)
    }

    /// Returns whether it has ended, so that its ports can be used again.
    fn connection(&mut self) -> bool {
        if !self.segment(CLIENT, SYN, 0) || self.random.one_in(12) {
            return false;
        }
        if self.random.one_in(12) {
            return self.segment(SERVER, RST | ACK, 0);
        }
        self.was_reset = false;
        self.segment(SERVER, SYN | ACK, 0);
        if self.random.one_in(10) {
            self.send_as(CLIENT, &self.next(CLIENT, RST), Some(Reason::ResetInHandshake));
            return false;
        }
        self.segment(CLIENT, ACK, 0);
        for _ in 0..self.random.below(4) {
            let end = self.random.below(2);
            self.segment(end, ACK, 1000);
            self.segment(1 - end, ACK, 0);
        }
        self.end()
    }

    fn end(&mut self) -> bool {
        let one = self.random.below(2);
        let other = 1 - one;
        match self.random.below(8) {
            // The other vanishes: in mid-download, with its window shut, or while idle.
            0 => (0..5).for_each(|_| _ = self.segment(one, ACK, 1000)),
            1 => {
                self.segment(one, ACK, 1000);
                self.send_as(other, &Packet { window: 0, ..self.next(other, ACK) }, None);
            }
            2 => {
                let mut probe = self.next(one, ACK);
                probe.sequence = probe.sequence.wrapping_sub(1);
                (0..3).for_each(|_| _ = self.send_as(one, &probe, Some(Reason::FirstProbes)));
                self.send_as(one, &probe, None);
            }
            3 => {
                let crossing = self.next(other, ACK);
                self.segment(one, RST | ACK, 0);
                self.send_as(other, &crossing, None);
                self.was_reset = true;
                return true;
            }
            4 => {}
            _ => {
                self.segment(one, FIN | ACK, 0);
                for _ in 0..self.random.below(3) {
                    self.segment(other, ACK, 500);
                    self.segment(one, ACK, 0);
                }
                return !self.random.one_in(3)
                    && self.segment(other, FIN | ACK, 0)
                    && !self.random.one_in(4)
                    && self.segment(one, ACK, 0);
            }
        }
        false
    }

    /// Its fragments come in any order.
    fn datagram(&mut self, end: usize) -> bool {
        let (side, packet) = &mut self.ends[end];
        let packet = Packet {
            payload: vec![0; self.random.pick(&[10, 3000, 20_000])],
            id: if packet.protocol == UDP { self.random.0.random() } else { packet.id },
            ..packet.clone()
        };
        let mut frames =
            if packet.payload.len() > 1000 { packet.fragments(150) } else { vec![packet.frame()] };
        frames.shuffle(&mut self.random.0);
        self.rig.compare(*side, &packet, &frames, None)
    }
}

#[test]
fn what_netfilter_passes_we_do_and_we_forget_when_it_does() {
    for seed in crate::properties::seeds().step_by(200) {
        println!("seed {seed}");
        compare_flows(&mut Rig::new(), &mut Random::new(seed));
    }
}

fn compare_flows(rig: &mut Rig, random: &mut Random) {
    for port in 10_000..10_150 {
        let mut flow = Flow::new(rig, random, TCP, port);
        while flow.connection() && flow.random.one_in(2) {
            for (_, next) in &mut flow.ends {
                next.sequence = next.sequence.wrapping_add(1 << 20);
            }
        }
    }

    let mut streams = Vec::new();
    for port in 20_000..20_040 {
        let protocol = random.pick(&[UDP, UDP, UDP, ICMP]);
        let mut flow = Flow::new(rig, random, protocol, port);
        if protocol == ICMP {
            let (protocol, kinds) =
                if flow.ends[0].1.src.is_ipv4() { (ICMP, [8, 0]) } else { (ICMPV6, [128, 129]) };
            for ((_, next), kind) in flow.ends.iter_mut().zip(kinds) {
                (next.protocol, next.ports) = (protocol, (kind, 0));
            }
        }
        if flow.datagram(CLIENT) && !flow.random.one_in(5) && flow.datagram(SERVER) {
            streams.push(flow.ends);
        }
    }
    // From an age of two seconds on, UDP is a stream.
    std::thread::sleep(Duration::from_millis(2500));
    for ends in streams {
        let end = random.below(2);
        Flow { rig, random, ends, was_reset: false }.datagram(end);
    }

    let other = Packet::new(50, ip("198.51.100.2"), ip("192.0.2.1"));
    rig.compare(INSIDE, &other, &[other.frame()], None);
    rig.compare(OUTSIDE, &other.reversed(), &[other.reversed().frame()], None);

    assert!(
        rig.timeouts.is_superset(&[0, 10, 30, 60, 120, 300, 600, 432_000].into()),
        "{:?}",
        rig.timeouts
    );
    assert_eq!(
        rig.reasons,
        [Reason::ResetInHandshake, Reason::FirstProbes, Reason::SynAfterReset].into()
    );
}
