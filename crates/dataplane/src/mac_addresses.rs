//! Tells the kernel program the MAC addresses of the host's devices.

use std::collections::BTreeSet;
use std::sync::Arc;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use sanitizer_abi::limits::MAX_MAC_ADDRESSES;

use crate::error::{Doing, Error};
use crate::host::{Interface, Snapshot};

pub struct MacAddresses {
    map: Arc<MapHandle>,
    told: BTreeSet<u64>,
}

impl MacAddresses {
    pub fn new(map: Arc<MapHandle>) -> Self {
        Self { map, told: BTreeSet::new() }
    }

    /// Beyond the limit, the devices that were made last are left out.
    pub fn follow(&mut self, host: &Snapshot) -> Result<(), Error> {
        let mut devices: Vec<_> = host.interfaces().collect();
        devices.sort_by_key(|device| device.index);
        let number = |device: &Interface| {
            device.ethernet_address.iter().fold(0, |high, &byte| high << 8 | u64::from(byte))
        };
        let all = devices.into_iter().map(number).filter(|&address| address != 0);
        let new: BTreeSet<_> = all.take(MAX_MAC_ADDRESSES).collect();

        for gone in &self.told - &new {
            self.map.delete(&gone.to_ne_bytes()).doing("forget a MAC address")?;
            self.told.remove(&gone);
        }
        for added in &new - &self.told {
            self.map
                .update(&added.to_ne_bytes(), &[1], MapFlags::ANY)
                .doing("note a MAC address")?;
            self.told.insert(added);
        }
        Ok(())
    }
}
