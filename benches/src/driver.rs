//! Times XDP programs on varied frames, beside an empty program and a baseline.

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

pub struct Driver {
    object: Object,
    rounds: usize,
    packets_per_round: u32,
}

impl Driver {
    fn open(object: &[u8], packets_per_round: u32) -> Result<Self> {
        Ok(Self {
            object: ObjectBuilder::default().open_memory(object)?.load()?,
            rounds: ROUNDS,
            packets_per_round,
        })
    }

    /// For long payloads, with an automaton as the baseline.
    pub fn for_payloads(packets_per_round: u32) -> Result<Self> {
        Self::open(include_bytes!(concat!(env!("OUT_DIR"), "/payloads.bpf.o")), packets_per_round)
    }

    /// For headers, with the linear scan as the baseline.
    pub fn load() -> Result<Self> {
        let object = include_bytes!(concat!(env!("OUT_DIR"), "/baseline.bpf.o"));
        let driver = Self::open(object, PACKETS_PER_ROUND)?;
        // Every rule fails at its first comparison: the cheapest full scan, so the hardest to beat.
        for index in 0..64 {
            let host = 0xc612_0000 + index;
            let rule = [host, host, 0, u32::MAX, 0, 0xffff, 0, 0xffff, 0];
            driver.put("rules", index, rule.map(u32::to_ne_bytes).as_flattened())?;
        }
        Ok(driver)
    }

    /// The same in a few long rounds, for what adapts to a sustained load.
    pub fn sustained() -> Result<Self> {
        Ok(Self { rounds: 7, packets_per_round: 20_000_000, ..Self::load()? })
    }

    /// Races the subjects on these frames.
    pub fn measure<const N: usize>(
        &self,
        subjects: [BorrowedFd; N],
        frames: &[Vec<u8>],
    ) -> Result<(f64, [f64; N])> {
        self.race(subjects, &vec![0; self.put_frames(frames)?])
    }

    /// Has a program see each frame, in order.
    pub fn feed(&self, program: BorrowedFd, frames: &[Vec<u8>]) -> Result<()> {
        frames.chunks(FRAMES).try_for_each(|some| {
            let frame = vec![0; self.put_frames(some)?];
            // The driver goes on from where it last stopped, so one of two rounds is whole.
            self.drive(program, &frame, 2 * FRAMES as u32).map(drop)
        })
    }

    /// Returns the length that the frames are padded to.
    fn put_frames(&self, frames: &[Vec<u8>]) -> Result<usize> {
        let longest = frames.iter().map(Vec::len).max().context("no frames")?;
        ensure!(longest <= LONG_FRAME, "a frame of {longest} bytes is too long for the driver");
        for (index, frame) in (0..FRAMES as u32).zip(frames.iter().cycle()) {
            let mut padded = frame.clone();
            padded.resize(LONG_FRAME, 0);
            self.put("frames", index, &padded[..SHORT_FRAME])?;
            self.put("tails", index, &padded[SHORT_FRAME..])?;
        }

        Ok(if longest <= SHORT_FRAME { SHORT_FRAME } else { LONG_FRAME })
    }

    /// Nanoseconds a packet above the empty program, for the baseline and for each subject: the
    /// best of several rounds in which the programs take turns. The driver varies `frame`.
    pub fn race<const N: usize>(
        &self,
        subjects: [BorrowedFd; N],
        frame: &[u8],
    ) -> Result<(f64, [f64; N])> {
        let (empty, baseline) = (self.program("empty")?, self.program("baseline")?);
        let programs = [&[empty.as_fd(), baseline.as_fd()][..], &subjects].concat();
        let mut best = vec![f64::INFINITY; programs.len()];
        for _ in 0..self.rounds {
            for (best, &program) in best.iter_mut().zip(&programs) {
                *best = best.min(self.drive(program, frame, self.packets_per_round)?.1);
            }
        }
        Ok((best[1] - best[0], std::array::from_fn(|index| best[2 + index] - best[0])))
    }

    /// The program's verdict.
    pub fn run_once(&self, program: BorrowedFd, frame: &[u8]) -> Result<u32> {
        Ok(self.drive(program, frame, 1)?.0)
    }

    /// The last verdict, and the nanoseconds a packet.
    fn drive(&self, program: BorrowedFd, frame: &[u8], repeat: u32) -> Result<(u32, f64)> {
        self.put("subject", 0, &program.as_raw_fd().to_ne_bytes())?;
        let driver = self.program("driver")?;
        let input = ProgramInput { data_in: Some(frame), repeat, ..Default::default() };
        let output = driver.test_run(input)?;
        ensure!(output.return_value != XDP_ABORTED, "the driver did not reach its subject");
        Ok((output.return_value, output.duration.as_nanos() as f64))
    }

    pub fn program(&self, name: &str) -> Result<ProgramMut<'_>> {
        let found = self.object.progs_mut().find(|program| program.name() == name);
        found.with_context(|| format!("no program {name}"))
    }

    pub fn put(&self, map: &str, index: u32, value: &[u8]) -> Result<()> {
        self.put_under(map, &index.to_ne_bytes(), value)
    }

    pub fn put_under(&self, map: &str, key: &[u8], value: &[u8]) -> Result<()> {
        let found = self
            .object
            .maps()
            .find(|known| known.name() == map)
            .with_context(|| format!("no map {map}"))?;
        Ok(found.update(key, value, MapFlags::ANY)?)
    }
}
