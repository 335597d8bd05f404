//! The one path by which events leave: from the workers, who never wait, through a queue to the EVE
//! file and to the API's streams.

mod eve;
mod file;
mod recent;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sanitizer_files::Stopwatch;
use sanitizer_ids::Event;
use tokio::sync::watch;

use crate::sets::AlertBans;
pub use eve::EveFile;
use file::LogFile;
use recent::Recent;
pub use record::Record;

/// How much may wait for the writer. Further events are lost.
const QUEUE_BYTES: usize = 16 << 20;
/// The events that share one write.
const BATCH_LENGTH: usize = 256;
/// Waking the writer costs more than an event does, so after a write it lets others gather.
const GATHERING: Duration = Duration::from_millis(10);
/// A write that takes longer is a problem.
const PATIENCE: Duration = Duration::from_secs(3);

/// Clones share one queue.
#[derive(Clone)]
pub struct Events {
    queue: Sender<Job>,
    ledger: Arc<Ledger>,
}

#[allow(clippy::large_enum_variant, reason = "nearly every job is a write")]
enum Job {
    Write(Record),
    /// Open the EVE file again.
    Reopen,
}

/// The alerts that were raised, and those of them that were lost.
pub struct Counts {
    pub total: u64,
    pub by_severity: BTreeMap<u32, u64>,
    pub lost_queue_full: u64,
    pub lost_write_failed: u64,
}

/// What the workers and the writer's thread note down, for each other and for readers.
struct Ledger {
    by_severity: [AtomicU64; 256],
    lost_queue_full: AtomicU64,
    lost_write_failed: AtomicU64,
    queued_bytes: AtomicUsize,
    bans: OnceLock<AlertBans>,
    recent: watch::Sender<Recent>,
    problem: watch::Sender<Option<String>>,
    file_work: Stopwatch,
}

impl Events {
    /// Opens the EVE file, if there is one, and starts the writer's thread.
    pub fn start(eve: Option<&Path>) -> Result<Self> {
        let (queue, arrivals) = mpsc::channel();
        let ledger = Arc::new(Ledger {
            by_severity: [const { AtomicU64::new(0) }; 256],
            lost_queue_full: AtomicU64::new(0),
            lost_write_failed: AtomicU64::new(0),
            queued_bytes: AtomicUsize::new(0),
            bans: OnceLock::new(),
            recent: watch::Sender::default(),
            problem: watch::Sender::default(),
            file_work: Stopwatch::default(),
        });
        let (writer, mut file) = (ledger.clone(), eve.map(LogFile::closed));
        let (opened, outcome) = mpsc::channel();
        std::thread::Builder::new().name("events".into()).spawn(move || {
            _ = opened.send(writer.file_work.time(|| file.as_mut().map_or(Ok(()), LogFile::open)));
            writer.write_all(&arrivals, file);
        })?;
        // A disk that hangs, or a pipe with no reader, must not keep the filter from starting.
        if let (Ok(outcome), Some(path)) = (outcome.recv_timeout(PATIENCE), eve) {
            outcome.with_context(|| format!("cannot open --eve {}", path.display()))?;
        }
        Ok(Self { queue, ledger })
    }

    /// Has each later alert ban its source, where a policy says so.
    pub fn ban_with(&self, bans: AlertBans) {
        _ = self.ledger.bans.set(bans);
    }

    /// Never waits: with the queue full, the alert is only counted.
    pub fn publish(&self, event: &Event) {
        let Some(alert) = event.alert() else { return };
        self.ledger.bans.get().inspect(|bans| bans.consider(event));
        self.enqueue(alert.signature.priority, || Record::of_alert(event, alert));
    }

    fn enqueue(&self, severity: u8, format: impl FnOnce() -> Record) {
        self.ledger.by_severity[usize::from(severity)].fetch_add(1, Relaxed);
        if self.ledger.queued_bytes.load(Relaxed) >= QUEUE_BYTES {
            self.ledger.lost_queue_full.fetch_add(1, Relaxed);
            return;
        }
        let record = format();
        self.ledger.queued_bytes.fetch_add(record.bytes(), Relaxed);
        _ = self.queue.send(Job::Write(record));
    }

    /// Has the EVE file opened again.
    pub fn reopen(&self) {
        _ = self.queue.send(Job::Reopen);
    }

