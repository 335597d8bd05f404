//! Each interface's placement: the stored one, or else the flags'.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, bail};
use sanitizer_abi::Named;
use sanitizer_abi::steering::Placement;
use sanitizer_dataplane::host::Interface;

use super::Arguments;
use crate::model::StoredPlacement;

#[derive(Clone, Default)]
pub struct Placements {
    flags: Arguments,
    pub stored: BTreeMap<String, StoredPlacement>,
}

impl Placements {
    /// Leaves out each stored placement whose interface the flags have since given another. So a
    /// restart undoes no call, and an edit of the settings is not ignored.
    pub fn at_start(flags: &Arguments, mut stored: BTreeMap<String, StoredPlacement>) -> Self {
        stored.retain(|name, stored| {
            let before = std::mem::replace(&mut stored.flag, flags.placement(name));
            let Some(edited) = stored.flag.filter(|_| stored.flag != before) else { return true };
            let (old, new) = (stored.placement.name(), edited.name());
            tracing::warn!(
                interface = name,
                "{name}: --ids has changed, so its `{new}` replaces the stored placement `{old}`"
            );
            false
        });
        Self { flags: flags.clone(), stored }
    }

    /// `None` leaves the interface to the flags.
    pub fn set(&mut self, interface: &str, placement: Option<Placement>, force: bool) {
        let flag = self.flag(interface);
        match placement.map(|placement| StoredPlacement { placement, force, flag }) {
            Some(stored) => self.stored.insert(interface.to_owned(), stored),
            None => self.stored.remove(interface),
        };
    }

    pub fn flag(&self, interface: &str) -> Option<Placement> {
        self.flags.placement(interface)
    }

    pub fn of(&self, interface: &str) -> Placement {
        let stored = self.stored.get(interface).map(|stored| stored.placement);
        stored.or(self.flag(interface)).unwrap_or(Placement::Host)
    }

    /// As [`Self::of`], but `host` where a mirror would cut an address off.
    pub fn safe(&self, interface: &Interface) -> Placement {
        self.endangered_address(interface).map_or(self.of(&interface.name), |_| Placement::Host)
    }

    /// An address that the interface would lose as a mirror, if it is one and that is not forced.
    pub fn endangered_address(&self, interface: &Interface) -> Option<IpAddr> {
        let name = &interface.name;
        let is_forced = self.flags.force_mirror || self.stored.get(name).is_some_and(|it| it.force);
        // The host's own processes need the loopback address as others need a global one.
        let loopback = interface.addresses.iter().copied().find(|address| address.is_loopback());
        let needed = interface.global_address().or(loopback);
        needed.filter(|_| self.of(name) == Placement::Mirror && !is_forced)
    }

    pub fn check_mirror(&self, interface: &Interface) -> Result<()> {
        let (Some(address), name) = (self.endangered_address(interface), &interface.name) else {
            return Ok(());
        };
        let remedy = match self.stored.contains_key(name) {
            true => format!("use `sanctl placement set {name} host`, or `mirror --force`"),
            false => format!("use `--ids {name}=host`, or --force-mirror"),
        };
        bail!(
            "{name} has the address {address}, and as a mirror it would drop all that it receives; \
             {remedy}"
        )
    }

    /// Refuses the flags' mirrors that would cut an address off. A stored one only falls back, since
    /// changing it takes a daemon that runs.
    pub fn check_flags(&self, interfaces: &[&Interface]) -> Result<()> {
        let mut flagged = interfaces.iter().filter(|it| !self.stored.contains_key(&it.name));
        flagged.try_for_each(|interface| self.check_mirror(interface))
    }
}
