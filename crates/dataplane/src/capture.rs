//! Has the kernel program copy chosen packets into a ring buffer, and reads them.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ipnet::IpNet;
use libbpf_rs::{MapCore, MapHandle, RingBuffer, RingBufferBuilder};
use sanitizer_abi::capture::{
    CAPTURE_BURST, CaptureControl, CaptureFilter, CaptureMisses, CaptureRecord,
};
use sanitizer_abi::flows::tick_at;
use sanitizer_abi::samples::WATCHING_CAPTURE;
use sanitizer_abi::steering::Switches;
use sanitizer_abi::{Direction, DropReason, Named, Operator, PacketVerdict, ReprC};

use crate::error::{Doing, Error};
use crate::mapped::{self, Memory};
use crate::steering::Steering;
use crate::{Dataplane, latency, ring, rule_counters};

/// Room for 50 ms of full-size frames at 100,000 a second.
const RING_BYTES: u32 = 8 << 20;

/// The maps that captures use.
pub(crate) struct Maps {
    pub control: Arc<MapHandle>,
    pub desks: Arc<MapHandle>,
    pub ring: Arc<MapHandle>,
}

/// Stands for an owner's rule of one name, through all commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuleId(u64);

impl RuleId {
    pub fn of(rule: &sanitizer_policy::OwnedRule) -> Self {
        Self(rule_counters::identity(rule)[1])
    }

    /// As the kernel gives it, where 0 means none.
    pub fn from_kernel(word: u64) -> Option<Self> {
        (word != 0).then_some(Self(word))
    }
}

/// The packets that fit every field. An empty list fits any, and none may be over `MAX_CHOICES`.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub directions: Vec<Direction>,
    pub verdicts: Vec<PacketVerdict>,
    /// Only dropped packets need to fit this.
    pub drop_reasons: Vec<DropReason>,
    pub interfaces: Vec<u32>,
    pub rules: Vec<RuleId>,
    /// Of either end.
    pub address: Option<IpNet>,
    pub port: Option<u16>,
    /// An operator has changed or dropped the packet.
    pub rewritten: bool,
}

/// A bit for each number, or all bits if there is no number.
fn bits(numbers: impl Iterator<Item = u32>) -> u64 {
    numbers.map(|number| 1 << number).reduce(|all, bit| all | bit).unwrap_or(u64::MAX)
}

impl Filter {
    fn for_kernel(&self) -> CaptureFilter {
        let halves = |bits: u128| [(bits >> 64) as u64, bits as u64];
        let (ip_version, [address, mask]) = match self.address {
            None => (0, [[0; 2]; 2]),
            Some(IpNet::V4(net)) => {
                (4, [net.addr(), net.netmask()].map(|part| [part.to_bits().into(), 0]))
            }
            Some(IpNet::V6(net)) => {
                (6, [net.addr(), net.netmask()].map(|part| halves(part.to_bits())))
            }
        };
        CaptureFilter {
            verdicts: bits(self.verdicts.iter().map(|&verdict| verdict as u32)),
            drop_reasons: bits(self.drop_reasons.iter().map(|&reason| reason as u32)),
            interfaces: std::array::from_fn(|at| {
                self.interfaces.get(at).map_or(0, |&index| index.into())
            }),
            rules: std::array::from_fn(|at| self.rules.get(at).map_or(0, |rule| rule.0)),
            address,
            mask,
            ip_version,
            rewritten: self.rewritten.into(),
            directions: bits(self.directions.iter().map(|&direction| direction as u32)) as u8,
            port: self.port.map_or(0, |port| u32::from(port) + 1),
        }
    }
}

/// How much is captured. None of these is 0.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub max_packets: u64,
    pub packets_per_second: u32,
    /// One packet in this many is looked at.
    pub one_in: u32,
    /// At most `MAX_SNAP_BYTES`.
    pub snap_bytes: u32,
}

/// The start of a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub bytes: Vec<u8>,
    /// Of the whole frame.
    pub length: u32,
}

/// A captured packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// On the clock of [`crate::monotonic_time`].
    pub time: Duration,
    pub interface: u32,
    pub direction: Direction,
    pub verdict: PacketVerdict,
    pub drop_reason: Option<DropReason>,
    pub rule: Option<RuleId>,
    pub operators: Vec<Operator>,
    pub received: Frame,
    /// If operators changed it, and it was not dropped.
    pub rewritten: Option<Frame>,
}

