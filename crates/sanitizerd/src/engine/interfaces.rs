//! The interfaces that should be filtered, known by name, and whether each is.

use std::collections::{BTreeMap, BTreeSet};

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::host::{Interface, Snapshot};
use sanitizer_dataplane::{Attachment, Dataplane, Error, Mode, Wish};

use crate::doctor;
use crate::failure::kernel_failure;
use crate::packet_io::PacketIo;

const GONE: &str = "it does not exist; it will be attached when it appears";
const SPARED: &str = "it is no longer named, but stays filtered while a named interface is missing";

/// What it takes to attach and detach interfaces.
pub struct HookContext<'a> {
    pub dataplane: &'a mut Dataplane,
    pub packet_io: &'a PacketIo,
    pub snapshot: &'a Snapshot,
}

/// How a wanted interface stands.
#[derive(Clone, Default)]
pub struct InterfaceStatus {
    pub name: String,
    /// `None` while it is not filtered.
    pub mode: Option<Mode>,
    /// Why it is not filtered, or not in native mode.
    pub note: String,
    /// The devices that carry a hook for it, by name.
    pub hooks: Vec<(String, Mode)>,
    /// By the name of the check.
    pub problems: BTreeMap<String, String>,
}

pub struct Interfaces {
    /// Each with the mode that it must have, if any.
    wanted: BTreeMap<String, Option<Mode>>,
    default_mode: Option<Mode>,
    is_at_boot: bool,
    /// Named, and not attached since the start. One may be a misspelling of a `spared` one.
    missing: Vec<String>,
    /// Pinned and no longer named. They are wanted until all that were `missing` are attached.
    spared: BTreeSet<String>,
    /// The status of each wanted interface, as it was last logged.
    described: BTreeMap<String, InterfaceStatus>,
}

impl Interfaces {
    pub fn new(default_mode: Option<Mode>) -> Self {
        Self {
            wanted: BTreeMap::new(),
            default_mode,
            is_at_boot: false,
            missing: Vec::new(),
            spared: BTreeSet::new(),
            described: BTreeMap::new(),
        }
    }

    /// Attaches to all that are `named`, or to no new one. At boot, some may come later.
    pub fn start(
        &mut self,
        context: &mut HookContext,
        named: &[String],
        stored: Vec<(String, Option<Mode>)>,
        is_at_boot: bool,
    ) -> Result<(), Error> {
        let snapshot = context.snapshot;
        for name in named {
            match snapshot.interface(name) {
                Err(_) if is_at_boot => self.missing.push(name.clone()),
                found => context.dataplane.hooks().check(snapshot, found?, self.default_mode)?,
            }
            self.wanted.insert(name.clone(), self.default_mode);
        }
        for (name, mode) in stored {
            self.wanted.entry(name).or_insert(mode.or(self.default_mode));
        }
        if let Some(pins) = context.dataplane.pins().filter(|_| !self.missing.is_empty()) {
            let pinned = pins.interfaces()?;
            let is_wanted = |it: &Interface| self.wanted.contains_key(&it.name);
            let is_pinned = |it: &Interface| pinned.contains(&it.name);
            // A member stays hooked for its master's sake.
            let spared =
                pinned.iter().filter_map(|name| snapshot.interface(name).ok()).filter(|it| {
                    !is_wanted(it)
                        && !snapshot.master(it).is_some_and(|it| is_wanted(it) || is_pinned(it))
                });
            self.spared = spared.map(|interface| interface.name.clone()).collect();
        }
        for name in &self.spared {
            tracing::warn!(interface = name, "{name}: {SPARED}");
            self.wanted.insert(name.clone(), self.default_mode);
        }
        self.is_at_boot = is_at_boot;

        self.serve(context);
        let hooks = context.dataplane.hooks_mut();
        if let Some(refusal) = named.iter().find_map(|name| hooks.take_refusal(name)) {
            hooks.take_back();
            return Err(refusal);
        }
        for name in hooks.clear_leftovers()? {
            tracing::warn!(interface = name, "detaching from {name}, which is no longer named");
        }
        Ok(())
    }

    fn serve(&self, HookContext { dataplane, packet_io, snapshot }: &mut HookContext) {
        let wish = |(name, &mode): (&String, &Option<Mode>)| {
            let uses = snapshot.interface(name).map(|it| packet_io.expect(snapshot, it));
            (name.clone(), Wish { mode, is_at_boot: self.is_at_boot, ..uses.unwrap_or_default() })
        };
        dataplane.serve(snapshot.clone(), self.wanted.iter().map(wish).collect());
    }

    /// Lets go of devices that have vanished, and attaches to those that have come.
    pub fn follow(&mut self, context: &mut HookContext) -> Result<(), Error> {
        self.serve(context);
        let hooks = context.dataplane.hooks();
        let is_attached = |name: &str| hooks.attachment(name).is_some_and(|it| it.mode.is_some());
        self.missing.retain(|name| !is_attached(name));
        if self.missing.is_empty() {
            for name in self.spared.clone() {
                tracing::warn!(interface = name, "detaching from {name}, which is no longer named");
                self.remove(context, &name)?;
            }
        }
        Ok(())
    }

    /// A warning, if a named interface has never come, while one that is not named is in use.
    pub fn suspected_misspelling(&self, dataplane: &Dataplane) -> Option<String> {
        let (hooks, snapshot) = (dataplane.hooks(), dataplane.hooks().host());
        let absent = self.missing.iter().find(|name| snapshot.interface(name).is_err())?;
        let other = snapshot.interfaces().find(|interface| {
            interface.is_ethernet()
                && interface.global_address().is_some()
                && (self.spared.contains(&interface.name)
                    || !snapshot.with_uppers(interface).iter().any(|it| hooks.covers(it)))
        })?;
        let until = if self.spared.contains(&other.name) { "after a reboot" } else { "now" };
        Some(format!(
            "{absent} has not appeared, while {} has an address and is unfiltered {until}; \
             if the name is misspelt, correct it and restart",
            other.name
        ))
    }

