//! What decides which packets go to user space: the interfaces' ports, and the prefilter.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use parking_lot::Mutex;
use sanitizer_abi::ReprC;
use sanitizer_abi::inlets::{NO_SHORTCUT, SHORTCUTS};
use sanitizer_abi::prefilter::PREFILTER_BYTES;
use sanitizer_abi::steering::{Placement, Port, Switches};
use sanitizer_abi::test_run::Variant;

use crate::blocked::BlockedFlows;
use crate::error::{Doing, Error};
use crate::flows::Flows;
use crate::hooks::alterations::Alterations;
use crate::mapped::{self, Memory};
use crate::tc_programs::TcPrograms;

/// The maps that steering uses.
pub(crate) struct Maps {
    pub switches: Arc<MapHandle>,
    pub ports: Arc<MapHandle>,
    pub prefilter: Arc<MapHandle>,
    pub histories: Arc<MapHandle>,
    pub flows: Arc<MapHandle>,
    pub translations: Arc<MapHandle>,
    pub seats: Arc<MapHandle>,
    pub final_counts: Arc<MapHandle>,
    pub blocked_flows: Arc<MapHandle>,
    pub rings: Arc<MapHandle>,
    pub sockets: Arc<MapHandle>,
    pub lanes: Arc<MapHandle>,
    pub samples: Arc<MapHandle>,
}

/// Steering is independent of the policy's generations, and any thread may use it.
pub struct Steering {
    pub(crate) maps: Maps,
    pub(crate) switches: Memory,
    pub(crate) lanes: Memory,
    pub(crate) token: [u64; 2],
    pub(crate) flows: Mutex<Option<Arc<Flows>>>,
    /// Only the general path knows of variants.
    has_shortcuts: bool,
    pub(crate) tc_programs: TcPrograms,
    pub(crate) alterations: Alterations,
    /// Held from the change of a port until the switch that sums up all ports is set.
    port_changes: Mutex<()>,
}

/// A prefilter in the kernel that no packet sees yet.
pub struct PrefilterTables(MapHandle);

impl PrefilterTables {
    pub fn new(image: &[u8]) -> Result<Self, Error> {
        mapped::create_holding("signatures", PREFILTER_BYTES, image).map(Self)
    }
}

impl Steering {
    pub(crate) fn new(
        maps: Maps,
        tc_programs: TcPrograms,
        alterations: Alterations,
    ) -> Result<Self, Error> {
        let (switches, token) = (Memory::of(&maps.switches)?, rand::random());
        let seeds = std::array::from_fn(|_| rand::random::<u64>() | 1);
        // A replay gives the same output each time.
        let secret = if tc_programs.variant.is_test_run == 0 { rand::random() } else { [0; 2] };
        let has_shortcuts = tc_programs.variant == Variant::default();
        let shortcuts = [if has_shortcuts { 0 } else { NO_SHORTCUT }; SHORTCUTS];
        let identity_row = crate::rule_counters::cpus()? as u32;
        switches.write(
            0,
            &Switches { seeds, secret, token, shortcuts, identity_row, ..Default::default() },
        );
        Ok(Self {
            lanes: Memory::of(&maps.lanes)?,
            maps,
            switches,
            token,
            flows: Mutex::default(),
            has_shortcuts,
            tc_programs,
            alterations,
            port_changes: Mutex::default(),
        })
    }

    /// Spares a device's packets the look-up of their inlet, or with [`NO_SHORTCUT`] no longer does.
    pub(crate) fn set_shortcut(&self, device: u32, slot: u32) {
        if self.has_shortcuts && (device as usize) < SHORTCUTS {
            let offset = offset_of!(Switches, shortcuts) + device as usize * u32::SIZE;
            self.switches.half_word(offset).store(slot, Release);
        }
    }

    /// Says what happens on the interface with this index. With `None`, nothing does.
    pub fn set_port(&self, interface: u32, port: Option<Port>) -> Result<(), Error> {
        let _changing = self.port_changes.lock();
        let (ports, key) = (&self.maps.ports, interface.to_ne_bytes());
        if ports.lookup(&key, MapFlags::ANY).is_ok_and(|old| old == port.map(|it| it.to_bytes())) {
            return Ok(());
        }
        match port {
            Some(port) => ports
                .update(&key, &port.to_bytes(), MapFlags::ANY)
                .doing("steer an interface's packets")?,
            None => drop(ports.delete(&key)),
        }
        let mut all = ports.keys().filter_map(|key| ports.lookup(&key, MapFlags::ANY).ok()?);
        let inspecting = all.any(|port| Port::read(&port).placement != Placement::Off as u32);
        self.switches.half_word(offset_of!(Switches, inspecting)).store(inspecting.into(), Release);
        Ok(())
    }

    /// Puts a prefilter in force for every packet from now on. With none, nothing is of interest.
    pub fn select(&self, tables: Option<&PrefilterTables>) -> Result<(), Error> {
        match tables {
            Some(PrefilterTables(map)) => {
                mapped::insert(&self.maps.prefilter, 0, map).doing("swap the prefilter")
            }
            None => {
                _ = self.maps.prefilter.delete(&0u32.to_ne_bytes());
                Ok(())
            }
        }
    }

    pub fn blocked_flows(&self) -> BlockedFlows {
        BlockedFlows(self.maps.blocked_flows.clone())
    }

    /// The flow table. The first call makes it, with room for this many flows.
    pub fn flows(&self, max_flows: usize) -> Result<Arc<Flows>, Error> {
        match &mut *self.flows.lock() {
            Some(flows) => Ok(flows.clone()),
            none => Ok(none.insert(Arc::new(Flows::create(self, max_flows)?)).clone()),
        }
    }
}
