//! Takes down the hooks that an earlier daemon has left pinned.

use sanitizer_abi::Named;

use super::alterations::{Alteration, Alterations};
use super::link::Link;
use super::tc::Seat;
use crate::error::Error;
use crate::pins::{Pins, remove};

impl Pins {
    /// Takes the programs off a device that has a hook here.
    pub(crate) fn detach(&self, name: &str) -> Result<(), Error> {
        let pins = self.device(name);
        Link::open(&pins.xdp).map(|link| link.detach_xdp()).transpose()?;
        let index = nix::net::if_::if_nametoindex(name).ok();
        Seat::Watching.clear(index, None)?;
        Seat::Receiving.clear(index, Some(&pins.receiving))?;
        Seat::Tracking.clear(index, Some(&pins.tracking))?;
        remove(&pins.xdp)
    }

    /// Detaches from every device, undoes their settings, and deletes the counters, bans and flows.
    /// Returns the devices.
    pub fn clear(self) -> Result<Vec<String>, Error> {
        let (interfaces, alterations) = (self.interfaces()?, self.alterations()?);
        interfaces.iter().try_for_each(|interface| self.detach(interface))?;
        for device in alterations.devices() {
            alterations.undo(device, Alteration::ALL);
        }
        self.remove_directory()?;
        Ok(interfaces)
    }

    pub(crate) fn alterations(&self) -> Result<Alterations, Error> {
        Alterations::pinned(self.undo())
    }
}
