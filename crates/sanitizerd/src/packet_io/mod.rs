//! Brings packets from the kernel to user space, and back: rings, sockets and their workers, the
//! order within each flow, and each interface's route.
//!
//! It decides on no packet. The IDS plugs in as an [`Inspector`], and offload as an [`Offloader`].

mod answers;
mod arguments;
mod device;
mod devices;
mod handlers;
mod order;
mod pipeline;
mod placements;
mod plan;
mod route;
mod status;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sanitizer_dataplane::host::{self, Interface, Snapshot};
use sanitizer_dataplane::{Error, Flows, Hooked, Steering, Wish};
use sanitizer_ids::JoinCounts;
use tokio::sync::watch;

pub use arguments::Arguments;
use devices::Devices;
pub use handlers::{Inspector, Offloader, Punted};
use pipeline::Pipeline;
pub use placements::Placements;
pub use plan::Offloading;
pub use route::{HeldVerdict, Passage, Route};
pub use status::{InterfaceIo, Placed, SocketIo, Status};

pub struct PacketIo {
    steering: Arc<Steering>,
    pipeline: Arc<Pipeline>,
    /// The engine takes this under the kernel's lock, so nobody holds it while waiting for a disk.
    /// Its holder does wait for workers, so readers have `status` and `placements` instead.
    devices: Mutex<Devices>,
    status: watch::Sender<Arc<Status>>,
    placements: watch::Sender<Vec<Placed>>,
}

impl PacketIo {
    /// Starts no worker yet.
    pub fn new(arguments: &Arguments, steering: Arc<Steering>) -> Self {
        let pipeline = Arc::new(Pipeline::new());
        Self {
            devices: Mutex::new(Devices::new(
                arguments.clone(),
                steering.clone(),
                pipeline.clone(),
            )),
            steering,
            pipeline,
            status: watch::Sender::default(),
            placements: watch::Sender::default(),
        }
    }

    /// Gives each shard an inspector of its own.
    pub fn inspect_with(&self, make: impl FnMut() -> Box<dyn Inspector>) {
        self.pipeline.set_inspectors(make);
    }

    pub fn offload_with(&self, offloader: Arc<dyn Offloader>) {
        self.pipeline.offloader.get_or_init(|| offloader);
    }

    /// Readies the kernel for an interface that is about to be hooked. Returns what the IDS and
    /// offload ask of its hooks.
    pub fn expect(&self, snapshot: &Snapshot, interface: &Interface) -> Wish {
        self.devices.lock().expect(snapshot, interface)
    }

    /// Follows the devices that are hooked.
    pub fn follow(&self, hooked: Vec<Hooked>) {
        self.rearrange(|devices| devices.hooked = hooked);
    }

    /// Makes the flow table and starts the rings' workers, both of which signatures need.
    pub fn prepare_for_signatures(&self, max_flows: usize) -> Result<Arc<Flows>, Error> {
        let flows = self.steering.flows(max_flows)?;
        self.pipeline.flows.get_or_init(|| flows.clone());
        self.devices.lock().start_rings()?;
        Ok(flows)
    }

    /// Runs `swap`, which puts other signatures in force or none, while no device changes.
    pub fn change_signatures(&self, has_signatures: bool, swap: impl FnOnce()) {
        self.rearrange(|devices| {
            swap();
            self.pipeline.tick();
            devices.has_signatures = has_signatures;
        });
    }

    /// The hooks have yet to follow.
    pub fn set_placements(&self, placements: Placements) {
        self.rearrange(|devices| devices.placements = placements);
    }

    /// Offloads on these interfaces and no others. Returns how that has gone.
    pub fn set_offloads(&self, offloads: BTreeMap<String, Offloading>) -> Arc<Status> {
        self.rearrange(|devices| devices.offloads = offloads)
    }

    /// Makes a change, brings the devices in step with it, and publishes the result.
    fn rearrange(&self, change: impl FnOnce(&mut Devices)) -> Arc<Status> {
        let devices = &mut *self.devices.lock();
        change(devices);
        devices.arrange();
        if devices.has_signatures
            && let Ok(broadcasts) = host::broadcasts()
        {
            *self.pipeline.broadcasts.write() = broadcasts;
        }
        let (status, placements) = (Arc::new(devices.status()), devices.placements());
        let before = self.status.send_replace(status.clone());
        for fallback in status.fallbacks.iter().filter(|it| !before.fallbacks.contains(it)) {
            tracing::warn!("{fallback}");
        }
        self.placements.send_if_modified(|old| std::mem::replace(old, placements) != *old);
        status
    }

    pub fn status(&self) -> Arc<Status> {
        self.status.borrow().clone()
    }

    /// The named interfaces that are attached.
    pub fn placements(&self) -> watch::Receiver<Vec<Placed>> {
        self.placements.subscribe()
    }

    /// What `reassemble` has done.
    pub fn join_counts(&self) -> JoinCounts {
        self.pipeline.join_counts()
    }

    /// For the watchdog: returns only if no worker is stuck.
    pub fn wait_for_each_shard(&self) {
        self.pipeline.wait_for_each_shard();
    }

    /// Has each inspector do what depends on time alone, as the workers do.
    pub fn tick(&self) {
        self.pipeline.tick();
    }

    /// Finishes the packets that have come. The kernel goes on as it does without sockets.
    pub fn stop(&self) {
        self.rearrange(Devices::stop);
    }
}
