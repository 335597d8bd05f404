//! A private instance of the kernel program, run on frames from memory.

mod outcome;

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::libbpf_sys::{XDP_PASS, bpf_prog_test_run_opts, bpf_test_run_opts};
use sanitizer_abi::audit;
use sanitizer_abi::limits::MAX_RESIZED_BYTES;
use sanitizer_abi::steering::{
    COPY_OF_MALFORMED, FRAGMENT_TO_JOIN, FRAGMENT_TO_JOIN_STRICTLY, METADATA_OFFLOADED, Metadata,
};
use sanitizer_abi::tables::NO_RANK;
use sanitizer_abi::{DropReason, Named, Operator, test_run};
use sanitizer_compiler::Tables;
use sanitizer_policy::{Ruleset, State};

pub use self::outcome::{Arrival, Findings, Outcome};
use crate::Dataplane;
use crate::error::{Doing, Error, checked};
use crate::mapped::Memory;
use crate::tc_programs::{Loaded, TcProgram};

/// The longest frame that a test run takes.
pub const MAX_TEST_FRAME: usize = 73_152;

const ETHERNET_HEADER_BYTES: usize = 14;
/// Where a frame has its outer VLAN tag, if it has one.
const OUTER_TAG: std::ops::Range<usize> = 12..16;
/// More than an answer is longer than its packet.
const MOST_GROWTH: usize = 128;
const TC_ACT_UNSPEC: u32 = u32::MAX;
// Words of a `struct __sk_buff`.
const GSO_SEGMENTS: usize = 41;
const GSO_SIZE: usize = 44;

/// Which build of the engine a test runner runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Build {
    #[default]
    Xdp,
    /// To it, every frame looks as if its first buffer were empty.
    XdpWithEmptyFirstBuffer,
    /// The XDP build, which has the same maps, takes the frames that the kernel will not run at tc,
    /// or cannot cut there.
    Tc,
}

/// Runs frames through the real kernel program without touching an interface.
pub struct TestRunner {
    dataplane: Dataplane,
    control: Memory,
    build: Build,
    runs_at_tc: u64,
    /// What a run at tc is told of merged segments: the payload of each, and their number.
    merged: (u32, u32),
}

impl TestRunner {
    pub fn load() -> Result<Self, Error> {
        Self::load_build(Build::default())
    }

    pub fn load_build(build: Build) -> Result<Self, Error> {
        let empty_first_buffer = (build == Build::XdpWithEmptyFirstBuffer).into();
        let variant = test_run::Variant { is_test_run: 1, empty_first_buffer, is_behind_xdp: 0 };
        let dataplane = Dataplane::new(variant, None)?;
        let control = Memory::of(&dataplane.program.test_control)?;
        Ok(Self { dataplane, control, build, runs_at_tc: 0, merged: (0, 0) })
    }

    /// How many frames the tc build has taken.
    pub fn runs_at_tc(&self) -> u64 {
        self.runs_at_tc
    }

