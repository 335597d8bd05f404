//! What has been heard of each service in a short time.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::net::IpAddr;

use rand::RngExt;
use rand::rngs::StdRng;
use sanitizer_abi::samples::{SUSPICION_BY_SOCKET, SUSPICION_COMPLETES, SUSPICION_SUSPECT};

use sanitizer_policy::names::flag::RST;
use sanitizer_policy::names::protocol_name;
use sanitizer_policy::{NumberField, State};

use crate::question::Question;
use crate::sample::Sample;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
/// Those and both ICMPs, which each have services from the start.
pub const MAIN_PROTOCOLS: [u8; 4] = [1, TCP, UDP, 58];

/// Of each service. Any part of a flood that is worth a rule has hundreds among them.
const KEPT_SUSPECTS: usize = 2048;
const KEPT_SOURCES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Service {
    pub protocol: u8,
    /// `None` stands for all ports that usual traffic does not go to, and for packets without one.
    pub port: Option<u16>,
}

impl Service {
    /// Stands for all protocols that are no main ones, and that usual traffic does not have.
    pub const OTHER_PROTOCOLS: Self = Self { protocol: u8::MAX, port: None };
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::OTHER_PROTOCOLS {
            return f.write_str("unusual protocols");
        }
        self.port.iter().try_for_each(|port| write!(f, "{port}/"))?;
        f.write_str(&protocol_name(self.protocol.into()))
    }
}

/// A packet that may be part of a flood.
#[derive(Clone, Debug)]
pub struct Suspect {
    pub sample: Sample,
    /// Its start.
    pub payload: Box<[u8]>,
    pub question: Option<Question>,
    /// No usual traffic comes from its source.
    pub is_stranger: bool,
}

impl Suspect {
    /// Whether the host has answered its flow. A transfer, a tunnel or a game is no flood, however
    /// fast it goes. But a host answers pings, DNS queries and SYNs whoever sends them.
    pub fn is_of_conversation(&self) -> bool {
        let is_query = self.question.is_some() || self.sample.get(NumberField::IcmpType).is_some();
        self.sample.state() == State::Established && !is_query && self.sample.protocol() != TCP
    }
}

/// The packets of one service.
#[derive(Default)]
pub struct Heard {
    /// A fair choice of the suspects, which together stand for all.
    pub suspects: Vec<Suspect>,
    /// How often that choice has been halved.
    halvings: i32,
    /// The handshakes that were completed.
    pub completions: f64,
    /// The packets of connections that only the host's sockets know, and those of tracked ones.
    pub by_socket: f64,
    pub tracked: f64,
}

#[derive(Default)]
pub struct Period {
    pub seconds: f64,
    pub services: BTreeMap<Service, Heard>,
    /// Where packets have come from that were beyond suspicion.
    pub sources: HashSet<IpAddr>,
    /// Ports with a completed handshake.
    pub tcp_ports: HashSet<u16>,
}

impl Period {
    pub fn add(
        &mut self,
        service: Service,
        sample: &Sample,
        payload: &[u8],
        is_stranger: bool,
        random: &mut StdRng,
    ) {
        let heard = self.services.entry(service).or_default();
        if sample.suspicion & SUSPICION_SUSPECT != 0 {
            return heard.keep(sample, payload, is_stranger, random);
        }
        // Anyone can reset a handshake of their own making.
        if sample.get(NumberField::TcpFlags).is_some_and(|flags| flags as u16 & RST != 0) {
            return;
        }
        if self.sources.len() < KEPT_SOURCES {
            self.sources.insert(sample.src);
        }
        if sample.suspicion & SUSPICION_COMPLETES != 0 {
            heard.completions += sample.packets;
            self.tcp_ports.extend(sample.ports().map(|[_, port]| port));
        }
        *(if sample.suspicion & SUSPICION_BY_SOCKET != 0 {
            &mut heard.by_socket
        } else {
            &mut heard.tracked
        }) += sample.packets;
    }
}

impl Heard {
    fn keep(&mut self, sample: &Sample, payload: &[u8], is_stranger: bool, random: &mut StdRng) {
        let weight = 2f64.powi(self.halvings);
        if !random.random_bool(1.0 / weight) {
            return;
        }
        self.suspects.push(Suspect {
            sample: Sample { packets: sample.packets * weight, ..sample.clone() },
            payload: payload.into(),
            question: Question::of(payload).filter(|_| sample.protocol() == UDP),
            is_stranger,
        });
        if self.suspects.len() >= KEPT_SUSPECTS {
            self.suspects.retain(|_| random.random());
            self.suspects.iter_mut().for_each(|it| it.sample.packets *= 2.0);
            self.halvings += 1;
        }
    }

    /// The handshakes that have turned out to be real. Under SYN cookies, the host's socket tells.
    pub fn handshakes(&self, service: Service) -> f64 {
        if service.protocol == TCP { self.completions + self.by_socket } else { 0.0 }
    }
}

/// The packets that some suspects stand for.
pub fn packets<'a>(suspects: impl IntoIterator<Item = &'a &'a Suspect>) -> f64 {
    suspects.into_iter().map(|it| it.sample.packets).sum()
}
