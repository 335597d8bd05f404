//! Takes alerts from the workers, who never wait, to the EVE file and to the API's streams.

mod eve;
mod file;
mod recent;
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
use prost::Message;
use sanitizer_api::v1;
use sanitizer_files::Stopwatch;
use sanitizer_ids::Alert;
use tokio::sync::watch;

pub use eve::EveFile;
use file::LogFile;
use recent::Recent;

use crate::sets::AlertBans;

/// How much may wait for the writer. Further alerts are lost.
const QUEUE_BYTES: usize = 16 << 20;
/// Alerts that share one write.
const BATCH_LENGTH: usize = 256;
/// Waking the writer costs more than an alert does, so after a write it lets others gather.
const GATHERING: Duration = Duration::from_millis(10);
/// A write that takes longer is a problem.
const PATIENCE: Duration = Duration::from_secs(3);

/// Clones share one queue.
#[derive(Clone)]
pub struct Alerts {
    /// `None` asks for the file to be opened again.
    queue: Sender<Option<v1::Alert>>,
    shared: Arc<Shared>,
}

struct Shared {
    by_severity: [AtomicU64; 256],
    lost_queue_full: AtomicU64,
    lost_write_failed: AtomicU64,
    queued_bytes: AtomicUsize,
    bans: OnceLock<AlertBans>,
    recent: watch::Sender<Recent>,
    problem: watch::Sender<Option<String>>,
    file_work: Stopwatch,
}

impl Alerts {
    /// Opens the EVE file, if there is one, and starts the writer's thread.
    pub fn start(eve: Option<&Path>) -> Result<Self> {
        let (queue, arrivals) = mpsc::channel();
        let shared = Arc::new(Shared {
            by_severity: [const { AtomicU64::new(0) }; 256],
            lost_queue_full: AtomicU64::new(0),
            lost_write_failed: AtomicU64::new(0),
            queued_bytes: AtomicUsize::new(0),
            bans: OnceLock::new(),
            recent: watch::Sender::default(),
            problem: watch::Sender::default(),
            file_work: Stopwatch::default(),
        });
        let (writer, mut file) = (shared.clone(), eve.map(LogFile::closed));
        let (opened, outcome) = mpsc::channel();
        std::thread::Builder::new().name("alerts".into()).spawn(move || {
            _ = opened.send(writer.file_work.time(|| file.as_mut().map_or(Ok(()), LogFile::open)));
            writer.write_all(&arrivals, file);
        })?;
        // A disk that hangs, or a pipe with no reader, must not keep the filter from starting.
        if let (Ok(outcome), Some(path)) = (outcome.recv_timeout(PATIENCE), eve) {
            outcome.with_context(|| format!("cannot open --eve {}", path.display()))?;
        }
        Ok(Self { queue, shared })
    }

    /// Has each later alert ban its source, where a policy says so.
    pub fn ban_with(&self, bans: AlertBans) {
        _ = self.shared.bans.set(bans);
    }

    /// Never waits: with the queue full, the alert is only counted.
    pub fn publish(&self, alert: &Alert) {
        self.shared.bans.get().inspect(|bans| bans.consider(alert));
        self.enqueue(alert.signature.priority, || eve::to_api(alert));
    }

    fn enqueue(&self, severity: u8, format: impl FnOnce() -> v1::Alert) {
        self.shared.by_severity[usize::from(severity)].fetch_add(1, Relaxed);
        if self.shared.queued_bytes.load(Relaxed) >= QUEUE_BYTES {
            self.shared.lost_queue_full.fetch_add(1, Relaxed);
            return;
        }
        let alert = format();
        self.shared.queued_bytes.fetch_add(alert.encoded_len(), Relaxed);
        _ = self.queue.send(Some(alert));
    }

    /// Has the EVE file opened again.
    pub fn reopen(&self) {
        _ = self.queue.send(None);
    }

