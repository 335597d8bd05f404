//! Puts IPv4 and IPv6 datagrams together from their fragments.

use std::net::IpAddr;
use std::time::Duration;

use hashlink::LinkedHashMap;

use crate::decode::{Context, Datagram, Fragment, IPV4, IPV6, Layer, Vlans};
use crate::events::event;
use crate::join::remove_fragment_header;
use crate::pieces::Pieces;
use crate::{Counters, PacketEvent};

/// How long the IDS waits for the rest of a datagram: as long as any receiver does.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// What tells datagrams apart beside their headers: their tags, and the number of a link.
pub type Scope = (Vlans, u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    addresses: [IpAddr; 2],
    id: u32,
    /// IPv4 only: the fragments of IPv6 need not agree on it.
    protocol: Option<u8>,
    scope: Scope,
    depth: u8,
}

impl Key {
    fn of(datagram: &Datagram<'_>, fragment: Fragment, scope: Scope) -> Self {
        Self {
            addresses: [datagram.source.ip(), datagram.destination.ip()],
            id: fragment.id,
            protocol: datagram.source.is_ipv4().then_some(datagram.protocol),
            scope,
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
    traits: Traits,
}

/// What a datagram's fragments were like.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// They contradicted each other, so a receiver may get something else.
    pub has_conflict: bool,
    /// They covered some bytes twice, and not as copies of one fragment.
    pub has_overlap: bool,
    /// One has met congestion.
    pub is_congested: bool,
    /// They made an IPv6 packet so long that it had no room to keep its fragment header.
    pub lacks_fragment_header: bool,
    /// The length of the longest, with its IP header.
    pub longest: usize,
}

/// A whole datagram.
pub struct Reassembled {
    pub bytes: Vec<u8>,
    /// The length of the IP header that they begin with. In IPv6 it ends with the fragment header.
    pub header_length: usize,
    ether_type: u16,
    context: Context,
    pub traits: Traits,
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

    /// Takes a fragment, and gives the datagram that it completes.
    pub fn add(
        &mut self,
        datagram: &Datagram<'_>,
        scope: Scope,
        now: Duration,
        counters: &mut Counters,
    ) -> Option<Reassembled> {
        let fragment = datagram.fragment?;
        let is_ipv4 = datagram.source.is_ipv4();
        let key = Key::of(datagram, fragment, scope);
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
        let header_length = finished.ip_header.len();
        let Some(bytes) = finished.join(is_ipv4) else {
            counters.malformed_packets += 1;
            return None;
        };
        counters.datagrams_reassembled += 1;
        Some(Reassembled {
            bytes,
            ether_type: if is_ipv4 { IPV4 } else { IPV6 },
            context: Context { origin: "defrag", defragmented: true, ..datagram.context },
            header_length,
            traits: finished.traits,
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
        let earlier = self.datagrams.get(&Key::of(datagram, fragment, (vlans, 0)))?;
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

    /// Forgets the datagrams that began to arrive so long ago. Returns how many.
    pub fn expire(&mut self, now: Duration, timeout: Duration) -> u64 {
        let (is_late, before) =
            (|since| now.saturating_sub(since) >= timeout, self.datagrams.len());
        while self.datagrams.front().is_some_and(|(_, oldest)| is_late(oldest.since)) {
            self.forget_oldest();
        }
        (before - self.datagrams.len()) as u64
    }

    fn forget_oldest(&mut self) {
        self.memory -= self.datagrams.pop_front().map_or(0, |(_, oldest)| oldest.memory());
    }
}

/// ECN's mark of congestion, in the second byte of an IP header.
pub fn congestion_bits(is_ipv4: bool) -> u8 {
    if is_ipv4 { 0x03 } else { 0x30 }
}

impl Unfinished {
    fn memory(&self) -> usize {
        size_of::<(Key, Self)>() + self.ip_header.capacity() + self.pieces.memory()
    }

    fn add(&mut self, fragment: Fragment, datagram: &Datagram<'_>) {
        let (start, mut bytes) = (u64::from(fragment.offset), datagram.rest);
        self.traits.longest = self.traits.longest.max(datagram.ip_header.len() + bytes.len());
        let congestion = congestion_bits(datagram.source.is_ipv4());
        self.traits.is_congested |= datagram.ip_header[1] & congestion == congestion;
        if fragment.more {
            // Receivers ignore the bytes after the last whole unit of eight.
            bytes = &bytes[..bytes.len() & !7];
        }
        let end = start + bytes.len() as u64;
        if !fragment.more {
            self.traits.has_conflict |= *self.length.get_or_insert(end) != end;
        }
        if let Some(earlier) = self.pieces.duplicate(start, bytes.len()) {
            self.traits.has_conflict |= earlier != bytes;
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
            self.traits.has_conflict |= !known.starts_with(repeated);
            self.traits.has_overlap |= !repeated.is_empty();
            bytes.extend_from_slice(new);
        }
        bytes.truncate(header_length + self.length? as usize);

        // IPv6 keeps its fragment header, which now says that this is the only fragment.
        let (length_at, uncounted, fragment_at, kept_flags) =
            if is_ipv4 { (2, 0, 6, 0xc0) } else { (4, 40, header_length - 6, 0) };
        if !is_ipv4 && bytes.len() - uncounted > u16::MAX.into() {
            self.traits.lacks_fragment_header = true;
            return remove_fragment_header(&mut bytes, header_length).map(|()| bytes);
        }
        let length = u16::try_from(bytes.len() - uncounted).ok()?;
        bytes[length_at..][..2].copy_from_slice(&length.to_be_bytes());
        bytes[fragment_at] &= kept_flags;
        bytes[fragment_at + 1] = 0;
        Some(bytes)
    }
}
