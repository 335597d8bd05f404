//! Reads and changes where the IDS sits on an interface.

use std::collections::BTreeSet;

use sanitizer_abi::Named;
use sanitizer_abi::steering::Placement;
use sanitizer_api::etag::etag_of_bytes;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::host::Snapshot;
use sanitizer_text::quoted;

use super::interfaces::Interfaces;
use super::{Engine, InterfaceStatus, Kernel};
use crate::failure::kernel_failure;
use crate::packet_io::{Placements, Status};

pub struct PlacementWrite {
    pub interface: String,
    /// `None` leaves the interface to the flags.
    pub placement: Option<Placement>,
    pub force: bool,
    pub etag: Option<String>,
    pub validate_only: bool,
}

#[derive(Clone, Copy)]
pub enum PlacementOrigin {
    Default,
    Flag,
    Api,
}

pub struct PlacementStatus {
    pub interface: String,
    pub placement: Placement,
    pub force: bool,
    pub origin: PlacementOrigin,
    pub effective: Placement,
    pub note: String,
}

impl PlacementStatus {
    /// Those of the wanted interfaces and the stored ones, by name.
    pub fn all(kernel: &Kernel, io: &Status) -> Vec<Self> {
        let wanted = kernel.interfaces.describe_all().into_iter().map(|it| it.name);
        let names = BTreeSet::from_iter(wanted.chain(io.placements.stored.keys().cloned()));
        names.iter().map(|name| Self::of(name, kernel.interfaces.describe(name), io)).collect()
    }

    pub fn find(kernel: &Kernel, io: &Status, name: &str, field: &str) -> Result<Self, Failure> {
        let wanted = kernel.interfaces.describe(name);
        if wanted.is_none() && !io.placements.stored.contains_key(name) {
            let cause = format!("{} is not one of the daemon's interfaces", quoted(name));
            return Err(Failure::of_field(ErrorReason::InterfaceNotFound, field, cause));
        }
        Ok(Self::of(name, wanted, io))
    }

    fn of(name: &str, wanted: Option<InterfaceStatus>, io: &Status) -> Self {
        let (placement, stored) = (io.placements.of(name), io.placements.stored.get(name));
        let origin = match (stored, io.placements.flag(name)) {
            (Some(_), _) => PlacementOrigin::Api,
            (None, Some(_)) => PlacementOrigin::Flag,
            (None, None) => PlacementOrigin::Default,
        };
        let own = io.interfaces.get(name);
        let effective = own.map_or(Placement::Off, |own| own.placement);
        let note = match own.and_then(|own| own.problem.as_deref()) {
            Some(problem) => problem,
            None if wanted.is_none_or(|it| it.mode.is_none()) => "it is not attached",
            None if effective == placement => "",
            None if placement == Placement::Mirror => "a mirror would cut its address off",
            None => "no signatures are loaded, and no records asked for",
        };
        let force = stored.is_some_and(|stored| stored.force);
        Self { interface: name.to_owned(), placement, force, origin, effective, note: note.into() }
    }

    pub fn etag(&self) -> String {
        let settings = [self.placement as u8, self.force.into(), self.origin as u8];
        etag_of_bytes(&[&settings, self.interface.as_bytes()].concat())
    }
}

impl Engine {
    /// If the kernel or the store refuses the change, it is undone.
    pub fn place(
        &mut self,
        author: &str,
        write: PlacementWrite,
    ) -> Result<PlacementStatus, Failure> {
        let PlacementWrite { interface: name, placement, force, etag, validate_only } = write;
        let before = self.packet_io.status();
        let current = PlacementStatus::find(&self.handle.kernel(), &before, &name, "interface")?;
        if etag.is_some_and(|etag| etag != current.etag()) {
            let cause = format!("the placement of {name} has changed since it was read");
            return Err(Failure::of_field(ErrorReason::EtagMismatch, "etag", cause));
        }
        let mut after = before.placements.clone();
        after.set(&name, placement, force);
        let snapshot = Snapshot::take().map_err(kernel_failure)?;
        if let Some(address) =
            snapshot.interface(&name).ok().and_then(|it| after.endangered_address(it))
        {
            let remedy = match placement {
                Some(_) => "force it if that is meant",
                None => "that is what --ids asks for, so correct the flag and restart",
            };
            let cause = format!(
                "{name} has the address {address}, and as a mirror it would drop all that it \
                 receives; {remedy}"
            );
            return Err(Failure::new(ErrorReason::InterfaceHasAddress, cause));
        }
        if validate_only || after.stored == before.placements.stored {
            return Ok(current);
        }

        let outcome = self.enforce_placements(&snapshot, after.clone()).and_then(|()| {
            let known = Vec::from_iter(before.device_problems());
            match self.packet_io.status().device_problems().find(|it| !known.contains(it)) {
                Some(problem) => Err(Failure::new(ErrorReason::KernelFailed, problem)),
                None => Ok(self.store.save_placements(&after.stored)?),
            }
        });
        if let Err(failure) = outcome {
            self.enforce_placements(&snapshot, before.placements.clone())?;
            return Err(failure);
        }
        tracing::info!(author, interface = name, placement = after.of(&name).name(), "place");
        let wanted = self.handle.kernel().interfaces.describe(&name);
        Ok(PlacementStatus::of(&name, wanted, &self.packet_io.status()))
    }

    /// The hooks follow too: a mirror is promiscuous, and packets that return must keep their tags.
    fn enforce_placements(
        &self,
        snapshot: &Snapshot,
        placements: Placements,
    ) -> Result<(), Failure> {
        self.packet_io.set_placements(placements);
        self.change_interfaces(snapshot, Interfaces::follow).map_err(kernel_failure)
    }
}