    /// Waits until the alerts so far are written, but not for a disk that hangs.
    pub fn flush(&self, patience: Duration) {
        let (published, start) = (self.counts().total, Instant::now());
        let settled = || self.shared.recent.borrow().newest() + self.lost_in_queue();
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

    pub fn counts(&self) -> v1::AlertCounts {
        let counts = (0..).zip(self.shared.by_severity.iter().map(|count| count.load(Relaxed)));
        let by_severity: BTreeMap<_, _> = counts.filter(|(_, count)| *count > 0).collect();
        v1::AlertCounts {
            total: by_severity.values().sum(),
            by_severity,
            lost_queue_full: self.lost_in_queue(),
            lost_write_failed: self.shared.lost_write_failed.load(Relaxed),
        }
    }

    /// Why the last write to the EVE file failed or hangs, if it does.
    pub fn problem(&self) -> Option<String> {
        if self.shared.file_work.running_for() >= PATIENCE {
            return Some("the EVE file does not answer, and alerts wait or are lost".into());
        }
        self.shared.problem.borrow().clone()
    }

    /// A reader of the `last` alerts, and with `follow` of all later ones.
    pub fn reader(&self, last: usize, follow: bool) -> Reader {
        let recent = self.shared.recent.subscribe();
        let (newest, kept) = {
            let recent = recent.borrow();
            (recent.newest(), recent.len())
        };
        Reader {
            alerts: self.clone(),
            recent,
            read: newest - kept.min(last) as u64,
            end: if follow { u64::MAX } else { newest },
            lost_in_queue: self.lost_in_queue(),
        }
    }

    fn lost_in_queue(&self) -> u64 {
        self.shared.lost_queue_full.load(Relaxed)
    }
}

impl Shared {
    /// Runs until every sender has gone.
    fn write_all(&self, arrivals: &Receiver<Option<v1::Alert>>, mut file: Option<LogFile>) {
        while let Ok(first) = arrivals.recv() {
            let arrived: Vec<_> =
                [first].into_iter().chain(arrivals.try_iter()).take(BATCH_LENGTH).collect();
            let must_reopen = arrived.iter().any(Option::is_none);
            let batch: Vec<_> = arrived.into_iter().flatten().collect();
            if let Some(file) = &mut file {
                if must_reopen {
                    file.close();
                }
                self.file_work.time(|| self.write(file, &batch));
            }
            self.queued_bytes.fetch_sub(batch.iter().map(Message::encoded_len).sum(), Relaxed);
            let is_last = batch.len() < BATCH_LENGTH;
            self.recent
                .send_modify(|recent| batch.into_iter().for_each(|alert| recent.push(alert)));
            if is_last {
                std::thread::sleep(GATHERING);
            }
        }
    }

    fn write(&self, file: &mut LogFile, batch: &[v1::Alert]) {
        let lines: String = batch.iter().flat_map(|alert| [&alert.eve_json, "\n"]).collect();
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

/// A place among the recent alerts. Nothing is queued for it: one that lags is told what it missed.
pub struct Reader {
    alerts: Alerts,
    recent: watch::Receiver<Recent>,
    /// The sequence numbers of the last alert that was read, and of the last that is to be.
    read: u64,
    end: u64,
    lost_in_queue: u64,
}

impl Reader {
    /// As much as is there now and fits in a message.
    pub fn take(&mut self) -> v1::WatchAlertsResponse {
        let (alerts, missed) = self.recent.borrow().between(self.read, self.end);
        self.read += missed + alerts.len() as u64;
        let lost_before = std::mem::replace(&mut self.lost_in_queue, self.alerts.lost_in_queue());
        v1::WatchAlertsResponse {
            alerts: alerts.into_iter().map(Arc::unwrap_or_clone).collect(),
            alerts_lost: missed + self.lost_in_queue - lost_before,
        }
    }

    /// Waits until there is more to take. Returns false if there never will be.
    pub async fn has_more(&mut self) -> bool {
        let read = self.read;
        read < self.end && self.recent.wait_for(|recent| recent.newest() > read).await.is_ok()
    }
}
