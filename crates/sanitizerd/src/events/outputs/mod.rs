//! Each output has a thread and a backlog of its own, so one that hangs holds up no other.

mod file;
mod log_file;
mod socket;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::chunk::{self, Batch, Chunk};
use super::losses::Losses;
use super::position::{Lane, PerLane, Position};
use super::queue::ROOM;
pub use file::FileSink;
pub use socket::SocketSink;

/// A write that takes longer is a problem.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// The wait before a sink that could not be opened is tried again.
const RETRY: Duration = Duration::from_millis(500);
/// How much of each lane one write takes. In a longer backlog, alerts so overtake records.
const WRITE_BYTES: usize = 1 << 20;

/// Where an output's events go. Every method may block.
pub trait Sink: Send + 'static {
    /// Whether [`Self::open`] can tell that the cause of a failed write is gone. Otherwise that is a
    /// problem until the next write.
    const PROBES: bool = false;

    /// Is called at the start, for [`Output::reopen`], and again after it has failed.
    fn open(&mut self) -> io::Result<()>;

    /// Counts each event that it gives up on in `backlog.losses`.
    fn write(&mut self, batch: &Batch, backlog: &Backlog) -> io::Result<()>;

    /// The run has ended at this position, and the sink has had all its events.
    fn finish(&mut self, _end: Position) {}
}

/// The thread ends once this is dropped.
pub struct Output {
    /// In the API and the metrics.
    pub name: String,
    takes_alerts: bool,
    backlog: Arc<Backlog>,
}

/// What an output and its thread share.
pub struct Backlog {
    /// For messages, such as "the EVE file".
    subject: String,
    pub losses: Losses,
    state: Mutex<State>,
    has_work: Condvar,
    has_progressed: Condvar,
}

#[derive(Default)]
struct State {
    /// A chunk stays here until it has been written.
    chunks: PerLane<VecDeque<Arc<Chunk>>>,
    bytes: PerLane<usize>,
    must_open: bool,
    must_finish: Option<Position>,
    working_since: Option<Instant>,
    failure: Option<String>,
    is_closed: bool,
}

impl State {
    fn has_work(&self) -> bool {
        self.must_open || self.must_finish.is_some() || self.bytes != PerLane::default()
    }
}

impl Output {
    pub fn spawn(
        name: &str,
        subject: &str,
        takes_alerts: bool,
        sink: impl Sink,
    ) -> io::Result<Self> {
        let backlog = Arc::new(Backlog {
            subject: subject.to_owned(),
            losses: Losses::new(subject),
            state: Mutex::new(State { must_open: true, ..State::default() }),
            has_work: Condvar::new(),
            has_progressed: Condvar::new(),
        });
        let served = backlog.clone();
        std::thread::Builder::new()
            .name("event output".into())
            .spawn(move || served.serve(sink))?;
        Ok(Self { name: name.to_owned(), takes_alerts, backlog })
    }

    /// Never waits. A chunk whose lane has no room is lost.
    pub fn send(&self, batch: &Batch) {
        self.order(|state| {
            for chunk in batch.chunks().filter(|it| self.takes_alerts || it.lane != Lane::Alerts) {
                if state.bytes[chunk.lane] >= ROOM[chunk.lane] {
                    self.backlog.losses.add(chunk.lane, chunk.count);
                } else {
                    state.bytes[chunk.lane] += chunk.weight();
                    state.chunks[chunk.lane].push_back(chunk.clone());
                }
            }
        });
    }

    pub fn reopen(&self) {
        self.order(|state| state.must_open = true);
    }

    /// Has the sink told that the run has ended, once it has had the backlog.
    pub fn finish(&self, end: Position) {
        self.order(|state| state.must_finish = Some(end));
    }

