//! The one path by which events leave: from the workers, who never wait, through a queue to the
//! outputs, the journal and the API's streams.

mod arguments;
mod chunk;
mod entry;
mod eve;
mod filter;
mod history;
mod journal;
mod losses;
mod outputs;
mod position;
mod queue;
mod reader;
mod routes;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use sanitizer_ids::Event;
use serde::Serialize;
use tokio::sync::watch;

use crate::files::apart::patiently;
use crate::sets::AlertBans;
pub use arguments::Arguments;
pub use entry::Header;
pub use eve::EveFile;
pub use filter::Filter;
use history::History;
use position::Runs;
pub use position::{Missed, PerLane, Position};
use queue::Queue;
pub use reader::{Found, Query, Reader};
pub use routes::Destinations;
use routes::Routes;

/// Waking a thread costs more than an event does, so after each batch others may gather.
const GATHERING: Duration = Duration::from_millis(10);

/// Clones share one queue.
#[derive(Clone)]
pub struct Events(Arc<EventPath>);

struct EventPath {
    bans: OnceLock<AlertBans>,
    queue: Queue,
    routes: Routes,
    history: watch::Sender<History>,
    runs: Arc<Runs>,
}

/// Since the daemon's start. The first four are of alerts alone.
pub struct Counts {
    pub total: u64,
    pub by_severity: BTreeMap<u32, u64>,
    pub lost_queue_full: u64,
    /// Missing from the EVE file only.
    pub lost_write_failed: u64,
    /// All that were published, the lost ones included.
    pub by_type: BTreeMap<&'static str, u64>,
    /// By the name of the output. Those of `queue` have reached none.
    pub lost: Vec<(String, PerLane<u64>)>,
}

impl Events {
    /// Reads the journal, opens the outputs and starts their threads. Without `eve_takes_alerts`,
    /// alerts reach only the journal and the streams.
    pub fn start(destinations: &Destinations, eve_takes_alerts: bool) -> Result<Self> {
        let journal = destinations.state_directory.map(|it| it.join(journal::DIRECTORY));
        let (mut history, runs) = journal.as_deref().map(load).unwrap_or_default();
        let run = runs.name_next(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        history.head = Position { run, ..Position::default() };
        let path = Arc::new(EventPath {
            bans: OnceLock::new(),
            queue: Queue::new(history.head),
            routes: Routes::open(destinations, eve_takes_alerts, journal, run)?,
            history: watch::Sender::new(history),
            runs: Arc::new(runs),
        });
        let served = path.clone();
        std::thread::Builder::new().name("events".into()).spawn(move || served.distribute())?;
        Ok(Self(path))
    }

    /// Has each later alert ban its source, where a policy says so.
    pub fn ban_with(&self, bans: AlertBans) {
        _ = self.0.bans.set(bans);
    }

    /// Never waits: with its lane of the queue full, the event is only counted.
    pub fn publish(&self, event: &Event) {
        let signature = event.alert().map(|alert| alert.signature);
        if let (Some(_), Some(bans)) = (signature, self.0.bans.get()) {
            bans.consider(event);
        }
        let header = Header {
            type_name: event.type_name(),
            time: event.time,
            interface: event.interface,
            protocol: event.protocol,
            ends: Some([event.source, event.destination]),
            sid: signature.map_or(0, |signature| signature.sid),
        };
        self.enqueue(event.type_name(), signature.map(|it| it.priority), &header, event);
    }

    /// The same for a record that does not come from a flow. `line` is its whole EVE object.
    pub fn publish_record(&self, type_name: &'static str, header: Header, line: &impl Serialize) {
        self.enqueue(type_name, None, &Header { type_name, ..header }, line);
    }

    /// The line is formatted before the queue's lock is taken.
    fn enqueue(
        &self,
        name: &'static str,
        severity: Option<u8>,
        header: &Header,
        line: &impl Serialize,
    ) {
        thread_local!(static ENTRY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        ENTRY.with_borrow_mut(|entry| {
            entry::encode(entry, header, line);
            self.0.queue.push(name, severity, entry);
        });
    }

    /// Has the EVE file opened again.
    pub fn reopen(&self) {
        self.0.routes.reopen_file();
    }

    /// Takes no more events, and waits until the others are written, but not for an output that hangs.
    pub fn finish(&self, patience: Duration) {
        let start = Instant::now();
        let end = self.0.queue.close();
        self.await_distribution(patience);
        self.0.routes.finish(end, start, patience);
    }

    fn await_distribution(&self, patience: Duration) {
        let (published, start) = (self.0.queue.head().order(), Instant::now());
        while self.0.history.borrow().head.order() < published && start.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn counts(&self) -> Counts {
        let EventPath { queue, routes, .. } = &*self.0;
        let (in_queue, (by_type, by_severity)) = (queue.losses.counts(), queue.published());
        let of_outputs = routes.all().map(|output| (output.name.clone(), output.losses()));
        Counts {
            total: by_severity.values().sum(),
            by_severity,
            lost_queue_full: in_queue.alerts,
            lost_write_failed: routes.file.as_ref().map_or(0, |file| file.losses().alerts),
            by_type,
            lost: [("queue".to_owned(), in_queue)].into_iter().chain(of_outputs).collect(),
        }
    }

    /// The outputs that fail or hang, and the losses of late.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let of_outputs = self.0.routes.all().flat_map(|output| output.problems());
        self.0.queue.losses.problem().into_iter().chain(of_outputs)
    }

    /// It may go through all events that are kept, which takes some milliseconds.
    pub fn reader(&self, query: Query) -> Reader {
        Reader::new(self.0.history.subscribe(), self.0.runs.clone(), query)
    }
}

/// A disk that hangs must not keep the filter from starting.
fn load(directory: &Path) -> (History, Runs) {
    let own = directory.to_owned();
    patiently("the journal", move || journal::load(&own)).unwrap_or_else(|error| {
        tracing::warn!("earlier events are missing: {error}");
        Default::default()
    })
}

impl EventPath {
    /// The events thread, which does no I/O. It runs until the queue is closed.
    fn distribute(&self) {
        while let Some((batch, head)) = self.queue.take() {
            self.routes.send(&batch);
            self.history.send_modify(|history| {
                batch.chunks().for_each(|chunk| history.push(chunk.clone()));
                history.head = head;
            });
            std::thread::sleep(GATHERING);
        }
    }
}
