//! Loads the kernel program, attaches it, swaps its tables and reads its counters.
//!
//! libbpf and all `unsafe` code of the product live here. This crate is internal to Sanitizer and
//! may change in any release.

#![allow(unsafe_code)]

mod attach;
mod bench;
mod error;
pub mod host;
mod mapped;
mod pages;
mod program;
mod rule_counters;
mod stats;

use std::os::fd::{AsFd, BorrowedFd};

use sanitizer_compiler::Tables;
use sanitizer_policy::Ruleset;

pub use attach::{Attachment, Mode};
pub use bench::{Bench, MAX_BENCH_FRAME};
pub use error::Error;
pub use pages::Generation;
pub use sanitizer_abi::counters::Tally;
pub use stats::{Stats, Verdicts};

use error::Doing;
use pages::Pages;
use program::Program;
use rule_counters::RuleCounters;

/// The kernel program with its maps. It drops every packet until a generation is committed.
pub struct Dataplane {
    program: Program,
    pages: Pages,
    rule_counters: RuleCounters,
}

impl Dataplane {
    /// Loads an instance that can be attached to interfaces.
    pub fn load() -> Result<Self, Error> {
        Self::new(Program::load(false)?)
    }

    fn new(program: Program) -> Result<Self, Error> {
        let pages =
            Pages::new(libbpf_rs::MapHandle::try_from(&program.pages).doing("keep a map open")?);
        Ok(Self { pages, rule_counters: RuleCounters::new(&program.rule_counters)?, program })
    }

    /// Fills the maps of a new generation. Packets see nothing of it until it is committed.
    pub fn prepare(&mut self, ruleset: &Ruleset, tables: Tables) -> Result<Generation, Error> {
        self.pages.prepare(tables, self.rule_counters.assign(ruleset)?)
    }

    /// Puts the generation that was prepared last in force, for every packet from now on.
    pub fn commit(&mut self, generation: Generation) -> Result<(), Error> {
        self.pages.select(&generation)?;
        self.rule_counters.commit(generation.counters);
        Ok(())
    }

    /// The counters, summed over the CPUs.
    pub fn stats(&self) -> Result<Stats, Error> {
        Stats::read(&self.program.counters)
    }

    /// What each rule of the generation in force has matched, by rank.
    pub fn rule_stats(&self) -> Vec<Tally> {
        self.rule_counters.read()
    }

    /// The XDP program.
    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.xdp.as_fd()
    }
}
