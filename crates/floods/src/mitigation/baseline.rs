//! What is usual: the services, how much each gets and of what kind, and where it comes from.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use rand::RngExt;
use rand::rngs::StdRng;

use super::period::{MAIN_PROTOCOLS, Period, Service, Suspect, TCP};
use crate::sample::Sample;

const MAX_SERVICES: usize = 256;
/// A port is a service's once this many samples have gone to it, or one if it is open.
const SERVICE_SAMPLES: u32 = 3;
const MAX_CANDIDATES: usize = 4096;
const MAX_SOURCES: usize = 10_000;
/// The examples of each service. A newcomer takes an old one's place as if there had been no more
/// than so many before it, so they follow the traffic.
const EXAMPLES: usize = 512;
const REMEMBERED: usize = 64 * EXAMPLES;
/// In this many seconds a peak is half forgotten; and in so many, a source or a service wholly.
const PEAK_HALF_LIFE: f64 = 600.0;
/// A high peak takes this many seconds to double, or a flood that swells would be learned.
const PEAK_DOUBLING: f64 = 120.0;
const MEMORY: f64 = 24.0 * 3600.0;

#[derive(Default)]
pub struct Usual {
    /// In suspects a second.
    pub peak: f64,
    pub examples: Vec<Suspect>,
    met: usize,
    last_heard: f64,
    by_socket: f64,
    tracked: f64,
}

impl Usual {
    /// Whether its answers leave by a way that the tracker does not see, as a proxy would have to.
    pub fn is_seen_one_way(&self) -> bool {
        self.by_socket > self.tracked
    }
}

#[derive(Default)]
pub struct Baseline {
    /// The time that it has learned from.
    pub seconds: f64,
    pub services: BTreeMap<Service, Usual>,
    /// Each with the time at which it was last heard.
    pub sources: HashMap<IpAddr, f64>,
    /// The samples that have gone to other ports.
    candidates: HashMap<Service, u32>,
}

impl Baseline {
    pub fn service_of(&self, sample: &Sample) -> Service {
        let own = port_of(sample);
        match own {
            _ if self.services.contains_key(&own) => own,
            Service { port: None, protocol } if !MAIN_PROTOCOLS.contains(&protocol) => {
                Service::OTHER_PROTOCOLS
            }
            _ => Service { port: None, ..own },
        }
    }

    pub fn peak(&self, service: Service) -> f64 {
        self.services.get(&service).map_or(0.0, |usual| usual.peak)
    }

    pub fn ports(&self, protocol: u8) -> impl Iterator<Item = u16> {
        self.services.keys().filter(move |it| it.protocol == protocol).filter_map(|it| it.port)
    }

    /// A conversation raises no peak, or it would hide the next flood. Up to what `free_peak` gives
    /// for a service, its peak follows at once.
    pub fn learn(
        &mut self,
        period: &Period,
        suspects: &[&Suspect],
        open_ports: &BTreeSet<(u8, u16)>,
        free_peak: impl Fn(Service) -> f64,
        random: &mut StdRng,
    ) {
        self.seconds += period.seconds;
        period
            .tcp_ports
            .iter()
            .for_each(|&port| self.add_service(Service { protocol: TCP, port: Some(port) }));
        suspects
            .iter()
            .for_each(|suspect| self.consider_port(port_of(&suspect.sample), open_ports));

        let mut packets = BTreeMap::<_, f64>::new();
        for &suspect in suspects {
            let service = self.service_of(&suspect.sample);
            *packets.entry(service).or_default() +=
                if suspect.is_of_conversation() { 0.0 } else { suspect.sample.packets };
            let usual = self.services.entry(service).or_default();
            usual.add_example(suspect, random);
            usual.last_heard = self.seconds;
        }
        let decay = 0.5f64.powf(period.seconds / PEAK_HALF_LIFE);
        for (&service, usual) in &mut self.services {
            let heard = period.services.get(&service);
            let excused = heard.map_or(0.0, |it| it.handshakes(service));
            let rate = (packets.get(&service).unwrap_or(&0.0) - excused) / period.seconds;
            let highest =
                free_peak(service).max(usual.peak * 2f64.powf(period.seconds / PEAK_DOUBLING));
            usual.peak = rate.min(highest).max(usual.peak * decay);
            usual.by_socket = usual.by_socket * decay + heard.map_or(0.0, |it| it.by_socket);
            usual.tracked = usual.tracked * decay + heard.map_or(0.0, |it| it.tracked);
        }

        let sources = suspects.iter().map(|it| it.sample.src).chain(period.sources.iter().copied());
        self.sources.extend(sources.map(|source| (source, self.seconds)));
        self.forget();
    }

    fn consider_port(&mut self, port: Service, open_ports: &BTreeSet<(u8, u16)>) {
        if self.candidates.len() >= MAX_CANDIDATES {
            self.candidates.clear();
        }
        if port.protocol != TCP && !self.services.contains_key(&port) {
            let count = self.candidates.entry(port).or_default();
            *count += 1;
            if *count >= SERVICE_SAMPLES
                || port.port.is_some_and(|it| open_ports.contains(&(port.protocol, it)))
            {
                self.add_service(port);
            }
        }
    }

    /// With no room left, it takes the place of the one that has been silent longest.
    fn add_service(&mut self, service: Service) {
        self.candidates.remove(&service);
        self.services.entry(service).or_default().last_heard = self.seconds;
        let ports = || self.services.iter().filter(|(service, _)| service.port.is_some());
        let oldest = ports().min_by(|left, right| left.1.last_heard.total_cmp(&right.1.last_heard));
        if let Some((&oldest, _)) = oldest.filter(|_| ports().count() > MAX_SERVICES) {
            self.services.remove(&oldest);
        }
    }

    fn forget(&mut self) {
        let mut oldest = self.seconds - MEMORY;
        self.services.retain(|_, usual| usual.last_heard >= oldest);
        if self.sources.len() > MAX_SOURCES {
            let mut times = Vec::from_iter(self.sources.values().copied());
            oldest = *times
                .select_nth_unstable_by(self.sources.len() - MAX_SOURCES * 9 / 10, f64::total_cmp)
                .1;
        }
        self.sources.retain(|_, heard| *heard > oldest);
    }
}

impl Usual {
    fn add_example(&mut self, suspect: &Suspect, random: &mut StdRng) {
        self.met = (self.met + 1).min(REMEMBERED);
        let example = || Suspect { is_stranger: false, ..suspect.clone() };
        if self.examples.len() < EXAMPLES {
            self.examples.push(example());
        } else if let Some(old) = self.examples.get_mut(random.random_range(0..self.met)) {
            *old = example();
        }
    }
}

fn port_of(sample: &Sample) -> Service {
    Service { protocol: sample.protocol(), port: sample.ports().map(|[_, port]| port) }
}
