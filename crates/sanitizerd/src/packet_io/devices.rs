//! Keeps each device's I/O in step with the interfaces, the settings and the signatures.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use sanitizer_abi::steering::{MAX_LANES, Placement};
use sanitizer_dataplane::host::{Interface, Snapshot};
use sanitizer_dataplane::{Error, Hooked, Steering, Wish};

use super::Arguments;
use super::device::{DeviceIo, Resources};
use super::pipeline::Pipeline;
use super::placements::Placements;
use super::plan::{DevicePlan, InterfacePlan, Offloading};
use super::status::{InterfaceIo, Placed, Status};
use super::worker::Worker;
use crate::model::Consumer;

pub struct Devices {
    pub hooked: Vec<Hooked>,
    pub placements: Placements,
    /// By the interface's name, as are the problems.
    pub offloads: BTreeMap<String, Offloading>,
    pub has_signatures: bool,
    problems: BTreeMap<String, String>,
    /// The named interfaces that were inline when the devices were last arranged.
    inline: Vec<Interface>,
    arguments: Arguments,
    resources: Resources,
    /// By the device's name and index.
    by_device: BTreeMap<(String, u32), DeviceIo>,
    /// The devices whose ports have been set ahead of their hooks.
    expected: BTreeSet<u32>,
    rings: Vec<Worker>,
    is_stopped: bool,
}

impl Devices {
    pub fn new(arguments: Arguments, steering: Arc<Steering>, pipeline: Arc<Pipeline>) -> Self {
        Self {
            hooked: Vec::new(),
            placements: Placements::default(),
            offloads: BTreeMap::new(),
            has_signatures: false,
            problems: BTreeMap::new(),
            inline: Vec::new(),
            arguments,
            resources: Resources {
                steering,
                pipeline,
                urgent: Arc::default(),
                verdicts: BTreeMap::new(),
            },
            by_device: BTreeMap::new(),
            expected: BTreeSet::new(),
            rings: Vec::new(),
            is_stopped: false,
        }
    }

    /// The named interfaces that are attached.
    pub fn named(&self) -> impl Iterator<Item = &Interface> {
        self.hooked.iter().filter(|it| it.device.index == it.named.index).map(|it| &it.named)
    }

