//! The tracked connections in the flow table, as user space lists, adds and deletes them.

use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::time::ClockId;
use sanitizer_abi::connections::{self as abi, CONNECTION_PICKED_UP, CONNECTION_TRANSLATED, Phase};
use sanitizer_abi::flows::{Flow, TICK_SHIFT, tick_at};
use sanitizer_abi::key::Field;
use sanitizer_abi::timeouts::{ESTABLISHED_TICKS, ticks};
use sanitizer_abi::{Named, ReprC};

use crate::Flows;
use crate::host::conntrack;
use crate::test_run::test_run;

/// A connection, as it was at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    /// Its place in the table.
    pub number: usize,
    pub protocol: u8,
    /// The end that began it.
    pub src: SocketAddr,
    pub dst: SocketAddr,
    pub phase: Phase,
    pub picked_up: bool,
    /// Its two ends use different sequence numbers.
    pub is_translated: bool,
    pub age: Duration,
    pub expires_in: Duration,
}

pub(crate) fn duration_of(ticks: u32) -> Duration {
    Duration::from_nanos(u64::from(ticks) << TICK_SHIFT)
}

impl Flows {
    /// The time by the clock of an attached program.
    pub fn now() -> Duration {
        ClockId::CLOCK_MONOTONIC_COARSE.now().map(Duration::from).unwrap_or_default()
    }

    /// How many flows of any kind are alive at `now`.
    pub fn count(&self, now: Duration) -> usize {
        self.alive(tick_at(now), 0).count()
    }

    /// The places in use, less those of closed or deleted connections, which give way to newcomers.
    pub fn load(&self, now: Duration) -> usize {
        let is_over = |&number: &usize| {
            let tracked = self.tracked(number);
            tracked.expires != 0
                && [Phase::Closed as u8, Phase::Deleted as u8].contains(&tracked.phase)
        };
        self.alive(tick_at(now), 0).filter(|number| !is_over(number)).count()
    }

    pub(crate) fn alive(&self, tick: u32, start: usize) -> impl Iterator<Item = usize> {
        (start..self.places()).filter(move |&number| self.label(number).load(Relaxed) as u32 > tick)
    }

    /// The connections that are alive at `now`, from the place `start` on.
    pub fn connections(&self, now: Duration, start: usize) -> impl Iterator<Item = Connection> {
        let tick = tick_at(now);
        self.alive(tick, start).filter_map(move |number| self.connection(number, tick))
    }

    pub(crate) fn connection(&self, number: usize, tick: u32) -> Option<Connection> {
        let tracked = self.tracked(number);
        let phase = *Phase::ALL.get(usize::from(tracked.phase))?;
        let (protocol, ends) = self.at(number).endpoints();
        let opener = usize::from(tracked.opener & 1);
        let is_listed = (Phase::Opening..=Phase::Closed).contains(&phase);
        (is_listed && tracked.expires > tick).then(|| Connection {
            number,
            protocol,
            src: ends[opener],
            dst: ends[1 - opener],
            phase,
            picked_up: tracked.flags & CONNECTION_PICKED_UP != 0,
            is_translated: tracked.flags & CONNECTION_TRANSLATED != 0,
            age: duration_of(tick.saturating_sub(tracked.started)),
            expires_in: duration_of(tracked.expires - tick),
        })
    }

    pub(crate) fn tracked(&self, number: usize) -> abi::Connection {
        self.at(number).table.read(self.connection_offset(number))
    }

    /// The flow keeps its place, or the host's socket would bring it back at once. A TCP socket can
    /// outlast the short timeout of a connection that waits, so that gets the longest.
    pub fn delete(&self, connection: &Connection, now: Duration) {
        let (table, start) =
            (self.at(connection.number).table, self.connection_offset(connection.number));
        // The three bytes behind the phase mean nothing to a deleted connection.
        let word = u32::from_ne_bytes([Phase::Deleted as u8, 0, 0, 0]);
        table.half_word(start + offset_of!(abi::Connection, phase)).store(word, Relaxed);
        if i32::from(connection.protocol) == nix::libc::IPPROTO_TCP {
            let expires = tick_at(now) + ESTABLISHED_TICKS;
            table.half_word(start + offset_of!(abi::Connection, expires)).store(expires, Relaxed);
            let renewed = |label: u64| Some(label >> 32 << 32 | u64::from(expires));
            _ = self.label(connection.number).fetch_update(Relaxed, Relaxed, renewed);
        }
    }

    /// Frees the place of every tracked flow, since nothing keeps them current any more.
    pub(crate) fn forget_connections(&self) {
        for number in (0..self.places()).filter(|&number| self.label(number).load(Relaxed) != 0) {
            let offset = self.connection_offset(number) + offset_of!(abi::Connection, expires);
            if self.at(number).table.half_word(offset).swap(0, Relaxed) != 0 {
                self.label(number).store(0, Relaxed);
            }
        }
    }

    fn connection_offset(&self, number: usize) -> usize {
        self.at(number).offset + offset_of!(Flow, connection)
    }
}

/// A function that has the kernel program `adopt` track a connection. It returns whether to go on,
/// which it does for as many as the table is for.
pub(crate) fn adopt_connections(
    adopt: &impl AsFd,
    max_flows: usize,
) -> impl FnMut(conntrack::Known) -> bool {
    let mut count = 0;
    move |known| {
        count += 1;
        let is_run = |ends| {
            let adoption = adoption(known.protocol, ends, known.expires_in);
            test_run(adopt, &adoption.to_bytes(), None).is_ok()
        };
        known.ends.into_iter().filter(|[src, _]| !src.ip().is_loopback()).all(is_run)
            && count < max_flows
    }
}

pub(crate) fn adoption(protocol: u8, [src, dst]: [SocketAddr; 2], left: Duration) -> abi::Adoption {
    let lifetime = ticks(left.as_secs());
    let mut adoption = abi::Adoption { ipv6: src.is_ipv6().into(), lifetime, ..Default::default() };
    Field::Protocol.put(&mut adoption.key, protocol.into());
    for (end, port, ipv4, ipv6) in [
        (src, Field::SrcPort, Field::Src4, Field::Src6),
        (dst, Field::DstPort, Field::Dst4, Field::Dst6),
    ] {
        port.put(&mut adoption.key, end.port().into());
        match end.ip() {
            IpAddr::V4(address) => ipv4.put(&mut adoption.key, address.to_bits().into()),
            IpAddr::V6(address) => ipv6.put(&mut adoption.key, address.to_bits()),
        }
    }
    adoption
}
