//! Datagrams from the client, and a socket on the server that sees which of them get through.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use sanitizer_tests::hosts::Wire;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::random::Random;

use crate::checks::Check;
use crate::rig::{INLINE, LINKS, Rig, SERVER_ADDRESSES};

const WITNESS_PORT: u16 = 4000;
/// Enough flows to reach every queue.
const PORTS: Range<u16> = 40_000..40_032;
const BURST_INTERVAL: Duration = Duration::from_millis(4);

/// A datagram carries the name of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Harmless,
    Alerting,
    Offloaded,
    ByRule,
    BySet,
    /// It shares its flows with the harmless ones.
    BySignature,
    /// From a source that the last acknowledged write blocks.
    ByWrite,
}

impl Kind {
    pub const BY_RULE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
    pub const BY_SET: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);
    pub const OFFLOADED: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 3);
    const ORDINARY: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 4);

    const ALLOWED: [Self; 3] = [Self::Harmless, Self::Alerting, Self::Offloaded];
    const BLOCKED: [Self; 3] = [Self::ByRule, Self::BySet, Self::BySignature];

    pub fn frame(self, link: usize, port: u16) -> Vec<u8> {
        let source = match self {
            Self::ByRule => Self::BY_RULE,
            Self::BySet => Self::BY_SET,
            Self::Offloaded => Self::OFFLOADED,
            _ => Self::ORDINARY,
        };
        self.frame_from(source, link, port)
    }

    fn frame_from(self, source: Ipv4Addr, link: usize, port: u16) -> Vec<u8> {
        let packet = Packet::new(UDP, source.into(), SERVER_ADDRESSES[link].parse().unwrap());
        let payload = self.payload(link).into();
        let mut frame = Packet { ports: (port, WITNESS_PORT), payload, ..packet }.frame();
        frame[..6].fill(0xff);
        frame
    }

    fn payload(self, link: usize) -> String {
        format!("{self:?} on {}", LINKS[link])
    }

    fn links(self) -> Range<usize> {
        match self {
            Self::Offloaded | Self::BySignature => INLINE..INLINE + 1,
            _ => 0..LINKS.len(),
        }
    }
}

pub struct Traffic {
    wires: [Wire; 2],
    witness: UdpSocket,
    random: Random,
    sent: BTreeMap<Kind, u64>,
    odd_frames: u64,
    allowed_arrivals: u64,
}

impl Traffic {
    /// Proves, while there is no daemon, that the witness would see each blocked kind.
    pub fn new(rig: &Rig, seed: u64) -> Self {
        let witness = rig.daemon.host.bind_udp(("0.0.0.0", WITNESS_PORT));
        witness.set_nonblocking(true).unwrap();
        setsockopt(&witness, sockopt::RcvBufForce, &(32 << 20)).unwrap();
        let wires = LINKS.map(|link| rig.client.wire(link));
        for kind in Kind::BLOCKED {
            for link in kind.links() {
                wires[link].send(&kind.frame(link, PORTS.start));
                Check::Service.expect("a datagram arrives with no daemon in its way", || {
                    receive(&witness).is_some_and(|(payload, _)| payload == kind.payload(link))
                });
            }
        }
        let (random, sent) = (Random::new(seed), BTreeMap::new());
        Self { wires, witness, random, sent, odd_frames: 0, allowed_arrivals: 0 }
    }

    pub fn sent(&self, kind: Kind) -> u64 {
        self.sent.get(&kind).copied().unwrap_or(0)
    }

    pub fn send_until(&mut self, is_over: &AtomicBool) {
        while !is_over.load(Relaxed) {
            for kind in [Kind::ALLOWED, Kind::BLOCKED].concat() {
                for link in kind.links() {
                    let port = PORTS.start + self.random.below(PORTS.len()) as u16;
                    let is_sent = self.wires[link].try_send(&kind.frame(link, port));
                    *self.sent.entry(kind).or_default() += u64::from(is_sent);
                }
            }
            // Its MAC address is another host's, so only the daemon looks at it.
            let mut frame = self.random.odd_packet().frame();
            if self.random.one_in(3) {
                self.random.damage(&mut frame);
            }
            self.odd_frames += u64::from(self.wires[self.random.below(2)].try_send(&frame));
            self.take_arrivals();
            std::thread::sleep(BURST_INTERVAL);
        }
    }

    /// Sends from sources that must be blocked, then waits until every harmless flow gets through.
    pub fn probe(&mut self, blocked_sources: &[Ipv4Addr]) {
        for &source in blocked_sources {
            self.wires[INLINE].send(&Kind::ByWrite.frame_from(source, INLINE, PORTS.start));
            *self.sent.entry(Kind::ByWrite).or_default() += 1;
        }
        self.take_arrivals();
        for (link, name) in LINKS.iter().enumerate() {
            let mut missing = BTreeSet::from_iter(PORTS);
            Check::Service.expect(&format!("every harmless flow passes {name}"), || {
                for (payload, port) in self.take_arrivals() {
                    missing.retain(|&it| it != port || payload != Kind::Harmless.payload(link));
                }
                for &port in &missing {
                    let is_sent = self.wires[link].try_send(&Kind::Harmless.frame(link, port));
                    *self.sent.entry(Kind::Harmless).or_default() += u64::from(is_sent);
                }
                missing.is_empty()
            });
        }
    }

    /// The payloads and source ports of what has arrived, all of which must be allowed.
    fn take_arrivals(&mut self) -> Vec<(String, u16)> {
        let arrivals: Vec<_> = std::iter::from_fn(|| receive(&self.witness)).collect();
        for (payload, port) in &arrivals {
            if !Kind::ALLOWED.iter().any(|kind| payload.starts_with(&format!("{kind:?} "))) {
                Check::Blocking.fail(format!("{payload:?} got through, from port {port}"));
            }
        }
        self.allowed_arrivals += arrivals.len() as u64;
        arrivals
    }
}

fn receive(witness: &UdpSocket) -> Option<(String, u16)> {
    let mut payload = [0; 64];
    let (length, source) = witness.recv_from(&mut payload).ok()?;
    Some((String::from_utf8_lossy(&payload[..length]).into_owned(), source.port()))
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed: u64 = Kind::ALLOWED.iter().map(|&kind| self.sent(kind)).sum();
        let blocked = self.sent.values().sum::<u64>() - allowed;
        write!(
            f,
            "Packets: none of {blocked} blocked ones got through, and {} of {allowed} allowed ones; \
             {} more were odd or broken",
            self.allowed_arrivals, self.odd_frames
        )
    }
}
