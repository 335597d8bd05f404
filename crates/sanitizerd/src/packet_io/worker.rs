//! The threads that read the sockets and the rings. They sleep while there is nothing to read.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use sanitizer_dataplane::{Error, Ring, Socket};

use super::pipeline::Pipeline;

/// How often the pipeline ticks: as a rule, and while packets wait for others.
const TICK_MILLISECONDS: u16 = 1000;
const HURRIED_MILLISECONDS: u16 = 25;
/// Waking a thread costs more than a packet does. Where no packet waits for a verdict, a worker
/// that has read everything lets the next batch gather for this long.
const NAP: Duration = Duration::from_micros(500);
/// In a small batch each packet costs half as much again, since the caches have gone cold. So while
/// fewer packets than this wait, the worker takes longer naps, up to a limit.
const WORTHWHILE_BACKLOG: u64 = 64;
const LONG_NAP: Duration = Duration::from_millis(1);
const MOST_LONG_NAPS: usize = 12;
/// Where packets wait for verdicts, a worker naps only after so many batches in a row, and for this long.
const BUSY_BATCHES: u32 = 4;
const SHORT_NAP: Duration = Duration::from_micros(50);
/// How long a worker that is told to stop goes on reading what has come.
const DRAINING: Duration = Duration::from_millis(200);

/// Dropping it stops the thread.
pub struct Worker {
    /// Closing it wakes the thread.
    stop: Option<PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

/// What a worker reads.
trait Source {
    fn descriptor(&self) -> BorrowedFd<'_>;
    /// Reads one batch. Returns whether there was any.
    fn read(&mut self) -> bool;
    /// Whether so little waits that it can be left for later.
    fn is_nearly_empty(&self) -> bool {
        false
    }
    /// `idle` says that nothing has come for a whole interval.
    fn tick(&mut self, _idle: bool) {}
}

struct SocketSource(Socket, Arc<Pipeline>);

impl Source for SocketSource {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn read(&mut self) -> bool {
        self.0.read(|metadata, frame| self.1.take(metadata, frame)) > 0
    }

    fn is_nearly_empty(&self) -> bool {
        self.0.meter().backlog() < WORTHWHILE_BACKLOG
    }

    fn tick(&mut self, idle: bool) {
        self.0.take_stock();
        if idle {
            self.0.allow_whole_ring();
        }
    }
}

struct RingSource<F>(Ring, F);

impl<F: FnMut() -> usize> Source for RingSource<F> {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn read(&mut self) -> bool {
        self.1() > 0
    }
}

impl Worker {
    /// While `urgent` is set, packets wait for the workers, which then hardly nap.
    pub fn on_socket(
        socket: Socket,
        pipeline: &Arc<Pipeline>,
        urgent: &Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        Self::spawn("socket", SocketSource(socket, pipeline.clone()), pipeline, urgent)
    }

    pub fn on_ring(
        ring: Ring,
        pipeline: &Arc<Pipeline>,
        urgent: &Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let taker = pipeline.clone();
        let reader = ring.reader(move |metadata, frame| taker.take(metadata, frame))?;
        Self::spawn("ring", RingSource(ring, reader), pipeline, urgent)
    }

    fn spawn(
        name: &str,
        source: impl Source + Send + 'static,
        pipeline: &Arc<Pipeline>,
        urgent: &Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let (pipeline, urgent) = (pipeline.clone(), urgent.clone());
        let started = std::io::pipe().and_then(|(stopped, stop)| {
            let work = move || run(source, &pipeline, &urgent, &stopped);
            let thread = std::thread::Builder::new().name(format!("{name} worker")).spawn(work)?;
            Ok(Self { stop: Some(stop), thread: Some(thread) })
        });
        started.map_err(|cause| Error::System {
            doing: "start a worker".into(),
            cause: cause.to_string(),
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn gather(source: &impl Source) {
    std::thread::sleep(NAP);
    for _ in (0..MOST_LONG_NAPS).take_while(|_| source.is_nearly_empty()) {
        std::thread::sleep(LONG_NAP);
    }
}

fn run(mut source: impl Source, pipeline: &Pipeline, urgent: &AtomicBool, stopped: &PipeReader) {
    let mut last_tick = Instant::now();
    loop {
        let interval =
            if pipeline.has_waiting() { HURRIED_MILLISECONDS } else { TICK_MILLISECONDS };
        let mut both =
            [source.descriptor(), stopped.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        let idle = poll(&mut both, interval) == Ok(0);
        let is_stopped = both[1].any() == Some(true);

        let slice =
            if is_stopped { DRAINING } else { Duration::from_millis(HURRIED_MILLISECONDS.into()) };
        let end = Instant::now() + slice;
        let mut batches = 0;
        let emptied = loop {
            if !source.read() {
                break true;
            }
            batches += 1;
            if Instant::now() >= end {
                break false;
            }
        };
        if is_stopped {
            return pipeline.tick();
        }
        if idle || last_tick.elapsed() >= Duration::from_millis(interval.into()) {
            source.tick(idle);
            pipeline.tick();
            last_tick = Instant::now();
        }
        match urgent.load(Relaxed) {
            _ if idle || !emptied => {}
            false => gather(&source),
            true if batches >= BUSY_BATCHES => std::thread::sleep(SHORT_NAP),
            true => {}
        }
    }
}
