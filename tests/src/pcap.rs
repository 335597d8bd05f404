//! Writes pcap files.

use std::io::{self, Write};
use std::time::Duration;

/// Microseconds, version 2.4, frames of up to 256 KiB, Ethernet.
const HEADER: [u32; 6] = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, 262_144, 1];
const START: Duration = Duration::from_secs(1_700_000_000);

/// Writes frames at a steady rate.
pub struct Writer<W> {
    file: W,
    packets_per_second: u32,
    count: u64,
    paused: Duration,
}

impl<W: Write> Writer<W> {
    pub fn new(mut file: W, packets_per_second: u32) -> io::Result<Self> {
        file.write_all(HEADER.map(u32::to_le_bytes).as_flattened())?;
        Ok(Self { file, packets_per_second, count: 0, paused: Duration::ZERO })
    }

    pub fn add(&mut self, frame: &[u8]) -> io::Result<()> {
        let time = START + self.paused + Duration::from_secs(self.count) / self.packets_per_second;
        let length = frame.len() as u32;
        let record = [time.as_secs() as u32, time.subsec_micros(), length, length];
        self.count += 1;
        self.file.write_all(record.map(u32::to_le_bytes).as_flattened())?;
        self.file.write_all(frame)
    }

    pub fn pause(&mut self, time: Duration) {
        self.paused += time;
    }

    pub fn into_inner(self) -> W {
        self.file
    }
}
