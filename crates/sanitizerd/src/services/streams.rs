//! Streams. Each response is fed by a task of its own, so a slow reader holds up only that task.

use std::time::Duration;

use sanitizer_api::{ErrorReason, Failure};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{MAX_STREAMS, Reply, Services, reply};
use crate::access::Caller;

const UPLOAD_SILENCE: Duration = Duration::from_secs(30);

pub type Stream<T> = ReceiverStream<Result<T, Status>>;

pub struct Outlet<T> {
    sender: mpsc::Sender<Result<T, Status>>,
    caller: Caller,
}

impl<T> Outlet<T> {
    /// Waits until the reader has room.
    pub async fn send(&self, message: T) -> Result<(), Failure> {
        self.caller.check_lately_unchanged()?;
        self.sender
            .send(Ok(message))
            .await
            .map_err(|_| Failure::new(ErrorReason::Unspecified, "the reader has gone"))
    }
}

impl Services {
    /// Runs `feed` until it ends, the reader leaves or the daemon stops.
    pub(super) fn stream<T, F>(
        &self,
        caller: Caller,
        feed: impl FnOnce(Outlet<T>) -> F,
    ) -> Reply<Stream<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let permit = self.streams.try_take(caller.has_all_rights()).ok_or_else(|| {
            let cause = match caller.has_all_rights() {
                true => format!("{MAX_STREAMS} streams are open, which is the limit"),
                false => format!(
                    "the last quarter of the {MAX_STREAMS} streams is kept for unlimited admins"
                ),
            };
            Failure::new(ErrorReason::LimitExceeded, cause)
        })?;
        let (sender, receiver) = mpsc::channel(1);
        let (feeding, daemon) =
            (feed(Outlet { sender: sender.clone(), caller }), self.daemon.clone());
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = feeding => outcome,
                failure = daemon.stopped() => Err(failure),
                () = sender.closed() => Ok(()),
            };
            // Without this, a stream that was cut short would look whole.
            if let Err(failure) = outcome {
                _ = sender.send(Err(failure.into())).await;
            }
            drop(permit);
        });
        reply(ReceiverStream::new(receiver))
    }
}

/// The `start` of an upload's first message.
pub fn start_of_upload<T>(start: Option<T>) -> Result<T, Failure> {
    start.ok_or_else(|| Failure::invalid("start", "the first message must have it"))
}

/// The next message of an upload, unless its client has stalled.
pub async fn next_of_upload<T>(messages: &mut Streaming<T>) -> Result<Option<T>, Status> {
    let stalled = |_| {
        Failure::new(
            ErrorReason::LimitExceeded,
            format!("the upload was silent for {UPLOAD_SILENCE:?}"),
        )
    };
    tokio::time::timeout(UPLOAD_SILENCE, messages.message()).await.map_err(stalled)?
}
