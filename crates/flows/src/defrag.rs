//! Puts IPv4 and IPv6 datagrams together from their fragments.

use std::net::IpAddr;
use std::time::Duration;

use hashlink::LinkedHashMap;

use crate::decode::{Context, Datagram, Fragment, IPV4, IPV6, Layer, Vlans};
use crate::events::event;
use crate::pieces::Pieces;
use crate::{Counters, PacketEvent};

/// Counted from a datagram's first fragment to arrive.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    addresses: [IpAddr; 2],
    id: u32,
    /// IPv4 only: the fragments of IPv6 need not agree on it.
    protocol: Option<u8>,
    vlans: Vlans,
    depth: u8,
}

impl Key {
    fn of(datagram: &Datagram<'_>, fragment: Fragment, vlans: Vlans) -> Self {
        Self {
            addresses: [datagram.source.ip(), datagram.destination.ip()],
            id: fragment.id,
            protocol: datagram.source.is_ipv4().then_some(datagram.protocol),
            vlans,
            depth: datagram.context.depth,
        }
    }
}

#[derive(Default)]
struct Unfinished {
    since: Duration,
    /// That of the fragment at offset 0.
    ip_header: Vec<u8>,
    pieces: Pieces,
    /// There is no hole before this.
    reached: u64,
    /// Known from the last fragment.
    length: Option<u64>,
    has_conflict: bool,
}

/// A whole datagram.
pub struct Reassembled {
    bytes: Vec<u8>,
    ether_type: u16,
    context: Context,
    /// Its fragments contradicted each other, so the receiver may have got something else.
    pub has_conflict: bool,
}

impl Reassembled {
    pub fn layer(&self) -> Layer<'_> {
        Layer { ether_type: self.ether_type, bytes: &self.bytes, context: self.context }
    }
}

#[derive(Default)]
pub struct Defragmenter {
    /// Oldest first.
    datagrams: LinkedHashMap<Key, Unfinished>,
    memory: usize,
}

impl Defragmenter {
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Takes a fragment, and gives the datagram that it completes. `vlans` tell datagrams apart.
    pub fn add(
        &mut self,
        datagram: &Datagram<'_>,
        vlans: Vlans,
        now: Duration,
        counters: &mut Counters,
    ) -> Option<Reassembled> {
        let fragment = datagram.fragment?;
        let is_ipv4 = datagram.source.is_ipv4();
        let key = Key::of(datagram, fragment, vlans);
        if !self.datagrams.contains_key(&key) {
            let unfinished = Unfinished { since: now, ..Unfinished::default() };
            self.memory += unfinished.memory();
            self.datagrams.insert(key, unfinished);
        }
        let unfinished = self.datagrams.get_mut(&key)?;
        self.memory -= unfinished.memory();
        unfinished.add(fragment, datagram);
        if unfinished.length.is_none_or(|length| unfinished.reached < length) {
            self.memory += unfinished.memory();
            return None;
        }

        let mut finished = self.datagrams.remove(&key)?;
        let Some(bytes) = finished.join(is_ipv4) else {
            counters.malformed_packets += 1;
            return None;
        };
        counters.datagrams_reassembled += 1;
        Some(Reassembled {
            bytes,
            ether_type: if is_ipv4 { IPV4 } else { IPV6 },
            context: Context { origin: "defrag", defragmented: true, ..datagram.context },
            has_conflict: finished.has_conflict,
        })
    }

