//! The kernel's table of inlets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::inlets::{INLET_DIVERTS, Inlet, InletKey, NO_SHORTCUT};

use super::layout::Way;
use crate::error::{Doing, Error};
use crate::steering::Steering;

/// Longer than a packet takes from the XDP program to the tc hook behind it.
const IN_FLIGHT: Duration = Duration::from_millis(20);

type Table = BTreeMap<Way, Inlet>;

pub struct Inlets {
    map: Arc<MapHandle>,
    steering: Arc<Steering>,
    written: Table,
}

fn is_left(table: &Table, way: &Way) -> bool {
    table.get(way).is_some_and(|inlet| inlet.left_to != 0)
}

impl Inlets {
    pub fn new(map: Arc<MapHandle>, steering: Arc<Steering>) -> Self {
        Self { map, steering, written: Table::new() }
    }

    /// Goes as far towards `wanted` as is safe while hooks come and go. A packet that one of the
    /// two tables leaves to a hook above and the other does not is handled by both for now.
    pub fn approach(&mut self, wanted: &Table) -> Result<(), Error> {
        let mut between = self.written.clone();
        between.extend(wanted);
        let mut takes_back = false;
        for (way, inlet) in &mut between {
            inlet.flags |= self.written.get(way).map_or(0, |old| old.flags & INLET_DIVERTS);
            if is_left(&self.written, way) != is_left(wanted, way) {
                takes_back |= is_left(&self.written, way);
                (inlet.left_to, inlet.marks) = (0, 0);
            }
        }
        self.write(between)?;
        // What XDP has left to the hook above must not be marked as handled.
        if takes_back {
            std::thread::sleep(IN_FLIGHT);
        }
        Ok(())
    }

    pub fn write(&mut self, wanted: Table) -> Result<(), Error> {
        // A device's own inlet comes last, since it leads to the others.
        for (&way, &inlet) in wanted.iter().rev() {
            if self.written.get(&way) != Some(&inlet) {
                let written = self.map.update(&key(way), &inlet.to_bytes(), MapFlags::ANY);
                written.doing("tell the kernel program of a device")?;
                let says_more = inlet.flags & INLET_DIVERTS != 0
                    || (inlet.interface, inlet.vlan, inlet.left_to) != (way.device, 0, 0);
                self.set_shortcut(way, if says_more { NO_SHORTCUT } else { inlet.slot.into() });
                self.written.insert(way, inlet);
            }
        }
        for &way in self.written.keys().filter(|way| !wanted.contains_key(way)) {
            self.set_shortcut(way, 0);
            _ = self.map.delete(&key(way));
        }
        self.written = wanted;
        Ok(())
    }

    fn set_shortcut(&self, way: Way, slot: u32) {
        if way == Way::whole(way.device) {
            self.steering.set_shortcut(way.device, slot);
        }
    }
}

fn key(Way { device, tag, destination }: Way) -> Vec<u8> {
    let ((vlan_protocol, vlan), address) =
        (tag.unwrap_or_default(), destination.unwrap_or_default());
    InletKey { device, vlan_protocol, vlan, address, padding: 0 }.to_bytes()
}
