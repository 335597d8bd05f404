//! Keeps each device's station in step with the interfaces, the settings and the signatures.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use sanitizer_abi::steering::{MAX_LANES, Placement};
use sanitizer_api::v1;
use sanitizer_dataplane::host::{Interface, Snapshot};
use sanitizer_dataplane::{Error, Hooked, Steering, Wish};

use super::Arguments;
use super::offload::Offload;
use super::pipeline::Pipeline;
use super::plan::{Plan, Role};
use super::station::{Site, Station};
use super::worker::Worker;

pub struct Stations {
    pub hooked: Vec<Hooked>,
    /// By the interface's name, as are the problems.
    pub offloads: BTreeMap<String, Offload>,
    pub has_signatures: bool,
    pub problems: BTreeMap<String, String>,
    arguments: Arguments,
    site: Site,
    /// By the device's name and index.
    stations: BTreeMap<(String, u32), Station>,
    /// The devices whose ports have been set ahead of their hooks.
    expected: BTreeSet<u32>,
    rings: Vec<Worker>,
    is_stopped: bool,
}

impl Stations {
    pub fn new(arguments: Arguments, steering: Arc<Steering>, pipeline: Arc<Pipeline>) -> Self {
        Self {
            hooked: Vec::new(),
            offloads: BTreeMap::new(),
            has_signatures: false,
            problems: BTreeMap::new(),
            arguments,
            site: Site { steering, pipeline, urgent: Arc::default(), verdicts: BTreeMap::new() },
            stations: BTreeMap::new(),
            expected: BTreeSet::new(),
            rings: Vec::new(),
            is_stopped: false,
        }
    }

    /// The named interfaces that are attached.
    pub fn named(&self) -> impl Iterator<Item = &Interface> {
        self.hooked.iter().filter(|it| it.device.index == it.named.index).map(|it| &it.named)
    }

    fn role<'a>(&self, offloads: &'a BTreeMap<String, Offload>, named: &'a Interface) -> Role<'a> {
        let placement = match self.arguments.safe_placement(named) {
            Placement::Host if !self.has_signatures => Placement::Off,
            placement => placement,
        };
        let (fail_closed, offload) = (self.arguments.fail_closed, offloads.get(&named.name));
        Role { name: &named.name, placement, fail_closed, offload }
    }

    fn plan<'a>(&self, offloads: &'a BTreeMap<String, Offload>, hooked: &'a Hooked) -> Plan<'a> {
        let route = |(index, named): &'a (u32, Interface)| (*index, self.role(offloads, named));
        Plan {
            hooked,
            own: self.role(offloads, &hooked.named),
            routes: hooked.routes.iter().map(route).collect(),
            zero_copy: !self.arguments.no_zero_copy,
        }
    }

    /// Makes sure that an interface's devices fail in the chosen way from their first packet on.
    pub fn expect(&mut self, snapshot: &Snapshot, named: &Interface) -> Wish {
        let role = self.role(&self.offloads, named);
        for device in snapshot.with_members(named) {
            // A member that is named too goes by its own name, whichever comes first.
            let is_new = self.expected.insert(device.index) || device.index == named.index;
            if is_new && !self.stations.contains_key(&key_of(device)) {
                // A failure comes again when its station is arranged, and is reported then.
                _ = self.site.steering.set_port(device.index, Some(role.port()));
            }
        }
        let is_mirror = role.placement == Placement::Mirror;
        Wish { is_mirror, holds_packets: role.holds_packets(), ..Default::default() }
    }

