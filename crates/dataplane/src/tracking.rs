//! Gives a policy that tracks connections its flow table and tc hooks, and takes them back.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use libbpf_rs::TC_EGRESS;
use libbpf_rs::libbpf_sys::BPF_TCX_EGRESS;
use sanitizer_policy::Ruleset;
use sanitizer_sync::locked;

use crate::connections::adopt_connections;
use crate::error::{Doing, Error};
use crate::host::Interface;
use crate::link::Link;
use crate::program::Program;
use crate::traffic_control::{Filter, add_filter, load_sharing, remove_filter};
use crate::{DEFAULT_MAX_FLOWS, Dataplane, Flows, Pins, pins};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tracking.o"));

/// What a generation needs beside its tables.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    table: bool,
    connections: bool,
    hooks: bool,
}

impl Needs {
    pub fn of(ruleset: &Ruleset) -> Self {
        Self {
            table: ruleset.remembers_fragments(),
            connections: ruleset.tracks_connections(),
            hooks: ruleset.watches_sent_packets(),
        }
    }
}

pub struct Tracking {
    on_bench: bool,
    max_flows: usize,
    prepared: Needs,
    in_force: Needs,
    /// Loaded when first needed.
    programs: Option<Programs>,
    /// One for each attachment.
    hooks: Mutex<Vec<Weak<Mutex<Hook>>>>,
}

impl Tracking {
    pub fn new(on_bench: bool) -> Self {
        Self {
            on_bench,
            max_flows: DEFAULT_MAX_FLOWS,
            prepared: Needs::default(),
            in_force: Needs::default(),
            programs: None,
            hooks: Mutex::default(),
        }
    }

    fn hooks(&self) -> Vec<SharedHook> {
        locked(&self.hooks).iter().filter_map(Weak::upgrade).map(SharedHook).collect()
    }
}

struct Programs {
    sent: OwnedFd,
    adopt: OwnedFd,
}

fn load(program: &Program) -> Result<Programs, libbpf_rs::Error> {
    let shared = |name: &str| match name {
        "pages" => Some(&program.pages),
        name => program.steering.maps.named(name),
    };
    let [sent, adopt] = load_sharing(OBJECT, shared, ["sanitizer_track", "sanitizer_adopt"])?;
    Ok(Programs { sent, adopt })
}

impl Dataplane {
    /// Sets the size of the flow table before anything has made one, and takes over a pinned table
    /// of that size.
    pub fn size_flow_table(&mut self, max_flows: usize) {
        self.tracking.max_flows = max_flows;
        let Some(pins) = &self.pins else { return };
        let (path, steering) = (pins.flows(), &self.program.steering);
        let pinned = Flows::open(steering, &path, max_flows).map(Arc::new);
        _ = pins.remove_flows(|other| other != path || pinned.is_none());
        // A table that was pinned for fragments alone has yet to pick the connections up.
        let has_connections = |flows: &Flows| flows.connections(Flows::now(), 0).next().is_some();
        self.tracking.in_force.connections = pinned.as_deref().is_some_and(has_connections);
        *locked(&steering.flows) = pinned;
    }

    pub fn max_flows(&self) -> usize {
        self.tracking.max_flows
    }

    /// The flow table, once a policy or the IDS has needed one.
    pub fn flow_table(&self) -> Option<Arc<Flows>> {
        locked(&self.program.steering.flows).clone()
    }

    /// The flow table, while the policy in force tracks connections.
    pub fn tracked_flows(&self) -> Option<Arc<Flows>> {
        self.flow_table().filter(|_| self.tracking.in_force.connections)
    }

    pub(crate) fn prepare_tracking(&mut self, needs: Needs) -> Result<(), Error> {
        if needs.table {
            let flows = self.program.steering.flows(self.tracking.max_flows)?;
            let path = self.pins.as_ref().map(Pins::flows).filter(|path| !path.exists());
            path.map(|path| flows.pin(&path)).transpose()?;
        }
        if needs.hooks && !self.tracking.on_bench && self.tracking.programs.is_none() {
            let programs = load(&self.program).doing("load the tracker's tc programs")?;
            self.tracking.programs = Some(programs);
        }
        if let Some(programs) = self.tracking.programs.as_ref().filter(|_| needs.hooks) {
            for hook in self.tracking.hooks() {
                hook.add(&programs.sent)?;
                self.pins.as_ref().map(|pins| hook.pin(pins)).transpose()?;
            }
            if needs.connections && !self.tracking.in_force.connections {
                adopt_connections(&programs.adopt, self.tracking.max_flows)
                    .unwrap_or_else(|error| tracing::warn!("{error}"));
            }
        }
        self.tracking.prepared = needs;
        Ok(())
    }

