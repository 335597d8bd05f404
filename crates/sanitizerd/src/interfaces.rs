//! The interfaces that should be filtered, known by name, and whether each is.

use std::collections::{BTreeMap, BTreeSet};

use sanitizer_api::Failure;
use sanitizer_api::v1::{self, ErrorReason, XdpMode};
use sanitizer_dataplane::host::{Interface, Snapshot};
use sanitizer_dataplane::{Attachment, Dataplane, Error, Mode};

use crate::engine::kernel_failure;

const GONE: &str = "it does not exist; it will be attached when it appears";
const SPARED: &str = "it is no longer named, but stays filtered while a named interface is missing";

struct Wanted {
    mode: Option<Mode>,
    /// Or why there is none.
    attachment: Result<Attachment, String>,
}

pub struct Interfaces {
    wanted: BTreeMap<String, Wanted>,
    default_mode: Option<Mode>,
    /// Named, and not attached since the start. One may be a misspelling of a `spared` one.
    missing: Vec<String>,
    /// Pinned and no longer named. They are wanted until all that were `missing` are attached.
    spared: BTreeSet<String>,
}

impl Interfaces {
    pub fn new(default_mode: Option<Mode>) -> Self {
        Self { wanted: BTreeMap::new(), default_mode, missing: Vec::new(), spared: BTreeSet::new() }
    }

    /// Attaches to all that are `named`, or to no new one. The others may come later.
    pub fn start(
        &mut self,
        dataplane: &Dataplane,
        snapshot: &Snapshot,
        named: &[String],
        missing: Vec<String>,
        stored: Vec<(String, XdpMode)>,
    ) -> Result<(), Error> {
        let named = named
            .iter()
            .map(|name| Ok((name, snapshot.interface(name)?)))
            .collect::<Result<BTreeMap<_, _>, Error>>()?;
        named.values().try_for_each(|interface| dataplane.check_attachable(interface))?;
        let attach = |(name, interface): (&String, &Interface)| {
            Ok((name.clone(), dataplane.attach(interface, self.default_mode)?))
        };
        for (name, attachment) in
            named.into_iter().map(attach).collect::<Result<Vec<_>, Error>>()?
        {
            let attachment = Ok(keep(dataplane, &name, attachment)?);
            self.wanted.insert(name, Wanted { mode: self.default_mode, attachment });
        }
        let awaited = missing.iter().map(|name| (name.clone(), XdpMode::Unspecified));
        for (name, mode) in awaited.chain(stored) {
            let mode = self.mode(mode);
            self.wanted.entry(name).or_insert(Wanted { mode, attachment: Err(String::new()) });
        }
        if let Some(pins) = dataplane.pins().filter(|_| !missing.is_empty()) {
            for name in pins.interfaces()? {
                if !self.wanted.contains_key(&name) && snapshot.interface(&name).is_ok() {
                    tracing::warn!(interface = name, "{name}: {SPARED}");
                    let wanted = Wanted { mode: self.default_mode, attachment: Err(String::new()) };
                    self.wanted.insert(name.clone(), wanted);
                    self.spared.insert(name);
                }
            }
        }
        self.missing = missing;
        self.follow(dataplane, snapshot);

        if let Some(pins) = dataplane.pins() {
            for name in pins.interfaces()?.iter().filter(|name| !self.wanted.contains_key(*name)) {
                tracing::warn!(interface = name, "detaching from {name}, which is no longer named");
                pins.detach(name)?;
            }
        }
        Ok(())
    }

    /// Lets go of interfaces that have vanished, and attaches to those that have come. Returns
    /// whether every one that exists is attached.
    pub fn follow(&mut self, dataplane: &Dataplane, snapshot: &Snapshot) -> bool {
        // All are let go first, since one may have been given another's name.
        for (name, wanted) in &mut self.wanted {
            if let Ok(attachment) = &wanted.attachment
                && !snapshot.interface(name).is_ok_and(|now| dataplane.is_attached(now, attachment))
            {
                dataplane
                    .detach(name, attachment)
                    .unwrap_or_else(|error| tracing::warn!("{error}"));
                wanted.attachment = Err(String::new());
            }
        }
        for (name, wanted) in &mut self.wanted {
            let Err(earlier) = &wanted.attachment else { continue };
            let attach =
                |interface| keep(dataplane, name, dataplane.attach(interface, wanted.mode)?);
            let outcome = match snapshot.interface(name) {
                Ok(interface) => attach(interface).map_err(|error| error.to_string()),
                Err(_) => Err(GONE.to_owned()),
            };
            if let Some(cause) = outcome.as_ref().err().filter(|cause| *cause != earlier) {
                tracing::warn!(interface = name, "{name} is not filtered: {cause}");
            }
            wanted.attachment = outcome;
        }
        let wanted = &self.wanted;
        self.missing.retain(|name| wanted.get(name).is_some_and(|it| it.attachment.is_err()));
        if self.missing.is_empty() {
            for name in std::mem::take(&mut self.spared) {
                tracing::warn!(interface = name, "detaching from {name}, which is no longer named");
                self.remove(dataplane, &name).unwrap_or_else(|error| tracing::warn!("{error}"));
            }
        }
        self.wanted
            .values()
            .all(|wanted| wanted.attachment.as_ref().err().is_none_or(|why| why == GONE))
    }

