//! Keeps each interface's station in step with the interfaces, the settings and the signatures.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use sanitizer_abi::steering::{MAX_LANES, Placement};
use sanitizer_api::v1;
use sanitizer_dataplane::host::Interface;
use sanitizer_dataplane::{Error, Mode, Steering};

use super::Arguments;
use super::offload::Offload;
use super::pipeline::Pipeline;
use super::station::{Plan, Site, Station};
use super::worker::Worker;

pub struct Stations {
    pub attached: Vec<(Interface, Mode)>,
    /// By the interface's name, as are the problems.
    pub offloads: BTreeMap<String, Offload>,
    pub has_signatures: bool,
    pub problems: BTreeMap<String, String>,
    arguments: Arguments,
    site: Site,
    /// By the interface's name and index.
    stations: BTreeMap<(String, u32), Station>,
    rings: Vec<Worker>,
    is_stopped: bool,
}

impl Stations {
    pub fn new(arguments: Arguments, steering: Arc<Steering>, pipeline: Arc<Pipeline>) -> Self {
        Self {
            attached: Vec::new(),
            offloads: BTreeMap::new(),
            has_signatures: false,
            problems: BTreeMap::new(),
            arguments,
            site: Site { steering, pipeline, urgent: Arc::default() },
            stations: BTreeMap::new(),
            rings: Vec::new(),
            is_stopped: false,
        }
    }

    fn plan<'a>(
        &self,
        offloads: &'a BTreeMap<String, Offload>,
        interface: &'a Interface,
        mode: Mode,
    ) -> Plan<'a> {
        let placement = match self.arguments.safe_placement(interface) {
            Placement::Host if !self.has_signatures => Placement::Off,
            placement => placement,
        };
        let (fail_closed, offload) = (self.arguments.fail_closed, offloads.get(&interface.name));
        Plan { interface, mode, placement, fail_closed, offload }
    }

    /// Makes sure that an interface fails in the chosen way from its first packet on.
    pub fn prepare_port(&self, interface: &Interface) -> Result<()> {
        let port = self.plan(&self.offloads, interface, Mode::Native).port();
        Ok(self.site.steering.set_port(interface.index, Some(port))?)
    }

    pub fn start_rings(&mut self) -> Result<(), Error> {
        if self.rings.is_empty() && !self.is_stopped {
            let Site { steering, pipeline, urgent } = &self.site;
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
        let (attached, offloads) = (self.attached.clone(), self.offloads.clone());
        let plans: Vec<_> =
            attached.iter().map(|(it, mode)| self.plan(&offloads, it, *mode)).collect();
        self.site.urgent.store(plans.iter().any(Plan::holds_packets), Relaxed);

        let is_attached = |key: &(String, u32)| {
            attached.iter().any(|(it, _)| (&it.name, it.index) == (&key.0, key.1))
        };
        let gone: Vec<_> = self.stations.keys().filter(|key| !is_attached(key)).cloned().collect();
        for key in gone {
            _ = self.site.steering.set_port(key.1, None);
            self.stations.remove(&key);
            self.site.pipeline.set_route(key.1, None);
        }

        let earlier = std::mem::take(&mut self.problems);
        for plan in &plans {
            let name = &plan.interface.name;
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
        let key = (plan.interface.name.clone(), plan.interface.index);
        let own = self.stations.get(&key).map(Station::lanes).unwrap_or_default();
        let count = plan.queues();
        let lanes = if own.len() == count as usize { own } else { self.free_lanes(count)? };
        if count > 0 {
            // A frame that is too long for a socket comes by a ring.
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
        let station = self.stations.iter().find(|((known, _), _)| known == name);
        let offload = self.offloads.get(name);
        let recording = offload.and_then(|offload| offload.recording.as_ref());
        let known = station.map(|(_, station)| station.describe()).unwrap_or_default();
        v1::OffloadStatus {
            interface: name.to_owned(),
            ids_fails_closed: self.arguments.fail_closed
                && known.placement() == v1::Placement::Inline,
            settings: offload.map(|offload| offload.settings),
            file: recording.map(|it| it.path.display().to_string()).unwrap_or_default(),
            problem: self.problems.get(name).cloned().unwrap_or_default(),
            ..known
        }
    }

    pub fn describe_all(&self) -> Vec<v1::OffloadStatus> {
        let attached = self.attached.iter().map(|(interface, _)| &interface.name);
        let names: std::collections::BTreeSet<_> = attached.chain(self.offloads.keys()).collect();
        names.into_iter().map(|name| self.describe(name)).collect()
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
        for (interface, mode) in &self.attached {
            let port = self.plan(&self.offloads, interface, *mode).port();
            _ = self.site.steering.set_port(interface.index, Some(port));
        }
        let indexes: Vec<_> =
            std::mem::take(&mut self.stations).into_keys().map(|(_, index)| index).collect();
        self.rings.clear();
        self.site.pipeline.exchange.leave();
        indexes.into_iter().for_each(|index| self.site.pipeline.set_route(index, None));
    }
}
