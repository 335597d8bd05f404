//! The heaviest values of some fields, over the last minute and in bounded memory.
//!
//! A table that is full forgets its lighter half. A value with more than a thousandth of the
//! packets is met again before that, and so is counted from its first samples on.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use sanitizer_abi::named_enum;
use sanitizer_policy::names::protocol_name;
use sanitizer_policy::{Named, NumberField, PacketVerdict};

use crate::sample::Sample;

/// How far back it remembers.
pub const WINDOW: Duration = Duration::from_secs(60);
/// The most that can be asked for.
pub const MAX_TALKERS: usize = 100;

const SLICE: Duration = Duration::from_secs(2);
/// The values in each table of the current slice, and of an earlier one.
const OPEN_VALUES: usize = 7000;
const KEPT_VALUES: usize = 2 * MAX_TALKERS;
const VERDICTS: usize = PacketVerdict::ALL.len();

named_enum! {
    /// What packets are told apart by.
    enum TalkerField {
        Src = "src",
        /// Its /24 or /48.
        SrcPrefix = "src_prefix",
        Dst = "dst",
        Protocol = "protocol",
        SrcPort = "src_port",
        DstPort = "dst_port",
        IpLength = "ip_length",
    }
}

/// A value of one of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Talker {
    Address(IpAddr),
    Prefix(IpNet),
    Protocol(u8),
    Port { protocol: u8, port: u16 },
    Length(u32),
}

impl TalkerField {
    fn of(self, sample: &Sample) -> Option<Talker> {
        let protocol = sample.protocol();
        let port = |end: usize| Some(Talker::Port { protocol, port: sample.ports()?[end] });
        match self {
            Self::Src => Some(Talker::Address(sample.src)),
            Self::SrcPrefix => {
                let length = if sample.src.is_ipv4() { 24 } else { 48 };
                Some(Talker::Prefix(IpNet::new_assert(sample.src, length).trunc()))
            }
            Self::Dst => Some(Talker::Address(sample.dst)),
            Self::Protocol => Some(Talker::Protocol(protocol)),
            Self::SrcPort => port(0),
            Self::DstPort => port(1),
            Self::IpLength => sample.get(NumberField::IpLength).map(Talker::Length),
        }
    }
}

impl fmt::Display for Talker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Address(address) => address.fmt(f),
            Self::Prefix(prefix) => prefix.fmt(f),
            Self::Protocol(protocol) => f.write_str(&protocol_name(protocol.into())),
            Self::Port { protocol, port } => write!(f, "{port}/{}", protocol_name(protocol.into())),
            Self::Length(bytes) => bytes.fmt(f),
        }
    }
}

/// An estimate of some traffic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Volume {
    /// In the window.
    pub packets: f64,
    pub bytes: f64,
    pub dropped_packets: f64,
    /// In the last few seconds.
    pub packets_per_second: f64,
    pub bytes_per_second: f64,
}

pub struct Ranking {
    /// The heaviest first.
    pub talkers: Vec<(Talker, Volume)>,
    pub total: Volume,
}

/// Packets and bytes.
type Count = [f64; 2];
type Table = HashMap<Talker, Count>;

#[derive(Default)]
struct Slice {
    start: Duration,
    totals: [Count; VERDICTS],
    tables: [[Table; VERDICTS]; TalkerField::ALL.len()],
}

/// Its clock begins at zero.
#[derive(Default)]
pub struct Talkers {
    now: Duration,
    current: Slice,
    /// The latest first.
    earlier: VecDeque<Slice>,
}

impl Talkers {
    pub fn add(&mut self, sample: &Sample) {
        let verdict = sample.verdict as usize;
        let add = |count: &mut Count| *count = [count[0] + sample.packets, count[1] + sample.bytes];
        add(&mut self.current.totals[verdict]);
        for (field, tables) in TalkerField::ALL.iter().zip(&mut self.current.tables) {
            let (table, Some(talker)) = (&mut tables[verdict], field.of(sample)) else { continue };
            if table.len() >= OPEN_VALUES {
                keep_heaviest(table, OPEN_VALUES / 2);
            }
            add(table.entry(talker).or_default());
        }
    }

    /// Says up to when the samples have been added.
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        if now - self.current.start >= SLICE {
            let mut closed =
                std::mem::replace(&mut self.current, Slice { start: now, ..Slice::default() });
            for table in closed.tables.as_flattened_mut() {
                keep_heaviest(table, KEPT_VALUES);
                table.shrink_to_fit();
            }
            self.earlier.push_front(closed);
            self.earlier.retain(|slice| now - slice.start <= WINDOW + SLICE);
        }
    }

    /// With no verdict, of all packets. The window is stretched to the start of a slice.
    pub fn rank(
        &self,
        field: TalkerField,
        verdict: Option<PacketVerdict>,
        window: Duration,
        limit: usize,
    ) -> Ranking {
        let (mut all, mut total) = (HashMap::<_, Volume>::new(), Volume::default());
        let recent = (self.now - self.earlier.front().unwrap_or(&self.current).start).as_secs_f64();
        let mut end = self.now;
        for (age, slice) in [&self.current].into_iter().chain(&self.earlier).enumerate() {
            if self.now - std::mem::replace(&mut end, slice.start) >= window {
                break;
            }
            let per_second = if age < 2 && recent > 0.0 { 1.0 / recent } else { 0.0 };
            for &own in
                PacketVerdict::ALL.iter().filter(|&&it| verdict.is_none_or(|wanted| wanted == it))
            {
                let add = |volume: &mut Volume, [packets, bytes]: Count| {
                    volume.packets += packets;
                    volume.bytes += bytes;
                    volume.dropped_packets +=
                        if own == PacketVerdict::Drop { packets } else { 0.0 };
                    volume.packets_per_second += packets * per_second;
                    volume.bytes_per_second += bytes * per_second;
                };
                add(&mut total, slice.totals[own as usize]);
                for (&talker, &count) in &slice.tables[field as usize][own as usize] {
                    add(all.entry(talker).or_default(), count);
                }
            }
        }
        let mut talkers = Vec::from_iter(all);
        talkers.sort_by(|left, right| {
            right.1.packets.total_cmp(&left.1.packets).then(left.0.cmp(&right.0))
        });
        talkers.truncate(limit);
        Ranking { talkers, total }
    }
}

fn keep_heaviest(table: &mut Table, count: usize) {
    if table.len() > count {
        let mut all = Vec::from_iter(table.drain());
        all.select_nth_unstable_by(count, |left, right| right.1[0].total_cmp(&left.1[0]));
        table.extend(all.into_iter().take(count));
    }
}
