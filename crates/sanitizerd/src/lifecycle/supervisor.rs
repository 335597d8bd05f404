//! Tells systemd how the daemon is. Without `NOTIFY_SOCKET`, nothing is sent.

use std::sync::Arc;

use sanitizer_text::printable;
use sd_notify::NotifyState;
use tokio::task::spawn_blocking;

use crate::blocking::blocking;
use crate::daemon::Daemon;
use crate::engine::Engine;

/// The checks in each of the watchdog's periods. With several, one long commit does not use it up.
const CHECKS: u32 = 8;
/// systemd ignores a message of over 4,096 bytes, even one that says the daemon is ready.
const MAX_STATUS_CHARACTERS: usize = 500;

pub async fn ready(daemon: &Arc<Daemon>) {
    if let Some(status) = examine(daemon).await {
        notify_apart(NotifyState::Ready, status).await;
    }
}

pub async fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    let states: Vec<_> = [NotifyState::Reloading].into_iter().chain(now).collect();
    _ = spawn_blocking(move || notify(&states)).await;
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Leaves the cause where `systemctl status` shows it.
pub fn failed(cause: &str) {
    notify(&[NotifyState::Status(&status_line(cause))]);
}

/// Answers the watchdog for as long as the daemon passes its examination.
pub async fn feed_watchdog(daemon: Arc<Daemon>) {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        if let Some(status) = examine(&daemon).await {
            notify_apart(NotifyState::Watchdog, status).await;
        }
        tokio::time::sleep(period / CHECKS).await;
    }
}

/// Takes a turn at the engine, the kernel's state and each shard of the IDS, so it returns only if
/// none of them is stuck. The result is a line for `systemctl status`.
async fn examine(daemon: &Arc<Daemon>) -> Option<String> {
    let read = |engine: &mut Engine| Ok(engine.handle().kernel().interfaces.describe_all());
    let (interfaces, asked) = (daemon.with_engine(read).await.ok()?, daemon.clone());
    let ask = move || {
        asked.packet_io.wait_for_each_shard();
        Ok(asked.problems())
    };
    let problems = blocking(ask).await.ok()?;

    let interfaces = interfaces.iter().map(|interface| match interface.mode {
        None => format!("{} is not filtered: {}", interface.name, interface.note),
        Some(_) => format!("filtering {}", interface.name),
    });
    let revision = format!("revision {}", daemon.state().revision);
    let parts: Vec<_> = [revision].into_iter().chain(interfaces).chain(problems).collect();
    Some(status_line(&parts.join("; ")))
}

fn status_line(text: &str) -> String {
    printable(text).chars().take(MAX_STATUS_CHARACTERS).collect()
}

/// Sending waits while the manager's socket is full, which no thread that serves calls may do.
async fn notify_apart(state: NotifyState<'static>, status: String) {
    _ = spawn_blocking(move || notify(&[state, NotifyState::Status(&status)])).await;
}

fn notify(states: &[NotifyState]) {
    sd_notify::notify(states)
        .unwrap_or_else(|error| tracing::warn!("cannot notify the service manager: {error}"));
}
