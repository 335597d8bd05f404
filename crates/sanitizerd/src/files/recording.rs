//! The pcapng file that takes copies of offloaded packets. Workers never wait for its disk.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use sanitizer_files::IoThread;
use sanitizer_pcapng::{Format, Record};

use super::CaptureWriter;

/// The most that a block adds to its frame.
const BLOCK_BYTES: u64 = 36;
/// Further frames are not copied.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// A disk that is this far behind counts as hung.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Recording {
    pub path: PathBuf,
    thread: IoThread<Job>,
    progress: Arc<Progress>,
}

enum Job {
    Create { max_bytes: u64 },
    Write(Record),
}

#[derive(Default)]
struct Progress {
    /// The bytes that the file may still take.
    room: AtomicU64,
    /// After a failure, nothing more is written.
    failure: OnceLock<String>,
}

/// The file, which only the recording's thread touches.
struct Output {
    path: PathBuf,
    writer: Option<CaptureWriter>,
    progress: Arc<Progress>,
}

impl Recording {
    /// Starts a file that no earlier one has the name of.
    pub fn start(state_directory: &Path, interface: &str, max_bytes: u64) -> Result<Self> {
        let directory = std::path::absolute(state_directory.join("captures"))?;
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let path = directory.join(format!("{interface}-{}.pcapng", time.replace(['-', ':'], "")));
        let progress = Arc::<Progress>::default();
        let mut output = Output { path: path.clone(), writer: None, progress: progress.clone() };
        let thread = IoThread::spawn("recording", MAX_QUEUED_BYTES, move |jobs| output.take(jobs))?;
        thread.send(Job::Create { max_bytes }, 0);
        ensure!(thread.wait(PATIENCE), "the disk under {} does not answer", directory.display());
        if let Some(failure) = progress.failure.get() {
            bail!("{failure}");
        }
        Ok(Self { path, thread, progress })
    }

    /// Returns whether the frame was taken.
    pub fn add(&self, time: Duration, frame: &[u8]) -> bool {
        let (Progress { room, failure }, bytes) =
            (&*self.progress, frame.len() as u64 + BLOCK_BYTES);
        if failure.get().is_some()
            || room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes)).is_err()
        {
            return false;
        }
        let record =
            Record { format: Format::ETHERNET, time, length: frame.len(), bytes: frame.to_vec() };
        let is_taken = self.thread.send(Job::Write(record), size_of::<Job>() + frame.len());
        if !is_taken {
            room.fetch_add(bytes, Relaxed);
        }
        is_taken
    }

    /// Waits until the frames so far are in the file, but not for a disk that hangs.
    pub fn flush(&self) {
        if !self.thread.wait(PATIENCE) {
            tracing::warn!("{} lacks packets until its disk answers", self.path.display());
        }
    }

    pub fn problem(&self) -> Option<String> {
        if let Some(failure) = self.progress.failure.get() {
            return Some(format!("{failure}; start offloading again for a new file"));
        }
        let is_hung = self.thread.delay() >= PATIENCE;
        is_hung.then(|| format!("the disk under {} does not answer", self.path.display()))
    }
}

impl Output {
    fn take(&mut self, jobs: Vec<Job>) {
        if let Err(error) = self.write(jobs) {
            tracing::error!("{error:#}");
            _ = self.progress.failure.set(format!("{error:#}"));
            self.writer = None;
        }
    }

    fn write(&mut self, jobs: Vec<Job>) -> Result<()> {
        for job in jobs {
            match (job, &mut self.writer) {
                (Job::Create { max_bytes }, _) => self.create(max_bytes)?,
                (Job::Write(record), Some(writer)) => writer.write(&record)?,
                (Job::Write(_), None) => {}
            }
        }
        self.writer.as_mut().map_or(Ok(()), CaptureWriter::flush)
    }

    fn create(&mut self, max_bytes: u64) -> Result<()> {
        let directory = self.path.parent().unwrap_or(&self.path);
        std::fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        let writer = self.writer.insert(CaptureWriter::create(&self.path)?);
        writer.declare(Format::ETHERNET)?;
        writer.flush()?;
        self.progress.room.store(max_bytes.saturating_sub(self.path.metadata()?.len()), Relaxed);
        Ok(())
    }
}