    /// Finds what would stop [`Self::add`], short of trying.
    pub fn check(
        &self,
        context: &HookContext,
        interface: &Interface,
        mode: Option<Mode>,
    ) -> Result<(), Failure> {
        let name = &interface.name;
        match self.attached_mode(name) {
            Some(now) if mode == Some(now) || self.wanted[name] == mode.or(self.default_mode) => {
                Ok(())
            }
            Some(_) if mode.is_none() => Ok(()),
            Some(now) => {
                let cause = format!("{name} is attached in {now} mode; detach it first");
                Err(Failure::of_field(ErrorReason::CannotAttach, "mode", cause))
            }
            None => {
                let hooks = context.dataplane.hooks();
                hooks
                    .check(context.snapshot, interface, mode.or(self.default_mode))
                    .map_err(kernel_failure)
            }
        }
    }

    pub fn add(
        &mut self,
        context: &mut HookContext,
        name: &str,
        mode: Option<Mode>,
    ) -> Result<(), Error> {
        if self.attached_mode(name).is_none() {
            let before = self.wanted.insert(name.to_owned(), mode.or(self.default_mode));
            self.serve(context);
            if let Some(refusal) = context.dataplane.hooks_mut().take_refusal(name) {
                self.wanted.remove(name);
                self.wanted.extend(before.map(|mode| (name.to_owned(), mode)));
                self.serve(context);
                context.dataplane.hooks_mut().clear_leftovers()?;
                return Err(refusal);
            }
        }
        self.spared.remove(name);
        Ok(())
    }

    pub fn remove(&mut self, context: &mut HookContext, name: &str) -> Result<(), Error> {
        self.wanted.remove(name);
        self.missing.retain(|missing| missing != name);
        self.spared.remove(name);
        self.serve(context);
        context.dataplane.hooks_mut().clear_leftovers().map(drop)
    }

    /// Learns how each interface stands now, and logs what has changed.
    pub fn refresh(&mut self, dataplane: &Dataplane) {
        let (hooks, names) = (dataplane.hooks(), Vec::from_iter(self.wanted.keys().cloned()));
        let describe = |name: &String| {
            let mut now = match hooks.attachment(name) {
                Some(attachment) => InterfaceStatus::of(name, attachment),
                None => {
                    InterfaceStatus { name: name.clone(), note: GONE.into(), ..Default::default() }
                }
            };
            now.problems.extend(doctor::problems(hooks.host(), name, &names));
            log_changes(self.described.get(name).unwrap_or(&Default::default()), &now);
            (name.clone(), now)
        };
        self.described = names.iter().map(describe).collect();
    }

    pub fn describe(&self, name: &str) -> Option<InterfaceStatus> {
        let mut described = self.described.get(name)?.clone();
        if self.spared.contains(name) && described.mode.is_some() {
            described.note = SPARED.into();
        }
        Some(described)
    }

    pub fn describe_all(&self) -> Vec<InterfaceStatus> {
        self.described.keys().filter_map(|name| self.describe(name)).collect()
    }

    /// What keeps some traffic from the policy, a line for each.
    pub fn problems(&self) -> Vec<String> {
        let lines = self.described.values().flat_map(|interface| {
            interface.problems.values().map(|problem| format!("{}: {problem}", interface.name))
        });
        lines.collect()
    }

    /// The interfaces that the program is on.
    pub fn attached(&self, snapshot: &Snapshot) -> Vec<Interface> {
        let names = self.wanted.keys().filter(|name| self.attached_mode(name).is_some());
        names.filter_map(|name| snapshot.interface(name).ok().cloned()).collect()
    }

    fn attached_mode(&self, name: &str) -> Option<Mode> {
        self.described.get(name)?.mode
    }
}

impl InterfaceStatus {
    fn of(name: &str, Attachment { mode, note, hooks, problems }: Attachment) -> Self {
        let failure = problems.get("hook").filter(|_| mode.is_none()).cloned();
        Self {
            name: name.to_owned(),
            mode,
            note: failure.or(note).unwrap_or_default(),
            hooks,
            problems: problems
                .into_iter()
                .map(|(check, problem)| (check.into(), problem))
                .collect(),
        }
    }
}

fn log_changes(before: &InterfaceStatus, now: &InterfaceStatus) {
    let InterfaceStatus { name, note, .. } = now;
    match now.mode.map(|mode| mode.to_string()) {
        _ if (before.mode, &before.note) == (now.mode, note) => {}
        None => tracing::warn!(interface = name, "{name} is not filtered: {note}"),
        Some(mode) if note.is_empty() => {
            tracing::info!(interface = name, mode, "filtering {name} in {mode} mode");
        }
        Some(mode) => {
            tracing::info!(interface = name, mode, "filtering {name} in {mode} mode: {note}");
        }
    }
    for (device, mode) in now.hooks.iter().filter(|it| it.0 != *name && !before.hooks.contains(it))
    {
        let mode = mode.to_string();
        tracing::info!(
            interface = name,
            device,
            mode,
            "filtering {name} at {device}, in {mode} mode"
        );
    }
    for (check, problem) in &now.problems {
        if before.problems.get(check) != Some(problem) {
            tracing::warn!(interface = name, check, "{name}: {problem}");
        }
    }
}
