//! Reads `--policy` and `--signatures` again: on SIGHUP, or with `--watch` when their files change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sanitizer_signatures::files::meant_by;
use tokio::signal::unix::Signal;
use tokio::sync::Notify;

use crate::arguments::Serve;
use crate::daemon::{Daemon, blocking};
use crate::engine::Engine;
use crate::policy_file::Held;
use crate::stamp::{Stamp, stamps};
use crate::{policy_file, supervisor};

/// The time between looks at the files. A change counts once two looks agree, so that a file is
/// not read while it is being written.
const LOOK: Duration = Duration::from_millis(500);

/// The files as they were before the daemon first read them.
pub struct Watch {
    files: Files,
    loaded: Vec<Stamp>,
}

impl Watch {
    /// `None` without `--watch`.
    pub fn new(arguments: &Serve) -> Option<Self> {
        arguments.watch.then(|| {
            let mut files = Files {
                policy: arguments.policy.clone(),
                signatures: arguments.signatures.paths.clone(),
                ..Files::default()
            };
            Self { loaded: files.look(), files }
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

#[derive(Default)]
struct Files {
    policy: Option<PathBuf>,
    signatures: Vec<PathBuf>,
    /// Those that the policy named when it had `policy_stamp`.
    sets: Vec<PathBuf>,
    policy_stamp: Vec<Stamp>,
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
        [self.policy_stamp.clone(), stamps(&self.sets), stamps(&signatures)].concat()
    }
}

/// Runs one reload at a time. Whatever asks for another meanwhile is served by the next.
///
/// A policy file that was `held` back is tried again once its owner's commit waits no longer, or once
/// its lists have been forced.
pub async fn follow_files(
    daemon: Arc<Daemon>,
    policy: Option<PathBuf>,
    mut held: Option<Held>,
    mut hangup: Signal,
    watch: Option<Watch>,
) {
    let changed = Arc::new(Notify::new());
    if let Some(watch) = watch {
        let changed = changed.clone();
        std::thread::spawn(move || watch.run(&changed));
    }
    loop {
        let author = tokio::select! {
            _ = hangup.recv() => Some("SIGHUP"),
            () = changed.notified() => Some("--watch"),
            Some(()) = wait_for_release(&daemon, held.as_ref()) => None,
        };
        supervisor::reloading().await;
        if let Some(path) = policy.clone() {
            // The file may be slow to read, and the engine must not wait for it.
            let Ok((policy, path)) = blocking(|| Ok((policy_file::read(&path), path))).await else {
                continue;
            };
            let apply = move |engine: &mut Engine| {
                let outcome = policy.and_then(|policy| policy_file::apply(engine, &path, policy));
                Ok(policy_file::report(engine, outcome))
            };
            held = daemon.with_engine(apply).await.unwrap_or_default();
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

async fn wait_for_release(daemon: &Daemon, held: Option<&Held>) -> Option<()> {
    let (held, mut states) = (held?, daemon.watch());
    states.wait_for(|state| held.is_released(state)).await.map(drop).ok()
}
