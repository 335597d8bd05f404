//! An interface's offload settings, and its file.

use std::path::Path;
use std::sync::Arc;

use sanitizer_api::Failure;
use sanitizer_api::v1::{Consumer, ErrorReason, OffloadSettings};

use super::recording::Recording;

pub const DEFAULT_RING_SIZE: u32 = 4096;
const RING_SIZES: std::ops::RangeInclusive<u32> = 64..=32_768;
const DEFAULT_MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct Offload {
    pub settings: OffloadSettings,
    pub recording: Option<Arc<Recording>>,
}

impl Offload {
    pub fn check(
        settings: &OffloadSettings,
        state_directory: Option<&Path>,
    ) -> Result<(), Failure> {
        let size = settings.ring_size;
        if size != 0 && !(RING_SIZES.contains(&size) && size.is_power_of_two()) {
            return Err(Failure::invalid(
                "ring_size",
                "it must be a power of two from 64 to 32,768",
            ));
        }
        match settings.consumer() {
            Consumer::Unspecified => {
                Err(Failure::invalid("consumer", "one that this daemon knows is required"))
            }
            Consumer::File if state_directory.is_none() => Err(Failure::invalid(
                "consumer",
                "this daemon has no directory for the file; start it with --state-dir",
            )),
            _ => Ok(()),
        }
    }

    /// Starts the file, if the settings ask for one.
    pub fn new(
        interface: &str,
        settings: OffloadSettings,
        state_directory: Option<&Path>,
    ) -> Result<Self, Failure> {
        let max_bytes = Some(settings.max_file_bytes).filter(|bytes| *bytes > 0);
        let start = |directory| {
            Recording::start(directory, interface, max_bytes.unwrap_or(DEFAULT_MAX_FILE_BYTES))
        };
        let recording =
            state_directory.filter(|_| settings.consumer() == Consumer::File).map(start);
        let recording = recording
            .transpose()
            .map_err(|error| Failure::new(ErrorReason::StoreFailed, format!("{error:#}")))?;
        Ok(Self { settings, recording: recording.map(Arc::new) })
    }

    pub fn ring_size(&self) -> u32 {
        Some(self.settings.ring_size).filter(|size| *size > 0).unwrap_or(DEFAULT_RING_SIZE)
    }
}
