//! The kernel program and the interpreter side by side.

use sanitizer_dataplane::{Arrival, Outcome};
use sanitizer_dataplane::{Build, TestRunner};
use sanitizer_interpreter::Interpreter;
use sanitizer_policy::{DropReason, Host, Policy, Ruleset, json};

/// The reasons that no policy and frame alone lead to.
pub const NOT_BY_POLICY: [DropReason; 12] = [
    DropReason::Banned,
    DropReason::Signature,
    DropReason::RateLimit,
    DropReason::ConnectionLimit,
    DropReason::Reject,
    DropReason::SynCookie,
    DropReason::SynProxy,
    DropReason::BadCookie,
    DropReason::Mirror,
    DropReason::OffloadUnavailable,
    DropReason::OffloadFull,
    DropReason::InternalError,
];

/// The size of its flow table.
pub const MAX_FLOWS: usize = 16_384;

/// A private instance of the kernel program, whose every answer is checked against the interpreter.
pub struct Kernel {
    pub runner: TestRunner,
    interpreter: Interpreter,
    ruleset: Ruleset,
    host: Host,
}

/// Has the interfaces `eth1` to `eth3`, with those indexes, and one address of each family.
pub fn host() -> Host {
    Host {
        interfaces: (1..=3).map(|index| (format!("eth{index}"), vec![index])).collect(),
        addresses: ["192.0.2.2/32", "2001:db8::2/128"]
            .map(|address| address.parse().unwrap())
            .into(),
    }
}

/// A policy from the members of its JSON object, but for the version.
pub fn policy(members: &str) -> Policy {
    let comma = if members.is_empty() { "" } else { "," };
    json::read_policy(&format!(r#"{{"version": "1"{comma} {members}}}"#))
        .unwrap_or_else(|error| panic!("{error}"))
}

impl Kernel {
    /// With a policy in force, given as for [`policy`].
    pub fn with(members: &str) -> Self {
        Self::of(Build::Xdp, members)
    }

    /// Likewise, with another build of the engine.
    pub fn of(build: Build, members: &str) -> Self {
        let mut runner = TestRunner::load_build(build).unwrap_or_else(|error| panic!("{error}"));
        runner.size_flow_table(MAX_FLOWS);
        let mut kernel = Self {
            runner,
            interpreter: Interpreter::default(),
            ruleset: Ruleset::default(),
            host: host(),
        };
        kernel.enforce(&[policy(members)]);
        kernel
    }

    /// Returns the pages that the tables take.
    pub fn enforce(&mut self, policies: &[Policy]) -> usize {
        let was_tracking = self.ruleset.tracks_connections();
        self.ruleset = Ruleset::new(policies);
        if was_tracking && !self.ruleset.tracks_connections() {
            self.interpreter.forget_connections();
        }
        let tables = sanitizer_compiler::compile(&self.ruleset, &self.host).unwrap().tables;
        let pages = tables.pages().len();
        self.runner.enforce(&self.ruleset, tables).unwrap();
        pages
    }

    /// Runs a frame that came by `eth1`.
    pub fn run(&mut self, frame: &[u8]) -> Outcome {
        self.run_on(1, frame)
    }

    pub fn run_on(&mut self, interface: u32, frame: &[u8]) -> Outcome {
        self.run_as(Arrival { interface, random: 0x5eed, ..Arrival::default() }, frame)
    }

    pub fn run_as(&mut self, arrival: Arrival, frame: &[u8]) -> Outcome {
        let actual = self.runner.run_as(arrival, frame).unwrap().0;
        let expected = self.interpreter.run(&self.ruleset, &self.host, arrival, frame);
        let start =
            |frame: &[u8]| format!("{} bytes {:02x?}", frame.len(), &frame[..frame.len().min(200)]);
        let describe = |outcome: &Outcome| {
            let Outcome { verdict, rule, operators, offloaded, is_to_join, state, audit, .. } =
                outcome;
            let made = [&outcome.answer, &outcome.substitute].map(|it| it.as_deref().map(start));
            let rule = rule.map(|rank| json::write_rule(&self.ruleset.rules[rank].rule));
            format!(
                "{:?} {operators:?} offloaded: {offloaded} to join: {is_to_join} {state:?} {audit:?} {made:?} {}",
                verdict.as_deref().map(start),
                rule.unwrap_or_default()
            )
        };
        assert!(
            actual == expected,
            "{arrival:?}\nframe: {}\nkernel: {}\ninterpreter: {}\n{:?}",
            start(frame),
            describe(&actual),
            describe(&expected),
            self.ruleset.settings,
        );
        actual
    }
}
