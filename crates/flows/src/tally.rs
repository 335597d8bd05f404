//! What a flow's record counts: the packets that were shown, and those that the kernel has passed.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use crate::decode::Datagram;
use crate::key::FlowKey;
use crate::{Flow, Packet, Place, Progress, Side, TcpState};

/// A flow that is not TCP has another record after such a silence: if it is unanswered, and if not.
const SILENCES: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(300)];

/// The counts of one record. Arrays are by end.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub id: u64,
    pub start: Duration,
    /// The time of its last packet, shown or not.
    pub end: Duration,
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
    /// ICMP errors about the flow are no answer.
    has_sent: [bool; 2],
    /// The type and code of the first ICMP message.
    icmp: [Option<(u8, u8)>; 2],
}

impl Tally {
    pub fn new(key: &FlowKey, time: Duration) -> Self {
        // Readers of JSON hold numbers in 53 bits.
        let id = FxBuildHasher.hash_one((key, time)) >> 13;
        Self { id, start: time, end: time, ..Self::default() }
    }

    /// Counts an ICMP error about the flow, or any of its packets.
    pub fn add(&mut self, sender: usize, packet: &Packet<'_>, datagram: &Datagram<'_>) {
        self.packets[sender] += 1;
        self.bytes[sender] +=
            (datagram.length as u64).saturating_add_signed(packet.missing_bytes.into());
        self.end = self.end.max(packet.time);
    }

    pub fn add_own(&mut self, sender: usize, packet: &Packet<'_>, datagram: &Datagram<'_>) {
        self.add(sender, packet, datagram);
        self.has_sent[sender] = true;
        self.icmp[sender] = self.icmp[sender].or(datagram.icmp_header().map(|it| (it[0], it[1])));
    }

    fn is_answered(&self) -> bool {
        self.has_sent == [true; 2]
    }

    pub fn is_over(&self, now: Duration) -> bool {
        now.saturating_sub(self.end) > SILENCES[usize::from(self.is_answered())]
    }
}

/// How much of what the kernel has counted in one place is accounted for. Arrays are by end.
#[derive(Clone, Copy)]
pub struct Baseline {
    pub place: Place,
    packets: [u32; 2],
    bytes: [u64; 2],
    /// The number of the last packet that was shown.
    shown: [u32; 2],
    /// When that came, of either end.
    shown_at: Duration,
    /// As in [`Packet::missing_bytes`].
    missing_bytes: i32,
}

impl Baseline {
    /// For a flow that begins with this packet. What the kernel has counted before is another's.
    pub fn at(sender: usize, packet: &Packet<'_>) -> Option<Self> {
        let progress = packet.progress?;
        let sides = progress.by_end(sender);
        let packets = sides.map(|side| side.packets as u32);
        let bytes = sides.map(|side| side.bytes);
        Some(Self {
            place: progress.place,
            packets,
            bytes,
            shown: packets,
            shown_at: packet.time,
            missing_bytes: packet.missing_bytes,
        })
    }
}

impl Flow {
    /// Accounts for what has passed unseen before a packet, which is itself left to be counted.
    pub(crate) fn count_unseen(&mut self, sender: usize, packet: &Packet<'_>) {
        let (Some(progress), time) = (&packet.progress, packet.time) else { return };
        let Progress { place, frame_bytes, mut unseen_for, .. } = *progress;
        // Until the kernel has told of the flow, it has been asked to bypass none of it.
        if self.baseline.is_none() {
            self.baseline = Baseline::at(sender, packet);
            self.lose_step();
        }
        if self.baseline.is_some_and(|it| it.place != place) {
            let (packets, bytes, shown) = Default::default();
            self.baseline = Some(Baseline {
                place,
                packets,
                bytes,
                shown,
                shown_at: time,
                missing_bytes: packet.missing_bytes,
            });
            unseen_for = Duration::ZERO;
            self.lose_step();
        }
        let (mut before, number) = (progress.by_end(sender), progress.sender.packets as u32);
        before[sender].packets = number.wrapping_sub(1).into();
        before[sender].bytes = progress.sender.bytes.saturating_sub(frame_bytes.into());
        self.count_up_to(before, unseen_for);

        let Some(baseline) = &mut self.baseline else { return };
        if number.wrapping_sub(baseline.packets[sender]) == 1 {
            (baseline.packets[sender], baseline.bytes[sender]) = (number, progress.sender.bytes);
        } else if number != baseline.shown[sender] {
            // A packet of the other side, on another CPU, has told of this one before it came.
            let Tally { packets, bytes, .. } = &mut self.tally;
            packets[sender] = packets[sender].saturating_sub(1);
            bytes[sender] = bytes[sender].saturating_sub(frame_bytes.into());
        }
        (baseline.shown[sender], baseline.shown_at) = (number, time);
    }

