//! Gives a policy that tracks connections its flow table, and takes it back.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use sanitizer_abi::connections::Phase;
use sanitizer_policy::Ruleset;

use crate::connections::adopt_connections;
use crate::error::Error;
use crate::flows::FEWEST_FLOWS;
use crate::host::{bound_sockets, conntrack};
use crate::side_tables::SideTable;
use crate::tc_programs::TcProgram;
use crate::{Dataplane, Flows, hooks};

/// What a generation needs beside its tables.
#[derive(Clone, Default)]
pub struct TrackingNeeds {
    connections: bool,
    seats: bool,
    /// Its policy gives connections a translation.
    translates: bool,
    /// It does not, but an earlier policy's connections still have theirs.
    pub keeps_translating: bool,
    /// The next policy may have to, at short notice.
    mitigates: bool,
    hooks: hooks::Needs,
}

pub struct Tracking {
    is_test_run: bool,
    max_flows: usize,
    prepared: TrackingNeeds,
    in_force: TrackingNeeds,
    /// A pinned table of another size, which the earlier daemon's programs are still using.
    outgoing: Option<Flows>,
}

impl Tracking {
    pub fn new(is_test_run: bool) -> Self {
        Self {
            is_test_run,
            max_flows: FEWEST_FLOWS,
            prepared: TrackingNeeds::default(),
            in_force: TrackingNeeds::default(),
            outgoing: None,
        }
    }
}

impl Dataplane {
    /// Sets the size of the flow table before anything has made one, and takes over a pinned table
    /// of that size. Of one of another size, it takes over the translated connections.
    pub fn size_flow_table(&mut self, max_flows: usize) {
        self.tracking.max_flows = max_flows;
        let Some(pins) = self.hooks.pins() else { return };
        let (path, steering) = (pins.flows(), &self.program.steering);
        let mut found = Flows::open(steering, &path, max_flows);
        let translates = |flows: &Flows| flows.has_side_table(SideTable::Translations);
        self.tracking.in_force.translates = found.as_ref().is_some_and(translates);
        let pinned = found.take_if(|flows| flows.is_for(max_flows));
        let pinned = pinned.and_then(|flows| flows.take_over(steering).ok()).map(Arc::new);
        let is_its_own =
            |other: &Path| other.as_os_str().as_bytes().starts_with(path.as_os_str().as_bytes());
        _ = pins.remove_flows(|other| !is_its_own(other) || pinned.is_none());
        // A daemon that ended in the middle of a commit may not have picked the connections up.
        let has_connections = |flows: &Flows| flows.connections(Flows::now(), 0).next().is_some();
        self.tracking.in_force.connections = pinned.as_deref().is_some_and(has_connections);
        *steering.flows.lock() = pinned;
        self.tracking.outgoing = found.filter(translates);
        self.move_translations();
    }

    /// For when this daemon's programs are on the interfaces, and the earlier ones begin nothing more.
    pub fn finish_takeover(&mut self) {
        self.move_translations();
        self.tracking.outgoing = None;
    }

    fn move_translations(&self) {
        let (Some(outgoing), Some(pins)) = (&self.tracking.outgoing, self.pins()) else { return };
        let steering = &self.program.steering;
        outgoing.share_seeds(steering);
        let moved = steering.flows(self.tracking.max_flows).and_then(|flows| {
            flows.add_side_table(steering, SideTable::Translations)?;
            let lost = outgoing.hand_translations_over(steering)?;
            flows.pin(&pins.flows()).map(|()| lost)
        });
        match moved {
            Ok(0) => {}
            Ok(lost) => {
                tracing::error!("--max-flows has no room for {lost} translated connections")
            }
            Err(error) => tracing::error!("translated connections are lost: {error}"),
        }
    }

    pub fn max_flows(&self) -> usize {
        self.tracking.max_flows
    }

    /// The flow table, once a policy or the IDS has needed one.
    pub fn flow_table(&self) -> Option<Arc<Flows>> {
        self.program.steering.flows.lock().clone()
    }

