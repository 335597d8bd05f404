//! Loads the kernel program, attaches it, swaps its tables and reads its counters.
//!
//! libbpf and all `unsafe` code of the product live here. This crate is internal to Sanitizer and
//! may change in any release.

#![allow(unsafe_code)]

mod blocked;
pub mod capture;
mod connections;
mod error;
mod final_counts;
mod flows;
mod handshakes;
mod histories;
mod hooks;
pub mod host;
mod interface_counters;
mod latency;
mod mac_addresses;
mod mapped;
mod mode;
mod pages;
mod pins;
mod program;
mod ring;
mod route_copy;
mod rule_counters;
mod samples;
pub mod segments;
mod sets;
mod side_tables;
mod socket;
pub mod socket_filter;
mod stats;
mod steering;
pub mod survey;
mod tap;
mod tc_programs;
#[cfg(test)]
mod test_namespace;
mod test_run;
mod tracking;
mod translations;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use sanitizer_abi::Named;
use sanitizer_abi::test_run::Variant;
use sanitizer_compiler::Tables;
use sanitizer_policy::{Operator, Ruleset};

pub use blocked::{Block, BlockedFlows, BlockedKey};
pub use connections::Connection;
pub use error::Error;
pub use flows::{Flow, Flows, default_max_flows};
pub use handshakes::HandshakeTimer;
pub use histories::HistorySize;
pub use hooks::tc::TcHook;
pub use hooks::{Attachment, Hooked, Hooks, Wish, layout};
pub use host::bound_sockets::open_ports;
pub use host::gateways::gateways;
pub use latency::DEFAULT_SAMPLING;
pub use mode::Mode;
pub use pages::Generation;
pub use pins::Pins;
pub use ring::Ring;
pub use samples::SampleReader;
pub use sanitizer_abi::counters::{Tally, VerdictTallies};
pub use sanitizer_abi::latency::Histogram;
pub use sets::{AutomaticBan, Members, Surroundings, monotonic_time};
pub use socket::{Socket, SocketDrops, SocketMeter, SocketOptions};
pub use stats::{Stats, Traffic};
pub use steering::{PrefilterTables, Steering};
pub use tap::{Onward, Tap};
pub use test_run::{Arrival, Build, Findings, MAX_TEST_FRAME, Outcome, TestRunner};

use host::Snapshot;
use pages::Pages;
use program::Program;
use route_copy::RouteCopy;
use rule_counters::RuleCounters;
use tc_programs::TcProgram;
use tracking::Tracking;

/// The kernel program with its maps. It drops every packet until a generation is committed.
pub struct Dataplane {
    program: Program,
    pages: Pages,
    rule_counters: RuleCounters,
    hooks: Hooks,
    tracking: Tracking,
    /// While a policy checks reverse paths.
    route_copy: Option<RouteCopy>,
}

impl Dataplane {
    /// Loads an instance that can be attached to interfaces.
    pub fn load() -> Result<Self, Error> {
        Self::new(Variant::default(), None)
    }

    /// Loads an instance to which every frame looks as if its first buffer were empty.
    pub fn load_with_empty_first_buffer() -> Result<Self, Error> {
        Self::new(Variant { empty_first_buffer: 1, ..Default::default() }, None)
    }

    /// Loads an instance that keeps the pinned bans and blocked flows, and the counters if it knows
    /// their layout.
    pub fn load_pinned(pins: Pins) -> Result<Self, Error> {
        let counters = pins.counters();
        pins.move_bans_out_of_counters()?;
        let load = || Self::new(Variant::default(), Some(&pins));
        let mut dataplane = load().or_else(|error| {
            // The pins are to blame only if the program loads without them.
            Self::load()?;
            tracing::warn!("the pinned counters are of no use, and start again from zero: {error}");
            pins.remove_counters(|_| true)?;
            load().or_else(|error| {
                tracing::warn!(
                    "the pinned bans or blocked flows are of no use, and are lifted: {error}"
                );
                pins::remove(&pins.blocked_flows())?;
                pins::remove(&pins.bans())?;
                pins::remove(&pins.ban_causes())?;
                load()
            })
        })?;
        pins.remove_counters(|path| path != counters)?;
        dataplane.hooks.pin_in(pins);
        Ok(dataplane)
    }

