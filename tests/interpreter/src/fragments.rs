//! Which fragments of a datagram have passed, and what became of its first.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Range;

use sanitizer_abi::datagrams::{
    DATAGRAM_RUNS, EARLY_BYTES, EARLY_BYTES_PER_TICK, FRAGMENT_OVERHEAD,
};
use sanitizer_abi::timeouts::FRAGMENT_TICKS;

use super::packet::Packet;
use super::{be16, be32};

/// Where a fragment lies in its datagram, in bytes.
#[derive(Clone, Copy)]
pub struct Fragment {
    datagram: DatagramId,
    pub offset: usize,
    pub length: usize,
    /// What the length field counts beside the part that is cut up.
    pub header_length: usize,
    pub more_follow: bool,
}

/// The addresses, the protocol, the id, and the interface that it leaves by or else 0.
type DatagramId = (IpAddr, IpAddr, u8, u32, u32);

impl Fragment {
    pub fn of(packet: &Packet, frame: &[u8], sent_by: u32) -> Option<Self> {
        let (ip, at) = (packet.ip_offset, packet.fragment_header);
        packet.fragment.then(|| match packet.src {
            IpAddr::V4(_) => Self {
                datagram: (
                    packet.src,
                    packet.dst,
                    packet.protocol,
                    be16(frame, ip + 4).into(),
                    sent_by,
                ),
                offset: usize::from(be16(frame, ip + 6) & 0x1fff) * 8,
                length: packet.transport.len(),
                header_length: packet.transport.start - ip,
                more_follow: be16(frame, ip + 6) & 0x2000 != 0,
            },
            IpAddr::V6(_) => Self {
                datagram: (packet.src, packet.dst, 0, be32(frame, at + 4), sent_by),
                offset: usize::from(be16(frame, at + 2) & 0xfff8),
                length: packet.transport.end - (at + 8),
                header_length: at - ip - 40,
                more_follow: be16(frame, at + 2) & 1 != 0,
            },
        })
    }

    fn early_cost(self) -> i64 {
        (self.length as u64 + FRAGMENT_OVERHEAD) as i64
    }

    fn units(self) -> Range<usize> {
        self.offset / 8..self.offset / 8 + self.length.min(0xffff).div_ceil(8)
    }
}

/// What a policy does with a packet in the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Offloaded,
    /// It is a fragment, and goes to user space to be reassembled.
    ToJoin,
    Dropped,
}

/// A datagram of which a fragment has passed.
#[derive(Default)]
struct Datagram {
    expires: u32,
    first: Option<Verdict>,
    /// The units that have passed.
    runs: Vec<Range<usize>>,
    units: Option<usize>,
    /// What the fragments that have passed only because the first might are still charged.
    early_bytes: Option<i64>,
}

/// A datagram whose first fragment was dropped before any had passed.
struct Refusal {
    expires: u32,
    units: Option<usize>,
    units_seen: usize,
}

#[derive(Default)]
pub struct Datagrams {
    passing: HashMap<DatagramId, Datagram>,
    refused: HashMap<DatagramId, Refusal>,
    /// The reading of [`drained_by`] at which no early fragment is left in the host's memory.
    early_until: i64,
}

fn drained_by(tick: u32) -> i64 {
    i64::from(tick) * EARLY_BYTES_PER_TICK as i64
}

fn adjoin(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.end == other.start || one.start == other.end
}

impl Datagrams {
    pub fn expire(&mut self, tick: u32) {
        self.passing.retain(|_, datagram| datagram.expires > tick);
        self.refused.retain(|_, refusal| refusal.expires > tick);
    }

    /// Where there would be no telling later, it is taken to.
    pub fn overlaps(&self, fragment: Fragment) -> bool {
        let (units, datagram) = (fragment.units(), self.passing.get(&fragment.datagram));
        let runs = datagram.map_or(&[][..], |datagram| &datagram.runs);
        units.is_empty()
            || (runs.len() == DATAGRAM_RUNS && !runs.iter().any(|run| adjoin(run, &units)))
            || runs.iter().any(|run| units.start < run.end && run.start < units.end)
    }

    pub fn verdict_of_first(&self, fragment: Fragment) -> Option<Verdict> {
        let noted = self.passing.get(&fragment.datagram).and_then(|datagram| datagram.first);
        noted.or(self.refused.get(&fragment.datagram).map(|_| Verdict::Dropped))
    }

    pub fn had_early(&self, fragment: Option<Fragment>) -> bool {
        let datagram = fragment.and_then(|fragment| self.passing.get(&fragment.datagram));
        datagram.is_some_and(|datagram| datagram.early_bytes.is_some())
    }

    /// Whether it may pass ahead of its first.
    pub fn has_room_ahead(&self, fragment: Fragment, tick: u32) -> bool {
        self.early_until - drained_by(tick) + fragment.early_cost() <= EARLY_BYTES as i64
    }

    pub fn remember(&mut self, fragment: Fragment, verdict: Verdict, took_leeway: bool, tick: u32) {
        let overlaps = self.overlaps(fragment);
        if verdict == Verdict::Dropped {
            if !overlaps {
                self.remember_drop(fragment, tick);
            }
            return;
        }
        let new = Datagram { expires: tick + FRAGMENT_TICKS, ..Datagram::default() };
        let datagram = self.passing.entry(fragment.datagram).or_insert(new);
        if fragment.offset == 0 {
            datagram.first = Some(verdict);
            self.early_until -= datagram.early_bytes.as_mut().map_or(0, std::mem::take);
            self.refused.remove(&fragment.datagram);
        } else if took_leeway && datagram.first.is_none() {
            self.early_until = self.early_until.max(drained_by(tick)) + fragment.early_cost();
            *datagram.early_bytes.get_or_insert(0) += fragment.early_cost();
        }
        if overlaps {
            return;
        }

        let units = fragment.units();
        if !fragment.more_follow {
            datagram.units = Some(units.end);
        }
        let neighbours = datagram.runs.extract_if(.., |run| adjoin(run, &units));
        let joined = neighbours
            .fold(units.clone(), |all, run| all.start.min(run.start)..all.end.max(run.end));
        datagram.runs.push(joined);
        if datagram.units == Some(datagram.runs.iter().map(Range::len).sum()) {
            self.passing.remove(&fragment.datagram);
        }
    }

    fn remember_drop(&mut self, fragment: Fragment, tick: u32) {
        let (id, units) = (fragment.datagram, fragment.units());
        if fragment.offset != 0 {
            let Some(refusal) = self.refused.get_mut(&id) else { return };
            refusal.units_seen += units.len();
            if !fragment.more_follow {
                refusal.units = Some(units.end);
            }
            if refusal.units == Some(refusal.units_seen) {
                self.refused.remove(&id);
            }
        } else if let Some(datagram) = self.passing.get_mut(&id) {
            datagram.first = Some(Verdict::Dropped);
        } else {
            let expires = tick + FRAGMENT_TICKS;
            self.refused.insert(id, Refusal { expires, units: None, units_seen: units.len() });
        }
    }
}