    /// The flow table, while the policy in force tracks connections.
    pub fn tracked_flows(&self) -> Option<Arc<Flows>> {
        self.flow_table().filter(|_| self.tracking.in_force.connections)
    }

    /// Whether the last connection has ended for whose sake the policy in force still translates.
    /// The same policy, enforced again, then does without.
    pub fn translates_in_vain(&self) -> bool {
        self.tracking.in_force.keeps_translating && !self.has_translated_connections()
    }

    fn has_translated_connections(&self) -> bool {
        self.tracked_flows().is_some_and(|flows| {
            let mut all = flows.connections(Flows::now(), 0);
            all.any(|it| it.is_translated && it.phase != Phase::Closed)
        })
    }

    pub(crate) fn tracking_needs(&self, ruleset: &Ruleset) -> TrackingNeeds {
        let (Tracking { in_force, is_test_run, .. }, translates) =
            (&self.tracking, ruleset.translates());
        // A policy that translates can begin a connection up to the moment of the swap.
        let keeps_translating = !translates
            && !is_test_run
            && (in_force.translates
                || (in_force.keeps_translating && self.has_translated_connections()));
        TrackingNeeds {
            connections: ruleset.tracks_connections() || keeps_translating,
            seats: ruleset.limits_connections(),
            translates,
            keeps_translating,
            mitigates: ruleset.mitigates() && !is_test_run,
            hooks: hooks::Needs::of(ruleset, translates || keeps_translating),
        }
    }

    pub(crate) fn prepare_tracking(&mut self, needs: TrackingNeeds) -> Result<(), Error> {
        if needs.connections {
            let steering = &self.program.steering;
            let flows = steering.flows(self.tracking.max_flows)?;
            let wanted =
                [(needs.translates, SideTable::Translations), (needs.seats, SideTable::Seats)];
            for (_, which) in wanted.into_iter().filter(|(is_wanted, _)| *is_wanted) {
                flows.add_side_table(steering, which)?;
            }
            self.pins().map(|pins| flows.pin(&pins.flows())).transpose()?;
        }
        if needs.mitigates {
            self.program.steering.tc_programs.get(TcProgram::Out)?;
        }
        self.hooks.serve_policy(needs.hooks.and(&self.tracking.in_force.hooks))?;
        if needs.connections && !self.tracking.in_force.connections && !self.tracking.is_test_run {
            self.adopt("that this host forwards", |visit| conntrack::each_connection(visit));
            self.adopt_bound_sockets();
        }
        self.tracking.prepared = needs;
        Ok(())
    }

    /// No hook finds a socket that is bound to a device above its own.
    pub(crate) fn adopt_bound_sockets(&self) {
        if self.hooks.has_stacked_devices() {
            self.adopt("that are bound to a device", |visit| bound_sockets::each_connection(visit));
        }
    }

    fn adopt(
        &self,
        which: &str,
        list: impl FnOnce(&mut dyn FnMut(conntrack::Known) -> bool) -> std::io::Result<()>,
    ) {
        let program = self.program.steering.tc_programs.get(TcProgram::Adopt);
        let adopted = program
            .map_err(std::io::Error::other)
            .and_then(|program| list(&mut adopt_connections(&program, self.tracking.max_flows)));
        if let Err(error) = adopted {
            tracing::warn!("cannot take over the connections {which}: {error}");
        }
    }

    /// Lets go of what the generation that was prepared last, now in force, does not need.
    pub(crate) fn commit_tracking(&mut self) {
        let needs = self.tracking.prepared.clone();
        if let Some(flows) = self.tracked_flows().filter(|_| !needs.connections) {
            flows.forget_connections();
        }
        let unpinned =
            self.pins().filter(|_| !needs.connections).map(|pins| pins.remove_flows(|_| true));
        let unhooked = self.hooks.serve_policy(needs.hooks.clone());
        for error in unpinned.into_iter().chain([unhooked]).filter_map(Result::err) {
            tracing::warn!("{error}");
        }
        self.tracking.in_force = needs;
    }
}