    fn order(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.backlog.state.lock());
        self.backlog.has_work.notify_one();
    }

    /// Waits until the output is idle, but no longer than `patience` after `start` or after the
    /// start of its current write. So nobody waits for an output that has hung for a while.
    pub fn wait(&self, start: Instant, patience: Duration) {
        let mut state = self.backlog.state.lock();
        while state.has_work() || state.working_since.is_some() {
            let deadline = state.working_since.unwrap_or(start).min(start) + patience;
            if self.backlog.has_progressed.wait_until(&mut state, deadline).timed_out() {
                return;
            }
        }
    }

    /// Why the last attempt to open or write has failed, if it has.
    pub fn failure(&self) -> Option<String> {
        self.backlog.state.lock().failure.clone()
    }

    pub fn losses(&self) -> PerLane<u64> {
        self.backlog.losses.counts()
    }

    /// Logs what a daemon that ends leaves in the backlog.
    pub fn report_unwritten(&self) {
        let state = self.backlog.state.lock();
        let [alerts, records] =
            Lane::ALL.map(|lane| state.chunks[lane].iter().map(|it| it.count).sum::<u64>());
        if alerts + records > 0 {
            let subject = &self.backlog.subject;
            tracing::error!("up to {alerts} alerts and {records} records did not reach {subject}");
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let Backlog { subject, losses, state, .. } = &*self.backlog;
        let state = state.lock();
        let hangs = state.working_since.is_some_and(|since| since.elapsed() >= PATIENCE);
        let problem = match &state.failure {
            Some(cause) => Some(self.backlog.describe(cause)),
            None => {
                hangs.then(|| format!("{subject} does not answer, and events wait or are lost"))
            }
        };
        problem.into_iter().chain(losses.problem())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.order(|state| state.is_closed = true);
    }
}

impl Backlog {
    fn serve<S: Sink>(&self, mut sink: S) {
        let mut is_open = true;
        loop {
            let mut state = self.state.lock();
            let is_idle = |state: &mut State| !state.has_work() && !state.is_closed;
            if is_open {
                self.has_work.wait_while(&mut state, is_idle);
            } else {
                self.has_work.wait_while_for(&mut state, is_idle, RETRY);
            }
            if state.is_closed {
                return;
            }
            let batch =
                Batch::from_fn(|lane| chunk::first_of(state.chunks[lane].iter(), WRITE_BYTES));
            let must_open = std::mem::take(&mut state.must_open) || (!is_open && batch.is_empty());
            let end = state.must_finish.take_if(|_| batch.is_empty());
            state.working_since = Some(Instant::now());
            drop(state);

            if must_open {
                is_open = self.note(sink.open());
            }
            if !batch.is_empty() {
                is_open = self.note(sink.write(&batch, self)) || (is_open && !S::PROBES);
            }
            if let Some(end) = end {
                sink.finish(end);
            }

            let mut state = self.state.lock();
            for chunk in batch.chunks() {
                state.chunks[chunk.lane].pop_front();
                state.bytes[chunk.lane] -= chunk.weight();
            }
            state.working_since = None;
            self.has_progressed.notify_all();
        }
    }

    /// Shows and logs a failure, or that it is over. Returns whether the outcome is a success.
    fn note(&self, outcome: io::Result<()>) -> bool {
        let failure = outcome.err().map(|cause| cause.to_string());
        let before = std::mem::replace(&mut self.state.lock().failure, failure.clone());
        match &failure {
            _ if failure == before => {}
            Some(cause) => tracing::error!("{}", self.describe(cause)),
            None => tracing::info!("events reach {} again", self.subject),
        }
        failure.is_none()
    }

    /// Waits before a sink tries again. Returns false if the output has been dropped.
    fn pause(&self) -> bool {
        std::thread::sleep(RETRY);
        !self.state.lock().is_closed
    }

    fn describe(&self, cause: &str) -> String {
        format!("records and alerts cannot be written to {}: {cause}", self.subject)
    }
}

/// Says which file an error is about.
pub fn about(path: &std::path::Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
