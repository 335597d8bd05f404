//! Loads the kernel program, attaches it, swaps its tables and reads its counters.
//!
//! libbpf and all `unsafe` code of the product live here. This crate is internal to Sanitizer and
//! may change in any release.

#![allow(unsafe_code)]

mod attach;
mod bench;
mod bound_sockets;
pub mod capture;
mod classic;
mod connections;
mod conntrack;
mod error;
mod ethtool;
mod filter_copy;
mod flows;
mod gateways;
pub mod heap;
pub mod host;
mod latency;
mod link;
mod mapped;
mod netlink;
mod pages;
mod pins;
mod program;
mod qdisc;
mod ring;
mod rule_counters;
mod segments;
mod sets;
mod socket;
pub mod socket_filter;
mod stats;
mod steering;
pub mod survey;
mod tap;
mod tc_netlink;
#[cfg(test)]
mod test_namespace;
mod tracking;
mod traffic_control;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use sanitizer_compiler::Tables;
use sanitizer_policy::Ruleset;

pub use attach::{Attachment, Mode};
pub use bench::{Bench, MAX_BENCH_FRAME};
pub use connections::Connection;
pub use error::Error;
pub use flows::{DEFAULT_MAX_FLOWS, Flow, Flows};
pub use gateways::gateways;
pub use latency::DEFAULT_SAMPLING;
pub use pages::Generation;
pub use pins::Pins;
pub use ring::Ring;
pub use sanitizer_abi::counters::Tally;
pub use sanitizer_abi::latency::Histogram;
pub use sanitizer_policy::interpreter::Arrival;
pub use sets::{Members, monotonic_time};
pub use socket::{Socket, SocketDrops, SocketMeter, SocketOptions};
pub use stats::{Stats, Verdicts};
pub use steering::{PrefilterTables, Steering};
pub use tap::Tap;
pub use traffic_control::Hook;

use error::Doing;
use pages::Pages;
use program::Program;
use rule_counters::RuleCounters;
use tracking::{Needs, Tracking};

/// The kernel program with its maps. It drops every packet until a generation is committed.
pub struct Dataplane {
    program: Program,
    pages: Pages,
    rule_counters: RuleCounters,
    pins: Option<Pins>,
    tracking: Tracking,
}

impl Dataplane {
    /// Loads an instance that can be attached to interfaces.
    pub fn load() -> Result<Self, Error> {
        Self::new(false, None)
    }

    /// Loads an instance whose counters go on from those pinned, if it knows their layout.
    pub fn load_pinned(pins: Pins) -> Result<Self, Error> {
        let counters = pins.counters();
        let load = || Self::new(false, Some(&counters));
        let mut dataplane = load().or_else(|error| {
            // The pins are to blame only if the program loads without them.
            Self::load()?;
            tracing::warn!("the pinned counters are of no use, and start again from zero: {error}");
            pins.remove_counters(|_| true)?;
            load()
        })?;
        pins.remove_counters(|path| path != counters)?;
        dataplane.pins = Some(pins);
        Ok(dataplane)
    }

    /// The pin directory, if this instance has one.
    pub fn pins(&self) -> Option<&Pins> {
        self.pins.as_ref()
    }

    fn new(on_bench: bool, pinned: Option<&Path>) -> Result<Self, Error> {
        let program = Program::load(on_bench, pinned)?;
        let pages =
            Pages::new(libbpf_rs::MapHandle::try_from(&program.pages).doing("keep a map open")?);
        latency::reserve(&program.latencies)?;
        let dataplane = Self {
            pages,
            rule_counters: RuleCounters::new(&program, pinned)?,
            program,
            pins: None,
            tracking: Tracking::new(on_bench),
        };
        dataplane.set_sampling(DEFAULT_SAMPLING);
        Ok(dataplane)
    }

    /// Fills the maps of a new generation. Packets see nothing of it until it is committed.
    pub fn prepare(&mut self, ruleset: &Ruleset, mut tables: Tables) -> Result<Generation, Error> {
        self.prepare_tracking(Needs::of(ruleset))?;
        let set_slots = self.program.sets.prepare(ruleset)?;
        tables.bind_sets(ruleset, &set_slots);
        let mut generation = self.pages.prepare(tables, self.rule_counters.assign(ruleset)?)?;
        (generation.set_bytes, generation.set_slots) =
            (self.program.sets.bytes(&set_slots), set_slots);
        Ok(generation)
    }

    /// Puts the generation that was prepared last in force, for every packet from now on.
    pub fn commit(&mut self, generation: Generation) -> Result<(), Error> {
        self.pages.select(&generation)?;
        self.rule_counters.commit(generation.counters);
        self.program.sets.commit(generation.set_slots);
        self.commit_tracking();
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

    /// What decides which packets go to user space, and takes them there.
    pub fn steering(&self) -> &Arc<Steering> {
        &self.program.steering
    }

    /// The entries of sets that come and go between generations.
    pub fn members(&self) -> &Arc<Members> {
        &self.program.sets.members
    }

    /// The XDP program.
    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.xdp.as_fd()
    }
}
