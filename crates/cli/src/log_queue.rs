//! Standard error behind a queue, so that a reader who stalls holds up no thread that logs.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sanitizer_files::IoThread;

/// Lines that do not fit into the queue are lost.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// A thread waits for its line to be written unless the log is this far behind. So a write RPC is
/// in the log by the time it is answered, and a kill loses no line.
const PATIENCE: Duration = Duration::from_millis(500);

static WRITER: OnceLock<IoThread<Vec<u8>>> = OnceLock::new();
/// The lines lost since the log last reported a loss.
static LOST_LINES: AtomicU64 = AtomicU64::new(0);

/// Until this is called, [`Output`] writes straight to standard error.
pub fn start() -> io::Result<()> {
    let write = |lines: Vec<Vec<u8>>| {
        _ = io::stderr().write_all(&lines.concat());
        let lost = LOST_LINES.swap(0, Relaxed);
        if lost > 0 {
            tracing::warn!("{lost} lines of the log were lost while it took none");
        }
    };
    _ = WRITER.set(IoThread::spawn("log", MAX_QUEUED_BYTES, write)?);
    Ok(())
}

/// A message for the status, if the log's reader has stalled.
pub fn problem() -> Option<String> {
    (WRITER.get()?.delay() >= PATIENCE).then(|| {
        let mebibytes = MAX_QUEUED_BYTES >> 20;
        format!("the log takes no lines; {mebibytes} MiB of them wait, and further ones are lost")
    })
}

/// The log's writer. Each call of `write` is one line.
pub struct Output;

impl Write for Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match WRITER.get() {
            None => io::stderr().write_all(line)?,
            Some(writer) if writer.send(line.to_vec(), line.len()) => _ = writer.wait(PATIENCE),
            Some(_) => _ = LOST_LINES.fetch_add(1, Relaxed),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
