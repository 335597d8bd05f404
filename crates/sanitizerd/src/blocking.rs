//! Keeps slow work off the threads that serve connections.

use sanitizer_api::{ErrorReason, Failure};

/// Runs `work` on the runtime's blocking pool, to its end even if the caller has gone.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| {
        Failure::new(ErrorReason::Unspecified, format!("the daemon has a bug: {error}"))
    })?
}
