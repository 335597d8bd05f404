//! The filters that this daemon has attached.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::{Mutex, MutexGuard};
use sanitizer_dataplane::socket_filter::{Filter, Transport};
use tokio::sync::OwnedSemaphorePermit;

pub struct AttachedFilter {
    pub filter: Filter,
    pub uid: u32,
    pub pid: u32,
    pub transport: Transport,
    pub address: SocketAddr,
    pub hears_knock: bool,
    pub attach_time: SystemTime,
    /// Its share of `--sansock-memory`, which goes back with it.
    pub _memory: OwnedSemaphorePermit,
}

#[derive(Default)]
pub struct Registry {
    entries: Mutex<BTreeMap<u64, AttachedFilter>>,
    next_serial: AtomicU64,
}

impl Registry {
    pub fn add(&self, entry: AttachedFilter) {
        self.entries.lock().insert(self.next_serial.fetch_add(1, Relaxed), entry);
    }

    /// The filters that a socket still has, by serial number.
    pub fn alive(&self) -> MutexGuard<'_, BTreeMap<u64, AttachedFilter>> {
        let mut entries = self.entries.lock();
        entries.retain(|_, entry| entry.filter.is_alive());
        entries
    }
}
