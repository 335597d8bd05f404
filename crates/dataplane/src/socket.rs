//! AF_XDP sockets: one for each receive queue.

use std::ffi::CString;
use std::io;
use std::mem::offset_of;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use libbpf_rs::{MapCore, MapFlags};
use sanitizer_abi::ReprC;
use sanitizer_abi::steering::{BUFFER_BYTES, Lane, Metadata};
use xsk_rs::config::{BindFlags, FrameSize, LibxdpFlags, QueueSize, SocketConfig, UmemConfig};
use xsk_rs::{FillQueue, FrameDesc, RxQueue, Umem};

use crate::Mode;
use crate::error::{Doing, Error};
use crate::steering::Steering;

const CHUNK_BYTES: u32 = 4096;
const BATCH: usize = 128;
/// The kernel chains no more buffers to a frame.
const MAX_BUFFERS: u32 = 16;
/// The kernel frees a queue some time after its socket was closed.
const BUSY_PATIENCE: Duration = Duration::from_secs(3);

/// Where and how a socket is opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketOptions {
    pub interface: String,
    pub mode: Mode,
    pub queue: u32,
    /// Whether it may be zero-copy, where the driver has that.
    pub zero_copy: bool,
    /// A power of two.
    pub ring_size: u32,
    /// Its place among the sockets of all interfaces.
    pub lane: u32,
}

pub struct Socket {
    received: RxQueue,
    free: FillQueue,
    memory: Umem,
    batch: Vec<FrameDesc>,
    /// The start of a frame that goes on in further buffers.
    joined: Vec<u8>,
    options: SocketOptions,
    meter: Arc<SocketMeter>,
}

/// What other threads can learn of a socket.
pub struct SocketMeter {
    pub zero_copy: bool,
    /// The most buffers in a frame.
    pub max_buffers: u32,
    packets: AtomicU64,
    drops: parking_lot::Mutex<SocketDrops>,
    steering: Arc<Steering>,
    lane: u32,
}

/// The kernel's counts of frames that it could not put into a socket.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketDrops {
    pub receive_ring_full: u64,
    pub fill_ring_empty: u64,
    pub invalid_descriptors: u64,
    pub other: u64,
}

impl SocketMeter {
    pub fn packets(&self) -> u64 {
        self.packets.load(Relaxed)
    }

    /// The buffers that the kernel has filled, and the socket has not given back.
    pub fn backlog(&self) -> u64 {
        let [used, allowed, capacity] =
            [offset_of!(Lane, used), offset_of!(Lane, allowed), offset_of!(Lane, capacity)]
                .map(|field| self.lane(field).load(Relaxed));
        capacity.saturating_sub(allowed.saturating_sub(used))
    }

    fn lane(&self, field: usize) -> &AtomicU64 {
        self.steering.lanes.word(self.lane as usize * Lane::SIZE + field)
    }

    /// As of the last [`Socket::take_stock`].
    pub fn drops(&self) -> SocketDrops {
        *self.drops.lock()
    }
}

impl Socket {
    /// Uses zero-copy and chained buffers where the driver and the kernel have them.
    pub fn open(steering: &Arc<Steering>, options: SocketOptions) -> Result<Self, Error> {
        let doing = format!("open a socket on queue {} of {}", options.queue, options.interface);
        let deadline = Instant::now() + BUSY_PATIENCE;
        let bind = |flags| loop {
            match Self::bind(steering, &options, flags) {
                Err(error)
                    if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline =>
                {
                    std::thread::sleep(Duration::from_millis(20));
                }
                outcome => return outcome,
            }
        };
        let chained_or_not = |flags| bind(flags | BindFlags::XDP_USE_SG).or_else(|_| bind(flags));
        let zero_copy = (options.zero_copy && options.mode == Mode::Native)
            .then(|| chained_or_not(BindFlags::XDP_ZEROCOPY));
        let socket = match zero_copy {
            Some(Ok(socket)) => socket,
            _ => chained_or_not(BindFlags::XDP_COPY).map_err(with_remedy).doing(&doing)?,
        };

        socket.lane(offset_of!(Lane, capacity)).store(options.ring_size.into(), Relaxed);
        socket.allow_whole_ring();
        let (lane, descriptor) =
            (options.lane.to_ne_bytes(), socket.as_fd().as_raw_fd().to_ne_bytes());
        steering.maps.sockets.update(&lane, &descriptor, MapFlags::ANY).doing(&doing)?;
        Ok(socket)
    }