    /// Has the tc build take later frames as merged from segments with this much payload. A
    /// virtual machine gives 0 for their number.
    pub fn merge(&mut self, segment_bytes: u32, segments: u32) {
        self.merged = (segment_bytes, segments);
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

    /// Runs one frame. If it would have been punted, it comes back with its metadata.
    pub fn run_as(
        &mut self,
        arrival: Arrival,
        frame: &[u8],
    ) -> Result<(Outcome, Option<Metadata>), Error> {
        self.run_told(arrival, test_run::TestRun::default(), frame)
    }

    /// Runs a frame of which the tracker takes no note, in the state given if one is.
    pub fn trace(
        &mut self,
        arrival: Arrival,
        state: Option<State>,
        frame: &[u8],
    ) -> Result<Outcome, Error> {
        let assumed_state = state.map_or(0, |state| 1 + state as u8);
        let told = test_run::TestRun { assumed_state, leaves_no_trace: 1, ..Default::default() };
        let arrival = Arrival { random: rand::random(), ..arrival };
        Ok(self.run_told(arrival, told, frame)?.0)
    }

    fn run_told(
        &mut self,
        arrival: Arrival,
        told: test_run::TestRun,
        frame: &[u8],
    ) -> Result<(Outcome, Option<Metadata>), Error> {
        if frame.len() > MAX_TEST_FRAME {
            return Err(Error::FrameTooLong(frame.len()));
        }
        // The kernel runs nothing so short. A VLAN type with no tag is dropped for the same reason.
        let cut_tag = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x81, 0];
        let is_runnable = frame.len() >= ETHERNET_HEADER_BYTES;

        let told = test_run::TestRun {
            time: arrival.time.as_nanos() as u64,
            interface: arrival.interface,
            random: arrival.random,
            has_socket: arrival.has_socket.into(),
            is_routed: arrival.is_routed.into(),
            forwarded_from: arrival.forwarded_from,
            overhears: arrival.overheard.into(),
            is_spoofed: arrival.is_spoofed.into(),
            cannot_reassemble: arrival.cannot_reassemble.into(),
            rank: NO_RANK,
            findings: audit::Findings { drop_reason: u32::MAX, ..Default::default() },
            ..told
        };
        let Run { output, passed, tag } =
            self.run_frame(arrival.sent, told, if is_runnable { frame } else { &cut_tag })?;
        let report: test_run::TestRun = self.control.read(0);
        let with_tag = |bytes: &[u8]| {
            let (addresses, rest) = bytes.split_at(OUTER_TAG.start);
            [addresses, &tag, rest].concat()
        };
        let output = if tag.is_empty() { output } else { with_tag(&output) };
        let extra = &report.extra_frame[..report.extra_bytes.into()];

        let ranks = report.findings.ranks.iter().take(report.findings.rules as usize);
        let is_held = report.metadata.flags != 0 && report.metadata.purpose != COPY_OF_MALFORMED;
        let outcome = Outcome {
            answer: (report.is_answer != 0).then(|| output.clone()),
            substitute: (!extra.is_empty()).then(|| with_tag(extra)),
            is_to_join: matches!(
                report.metadata.purpose,
                FRAGMENT_TO_JOIN | FRAGMENT_TO_JOIN_STRICTLY
            ),
            verdict: match DropReason::ALL.get(report.drop_reason as usize) {
                _ if passed || is_held => Ok(if is_runnable { output } else { frame.to_vec() }),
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
            offloaded: report.metadata.flags & METADATA_OFFLOADED != 0,
        };
        Ok((outcome, (report.metadata.flags != 0).then_some(report.metadata)))
    }

    fn run_frame(
        &mut self,
        sent: bool,
        told: test_run::TestRun,
        frame: &[u8],
    ) -> Result<Run, Error> {
        let (program, doing) = (&self.dataplane.program, "run a frame through the kernel program");
        let programs = &program.steering.tc_programs;
        if self.build == Build::Tc && frame.len() <= MAX_RESIZED_BYTES {
            let engine = programs.get(if sent { TcProgram::Out } else { TcProgram::Engine })?;
            let run = self.run_at_tc(&engine, told, frame);
            if !run.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput) {
                self.runs_at_tc += 1;
                return run.doing(doing);
            }
        }
        self.control.write(0, &told);
        let (output, verdict) = match sent {
            true => test_run(&programs.get(TcProgram::OutInTestRun)?, frame, None),
            false => test_run(&program.xdp, frame, None),
        }
        .doing(doing)?;
        Ok(Run { output, passed: verdict == XDP_PASS, tag: Vec::new() })
    }

    /// Lifts the outer tag out of the frame for the run, as the kernel does on the way to tc.
    fn run_at_tc(
        &self,
        program: &Loaded,
        mut told: test_run::TestRun,
        frame: &[u8],
    ) -> io::Result<Run> {
        let (mut frame, mut tag) = (frame.to_vec(), Vec::new());
        if frame.len() >= ETHERNET_HEADER_BYTES + OUTER_TAG.len()
            && let [a @ 0x81, b @ 0, c, d] | [a @ 0x88, b @ 0xa8, c, d] = frame[OUTER_TAG]
        {
            [told.vlan_protocol, told.vlan_control] = [[a, b], [c, d]].map(u16::from_be_bytes);
            tag.extend(frame.drain(OUTER_TAG));
        }
        self.control.write(0, &told);
        let mut context = [0; GSO_SIZE + 1];
        (context[GSO_SIZE], context[GSO_SEGMENTS]) = self.merged;
        let (output, verdict) = test_run(program, &frame, Some(&context))?;
        Ok(Run { output, passed: verdict == TC_ACT_UNSPEC, tag })
    }
}

struct Run {
    /// The frame as it leaves the program, without the tag that was lifted out of it.
    output: Vec<u8>,
    tag: Vec<u8>,
    passed: bool,
}

/// The frame as it leaves the program, and what that returns.
pub(crate) fn test_run(
    program: &impl AsFd,
    frame: &[u8],
    context: Option<&[u32]>,
) -> io::Result<(Vec<u8>, u32)> {
    let mut output = vec![0; frame.len() + MOST_GROWTH];
    let mut options = bpf_test_run_opts {
        sz: size_of::<bpf_test_run_opts>() as _,
        data_in: frame.as_ptr().cast(),
        data_size_in: frame.len() as u32,
        data_out: output.as_mut_ptr().cast(),
        data_size_out: output.len() as u32,
        ctx_in: context.map_or(std::ptr::null(), |it| it.as_ptr().cast()),
        ctx_size_in: context.map_or(0, size_of_val) as u32,
        ..Default::default()
    };
    // SAFETY: the buffers and the context outlive the call, and are as long as the options say.
    checked(unsafe { bpf_prog_test_run_opts(program.as_fd().as_raw_fd(), &mut options) })?;
    output.truncate(options.data_size_out as usize);
    Ok((output, options.retval))
}