    /// The event that a fragment raises, before it is added.
    pub fn event_of(&self, datagram: &Datagram<'_>, vlans: Vlans) -> Option<PacketEvent> {
        /// Bounds the search. A fragment that overlaps only pieces further back is missed.
        const MOST_PIECES: usize = 64;
        let fragment = datagram.fragment?;
        let start = u64::from(fragment.offset);
        let end = start + datagram.rest.len() as u64;
        let (header, [too_large, overlap]) = match datagram.source.is_ipv4() {
            true => (20, [event!("ipv4.frag_pkt_too_large"), event!("ipv4.frag_overlap")]),
            false => (0, [event!("ipv6.frag_pkt_too_large"), event!("ipv6.frag_overlap")]),
        };
        if header + end > u16::MAX.into() {
            return Some(too_large);
        }
        let earlier = self.datagrams.get(&Key::of(datagram, fragment, vlans))?;
        let mut before_end = earlier.pieces.spans(..(end, 0)).rev().take(MOST_PIECES);
        (start < earlier.reached || before_end.any(|(_, last)| last > start)).then_some(overlap)
    }

    /// Forgets the oldest datagrams until the rest fit. Returns how many.
    pub fn enforce(&mut self, cap: usize) -> u64 {
        let before = self.datagrams.len();
        while self.memory > cap {
            self.forget_oldest();
        }
        (before - self.datagrams.len()) as u64
    }

    /// The most memory that a fragment can take.
    pub fn cost_of(fragment: &Datagram<'_>) -> usize {
        const BOOKKEEPING: usize = 1_024;
        fragment.length + BOOKKEEPING
    }

    pub fn expire(&mut self, now: Duration) {
        let is_late = |since| now.saturating_sub(since) >= TIMEOUT;
        while self.datagrams.front().is_some_and(|(_, oldest)| is_late(oldest.since)) {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        self.memory -= self.datagrams.pop_front().map_or(0, |(_, oldest)| oldest.memory());
    }
}

impl Unfinished {
    fn memory(&self) -> usize {
        size_of::<(Key, Self)>() + self.ip_header.capacity() + self.pieces.memory()
    }

    fn add(&mut self, fragment: Fragment, datagram: &Datagram<'_>) {
        let (start, mut bytes) = (u64::from(fragment.offset), datagram.rest);
        if fragment.more {
            // Receivers ignore the bytes after the last whole unit of eight.
            bytes = &bytes[..bytes.len() & !7];
        }
        let end = start + bytes.len() as u64;
        if !fragment.more {
            self.has_conflict |= *self.length.get_or_insert(end) != end;
        }
        if let Some(earlier) = self.pieces.duplicate(start, bytes.len()) {
            self.has_conflict |= earlier != bytes;
            return;
        }
        if start == 0 && self.ip_header.is_empty() {
            self.ip_header = datagram.ip_header.to_vec();
        }
        self.pieces.insert(start, bytes);
        if start <= self.reached {
            let unreached = (self.reached + 1, 0)..;
            self.reached = self.reached.max(end);
            for (start, end) in self.pieces.spans(unreached) {
                if start > self.reached {
                    break;
                }
                self.reached = self.reached.max(end);
            }
        }
    }

    /// The IP packet, or `None` if it is longer than one can be.
    fn join(&mut self, is_ipv4: bool) -> Option<Vec<u8>> {
        let mut bytes = std::mem::take(&mut self.ip_header);
        let header_length = bytes.len();
        while let Some((start, piece)) = self.pieces.pop(self.reached) {
            let known = &bytes[header_length + start as usize..];
            let (repeated, new) = piece.split_at(known.len().min(piece.len()));
            self.has_conflict |= !known.starts_with(repeated);
            bytes.extend_from_slice(new);
        }
        bytes.truncate(header_length + self.length? as usize);

        // IPv6 keeps its fragment header, which now says that this is the only fragment.
        let (length_at, uncounted, fragment_at, kept_flags) =
            if is_ipv4 { (2, 0, 6, 0xc0) } else { (4, 40, header_length - 6, 0) };
        let length = u16::try_from(bytes.len() - uncounted).ok()?;
        bytes[length_at..][..2].copy_from_slice(&length.to_be_bytes());
        bytes[fragment_at] &= kept_flags;
        bytes[fragment_at + 1] = 0;
        Some(bytes)
    }
}