    pub fn start_rings(&mut self) -> Result<(), Error> {
        if self.rings.is_empty() && !self.is_stopped {
            let Site { steering, pipeline, urgent, .. } = &self.site;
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
        let (hooked, offloads) = (self.hooked.clone(), self.offloads.clone());
        let plans: Vec<_> = hooked.iter().map(|hooked| self.plan(&offloads, hooked)).collect();
        self.site.urgent.store(plans.iter().any(Plan::holds_packets), Relaxed);
        let mut verdicts = std::mem::take(&mut self.site.verdicts);
        for name in hooked.iter().flat_map(|it| &it.routes).map(|(_, named)| &named.name) {
            self.site
                .verdicts
                .entry(name.clone())
                .or_insert_with(|| verdicts.remove(name).unwrap_or_default());
        }

        let keys: BTreeSet<_> = hooked.iter().map(|it| key_of(&it.device)).collect();
        let gone: Vec<_> =
            self.stations.keys().filter(|key| !keys.contains(key)).cloned().collect();
        let mut unused = std::mem::take(&mut self.expected);
        unused.extend(gone.iter().map(|(_, index)| index));
        for index in unused.into_iter().filter(|&it| keys.iter().all(|(_, index)| *index != it)) {
            _ = self.site.steering.set_port(index, None);
        }
        for key in gone {
            self.stations.remove(&key);
            self.site.pipeline.set_routes(key.1, &[]);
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

    fn arrange_one(&mut self, plan: &Plan) -> Result<()> {
        let key = key_of(&plan.hooked.device);
        let own = self.stations.get(&key).map(Station::lanes).unwrap_or_default();
        let count = plan.sockets();
        let lanes = if own.len() == count as usize { own } else { self.free_lanes(count)? };
        if plan.takes_packets() {
            // Even beside sockets, a frame that is too long for them comes by a ring.
            self.start_rings()?;
        }
        Ok(self.stations.entry(key).or_default().arrange(&self.site, plan, lanes)?)
    }

    fn free_lanes(&self, count: u32) -> Result<Range<u32>> {
        let taken: Vec<_> = self.stations.values().map(Station::lanes).collect();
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

    pub fn describe(&self, name: &str) -> v1::OffloadStatus {
        let carriers =
            self.hooked.iter().filter(|it| it.routes.iter().any(|(_, to)| to.name == name));
        let stations = carriers.filter_map(|it| self.stations.get(&key_of(&it.device)));
        let named = self.named().find(|named| named.name == name);
        let placement = match named.map(|named| self.role(&self.offloads, named).placement) {
            None | Some(Placement::Off) => v1::Placement::Unspecified,
            Some(Placement::Host) => v1::Placement::Host,
            Some(Placement::Inline) => v1::Placement::Inline,
            Some(Placement::Mirror) => v1::Placement::Mirror,
        };
        let offload = self.offloads.get(name);
        let recording = offload.and_then(|offload| offload.recording.as_ref());
        v1::OffloadStatus {
            interface: name.to_owned(),
            placement: placement.into(),
            ids_fails_closed: self.arguments.fail_closed && placement == v1::Placement::Inline,
            settings: offload.map(|offload| offload.settings),
            file: recording.map(|it| it.path.display().to_string()).unwrap_or_default(),
            sockets: stations.flat_map(Station::describe_sockets).collect(),
            fates: self
                .site
                .verdicts
                .get(name)
                .map(|verdicts| verdicts.by_name())
                .unwrap_or_default(),
            problem: self.problems.get(name).cloned().unwrap_or_default(),
        }
    }

    pub fn describe_all(&self) -> Vec<v1::OffloadStatus> {
        let names: BTreeSet<_> =
            self.named().map(|it| &it.name).chain(self.offloads.keys()).collect();
        names.into_iter().map(|name| self.describe(name)).collect()
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
        for Hooked { device, named, .. } in &self.hooked {
            let port = self.role(&self.offloads, named).port();
            _ = self.site.steering.set_port(device.index, Some(port));
        }
        let indexes: Vec<_> =
            std::mem::take(&mut self.stations).into_keys().map(|(_, index)| index).collect();
        self.rings.clear();
        self.site.pipeline.exchange.leave();
        indexes.into_iter().for_each(|index| self.site.pipeline.set_routes(index, &[]));
    }
}

fn key_of(device: &Interface) -> (String, u32) {
    (device.name.clone(), device.index)
}
