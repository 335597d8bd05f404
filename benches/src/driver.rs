//! Times XDP programs on varied frames, beside an empty program and the linear scan.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, ensure};
use libbpf_rs::libbpf_sys::XDP_ABORTED;
use libbpf_rs::{MapCore, MapFlags, Object, ObjectBuilder, ProgramInput, ProgramMut};

/// Frames that a run cycles through.
pub const FRAMES: usize = 8192;

/// The frames of a run are padded to one of these lengths.
pub const SHORT_FRAME: usize = 64;
pub const LONG_FRAME: usize = 80;

const ROUNDS: usize = 15;
const PACKETS_PER_ROUND: u32 = 300_000;

pub struct Driver(Object);

impl Driver {
    pub fn load() -> Result<Self> {
        let object = include_bytes!(concat!(env!("OUT_DIR"), "/baseline.bpf.o"));
        let driver = Self(ObjectBuilder::default().open_memory(object)?.load()?);
        // Every rule fails at its first comparison: the cheapest full scan, so the hardest to beat.
        for index in 0..64 {
            let host = 0xc612_0000 + index;
            let rule = [host, host, 0, u32::MAX, 0, 0xffff, 0, 0xffff, 0];
            driver.put("rules", index, rule.map(u32::to_ne_bytes).as_flattened())?;
        }
        Ok(driver)
    }

    /// Nanoseconds a packet above the empty program, for the scan and for each subject: the best
    /// of several rounds in which the programs take turns.
    pub fn measure<const N: usize>(
        &self,
        subjects: [BorrowedFd; N],
        frames: &[Vec<u8>],
    ) -> Result<(f64, [f64; N])> {
        let longest = frames.iter().map(Vec::len).max().context("no frames")?;
        ensure!(longest <= LONG_FRAME, "a frame of {longest} bytes is too long for the driver");
        for (index, frame) in (0..FRAMES as u32).zip(frames.iter().cycle()) {
            let mut padded = frame.clone();
            padded.resize(LONG_FRAME, 0);
            self.put("frames", index, &padded[..SHORT_FRAME])?;
            self.put("tails", index, &padded[SHORT_FRAME..])?;
        }

        let length = if longest <= SHORT_FRAME { SHORT_FRAME } else { LONG_FRAME };
        let (empty, linear) = (self.program("empty")?, self.program("linear")?);
        let programs = [&[empty.as_fd(), linear.as_fd()][..], &subjects].concat();
        let mut best = vec![f64::INFINITY; programs.len()];
        for _ in 0..ROUNDS {
            for (best, &program) in best.iter_mut().zip(&programs) {
                *best = best.min(self.time(program, length)?);
            }
        }
        Ok((best[1] - best[0], std::array::from_fn(|index| best[2 + index] - best[0])))
    }

    fn time(&self, program: BorrowedFd, frame_length: usize) -> Result<f64> {
        self.put("subject", 0, &program.as_raw_fd().to_ne_bytes())?;
        let (driver, frame) = (self.program("driver")?, vec![0; frame_length]);
        let input =
            ProgramInput { data_in: Some(&frame), repeat: PACKETS_PER_ROUND, ..Default::default() };
        let output = driver.test_run(input)?;
        ensure!(output.return_value != XDP_ABORTED, "the driver did not reach its subject");
        Ok(output.duration.as_nanos() as f64)
    }

    fn program(&self, name: &str) -> Result<ProgramMut<'_>> {
        let found = self.0.progs_mut().find(|program| program.name() == name);
        found.with_context(|| format!("no program {name}"))
    }

    fn put(&self, map: &str, index: u32, value: &[u8]) -> Result<()> {
        let found = self
            .0
            .maps()
            .find(|known| known.name() == map)
            .with_context(|| format!("no map {map}"))?;
        Ok(found.update(&index.to_ne_bytes(), value, MapFlags::ANY)?)
    }
}
