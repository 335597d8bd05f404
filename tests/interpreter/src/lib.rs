//! The specification: what a policy does to a frame, written for plainness and not for speed.
//!
//! The product always runs the kernel program. Tests hold that program to this module.

mod answers;
mod audit;
mod checksum;
mod connection;
mod contents;
mod cookie;
mod enforce;
mod essentials;
mod floods;
mod fragments;
mod ip_operators;
mod mitigation;
mod options;
mod packet;
mod path_mtu;
mod proxy;
mod receive;
mod rules;
mod seats;
mod send;
mod stages;
mod tcp_operators;
mod tracker;
mod translation;

use std::collections::BTreeSet;
use std::net::IpAddr;

use sanitizer_abi::flows::tick_at;
use sanitizer_abi::{Direction, DropReason, Operator};
use sanitizer_dataplane::{Arrival, Findings, Outcome};
use sanitizer_policy::{Host, Ruleset, State, Tracking};

use answers::AnswerRates;
pub use floods::Floods;
use fragments::{Datagrams, Fragment, Verdict};
use proxy::Servers;
use seats::Seats;
use tracker::{Connections, Message};
use translation::Translation;

/// What is remembered from one frame to the next, under any policy.
#[derive(Default)]
pub struct Interpreter {
    connections: Connections,
    datagrams: Datagrams,
    seats: Seats,
    servers: Servers,
    answer_rates: AnswerRates,
}

/// Runs a first frame, which came by the interface with the index `interface`, through the policy.
///
/// It is within every rate, and meets no listener. [`Floods`] remembers the frames before.
pub fn interpret(ruleset: &Ruleset, host: &Host, interface: u32, frame: &[u8]) -> Outcome {
    Interpreter::default().run(ruleset, host, Arrival { interface, ..Arrival::default() }, frame)
}

/// A packet that meets a rule's limit.
struct Demand {
    rank: usize,
    src: IpAddr,
    /// It has come from where it says.
    is_proven: bool,
    /// Under a limit on connections, whether there is room for its own.
    has_seat: bool,
}

/// Returns whether the packet is within the limit.
type Limiter<'a> = &'a mut dyn FnMut(Demand) -> bool;

impl Interpreter {
    /// Runs a frame that is within every rate, and bans nobody.
    pub fn run(
        &mut self,
        ruleset: &Ruleset,
        host: &Host,
        arrival: Arrival,
        frame: &[u8],
    ) -> Outcome {
        self.run_limited(ruleset, host, arrival, frame, &mut |demand| demand.has_seat)
    }

    /// As when a policy ends tracking.
    pub fn forget_connections(&mut self) {
        self.connections = Connections::default();
    }

    fn run_limited(
        &mut self,
        ruleset: &Ruleset,
        host: &Host,
        arrival: Arrival,
        frame: &[u8],
        is_within_limit: Limiter,
    ) -> Outcome {
        let tick = tick_at(arrival.time);
        self.connections.expire(tick);
        self.datagrams.expire(tick);
        let mut run = Run {
            ruleset,
            host,
            arrival,
            direction: if arrival.sent { Direction::Out } else { Direction::In },
            tick,
            frame: frame.to_vec(),
            memory: self,
            is_within_limit,
            notes: Notes::default(),
        };
        let verdict = if arrival.sent { run.send() } else { run.receive() };
        let Notes { rule, operators, state, audit, answer, substitute, .. } = run.notes;
        Outcome {
            offloaded: verdict == Ok(Verdict::Offloaded),
            is_to_join: verdict == Ok(Verdict::ToJoin),
            verdict: verdict.map(|_| run.frame),
            rule,
            operators,
            answer,
            substitute,
            state,
            audit,
        }
    }
}

struct Run<'a> {
    ruleset: &'a Ruleset,
    host: &'a Host,
    arrival: Arrival,
    direction: Direction,
    tick: u32,
    frame: Vec<u8>,
    memory: &'a mut Interpreter,
    is_within_limit: Limiter<'a>,
    notes: Notes,
}

/// What the stages learn of a packet.
#[derive(Default)]
struct Notes {
    rule: Option<usize>,
    operators: BTreeSet<Operator>,
    /// As the rules see it.
    state: Option<State>,
    audit: Findings,
    answer: Option<Vec<u8>>,
    substitute: Option<Vec<u8>>,
    /// As the tracker has judged it.
    judged: Option<(Message, State)>,
    proves_source: bool,
    /// Its place in its datagram, if that is remembered.
    fragment: Option<Fragment>,
    overlaps: bool,
    /// It is a later fragment, and passes where the rules are unsure about dropping it.
    has_leeway: bool,
    took_leeway: bool,
    /// The lowest `window_scale_max` that has been enforced.
    scale_limit: Option<u8>,
    /// It is a SYN that the proxy is expected to answer, whatever its flow.
    is_for_proxy: bool,
    /// An automatic rule wants the proxy to answer it.
    is_challenged: bool,
    /// What marks the seats that it has taken.
    claim: Option<u64>,
    /// For the connection that it begins.
    translation: Option<Translation>,
    /// It is a SYN that the proxy has made of an ACK with a valid cookie.
    is_vouched_for: bool,
    /// It is of a connection whose handshake the proxy has made.
    is_proxied: bool,
    /// What its translation has taken off the acknowledgment number.
    acknowledgment_shift: u32,
}

type Decided = Result<Verdict, DropReason>;

fn drop_if(condition: bool, reason: DropReason) -> Decided {
    if condition { Err(reason) } else { Ok(Verdict::Passed) }
}

impl Run<'_> {
    fn is_loose(&self) -> bool {
        self.ruleset.settings.tracking == Some(Tracking::Loose)
    }
}

fn be16(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}

fn be32(bytes: &[u8], offset: usize) -> u32 {
    u32::from(be16(bytes, offset)) << 16 | u32::from(be16(bytes, offset + 2))
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}
