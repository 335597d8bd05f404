//! Reads `--policy` and `--signatures` again: on SIGHUP, or with `--watch` when their files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sanitizer_policy::Policy;
use sanitizer_signatures::files::{lists_named_in, meant_by};
use tokio::signal::unix::Signal;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Serve, supervisor};
use crate::daemon::Daemon;
use crate::engine::Engine;
use crate::files::apart::{Apart, PATIENCE};
use crate::files::stamp::{Stamp, stamps};
use crate::policy_file::{self, Postponed, Reading, Unfinished};

/// The time between looks at the files. A change counts once two looks agree, so that a file is
/// not read while it is being written.
const LOOK: Duration = Duration::from_millis(500);

/// Notices changes of the files, counted from before the daemon first read them.
pub struct FileWatcher {
    files: Files,
    loaded: Vec<Stamp>,
}

impl FileWatcher {
    /// `None` without `--watch`.
    pub fn new(arguments: &Serve) -> Option<Self> {
        arguments.watch.then(|| {
            let mut files = Files {
                policy: arguments.policy.clone(),
                signatures: arguments.signatures.paths.clone(),
                ..Files::default()
            };
            // Files that do not answer now count as changed once they do.
            let unseen = Self { loaded: Vec::new(), files: files.clone() };
            Apart::begin(|| Self { loaded: files.look(), files }).wait(PATIENCE).unwrap_or(unseen)
        })
    }

    /// Polls, because inotify follows neither a chain of symbolic links, which is how Kubernetes
    /// swaps a ConfigMap, nor a network file system.
    fn run(mut self, changed: &Notify) {
        let mut last = self.loaded.clone();
        loop {
            std::thread::sleep(LOOK);
            let now = self.files.look();
            if now == last && now != self.loaded {
                self.loaded.clone_from(&now);
                changed.notify_one();
            }
            last = now;
        }
    }
}

#[derive(Clone, Default)]
struct Files {
    policy: Option<PathBuf>,
    signatures: Vec<PathBuf>,
    /// The sets' files that the policy named when it had `policy_stamp`.
    sets: Vec<PathBuf>,
    policy_stamp: Vec<Stamp>,
    /// Likewise the indicator lists that the signatures named.
    lists: Vec<PathBuf>,
    signatures_stamp: Vec<Stamp>,
}

impl Files {
    fn look(&mut self) -> Vec<Stamp> {
        let policy_stamp = stamps(self.policy.as_slice());
        if policy_stamp != self.policy_stamp {
            self.sets = self.policy.iter().flat_map(|path| policy_file::set_files(path)).collect();
            self.policy_stamp = policy_stamp;
        }
        let signatures: Vec<_> =
            self.signatures.iter().flat_map(|path| meant_by(path).unwrap_or_default()).collect();
        let signatures_stamp = stamps(&signatures);
        if signatures_stamp != self.signatures_stamp {
            self.lists = lists_named_in(&signatures);
            self.signatures_stamp.clone_from(&signatures_stamp);
        }
        [self.policy_stamp.clone(), stamps(&self.sets), signatures_stamp, stamps(&self.lists)]
            .concat()
    }
}

/// Runs one reload at a time. Whatever asks for another meanwhile is served by the next.
///
/// A policy file that was postponed is tried again once its owner's commit waits no longer, or once
/// its lists have been forced. One that is slow to read is applied when it has been read, unless
/// a later reading has begun.
pub async fn follow_files(
    daemon: Arc<Daemon>,
    policy: Option<PathBuf>,
    mut unfinished: Unfinished,
    mut hangup: Signal,
    watcher: Option<FileWatcher>,
) {
    let changed = Arc::new(Notify::new());
    if let Some(watcher) = watcher {
        let changed = changed.clone();
        std::thread::spawn(move || watcher.run(&changed));
    }
    loop {
        let author = tokio::select! {
            _ = hangup.recv() => Some("SIGHUP"),
            () = changed.notified() => Some("--watch"),
            Some(()) = wait_for_release(&daemon, unfinished.postponed.as_ref()) => None,
            Some(read) = finish(unfinished.reading.as_mut()) => {
                if let Some(path) = &policy {
                    unfinished = apply(&daemon, path, read).await;
                }
                continue;
            }
        };
        supervisor::reloading().await;
        if let Some(path) = &policy {
            let mut reading = policy_file::begin_reading(path);
            unfinished = match timeout(PATIENCE, reading.outcome()).await {
                Ok(read) => apply(&daemon, path, read.flatten()).await,
                Err(_) => {
                    policy_file::report_delay(daemon.engine_handle(), path);
                    Unfinished { postponed: None, reading: Some(reading) }
                }
            };
        }
        match (author, daemon.catalog.listing().inputs.has_paths()) {
            (Some(author), true) => daemon.catalog.reload(author).await,
            (Some(_), false) if policy.is_none() => tracing::warn!(
                "SIGHUP has nothing to reload: neither --policy nor --signatures was given"
            ),
            _ => {}
        }
        supervisor::ready(&daemon).await;
    }
}

async fn finish(reading: Option<&mut Reading>) -> Option<Result<Policy>> {
    Some(reading?.outcome().await.flatten())
}

async fn apply(daemon: &Daemon, path: &Path, read: Result<Policy>) -> Unfinished {
    let path = path.to_owned();
    let apply = move |engine: &mut Engine| {
        let outcome = read.and_then(|policy| policy_file::apply(engine, &path, policy));
        Ok(policy_file::report(engine, outcome))
    };
    Unfinished { postponed: daemon.with_engine(apply).await.unwrap_or_default(), reading: None }
}

async fn wait_for_release(daemon: &Daemon, postponed: Option<&Postponed>) -> Option<()> {
    let (postponed, mut states) = (postponed?, daemon.watch());
    states.wait_for(|state| postponed.is_released(state)).await.map(drop).ok()
}