    /// Lets go of what the generation that was prepared last, now in force, does not need.
    pub(crate) fn commit_tracking(&mut self) {
        let needs = self.tracking.prepared;
        if let Some(flows) = self.tracked_flows().filter(|_| !needs.connections) {
            flows.forget_connections();
        }
        self.tracking.in_force = needs;
        let unpinned = self.pins.iter().filter(|_| !needs.table);
        let unpinned = unpinned.map(|pins| pins.remove_flows(|_| true));
        let unhooked = self.tracking.hooks().into_iter().filter(|_| !needs.hooks);
        for error in unpinned.chain(unhooked.map(|hook| hook.remove())).filter_map(Result::err) {
            tracing::warn!("{error}");
        }
    }

    /// The hook of a new attachment. It has the program if the policy in force needs that.
    pub(crate) fn hook(&self, interface: &Interface) -> Result<SharedHook, Error> {
        let hook = SharedHook(Arc::new(Mutex::new(Hook {
            name: interface.name.clone(),
            index: interface.index,
            holder: None,
            pin: None,
        })));
        let programs = self.tracking.programs.as_ref().filter(|_| self.tracking.in_force.hooks);
        programs.map(|programs| hook.add(&programs.sent)).transpose()?;
        let mut hooks = locked(&self.tracking.hooks);
        hooks.retain(|other| other.strong_count() > 0);
        hooks.push(Arc::downgrade(&hook.0));
        Ok(hook)
    }
}

/// What keeps the program on an interface.
enum Holder {
    Link(Link),
    /// A classic filter stands in before Linux 6.6.
    Filter,
}

/// The tracker's place on the way out of one interface. Unless it is pinned, dropping it frees that.
struct Hook {
    name: String,
    index: u32,
    holder: Option<Holder>,
    /// Set once the pins tell of this hook, and no longer of an earlier daemon's.
    pin: Option<PathBuf>,
}

#[derive(Clone)]
pub struct SharedHook(Arc<Mutex<Hook>>);

impl SharedHook {
    fn add(&self, program: &OwnedFd) -> Result<(), Error> {
        let mut hook = locked(&self.0);
        if hook.holder.is_some() {
            return Ok(());
        }
        let holder = match Link::create_at(BPF_TCX_EGRESS, 0, program.as_fd(), hook.index) {
            Ok(link) => Holder::Link(link),
            // An interface that has just vanished must not fail a commit.
            Err(_) if nix::net::if_::if_indextoname(hook.index).is_err() => return Ok(()),
            Err(_) => {
                add_filter(program, hook.index, TC_EGRESS, Filter::Tracking)
                    .doing(&format!("track what {} sends", hook.name))?;
                Holder::Filter
            }
        };
        (hook.holder, hook.pin) = (Some(holder), None);
        Ok(())
    }

    /// Has the hook outlive this process, in place of any that an earlier one left.
    pub fn pin(&self, pins: &Pins) -> Result<(), Error> {
        let mut hook = locked(&self.0);
        if hook.pin.is_some() {
            return Ok(());
        }
        let path = pins.hook(&hook.name);
        pins::remove(&path)?;
        match &hook.holder {
            Some(Holder::Link(link)) => {
                link.pin(&path).doing(&format!("pin {}", path.display()))?
            }
            Some(Holder::Filter) => {}
            None => remove_filter(hook.index, Filter::Tracking),
        }
        hook.pin = Some(path);
        Ok(())
    }

    pub fn remove(&self) -> Result<(), Error> {
        let mut hook = locked(&self.0);
        match hook.holder.take() {
            Some(Holder::Link(link)) => link.detach().doing(&format!("unhook {}", hook.name))?,
            Some(Holder::Filter) => remove_filter(hook.index, Filter::Tracking),
            None => return Ok(()),
        }
        hook.pin.as_deref().map_or(Ok(()), pins::remove)
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        if matches!(self.holder, Some(Holder::Filter)) && self.pin.is_none() {
            remove_filter(self.index, Filter::Tracking);
        }
    }
}
