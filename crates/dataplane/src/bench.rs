//! A private instance of the kernel program, run on frames from memory.

use std::os::fd::AsRawFd;

use libbpf_rs::libbpf_sys::{XDP_PASS, bpf_prog_test_run_opts, bpf_test_run_opts};
use libbpf_rs::{MapCore, MapFlags};
use sanitizer_abi::tables::NO_RANK;
use sanitizer_abi::{DropReason, Named, Operator, Shared, bench};
use sanitizer_compiler::Tables;
use sanitizer_policy::Ruleset;
use sanitizer_policy::interpreter::Outcome;

use crate::Dataplane;
use crate::error::{Doing, Error, checked};

/// The longest frame that a test run takes.
pub const MAX_BENCH_FRAME: usize = 73_152;

const ETHERNET_HEADER_BYTES: usize = 14;

/// Runs frames through the real kernel program without touching an interface.
pub struct Bench(Dataplane);

impl Bench {
    pub fn load() -> Result<Self, Error> {
        Dataplane::new(true, None).map(Self)
    }

    /// Puts a ruleset's tables in force.
    pub fn enforce(&mut self, ruleset: &Ruleset, tables: Tables) -> Result<(), Error> {
        let generation = self.0.prepare(ruleset, tables)?;
        self.0.commit(generation)
    }

    /// The instance, for its counters.
    pub fn dataplane(&self) -> &Dataplane {
        &self.0
    }

    /// Runs one frame, as if it had come by the interface with the index `interface`.
    pub fn run(&mut self, interface: u32, frame: &[u8]) -> Result<Outcome, Error> {
        if frame.len() > MAX_BENCH_FRAME {
            return Err(Error::FrameTooLong(frame.len()));
        }
        // The kernel runs nothing so short. A VLAN type with no tag is dropped for the same reason.
        let cut_tag = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x81, 0];
        let frame = if frame.len() < ETHERNET_HEADER_BYTES { &cut_tag } else { frame };

        let (control, key) = (&self.0.program.bench_control, 0u32.to_ne_bytes());
        let told = bench::Bench { interface, ..Default::default() };
        control.update(&key, &told.to_bytes(), MapFlags::ANY).doing("set up a test run")?;
        let passed = self.test_run(frame).doing("run a frame through the kernel program")?;
        let report = control.lookup(&key, MapFlags::ANY).doing("read a test run's result")?;
        let report = report.map_or(told, |bytes| bench::Bench::read(&bytes));

        let reason =
            DropReason::ALL.get(report.drop_reason as usize).unwrap_or(&DropReason::InternalError);
        let acted = Operator::ALL.iter().filter(|operator| report.operators & operator.bit() != 0);
        Ok(Outcome {
            verdict: passed.ok_or(*reason),
            rule: (report.rank != NO_RANK).then_some(report.rank as usize),
            operators: acted.copied().collect(),
        })
    }

    /// The frame as it leaves the program, if it passes.
    fn test_run(&self, frame: &[u8]) -> std::io::Result<Option<Vec<u8>>> {
        let mut output = vec![0; frame.len()];
        let mut options = bpf_test_run_opts {
            sz: size_of::<bpf_test_run_opts>() as _,
            data_in: frame.as_ptr().cast(),
            data_size_in: frame.len() as u32,
            data_out: output.as_mut_ptr().cast(),
            data_size_out: output.len() as u32,
            ..Default::default()
        };
        // SAFETY: both buffers outlive the call, and are as long as the options say.
        checked(unsafe { bpf_prog_test_run_opts(self.0.program().as_raw_fd(), &mut options) })?;
        output.truncate(options.data_size_out as usize);
        Ok((options.retval == XDP_PASS).then_some(output))
    }
}