    /// Speaks up if a named interface has never come, while one that is not named is in use.
    pub fn suspected_misspelling(&self, snapshot: &Snapshot) -> Option<String> {
        let absent = self.missing.iter().find(|name| snapshot.interface(name).is_err())?;
        let is_named = |name| self.wanted.contains_key(name) && !self.spared.contains(name);
        let other = snapshot.interfaces().find(|interface| {
            interface.is_ethernet
                && interface.global_address().is_some()
                && !is_named(&interface.name)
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
        dataplane: &Dataplane,
        interface: &Interface,
        mode: XdpMode,
    ) -> Result<(), Failure> {
        match self.attachment(&interface.name) {
            Some(attachment)
                if mode != XdpMode::Unspecified && mode != api_mode(attachment.mode) =>
            {
                let cause = format!(
                    "{} is attached in {} mode; detach it first",
                    interface.name, attachment.mode
                );
                Err(Failure::of_field(ErrorReason::CannotAttach, "mode", cause))
            }
            Some(_) => Ok(()),
            None => dataplane.check_attachable(interface).map_err(kernel_failure),
        }
    }

    pub fn add(
        &mut self,
        dataplane: &Dataplane,
        interface: &Interface,
        mode: XdpMode,
    ) -> Result<(), Error> {
        if self.attachment(&interface.name).is_none() {
            let (name, mode) = (&interface.name, self.mode(mode));
            let attachment = Ok(keep(dataplane, name, dataplane.attach(interface, mode)?)?);
            self.wanted.insert(name.clone(), Wanted { mode, attachment });
        }
        self.spared.remove(&interface.name);
        Ok(())
    }

    pub fn remove(&mut self, dataplane: &Dataplane, name: &str) -> Result<(), Error> {
        self.attachment(name).map(|attachment| dataplane.detach(name, attachment)).transpose()?;
        self.wanted.remove(name);
        self.missing.retain(|missing| missing != name);
        self.spared.remove(name);
        Ok(())
    }

    pub fn describe(&self, name: &str) -> Option<v1::Interface> {
        let (mode, note) = match &self.wanted.get(name)?.attachment {
            Ok(attachment) if self.spared.contains(name) => {
                (api_mode(attachment.mode), SPARED.to_owned())
            }
            Ok(attachment) => {
                (api_mode(attachment.mode), attachment.fallback.clone().unwrap_or_default())
            }
            Err(cause) => (XdpMode::Unspecified, cause.clone()),
        };
        Some(v1::Interface { name: name.to_owned(), mode: mode.into(), note, ..Default::default() })
    }

    pub fn describe_all(&self) -> Vec<v1::Interface> {
        self.wanted.keys().filter_map(|name| self.describe(name)).collect()
    }

    /// Those that the program is on.
    pub fn attached(&self, snapshot: &Snapshot) -> Vec<(Interface, Mode)> {
        let attached = |name: &String| {
            Some((snapshot.interface(name).ok()?.clone(), self.attachment(name)?.mode))
        };
        self.wanted.keys().filter_map(attached).collect()
    }

    fn attachment(&self, name: &str) -> Option<&Attachment> {
        self.wanted.get(name)?.attachment.as_ref().ok()
    }

    fn mode(&self, asked: XdpMode) -> Option<Mode> {
        match asked {
            XdpMode::Unspecified => self.default_mode,
            XdpMode::Native => Some(Mode::Native),
            XdpMode::Generic | XdpMode::Tc => Some(Mode::Generic),
        }
    }
}

/// Pins a new attachment, and says so.
fn keep(dataplane: &Dataplane, name: &str, attachment: Attachment) -> Result<Attachment, Error> {
    dataplane.pin(name, &attachment)?;
    let mode = attachment.mode;
    match &attachment.fallback {
        Some(cause) => {
            tracing::warn!(interface = name, %mode, "filtering {name} in generic mode, which is slower: {cause}")
        }
        None => tracing::info!(interface = name, %mode, "filtering {name} in {mode} mode"),
    }
    Ok(attachment)
}

fn api_mode(mode: Mode) -> XdpMode {
    match mode {
        Mode::Native => XdpMode::Native,
        Mode::Generic => XdpMode::Generic,
    }
}