    fn interface_plan<'a>(
        &self,
        offloads: &'a BTreeMap<String, Offloading>,
        named: &'a Interface,
    ) -> InterfacePlan<'a> {
        let placement = match self.placements.safe(named) {
            Placement::Host if !self.has_signatures => Placement::Off,
            placement => placement,
        };
        let (fail_closed, offload) = (self.arguments.fail_closed, offloads.get(&named.name));
        let inline = if placement == Placement::Host { &self.inline[..] } else { &[] };
        let is_sibling =
            |other: &&Interface| other.master.is_some() && other.master == named.master;
        InterfacePlan {
            name: &named.name,
            placement,
            fail_closed,
            offload,
            feeds_inline: !inline.is_empty(),
            inline_sibling: inline.iter().find(is_sibling).map(|it| it.index),
        }
    }

    fn device_plan<'a>(
        &self,
        offloads: &'a BTreeMap<String, Offloading>,
        hooked: &'a Hooked,
    ) -> DevicePlan<'a> {
        let route =
            |(index, named): &'a (u32, Interface)| (*index, self.interface_plan(offloads, named));
        DevicePlan {
            hooked,
            own: self.interface_plan(offloads, &hooked.named),
            routes: hooked.routes.iter().map(route).collect(),
            zero_copy: !self.arguments.no_zero_copy,
        }
    }

    /// Makes sure that an interface's devices fail in the chosen way from their first packet on.
    pub fn expect(&mut self, snapshot: &Snapshot, named: &Interface) -> Wish {
        let plan = self.interface_plan(&self.offloads, named);
        for device in snapshot.with_members(named) {
            // A member that is named too goes by its own name, whichever comes first.
            let is_new = self.expected.insert(device.index) || device.index == named.index;
            if is_new && !self.by_device.contains_key(&key_of(device)) {
                // A failure comes again when the device is arranged, and is reported then.
                _ = self.resources.steering.set_port(device.index, Some(plan.port()));
            }
        }
        Wish {
            is_mirror: plan.placement == Placement::Mirror,
            is_inline: plan.placement == Placement::Inline,
            holds_packets: plan.holds_packets(),
            ..Default::default()
        }
    }

    pub fn start_rings(&mut self) -> Result<(), Error> {
        if self.rings.is_empty() && !self.is_stopped {
            let Resources { steering, pipeline, urgent, .. } = &self.resources;
            let rings = steering.rings(pipeline.shard_count())?.into_iter();
            self.rings = rings
                .map(|ring| Worker::on_ring(ring, pipeline, urgent))
                .collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    pub fn arrange(&mut self) {
        if self.is_stopped {
            return;
        }
        let is_inline = |named: &&Interface| self.placements.of(&named.name) == Placement::Inline;
        self.inline = self.named().filter(is_inline).cloned().collect();
        let (hooked, offloads) = (self.hooked.clone(), self.offloads.clone());
        let plans: Vec<_> =
            hooked.iter().map(|hooked| self.device_plan(&offloads, hooked)).collect();
        self.resources.urgent.store(plans.iter().any(DevicePlan::holds_packets), Relaxed);
        let mut verdicts = std::mem::take(&mut self.resources.verdicts);
        for name in hooked.iter().flat_map(|it| &it.routes).map(|(_, named)| &named.name) {
            self.resources
                .verdicts
                .entry(name.clone())
                .or_insert_with(|| verdicts.remove(name).unwrap_or_default());
        }

        let keys: BTreeSet<_> = hooked.iter().map(|it| key_of(&it.device)).collect();
        let gone: Vec<_> =
            self.by_device.keys().filter(|key| !keys.contains(key)).cloned().collect();
        let mut unused = std::mem::take(&mut self.expected);
        unused.extend(gone.iter().map(|(_, index)| index));
        for index in unused.into_iter().filter(|&it| keys.iter().all(|(_, index)| *index != it)) {
            _ = self.resources.steering.set_port(index, None);
        }
        for key in gone {
            self.by_device.remove(&key);
            self.resources.pipeline.set_routes(key.1, &[]);
        }

        let earlier = std::mem::take(&mut self.problems);
        for plan in &plans {
            let name = &plan.hooked.named.name;
            if let Err(error) = self.arrange_one(plan) {
                let cause = format!("{error:#}");
                if earlier.get(name) != Some(&cause) {
                    tracing::warn!(interface = name, "{name}: {cause}");
                }
                self.problems.insert(name.clone(), cause);
            }
        }
    }

    fn arrange_one(&mut self, plan: &DevicePlan) -> Result<()> {
        let key = key_of(&plan.hooked.device);
        let own = self.by_device.get(&key).map(DeviceIo::lanes).unwrap_or_default();
        let count = plan.sockets();
        let lanes = if own.len() == count as usize { own } else { self.free_lanes(count)? };
        if plan.takes_packets() || plan.reassembles() {
            // Even beside sockets, a frame that is too long for them comes by a ring.
            self.start_rings()?;
        }
        Ok(self.by_device.entry(key).or_default().arrange(&self.resources, plan, lanes)?)
    }

    fn free_lanes(&self, count: u32) -> Result<Range<u32>> {
        let taken: Vec<_> = self.by_device.values().map(DeviceIo::lanes).collect();
        let is_free = |lanes: &Range<u32>| {
            taken.iter().all(|it| it.end <= lanes.start || lanes.end <= it.start)
        };
        let starts = [0].into_iter().chain(taken.iter().map(|lanes| lanes.end));
        starts
            .map(|start| start..start + count)
            .find(|lanes| lanes.end <= MAX_LANES as u32 && is_free(lanes))
            .with_context(|| {
                format!("there is no room for {count} more sockets; the limit is {MAX_LANES}")
            })
    }

    pub fn status(&self) -> Status {
        let names =
            self.named().map(|it| &it.name).chain(self.offloads.keys()).chain(self.problems.keys());
        let refusals = self.named().filter_map(|named| self.placements.check_mirror(named).err());
        Status {
            interfaces: names.map(|name| (name.clone(), self.status_of(name))).collect(),
            placements: self.placements.clone(),
            fallbacks: refusals
                .map(|cause| format!("the IDS falls back to `host`: {cause}"))
                .collect(),
        }
    }

    fn status_of(&self, name: &str) -> InterfaceIo {
        let carriers =
            self.hooked.iter().filter(|it| it.routes.iter().any(|(_, to)| to.name == name));
        let devices = carriers.filter_map(|it| self.by_device.get(&key_of(&it.device)));
        let named = self.named().find(|named| named.name == name);
        let placement = named
            .map_or(Placement::Off, |named| self.interface_plan(&self.offloads, named).placement);
        InterfaceIo {
            placement,
            ids_fails_closed: self.arguments.fail_closed && placement == Placement::Inline,
            offload: self.offloads.get(name).cloned(),
            sockets: devices.flat_map(DeviceIo::sockets).collect(),
            verdicts: self.resources.verdicts.get(name).cloned(),
            problem: self.problems.get(name).cloned(),
        }
    }

    pub fn placements(&self) -> Vec<Placed> {
        let placed = |named: &Interface| {
            let placement = self.placements.safe(named);
            let consumer = self.offloads.get(&named.name).map(|offload| offload.settings.consumer);
            let ids_can_drop = match placement {
                Placement::Inline => true,
                Placement::Mirror => false,
                Placement::Host | Placement::Off => consumer == Some(Consumer::Ids),
            };
            Placed {
                name: named.name.clone(),
                placement,
                addresses: named.addresses.clone(),
                ids_can_drop,
            }
        };
        self.named().map(placed).collect()
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
        for Hooked { device, named, .. } in &self.hooked {
            let port = self.interface_plan(&self.offloads, named).port();
            _ = self.resources.steering.set_port(device.index, Some(port));
        }
        let indexes: Vec<_> =
            std::mem::take(&mut self.by_device).into_keys().map(|(_, index)| index).collect();
        self.rings.clear();

        indexes.into_iter().for_each(|index| self.resources.pipeline.set_routes(index, &[]));
    }
}

fn key_of(device: &Interface) -> (String, u32) {
    (device.name.clone(), device.index)
}