    /// The pin directory, if this instance has one.
    pub fn pins(&self) -> Option<&Pins> {
        self.hooks.pins()
    }

    fn new(variant: Variant, pins: Option<&Pins>) -> Result<Self, Error> {
        let alterations = pins.map(Pins::alterations).transpose()?.unwrap_or_default();
        let pinned = pins.map(Pins::counters);
        let pinned = pinned.as_deref();
        let program = Program::load(variant, pins, alterations)?;
        let pages = Pages::new(program.pages.clone());
        latency::reserve(&program.latencies)?;
        let dataplane = Self {
            pages,
            rule_counters: RuleCounters::new(
                program.rule_counters.clone(),
                program.latencies.clone(),
                pinned,
            )?,
            hooks: Hooks::new(&program)?,
            program,
            tracking: Tracking::new(variant.is_test_run != 0),
            route_copy: None,
        };
        dataplane.set_sampling(DEFAULT_SAMPLING);
        Ok(dataplane)
    }

    /// Fills the maps of a new generation. Packets see nothing of it until it is committed.
    pub fn prepare(&mut self, ruleset: &Ruleset, mut tables: Tables) -> Result<Generation, Error> {
        let needs = self.tracking_needs(ruleset);
        if needs.keeps_translating {
            tables.keep_translating();
        }
        self.prepare_tracking(needs)?;
        let is_live = self.program.steering.tc_programs.variant.is_test_run == 0;
        let needs_routes = is_live && ruleset.has(Operator::DropSpoofed);
        if needs_routes && self.route_copy.is_none() {
            self.route_copy = Some(RouteCopy::start(self.program.routes.clone())?);
        }
        let set_slots = self.program.sets.prepare(ruleset)?;
        tables.bind_sets(ruleset, &set_slots);
        let mut generation = self.pages.prepare(tables, self.rule_counters.assign(ruleset)?)?;
        (generation.set_bytes, generation.set_slots) =
            (self.program.sets.bytes(&set_slots), set_slots);
        generation.needs_routes = needs_routes;
        generation.logged_drops = samples::logged_drops(ruleset);
        Ok(generation)
    }

    /// Puts the generation that was prepared last in force, for every packet from now on.
    pub fn commit(&mut self, generation: Generation) -> Result<(), Error> {
        self.program
            .sets
            .members
            .follow(generation.header()?, || self.pages.select(&generation))?;
        self.program.steering.watch_drops(generation.logged_drops);
        self.rule_counters.commit(generation.counters);
        self.program.sets.commit(generation.set_slots);
        self.commit_tracking();
        self.route_copy.take_if(|_| !generation.needs_routes);
        Ok(())
    }

    /// Has these interfaces filtered, and no others. [`Hooks::attachment`] tells how each has fared.
    pub fn serve(&mut self, host: Snapshot, wishes: BTreeMap<String, Wish>) {
        self.program.mac_addresses.follow(&host).unwrap_or_else(|error| tracing::warn!("{error}"));
        if self.hooks.serve(host, wishes) && self.tracked_flows().is_some() {
            self.adopt_bound_sockets();
        }
    }

    /// Why `drop_spoofed` may drop packets that it should not.
    pub fn route_problem(&self) -> Option<String> {
        self.route_copy.as_ref()?.problem()
    }

    /// Loads every tc program now. Otherwise each is loaded when it is first needed.
    pub fn load_tc_programs(&self) -> Result<(), Error> {
        let programs = &self.program.steering.tc_programs;
        TcProgram::ALL.iter().try_for_each(|&which| programs.get(which).map(drop))
    }

    pub fn hooks(&self) -> &Hooks {
        &self.hooks
    }

    pub fn hooks_mut(&mut self) -> &mut Hooks {
        &mut self.hooks
    }

    /// Each named interface's part of some counters.
    pub fn interface_stats(&self, stats: &Stats) -> BTreeMap<String, VerdictTallies> {
        self.hooks.slots().read(stats)
    }

    /// The counters, summed over the CPUs.
    pub fn stats(&self) -> Result<Stats, Error> {
        Stats::read(&self.program.counters)
    }

    /// What each rule of the generation in force has matched, by rank; and behind those, in the same
    /// order, what was over the limit of each rule that has one.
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
