//! A private instance of the kernel program, run on frames from memory.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use libbpf_rs::libbpf_sys::{XDP_PASS, bpf_prog_test_run_opts, bpf_test_run_opts};
use sanitizer_abi::steering::{HINT_OFFLOADED, Hint};
use sanitizer_abi::tables::NO_RANK;
use sanitizer_abi::{DropReason, Named, Operator, bench};
use sanitizer_compiler::Tables;
use sanitizer_policy::Ruleset;
use sanitizer_policy::interpreter::Outcome;

use crate::Dataplane;
use crate::error::{Doing, Error, checked};
use crate::mapped::Memory;

/// The longest frame that a test run takes.
pub const MAX_BENCH_FRAME: usize = 73_152;

const ETHERNET_HEADER_BYTES: usize = 14;

/// Runs frames through the real kernel program without touching an interface.
pub struct Bench {
    dataplane: Dataplane,
    control: Memory,
}

/// How a frame is said to have reached the program.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    pub time: Duration,
    /// The interface's index.
    pub interface: u32,
    /// Whether the host has sent it.
    pub sent: bool,
}

impl Bench {
    pub fn load() -> Result<Self, Error> {
        let dataplane = Dataplane::new(true, None)?;
        Ok(Self { control: Memory::of(&dataplane.program.bench_control)?, dataplane })
    }

    /// Puts a ruleset's tables in force.
    pub fn enforce(&mut self, ruleset: &Ruleset, tables: Tables) -> Result<(), Error> {
        let generation = self.dataplane.prepare(ruleset, tables)?;
        self.dataplane.commit(generation)
    }

    /// The instance, for its counters and its steering.
    pub fn dataplane(&self) -> &Dataplane {
        &self.dataplane
    }

    /// Runs one frame, as if it had come by the interface with the index `interface`.
    pub fn run(&mut self, interface: u32, frame: &[u8]) -> Result<Outcome, Error> {
        Ok(self.run_as(Arrival { interface, ..Default::default() }, frame)?.0)
    }

    /// Runs one frame. If it would have gone up, it comes back with its hint.
    pub fn run_as(
        &mut self,
        arrival: Arrival,
        frame: &[u8],
    ) -> Result<(Outcome, Option<Hint>), Error> {
        if frame.len() > MAX_BENCH_FRAME {
            return Err(Error::FrameTooLong(frame.len()));
        }
        // The kernel runs nothing so short. A VLAN type with no tag is dropped for the same reason.
        let cut_tag = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x81, 0];
        let is_runnable = frame.len() >= ETHERNET_HEADER_BYTES;

        let told = bench::Bench {
            time: arrival.time.as_nanos() as u64,
            interface: arrival.interface,
            rank: NO_RANK,
            ..Default::default()
        };
        let programs = &self.dataplane.program;
        let program =
            programs.sent_on_bench.as_ref().filter(|_| arrival.sent).unwrap_or(&programs.xdp);
        self.control.write(0, &told);
        let output = test_run(program, if is_runnable { frame } else { &cut_tag });
        let (output, passed) = output.doing("run a frame through the kernel program")?;
        let report: bench::Bench = self.control.read(0);

        let acted = Operator::ALL.iter().filter(|operator| report.operators & operator.bit() != 0);
        let outcome = Outcome {
            verdict: match DropReason::ALL.get(report.drop_reason as usize) {
                _ if passed || report.hint.flags != 0 => {
                    Ok(if is_runnable { output } else { frame.to_vec() })
                }
                reason => Err(*reason.unwrap_or(&DropReason::InternalError)),
            },
            rule: (report.rank != NO_RANK).then_some(report.rank as usize),
            operators: acted.copied().collect(),
            offloaded: report.hint.flags & HINT_OFFLOADED != 0,
        };
        Ok((outcome, (report.hint.flags != 0).then_some(report.hint)))
    }
}

/// The frame as it leaves the program, and whether it is passed.
fn test_run(program: &OwnedFd, frame: &[u8]) -> std::io::Result<(Vec<u8>, bool)> {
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
    checked(unsafe { bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) })?;
    output.truncate(options.data_size_out as usize);
    Ok((output, options.retval == XDP_PASS))
}
