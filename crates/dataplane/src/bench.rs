//! A private instance of the kernel program, run on frames from memory.

use std::os::fd::{AsRawFd, OwnedFd};

use libbpf_rs::libbpf_sys::{XDP_PASS, bpf_prog_test_run_opts, bpf_test_run_opts};
use sanitizer_abi::audit;
use sanitizer_abi::steering::{HINT_OFFLOADED, Hint};
use sanitizer_abi::tables::NO_RANK;
use sanitizer_abi::{DropReason, Named, Operator, bench};
use sanitizer_compiler::Tables;
use sanitizer_policy::interpreter::{Arrival, Findings, Outcome};
use sanitizer_policy::{Ruleset, State};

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

impl Bench {
    pub fn load() -> Result<Self, Error> {
        let dataplane = Dataplane::new(true, None)?;
        Ok(Self { control: Memory::of(&dataplane.program.bench_control)?, dataplane })
    }

    /// Sets the size of the flow table, before anything has made one.
    pub fn size_flow_table(&mut self, max_flows: usize) {
        self.dataplane.size_flow_table(max_flows);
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
        self.run_told(arrival, bench::Bench::default(), frame)
    }

    /// Runs a received frame of which the tracker takes no note, in the state given if one is.
    pub fn trace(
        &mut self,
        interface: u32,
        state: Option<State>,
        frame: &[u8],
    ) -> Result<Outcome, Error> {
        let assumed_state = state.map_or(0, |state| 1 + state as u16);
        let told = bench::Bench { assumed_state, leaves_no_trace: 1, ..Default::default() };
        let arrival = Arrival { interface, random: rand::random(), ..Default::default() };
        Ok(self.run_told(arrival, told, frame)?.0)
    }

    fn run_told(
        &mut self,
        arrival: Arrival,
        told: bench::Bench,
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
            random: arrival.random,
            has_socket: arrival.has_socket.into(),
            overhears: arrival.overheard.into(),
            rank: NO_RANK,
            findings: audit::Findings { drop_reason: u32::MAX, ..Default::default() },
            ..told
        };
        let programs = &self.dataplane.program;
        let program =
            programs.sent_on_bench.as_ref().filter(|_| arrival.sent).unwrap_or(&programs.xdp);
        self.control.write(0, &told);
        let output = test_run(program, if is_runnable { frame } else { &cut_tag });
        let (output, passed) = output.doing("run a frame through the kernel program")?;
        let report: bench::Bench = self.control.read(0);

        let ranks = report.findings.ranks.iter().take(report.findings.rules as usize);
        let outcome = Outcome {
            verdict: match DropReason::ALL.get(report.drop_reason as usize) {
                _ if passed || report.hint.flags != 0 => {
                    Ok(if is_runnable { output } else { frame.to_vec() })
                }
                reason => Err(*reason.unwrap_or(&DropReason::InternalError)),
            },
            rule: (report.rank != NO_RANK).then_some(report.rank as usize),
            operators: Operator::all_in(report.operators).collect(),
            state: report.state.checked_sub(1).map(|index| State::ALL[index as usize]),
            audit: Findings {
                drop: DropReason::ALL.get(report.findings.drop_reason as usize).copied(),
                rules: ranks.map(|&rank| rank as usize).collect(),
                operators: Operator::all_in(report.findings.operators).collect(),
            },
            offloaded: report.hint.flags & HINT_OFFLOADED != 0,
        };
        Ok((outcome, (report.hint.flags != 0).then_some(report.hint)))
    }
}

/// The frame as it leaves the program, and whether it is passed.
pub(crate) fn test_run(program: &OwnedFd, frame: &[u8]) -> std::io::Result<(Vec<u8>, bool)> {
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