impl Packet {
    fn read(bytes: &[u8]) -> Option<Self> {
        let (head, frames) = bytes.split_at_checked(CaptureRecord::SIZE)?;
        let record = CaptureRecord::read(head);
        let (received, rewritten) = frames.split_at_checked(record.kept[0] as usize)?;
        let frame = |bytes: &[u8], length| Frame { bytes: bytes.to_vec(), length };
        Some(Self {
            time: Duration::from_nanos(record.time),
            interface: record.interface,
            direction: *Direction::ALL.get(usize::from(record.direction))?,
            verdict: *PacketVerdict::ALL.get(usize::from(record.verdict))?,
            drop_reason: DropReason::ALL.get(usize::from(record.drop_reason)).copied(),
            rule: RuleId::from_kernel(record.rule),
            operators: Operator::all_in(record.operators).collect(),
            received: frame(received, record.lengths[0]),
            rewritten: (record.lengths[1] != 0).then(|| frame(rewritten, record.lengths[1])),
        })
    }
}

/// A running capture. Dropping it turns it off.
pub struct Capture {
    maps: Arc<Maps>,
    steering: Arc<Steering>,
    control: Memory,
    desks: Memory,
}

/// A capture's packets. What has been captured can still be read after its end.
pub struct Reader {
    ring: RingBuffer<'static>,
    packets: mpsc::Receiver<Packet>,
}

impl Dataplane {
    /// Starts a capture, which the kernel ends at `lease_end` unless it is renewed. An instance has
    /// room for one: the last must have been dropped.
    pub fn capture(
        &self,
        filter: &Filter,
        bounds: Bounds,
        lease_end: Duration,
    ) -> Result<(Capture, Reader), Error> {
        let maps = self.program.capture.clone();
        let capture = Capture {
            steering: self.steering().clone(),
            control: Memory::of(&maps.control)?,
            desks: Memory::of(&maps.desks)?,
            maps,
        };
        let ring = ring::create(RING_BYTES).doing("make a ring buffer")?;
        let reader = Reader::of(&ring).doing("read a ring buffer")?;
        mapped::insert(&capture.maps.ring, 0, &ring).doing("start a capture")?;

        capture.desk_places().for_each(|at| capture.desks.write(at, &CaptureMisses::ZERO));
        let control = CaptureControl {
            filter: filter.for_kernel(),
            sampling_threshold: latency::sampling_threshold(bounds.one_in),
            cost: CAPTURE_BURST / u64::from(bounds.packets_per_second),
            max_packets: bounds.max_packets,
            snap_bytes: bounds.snap_bytes,
            lease_end: tick_at(lease_end),
            ..Default::default()
        };
        capture.control.write(0, &control);
        capture.switch().fetch_or(WATCHING_CAPTURE, Release);
        Ok((capture, reader))
    }
}

impl Capture {
    /// Moves the end of the lease. Returns false if the kernel has already turned the capture off.
    pub fn renew(&self, lease_end: Duration) -> bool {
        let place = self.control.half_word(offset_of!(CaptureControl, lease_end));
        place.store(tick_at(lease_end), Release);
        self.switch().load(Acquire) & WATCHING_CAPTURE != 0
    }

    /// How many packets have gone into the ring. CPUs that race can take a few over the bound.
    pub fn packets(&self) -> u64 {
        self.control.word(offset_of!(CaptureControl, packets)).load(Relaxed)
    }

    pub fn misses(&self) -> CaptureMisses {
        let by_cpu = self.desk_places().map(|at| self.desks.read::<CaptureMisses>(at));
        by_cpu.fold(CaptureMisses::ZERO, |sum, own| CaptureMisses {
            over_rate: sum.over_rate + own.over_rate,
            lost: sum.lost + own.lost,
        })
    }

    /// Turns it off, so that its counts are final.
    pub fn stop(&self) {
        self.switch().fetch_and(!WATCHING_CAPTURE, Release);
        _ = self.maps.ring.delete(&0u32.to_ne_bytes());
    }

    fn switch(&self) -> &std::sync::atomic::AtomicU64 {
        self.steering.switches.word(offset_of!(Switches, watching))
    }

    /// Each CPU's desk begins with its misses.
    fn desk_places(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.desks.len()).step_by(self.maps.desks.value_size() as usize)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Reader {
    fn of(ring: &MapHandle) -> libbpf_rs::Result<Self> {
        let (sender, packets) = mpsc::channel();
        let mut builder = RingBufferBuilder::new();
        builder.add(ring, move |record| {
            if let Some(packet) = Packet::read(record) {
                _ = sender.send(packet);
            }
            0
        })?;
        Ok(Self { ring: builder.build()?, packets })
    }

    /// The oldest packets, up to this many. It does not wait for any.
    pub fn take(&mut self, most: usize) -> Vec<Packet> {
        // libbpf reads one record even if it is asked for none.
        if most > 0 {
            self.ring.consume_raw_n(most);
        }
        self.packets.try_iter().collect()
    }
}
