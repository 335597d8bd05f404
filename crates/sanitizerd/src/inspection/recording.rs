//! The pcapng file that takes copies of offloaded packets.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use crate::capture::{Format, Record, Writer};
use crate::locked;

/// The most that a block adds to its frame.
const BLOCK_BYTES: u64 = 36;

pub struct Recording {
    pub path: PathBuf,
    /// With the bytes that it may still take. Gone after a failure.
    writer: Mutex<Option<(Writer, u64)>>,
}

impl Recording {
    /// Starts a file that no earlier one has the name of.
    pub fn start(state_directory: &Path, interface: &str, max_bytes: u64) -> Result<Self> {
        let directory = std::path::absolute(state_directory.join("captures"))?;
        std::fs::create_dir_all(&directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let path = directory.join(format!("{interface}-{}.pcapng", time.replace(['-', ':'], "")));
        let mut writer = Writer::create(&path)?;
        writer.declare(Format::ETHERNET)?;
        writer.flush()?;
        let room = max_bytes.saturating_sub(path.metadata()?.len());
        Ok(Self { path, writer: Mutex::new(Some((writer, room))) })
    }

    /// Returns whether the frame was taken.
    pub fn add(&self, time: Duration, frame: &[u8]) -> bool {
        self.with_writer(|writer, room| {
            let Some(left) = room.checked_sub(frame.len() as u64 + BLOCK_BYTES) else {
                return Ok(false);
            };
            *room = left;
            let record = Record {
                format: Format::ETHERNET,
                time,
                length: frame.len(),
                bytes: frame.to_vec(),
            };
            writer.write(&record).map(|()| true)
        })
    }

    pub fn flush(&self) {
        self.with_writer(|writer, _| writer.flush().map(|()| true));
    }

    fn with_writer(&self, work: impl FnOnce(&mut Writer, &mut u64) -> Result<bool>) -> bool {
        let mut state = locked(&self.writer);
        let Some((writer, room)) = &mut *state else { return false };
        work(writer, room).unwrap_or_else(|error| {
            tracing::error!("{error:#}; start offloading again for a new file");
            *state = None;
            false
        })
    }
}
