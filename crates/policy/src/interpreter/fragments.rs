//! Which fragments of a datagram have passed, and what became of its first.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Range;

use sanitizer_abi::connections::{DATAGRAM_RUNS, FRAGMENT_TICKS};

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

/// The addresses, the protocol and the id.
type DatagramId = (IpAddr, IpAddr, u8, u32);

impl Fragment {
    pub fn of(packet: &Packet, frame: &[u8]) -> Option<Self> {
        let (ip, at) = (packet.ip_offset, packet.fragment_header);
        packet.fragment.then(|| match packet.src {
            IpAddr::V4(_) => Self {
                datagram: (packet.src, packet.dst, packet.protocol, be16(frame, ip + 4).into()),
                offset: usize::from(be16(frame, ip + 6) & 0x1fff) * 8,
                length: packet.transport.len(),
                header_length: packet.transport.start - ip,
                more_follow: be16(frame, ip + 6) & 0x2000 != 0,
            },
            IpAddr::V6(_) => Self {
                datagram: (packet.src, packet.dst, 0, be32(frame, at + 4)),
                offset: usize::from(be16(frame, at + 2) & 0xfff8),
                length: packet.transport.end - (at + 8),
                header_length: at - ip - 40,
                more_follow: be16(frame, at + 2) & 1 != 0,
            },
        })
    }

    fn units(self) -> Range<usize> {
        self.offset / 8..self.offset / 8 + self.length.min(0xffff).div_ceil(8)
    }
}

/// What a policy does with a packet in the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Passed,
    Offloaded,
    Dropped,
}

struct Datagram {
    expires: u32,
    first: Option<Fate>,
    /// The units that have passed.
    runs: Vec<Range<usize>>,
    units: Option<usize>,
}

#[derive(Default)]
pub struct Datagrams(HashMap<DatagramId, Datagram>);

impl Datagrams {
    pub fn expire(&mut self, tick: u32) {
        self.0.retain(|_, datagram| datagram.expires > tick);
    }

    /// Where there is no telling, it is taken to.
    pub fn overlaps(&self, fragment: Fragment) -> bool {
        let (units, datagram) = (fragment.units(), self.0.get(&fragment.datagram));
        let runs = datagram.map_or(&[][..], |datagram| &datagram.runs);
        units.is_empty()
            || runs.len() == DATAGRAM_RUNS
            || runs.iter().any(|run| units.start < run.end && run.start < units.end)
    }

    pub fn fate_of_first(&self, fragment: Fragment) -> Option<Fate> {
        self.0.get(&fragment.datagram)?.first
    }

    pub fn remember(&mut self, fragment: Fragment, is_later: bool, fate: Fate, tick: u32) {
        if is_later && fate == Fate::Dropped {
            return;
        }
        let (overlaps, units) = (self.overlaps(fragment), fragment.units());
        let new =
            Datagram { expires: tick + FRAGMENT_TICKS, first: None, runs: Vec::new(), units: None };
        let datagram = self.0.entry(fragment.datagram).or_insert(new);
        if !is_later {
            datagram.first = Some(fate);
        }
        if fate == Fate::Dropped || overlaps {
            return;
        }
        if !fragment.more_follow {
            datagram.units = Some(units.end);
        }
        match datagram.runs.iter_mut().find(|run| run.end == units.start || run.start == units.end)
        {
            Some(run) => *run = run.start.min(units.start)..run.end.max(units.end),
            None => datagram.runs.push(units),
        }
        if datagram.units == Some(datagram.runs.iter().map(Range::len).sum()) {
            self.0.remove(&fragment.datagram);
        }
    }
}
