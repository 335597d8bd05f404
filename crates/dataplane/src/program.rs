//! Loads the embedded object.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Map, MapHandle};

use crate::error::{Doing, Error, log_libbpf};
use crate::sets::{self, SetTables};
use crate::steering::{Maps, Steering};
use crate::{capture, rule_counters};

#[allow(clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/sanitizer.skel.rs"));
}

/// A loaded program and its maps.
pub struct Program {
    pub xdp: OwnedFd,
    pub sent_on_bench: Option<OwnedFd>,
    pub pages: MapHandle,
    pub counters: MapHandle,
    pub rule_counters: MapHandle,
    pub latencies: MapHandle,
    pub bench_control: MapHandle,
    pub capture: Arc<capture::Maps>,
    pub steering: Arc<Steering>,
    pub sets: SetTables,
}

impl Program {
    /// With `pinned`, the counters are those in that directory, or else are made and put there.
    pub fn load(on_bench: bool, pinned: Option<&Path>) -> Result<Self, Error> {
        log_libbpf();
        let refused = |cause| Error::missing_capabilities().unwrap_or(Error::Load(cause));

        let mut storage = MaybeUninit::uninit();
        let mut open =
            skeleton::SanitizerSkelBuilder::default().open(&mut storage).map_err(refused)?;
        let constants = open.maps.rodata_data.as_deref_mut().expect("the program has constants");
        constants.on_bench = on_bench;
        open.progs.sent_on_bench.set_autoload(on_bench);
        let template = rule_counters::new_block_map()
            .map_err(|error| Error::missing_capabilities().unwrap_or(error))?;
        open.maps
            .rule_counters
            .set_inner_map_fd(template.as_fd())
            .doing("size the rule counters")?;
        let cpus = rule_counters::cpus()? as u32;
        open.maps.scratches.set_max_entries(cpus).doing("size the scratch space")?;
        open.maps.capture_desks.set_max_entries(cpus).doing("size the scratch space")?;
        if let Some(directory) = pinned {
            std::fs::create_dir_all(directory).doing("pin the counters")?;
            for map in [
                &mut open.maps.counters,
                &mut open.maps.rule_counters,
                &mut open.maps.latencies,
                &mut open.maps.bans,
            ] {
                let path = directory.join(map.name());
                map.set_pin_path(path).doing("pin the counters")?;
            }
        }
        let loaded = open.load().map_err(refused)?;

        let keep = |map: &Map| MapHandle::try_from(map).doing("keep a map open");
        let own = |program: BorrowedFd| program.try_clone_to_owned().doing("keep the program open");
        Ok(Self {
            xdp: own(loaded.progs.sanitizer.as_fd())?,
            sent_on_bench: on_bench.then(|| own(loaded.progs.sent_on_bench.as_fd())).transpose()?,
            pages: keep(&loaded.maps.pages)?,
            counters: keep(&loaded.maps.counters)?,
            rule_counters: keep(&loaded.maps.rule_counters)?,
            latencies: keep(&loaded.maps.latencies)?,
            capture: Arc::new(capture::Maps {
                control: keep(&loaded.maps.capture_control)?,
                desks: keep(&loaded.maps.capture_desks)?,
                ring: keep(&loaded.maps.capture_ring)?,
            }),
            steering: Arc::new(Steering::new(Maps {
                switches: keep(&loaded.maps.bss)?,
                counters: keep(&loaded.maps.counters)?,
                ports: keep(&loaded.maps.ports)?,
                prefilter: keep(&loaded.maps.prefilter)?,
                flows: keep(&loaded.maps.flows)?,
                scratches: keep(&loaded.maps.scratches)?,
                rings: keep(&loaded.maps.rings)?,
                sockets: keep(&loaded.maps.sockets)?,
                lanes: keep(&loaded.maps.lanes)?,
            })?),
            sets: SetTables::new(sets::Maps {
                tables: keep(&loaded.maps.set_tables)?,
                added: keep(&loaded.maps.added)?,
                bans: keep(&loaded.maps.bans)?,
                buckets: keep(&loaded.maps.buckets)?,
            })?,
            bench_control: keep(&loaded.maps.bench_control)?,
        })
    }
}