    /// Takes the kernel's counts of both ends. Those beyond the baseline have passed unseen.
    pub(crate) fn count_up_to(&mut self, sides: [Side; 2], unseen_for: Duration) {
        let Some(baseline) = &mut self.baseline else { return };
        for (end, side) in sides.iter().enumerate() {
            let unseen = (side.packets as u32).wrapping_sub(baseline.packets[end]) as i32;
            if unseen <= 0 {
                continue;
            }
            self.tally.packets[end] += unseen as u64;
            let missing = i64::from(unseen) * i64::from(baseline.missing_bytes);
            self.tally.bytes[end] +=
                side.bytes.saturating_sub(baseline.bytes[end]).saturating_add_signed(missing);
            self.tally.end = self.tally.end.max(baseline.shown_at + unseen_for);
            self.tally.has_sent[end] = true;
            (baseline.packets[end], baseline.bytes[end]) = (side.packets as u32, side.bytes);
            if let Some((observer, last)) = self.observer.as_mut().zip(side.last_segment) {
                observer.catch_up(end, &last);
            }
        }
    }

    /// The kernel's ledger does not have this flow's last segments.
    fn lose_step(&mut self) {
        if let Some(observer) = &mut self.observer {
            (0..2).for_each(|end| observer.lose_step(end));
        }
    }

    /// Has what follows counted for another record.
    pub(crate) fn begin_record(&mut self, time: Duration) {
        (self.tally, self.has_alerted) = (Tally::new(&self.key, time), false);
        self.observer.iter_mut().for_each(|observer| observer.clear_flags());
    }

    /// Has a new rival share this flow's record, unless this connection is over.
    pub(crate) fn lend_record(&self, rival: &mut Self) {
        let is_closed = match self.tcp_state() {
            Some(state) => {
                matches!(state, TcpState::LastAck | TcpState::TimeWait | TcpState::Closed)
            }
            None => self.connection.as_ref().is_some_and(|it| it.is_closed()),
        };
        if !is_closed && !self.is_dormant {
            (rival.shares_record, rival.tally.id) = (true, self.tally.id);
        }
    }

    /// Moves the counts of a flow that shares this one's record into that.
    pub(crate) fn absorb(&mut self, sharer: &mut Self) {
        let (own, other) = (&mut self.tally, sharer.tally);
        for end in 0..2 {
            own.packets[end] += other.packets[end];
            own.bytes[end] += other.bytes[end];
            own.has_sent[end] |= other.has_sent[end];
        }
        (own.start, own.end) = (own.start.min(other.start), own.end.max(other.end));
        self.has_alerted |= sharer.has_alerted;
        if let Some((own, other)) = self.observer.as_mut().zip(sharer.observer.as_ref()) {
            own.add_flags(other.flags());
        }
        (sharer.tally.packets, sharer.tally.bytes) = Default::default();
    }

    /// Takes the place of `main` in the table, and with it the kernel's counts. It takes a shared
    /// record over too, unless a whole handshake has shown that it is another connection.
    pub(crate) fn succeed(&mut self, main: &mut Self) {
        self.baseline = main.baseline.take();
        self.lose_step();
        if !std::mem::take(&mut self.shares_record) {
            return;
        }
        let is_another = self.connection.as_ref().is_some_and(|it| it.is_verified && it.saw_syn());
        // One that is taking its place back had the record first.
        if is_another && self.lasting_id != self.tally.id {
            self.tally.id = self.lasting_id;
        } else {
            self.absorb(main);
            main.shares_record = true;
        }
    }

    /// The time of its last packet, even if that has passed unseen.
    pub fn end(&self) -> Duration {
        self.tally.end
    }

    pub fn is_answered(&self) -> bool {
        self.tally.is_answered()
    }

    /// The type and code of the client's first ICMP message, and of the server's.
    pub fn icmp_types(&self) -> [Option<(u8, u8)>; 2] {
        self.parties.in_order(self.tally.icmp)
    }

    /// Present for a connection, if [records or stream events](crate::Checks) are asked for.
    pub fn tcp_state(&self) -> Option<TcpState> {
        self.observer.as_ref()?.state(self.parties.client)
    }
}