    fn bind(
        steering: &Arc<Steering>,
        options: &SocketOptions,
        flags: BindFlags,
    ) -> io::Result<Self> {
        let size = |entries| QueueSize::new(entries).map_err(io::Error::other);
        let zero_copy = flags.contains(BindFlags::XDP_ZEROCOPY);
        // Without copying, the driver keeps buffers of ours in its own ring.
        let buffers = if zero_copy { 2 * options.ring_size } else { options.ring_size };
        let config = UmemConfig::builder()
            .frame_size(FrameSize::new(CHUNK_BYTES).map_err(io::Error::other)?)
            .fill_queue_size(size(buffers)?)
            .comp_queue_size(size(1)?)
            .build()
            .map_err(io::Error::other)?;
        let count = NonZeroU32::new(buffers).ok_or(io::ErrorKind::InvalidInput)?;
        let (memory, all) = Umem::new(config, count, false).map_err(|error| cause_of(&error))?;

        let config = SocketConfig::builder()
            .rx_queue_size(size(options.ring_size)?)
            .tx_queue_size(size(1)?)
            .libxdp_flags(LibxdpFlags::XSK_LIBXDP_FLAGS_INHIBIT_PROG_LOAD)
            .bind_flags(flags | BindFlags::XDP_USE_NEED_WAKEUP)
            .build();
        let interface = xsk_rs::config::Interface::new(CString::new(options.interface.as_str())?);
        // SAFETY: the memory is new, so no other socket shares it.
        let opened = unsafe { xsk_rs::Socket::new(config, &memory, &interface, options.queue) };
        let (_, received, rings) = opened.map_err(|error| cause_of(&error))?;
        let (mut free, _) = rings.ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the descriptors are of this memory, and nothing else uses them.
        unsafe { free.produce(&all) };

        let max_buffers = if flags.contains(BindFlags::XDP_USE_SG) { MAX_BUFFERS } else { 1 };
        Ok(Self {
            received,
            free,
            memory,
            batch: all[..BATCH.min(all.len())].to_vec(),
            joined: Vec::new(),
            options: options.clone(),
            meter: Arc::new(SocketMeter {
                zero_copy,
                max_buffers,
                packets: AtomicU64::new(0),
                drops: Default::default(),
                steering: steering.clone(),
                lane: options.lane,
            }),
        })
    }

    pub fn meter(&self) -> &Arc<SocketMeter> {
        &self.meter
    }

    /// Gives one batch of frames to `take`. Returns the buffers that they were in.
    pub fn read(&mut self, mut take: impl FnMut(&Metadata, &[u8])) -> usize {
        // SAFETY: the descriptors are of this socket's memory.
        let count = unsafe { self.received.consume(&mut self.batch) };
        let (mut packets, mut room) = (0, 0);
        for descriptor in &self.batch[..count] {
            // SAFETY: the kernel leaves a buffer alone until it is in the fill ring again.
            let mut bytes = unsafe { self.memory.data(descriptor) }.contents();
            if descriptor.has_more_frames() || !self.joined.is_empty() {
                self.joined.extend_from_slice(bytes);
                bytes = &self.joined;
            }
            if !descriptor.has_more_frames() {
                if let Some((metadata, frame)) = bytes.split_at_checked(Metadata::SIZE) {
                    take(&Metadata::read(metadata), frame);
                }
                packets += 1;
                room += bytes.len().div_ceil(BUFFER_BYTES) as u64;
                self.joined.clear();
            }
        }
        // SAFETY: they are of this memory, and no longer read.
        unsafe { self.free.produce(&self.batch[..count]) };
        self.lane(offset_of!(Lane, allowed)).fetch_add(room, Relaxed);
        self.meter.packets.fetch_add(packets, Relaxed);
        count
    }

    /// Reads the kernel's drop counts into the meter.
    pub fn take_stock(&mut self) {
        if let Ok(counts) = self.received.fd().xdp_statistics() {
            *self.meter.drops.lock() = SocketDrops {
                receive_ring_full: counts.rx_ring_full(),
                fill_ring_empty: counts.rx_fill_ring_empty_descs(),
                invalid_descriptors: counts.rx_invalid_descs(),
                other: counts.rx_dropped(),
            };
        }
    }

    /// For a socket that has been empty for a while. It makes up for frames that were given room
    /// and never came.
    pub fn allow_whole_ring(&self) {
        let used = self.lane(offset_of!(Lane, used)).load(Relaxed);
        let allowed = used + u64::from(self.options.ring_size);
        self.lane(offset_of!(Lane, allowed)).store(allowed, Relaxed);
    }

    fn lane(&self, field: usize) -> &AtomicU64 {
        self.meter.lane(field)
    }
}

/// Readable while it holds a frame. Polling it also wakes a driver that waits for buffers.
impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the queue keeps the descriptor open.
        unsafe { BorrowedFd::borrow_raw(self.received.fd().as_raw_fd()) }
    }
}

fn with_remedy(error: io::Error) -> String {
    match error.raw_os_error() {
        Some(nix::libc::EPERM) => format!("{error}; AF_XDP takes CAP_NET_RAW"),
        Some(nix::libc::ENOBUFS) => {
            format!("{error}; AF_XDP takes CAP_IPC_LOCK, or a higher limit on locked memory")
        }
        _ => error.to_string(),
    }
}

/// The system's error inside one of xsk-rs's.
fn cause_of(error: &dyn std::error::Error) -> io::Error {
    let code = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    code.map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error)
}
