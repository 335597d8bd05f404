//! Work on files that may hang, as on a network file system before the network is up.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

/// How long the policy waits for any one kind of file.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Runs on a thread of its own, which is left behind if nobody waits for it.
pub struct Apart<T> {
    outcome: oneshot::Receiver<T>,
    /// Closes when the work ends.
    running: Receiver<()>,
}

impl<T: Send + 'static> Apart<T> {
    pub fn begin(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let ((sender, outcome), (runs, running)) = (oneshot::channel(), mpsc::channel());
        std::thread::spawn(move || {
            _ = sender.send(work());
            drop(runs);
        });
        Self { outcome, running }
    }

    /// Blocks for `patience` at most. `None` if the work is not done by then.
    pub fn wait(&mut self, patience: Duration) -> Option<T> {
        _ = self.running.recv_timeout(patience);
        self.outcome.try_recv().ok()
    }

    /// May be cancelled, and awaited again.
    pub async fn outcome(&mut self) -> Result<T> {
        (&mut self.outcome).await.map_err(|_| anyhow!("the daemon has a bug: reading has failed"))
    }
}

/// Blocks until the work is done, or fails with a message about `what` it reads.
pub fn patiently<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    Apart::begin(work).wait(PATIENCE).ok_or_else(|| anyhow!("{what} does not answer"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_hangs_is_given_up_and_can_be_waited_for_again() {
        let (answer, disk) = mpsc::channel();
        let mut apart = Apart::begin(move || disk.recv().unwrap());
        assert_eq!(apart.wait(Duration::from_millis(1)), None);
        answer.send(7).unwrap();
        assert_eq!(apart.wait(Duration::MAX), Some(7));
    }
}
