//! The settings of devices that the daemon changes, and its record of them for undoing.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use nix::libc::IFF_PROMISC;
use parking_lot::Mutex;
use sanitizer_abi::{Named, named_enum};

use super::classic::qdisc::{self, Made};
use crate::error::{Doing, Error};
use crate::host::{self, ethtool};
use crate::pins;

named_enum! {
    /// Their names are in the pin directory, where a later daemon reads them.
    enum Alteration {
        /// The device takes frames for other hosts.
        Promiscuous = "promiscuous",
        /// The device leaves 802.1Q tags in the frames.
        TagsKept = "rxvlan-off",
        /// Likewise for 802.1ad.
        ServiceTagsKept = "rx-vlan-stag-off",
        /// Generic mode turns this off, and the kernel does not turn it on again.
        LroOff = "lro-off",
        /// Likewise.
        HardwareGroOff = "rx-gro-hw-off",
        /// The device has been given a `clsact` queueing discipline.
        Clsact = "clsact",
        /// Its `ingress` queueing discipline has become one.
        ClsactForIngress = "clsact-for-ingress",
    }
}

impl Alteration {
    /// The offload that it turns off.
    pub fn feature(self) -> Option<&'static str> {
        match self {
            Self::TagsKept => Some(ethtool::STRIPS_TAGS),
            Self::ServiceTagsKept => Some(ethtool::STRIPS_SERVICE_TAGS),
            Self::LroOff => Some(ethtool::LRO),
            Self::HardwareGroOff => Some(ethtool::HARDWARE_GRO),
            Self::Promiscuous | Self::Clsact | Self::ClsactForIngress => None,
        }
    }

    fn undo(self, device: u32, name: &str) -> io::Result<()> {
        match (self, self.feature()) {
            (_, Some(feature)) => Ok(ethtool::set_feature(name, feature, true)?),
            (Self::Clsact, _) => qdisc::undo(device, Made::Anew),
            (Self::ClsactForIngress, _) => qdisc::undo(device, Made::FromIngress),
            _ => Ok(host::set_flag(name, IFF_PROMISC, false)?),
        }
    }
}

/// What has been changed, by the devices' indexes. A setting that was right already is not in it.
#[derive(Default)]
pub struct Alterations {
    made: Mutex<BTreeSet<(u32, Alteration)>>,
    /// Has an empty directory for each alteration, since the BPF file system holds no plain files.
    directory: Option<PathBuf>,
}

impl Alterations {
    /// Takes over what an earlier daemon has recorded there.
    pub fn pinned(directory: PathBuf) -> Result<Self, Error> {
        let parse = |name: &String| {
            let (device, which) = name.split_once('-')?;
            Some((device.parse().ok()?, *Alteration::ALL.iter().find(|it| it.name() == which)?))
        };
        let made = pins::names_in(&directory)?.iter().filter_map(parse).collect();
        Ok(Self { made: Mutex::new(made), directory: Some(directory) })
    }

    pub fn make_promiscuous(&self, device: u32, name: &str) -> Result<(), Error> {
        let doing = format!("make {name} promiscuous");
        if !host::has_flag(name, IFF_PROMISC).doing(&doing)? {
            self.record(device, Alteration::Promiscuous)?;
            host::set_flag(name, IFF_PROMISC, true).doing(&doing)?;
        }
        Ok(())
    }

    /// Turns offloads off. Returns whether all of them are off now.
    pub fn turn_off(&self, device: u32, name: &str, all: &[Alteration]) -> bool {
        let turn_off = |(which, feature)| {
            let found = ethtool::feature(name, feature);
            !found.is_on
                || (!found.is_fixed
                    && self.record(device, which).is_ok()
                    && ethtool::set_feature(name, feature, false).is_ok()
                    && !ethtool::feature(name, feature).is_on)
        };
        let offloads = all.iter().filter_map(|&which| Some((which, which.feature()?)));
        offloads.map(turn_off).filter(|is_off| !is_off).count() == 0
    }

    pub fn ensure_clsact(&self, device: u32, name: &str) -> Result<(), Error> {
        match qdisc::ensure_clsact(device).doing(&format!("give {name} a clsact qdisc"))? {
            Made::Nothing => Ok(()),
            Made::Anew => self.record(device, Alteration::Clsact),
            Made::FromIngress => {
                // Then what is recorded is of a qdisc that someone has replaced since.
                self.forget(device, Alteration::Clsact);
                self.record(device, Alteration::ClsactForIngress)
            }
        }
    }

    /// Undoes those of these that were made.
    pub fn undo(&self, device: u32, all: &[Alteration]) {
        for &which in all.iter().filter(|&&which| self.made.lock().contains(&(device, which))) {
            if let Some(name) = host::name_of(device)
                && let Err(error) = which.undo(device, &name)
            {
                tracing::warn!(interface = name, "cannot undo `{which}` on {name}: {error}");
            }
            self.forget(device, which);
        }
    }

    pub fn devices(&self) -> BTreeSet<u32> {
        self.made.lock().iter().map(|&(device, _)| device).collect()
    }

    fn record(&self, device: u32, which: Alteration) -> Result<(), Error> {
        let path = self.path(device, which);
        path.map(std::fs::create_dir_all).transpose().doing("record a change to a device")?;
        self.made.lock().insert((device, which));
        Ok(())
    }

    fn forget(&self, device: u32, which: Alteration) {
        _ = self.path(device, which).map(|path| pins::remove(&path));
        self.made.lock().remove(&(device, which));
    }

    fn path(&self, device: u32, which: Alteration) -> Option<PathBuf> {
        Some(self.directory.as_ref()?.join(format!("{device}-{which}")))
    }
}