    /// Waits until the events so far are written, but not for a disk that hangs.
    pub fn flush(&self, patience: Duration) {
        let (published, start) = (self.counts().total, Instant::now());
        let settled = || self.ledger.recent.borrow().newest() + self.lost_in_queue();
        while settled() < published {
            if start.elapsed() > patience {
                return tracing::error!(
                    "{} alerts were not written in time",
                    published - settled()
                );
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn counts(&self) -> Counts {
        let counts = (0..).zip(self.ledger.by_severity.iter().map(|count| count.load(Relaxed)));
        let by_severity: BTreeMap<_, _> = counts.filter(|(_, count)| *count > 0).collect();
        Counts {
            total: by_severity.values().sum(),
            by_severity,
            lost_queue_full: self.lost_in_queue(),
            lost_write_failed: self.ledger.lost_write_failed.load(Relaxed),
        }
    }

    /// Why the last write to the EVE file failed or hangs, if it does.
    pub fn problem(&self) -> Option<String> {
        if self.ledger.file_work.running_for() >= PATIENCE {
            return Some("the EVE file does not answer, and alerts wait or are lost".into());
        }
        self.ledger.problem.borrow().clone()
    }

    /// A reader of the `last` events, and with `follow` of all later ones.
    pub fn reader(&self, last: usize, follow: bool) -> Reader {
        let recent = self.ledger.recent.subscribe();
        let (newest, kept) = {
            let recent = recent.borrow();
            (recent.newest(), recent.len())
        };
        Reader {
            events: self.clone(),
            recent,
            read: newest - kept.min(last) as u64,
            end: if follow { u64::MAX } else { newest },
            lost_in_queue: self.lost_in_queue(),
        }
    }

    fn lost_in_queue(&self) -> u64 {
        self.ledger.lost_queue_full.load(Relaxed)
    }
}

impl Ledger {
    /// Runs until every sender has gone.
    fn write_all(&self, arrivals: &Receiver<Job>, mut file: Option<LogFile>) {
        while let Ok(first) = arrivals.recv() {
            let (mut batch, mut must_reopen) = (Vec::new(), false);
            for job in [first].into_iter().chain(arrivals.try_iter()).take(BATCH_LENGTH) {
                match job {
                    Job::Write(record) => batch.push(record),
                    Job::Reopen => must_reopen = true,
                }
            }
            if let Some(file) = &mut file {
                if must_reopen {
                    file.close();
                }
                self.file_work.time(|| self.write(file, &batch));
            }
            self.queued_bytes.fetch_sub(batch.iter().map(Record::bytes).sum(), Relaxed);
            let is_last = batch.len() < BATCH_LENGTH;
            self.recent
                .send_modify(|recent| batch.into_iter().for_each(|record| recent.push(record)));
            if is_last {
                std::thread::sleep(GATHERING);
            }
        }
    }

    fn write(&self, file: &mut LogFile, batch: &[Record]) {
        let lines: String = batch.iter().flat_map(|record| [&record.eve_json, "\n"]).collect();
        let problem = file.append(lines.as_bytes()).err().map(|failed| {
            self.lost_write_failed.fetch_add(failed.lines_lost as u64, Relaxed);
            format!("alerts cannot be written to {}: {}", file.path().display(), failed.cause)
        });
        if self.problem.send_replace(problem.clone()) != problem {
            match problem {
                Some(problem) => tracing::error!("{problem}"),
                None => tracing::info!("alerts are written to {} again", file.path().display()),
            }
        }
    }
}

/// A place among the recent events. Nothing is queued for it: one that lags is told what it missed.
pub struct Reader {
    events: Events,
    recent: watch::Receiver<Recent>,
    /// The sequence numbers of the last event that was read, and of the last that is to be.
    read: u64,
    end: u64,
    lost_in_queue: u64,
}

pub struct Batch {
    pub records: Vec<Arc<Record>>,
    /// How many events the reader has missed since its last batch.
    pub lost: u64,
}

impl Reader {
    /// As much as is there now and fits in a message.
    pub fn take(&mut self) -> Batch {
        let (records, missed) = self.recent.borrow().between(self.read, self.end);
        self.read += missed + records.len() as u64;
        let lost_before = std::mem::replace(&mut self.lost_in_queue, self.events.lost_in_queue());
        Batch { records, lost: missed + self.lost_in_queue - lost_before }
    }

    /// Waits until there is more to take. Returns false if there never will be.
    pub async fn has_more(&mut self) -> bool {
        let read = self.read;
        read < self.end && self.recent.wait_for(|recent| recent.newest() > read).await.is_ok()
    }
}
