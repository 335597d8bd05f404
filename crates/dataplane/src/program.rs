//! Loads the embedded object.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapCore, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::test_run::Variant;

use crate::error::{Doing, Error, log_libbpf};
use crate::hooks::alterations::Alterations;
use crate::mac_addresses::MacAddresses;
use crate::sets::{self, BanTable, SetTables};
use crate::steering::{Maps, Steering};
use crate::tc_programs::{TcPrograms, shared_name};
use crate::{Pins, capture, rule_counters};

#[allow(clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/sanitizer.skel.rs"));
}

/// A loaded program and its maps.
pub struct Program {
    pub xdp: OwnedFd,
    pub pages: Arc<MapHandle>,
    pub counters: Arc<MapHandle>,
    pub rule_counters: Arc<MapHandle>,
    pub latencies: Arc<MapHandle>,
    pub test_control: Arc<MapHandle>,
    pub inlets: Arc<MapHandle>,
    pub slot_owners: Arc<MapHandle>,
    pub capture: Arc<capture::Maps>,
    pub steering: Arc<Steering>,
    pub sets: SetTables,
    pub mac_addresses: MacAddresses,
    pub routes: Arc<MapHandle>,
}

impl Program {
    /// With `pins`, the counters, the bans and the blocked flows are those in that directory, or
    /// else are made and put there.
    pub fn load(
        variant: Variant,
        pins: Option<&Pins>,
        alterations: Alterations,
    ) -> Result<Self, Error> {
        log_libbpf();
        let refused = |cause| Error::missing_capabilities().unwrap_or(Error::Load(cause));

        let mut storage = MaybeUninit::uninit();
        let mut open =
            skeleton::SanitizerSkelBuilder::default().open(&mut storage).map_err(refused)?;
        open.maps.rodata_variant.set_initial_value(&variant.to_bytes()).map_err(refused)?;
        let template = rule_counters::new_block_map()
            .map_err(|error| Error::missing_capabilities().unwrap_or(error))?;
        open.maps
            .rule_counters
            .set_inner_map_fd(template.as_fd())
            .doing("size the rule counters")?;
        let cpus = rule_counters::cpus()? as u32;
        open.maps.scratches.set_max_entries(cpus).doing("size the scratch space")?;
        open.maps.capture_desks.set_max_entries(cpus).doing("size the scratch space")?;
        if let Some(pins) = pins {
            open.maps.bans.set_pin_path(pins.bans()).doing("pin the bans")?;
            open.maps.ban_causes.set_pin_path(pins.ban_causes()).doing("pin the bans")?;
            let blocked = pins.blocked_flows();
            open.maps.blocked_flows.set_pin_path(blocked).doing("pin the blocked flows")?;
            let directory = pins.counters();
            std::fs::create_dir_all(&directory).doing("pin the counters")?;
            for map in [
                &mut open.maps.counters,
                &mut open.maps.rule_counters,
                &mut open.maps.latencies,
                &mut open.maps.slot_owners,
            ] {
                let path = directory.join(map.name());
                map.set_pin_path(path).doing("pin the counters")?;
            }
        }
        let loaded = open.load().map_err(refused)?;

        let mut maps = BTreeMap::new();
        for map in loaded.object().maps() {
            if let Some(name) = shared_name(map.name()) {
                maps.insert(name, Arc::new(MapHandle::try_from(&map).doing("keep a map open")?));
            }
        }
        let map = |name: &str| maps[name].clone();
        Ok(Self {
            xdp: loaded
                .progs
                .sanitizer
                .as_fd()
                .try_clone_to_owned()
                .doing("keep the program open")?,
            routes: map("routes"),
            pages: map("pages"),
            counters: map("counters"),
            rule_counters: map("rule_counters"),
            latencies: map("latencies"),
            capture: Arc::new(capture::Maps {
                control: map("capture_control"),
                desks: map("capture_desks"),
                ring: map("capture_ring"),
            }),
            steering: Arc::new(Steering::new(
                Maps {
                    switches: map("switches"),
                    ports: map("ports"),
                    prefilter: map("prefilter"),
                    histories: map("histories"),
                    final_counts: map("final_counts"),
                    flows: map("flows"),
                    translations: map("translations"),
                    seats: map("seats"),
                    blocked_flows: map("blocked_flows"),
                    rings: map("rings"),
                    sockets: map("sockets"),
                    lanes: map("lanes"),
                    samples: map("samples"),
                },
                TcPrograms::new(maps.clone(), variant),
                alterations,
            )?),
            sets: SetTables::new(sets::Maps {
                tables: map("set_tables"),
                added: map("added"),
                bans: BanTable::new(map("bans"), map("ban_causes"), &map("switches"))?,
                buckets: map("buckets"),
            })?,
            test_control: map("test_control"),
            mac_addresses: MacAddresses::new(map("mac_addresses")),
            inlets: map("inlets"),
            slot_owners: map("slot_owners"),
        })
    }
}
