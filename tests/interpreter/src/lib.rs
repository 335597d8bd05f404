//! The specification: what a policy does to a frame, written for plainness and not for speed.
//!
//! The product always runs the kernel program. Tests hold that program to this module.

mod audit;
mod checksum;
mod connection;
mod essentials;
mod floods;
mod fragments;
mod ip_operators;
mod options;
mod packet;
mod path_mtu;
mod rules;
mod tcp_operators;
mod tracker;

use std::collections::BTreeSet;
use std::net::IpAddr;

use sanitizer_abi::flows::tick_at;
use sanitizer_abi::{DropReason, Operator, ProtocolClass};

use connection::Role;
pub use floods::Floods;
use fragments::{Datagrams, Fragment, Verdict};
use ip_operators::Circumstances;
use packet::Packet;
use sanitizer_dataplane::{Arrival, Findings, Outcome};
use sanitizer_policy::names::flag::SYN;
use sanitizer_policy::{
    Action, Host, Normalization, NumberField, Parameter, Ruleset, State, Tracking,
};
use tracker::Connections;

/// What is remembered from one frame to the next, under any policy.
#[derive(Default)]
pub struct Interpreter {
    connections: Connections,
    datagrams: Datagrams,
}

/// Runs a first frame, which came by the interface with the index `interface`, through the policy.
///
/// It is within every limit, and meets no listener. [`Floods`] remembers the frames before.
pub fn interpret(ruleset: &Ruleset, host: &Host, interface: u32, frame: &[u8]) -> Outcome {
    Interpreter::default().run(ruleset, host, Arrival { interface, ..Arrival::default() }, frame)
}

/// Takes a rule's rank, a packet's source and whether that is proven. Returns whether the packet
/// is within the rule's limit.
type Limiter<'a> = &'a mut dyn FnMut(usize, IpAddr, bool) -> bool;

impl Interpreter {
    /// Runs a frame that is within every limit.
    pub fn run(
        &mut self,
        ruleset: &Ruleset,
        host: &Host,
        arrival: Arrival,
        frame: &[u8],
    ) -> Outcome {
        self.run_limited(ruleset, host, arrival, frame, &mut |_, _, _| true)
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
            tick,
            frame: frame.to_vec(),
            is_within_limit,
            proves_source: false,
            overlaps: false,
            has_leeway: false,
            took_leeway: false,
            scale_limit: None,
            rule: None,
            operators: BTreeSet::new(),
            state: None,
            audit: Findings::default(),
        };
        let verdict = if arrival.sent { Ok(run.send(self)) } else { run.receive(self) };
        let Run { frame, rule, operators, state, audit, .. } = run;
        let offloaded = verdict == Ok(Verdict::Offloaded);
        Outcome { verdict: verdict.map(|_| frame), rule, operators, offloaded, state, audit }
    }
}

struct Run<'a> {
    ruleset: &'a Ruleset,
    host: &'a Host,
    arrival: Arrival,
    tick: u32,
    frame: Vec<u8>,
    is_within_limit: Limiter<'a>,
    proves_source: bool,
    overlaps: bool,
    /// It is a later fragment, and passes where the rules are unsure about dropping it.
    has_leeway: bool,
    took_leeway: bool,
    /// The lowest `window_scale_max` that has been enforced.
    scale_limit: Option<u8>,
    rule: Option<usize>,
    operators: BTreeSet<Operator>,
    state: Option<State>,
    audit: Findings,
}

type Decided = Result<Verdict, DropReason>;

fn drop_if(condition: bool, reason: DropReason) -> Decided {
    if condition { Err(reason) } else { Ok(Verdict::Passed) }
}

impl Run<'_> {
    fn receive(&mut self, memory: &mut Interpreter) -> Decided {
        let early = match Packet::parse(&self.frame) {
            Ok(packet) if self.admits_as_essential(&packet, &memory.connections) => {
                Ok(Verdict::Passed)
            }
            Ok(packet) if packet.class == ProtocolClass::NonIp => {
                drop_if(self.ruleset.settings.drops_non_ip(), DropReason::NonIp)
            }
            Ok(packet) if packet.tiny_fragment && self.ruleset.inspects(packet.class) => {
                Err(DropReason::TinyFragment)
            }
            Ok(packet) => return self.track_and_enforce(memory, &packet),
            Err(reason) => Err(reason),
        };
        self.audit.drop = early.err().filter(|&reason| self.ruleset.excuses(reason));
        if self.audit.drop.is_some() { Ok(Verdict::Passed) } else { early }
    }

    fn track_and_enforce(&mut self, memory: &mut Interpreter, packet: &Packet) -> Decided {
        let Interpreter { connections, datagrams } = memory;
        let fragment = Fragment::of(packet, &self.frame);
        let fragment = fragment.filter(|_| self.ruleset.remembers_fragments());
        self.overlaps = fragment.is_some_and(|fragment| datagrams.overlaps(fragment));

        let follower = fragment.filter(|_| packet.later_fragment && !self.overlaps);
        let first = follower.and_then(|fragment| datagrams.verdict_of_first(fragment));
        self.has_leeway = follower.is_some_and(|fragment| match first {
            Some(verdict) => verdict != Verdict::Dropped,
            None => datagrams.has_room_ahead(fragment, self.tick),
        });

        let (mut inherited, mut judged) = (None, None);
        // An early fragment could replace the header that the rules would judge.
        if !packet.later_fragment && self.overlaps && datagrams.had_early(fragment) {
            inherited = Some(Err(DropReason::OverlappingFragment));
        }
        if self.ruleset.tracks_connections() && packet.later_fragment {
            inherited = first.map(|verdict| {
                drop_if(verdict == Verdict::Dropped, DropReason::FirstFragmentDropped)
                    .and(Ok(verdict))
            });
            self.state = Some(match inherited {
                Some(Ok(_)) => State::Established,
                None if !self.overlaps => State::New,
                _ => State::Invalid,
            });
        } else if self.ruleset.tracks_connections() {
            let (state, message) =
                connections.judge(packet, &self.frame, self.arrival, self.is_loose());
            (self.state, judged) = (Some(state), message.map(|message| (message, state)));
            self.proves_source = message.is_some_and(|it| connections.proves_source(it));
        }
        if let Some((message, State::Established)) = judged
            && let Some(window) = connections.rescaled_window(message)
            && tcp_operators::set_word(packet, &mut self.frame, tcp_operators::WINDOW, window)
        {
            self.operators.insert(Operator::EnforceWscale);
        }

        let decided = self.enforce(inherited);
        if let Some(fragment) = fragment {
            let verdict = decided.unwrap_or(Verdict::Dropped);
            datagrams.remember(fragment, verdict, self.took_leeway, self.tick);
        }
        if let Some((mut message, state)) = judged.filter(|_| decided.is_ok()) {
            if let Role::Segment(syn) = &mut message.role
                && let Some((scale, limit)) = syn.scale.zip(self.scale_limit)
            {
                syn.excess = scale.saturating_sub(limit);
            }
            connections.remember(message, state, self.tick);
        }
        decided
    }

    fn enforce(&mut self, inherited: Option<Decided>) -> Decided {
        let ruleset = self.ruleset;
        self.apply(&ruleset.scrubs()[0])?;
        let packet = Packet::parse(&self.frame)?;
        if let Some(decided) = inherited {
            self.audit = self.audit(&packet, Some(0));
            return decided;
        }

        let first = ruleset.enforced().find(|(rank, _)| self.matches(*rank, &packet));
        self.rule = first.map(|(rank, _)| rank);
        self.audit = self.audit(&packet, self.rule);
        if ruleset.spares_path_mtu(first.map(|(_, rule)| rule))
            && self.concerns_passed_flow(&packet)
        {
            self.rule = None;
            return Ok(Verdict::Passed);
        }
        let Some((rank, rule)) = first else {
            let drops = ruleset.settings.drops_by_default() && !ruleset.audits_settings;
            self.took_leeway =
                drops && self.has_leeway && ruleset.unsure_drops().has_default_action();
            return drop_if(drops && !self.took_leeway, DropReason::DefaultAction);
        };
        drop_if(self.exceeds_limit(rank, &packet), DropReason::RateLimit)?;
        if self.has_leeway && ruleset.unsure_drops().has_rule(rank) {
            (self.took_leeway, self.rule) = (true, None);
            return Ok(Verdict::Passed);
        }
        drop_if(rule.action == Action::Drop, DropReason::Rule)?;
        self.apply(&rule.normalization)?;
        Ok(if rule.action == Action::OffloadAfXdp { Verdict::Offloaded } else { Verdict::Passed })
    }

    /// What the host sends always passes.
    fn send(&mut self, Interpreter { connections, .. }: &mut Interpreter) -> Verdict {
        let is_seen = |packet: &Packet| {
            let is_essential = self.ruleset.settings.passes_essentials()
                && packet.class != ProtocolClass::Udp
                && essentials::looks_essential(packet, &self.frame);
            packet.class != ProtocolClass::NonIp && !packet.later_fragment && !is_essential
        };
        let Some(packet) = Packet::parse(&self.frame).ok().filter(is_seen) else {
            return Verdict::Passed;
        };
        let [scrub, audited] = self.ruleset.scrubs();
        self.operators.extend(clamp_sent_mss(&scrub, &packet, &mut self.frame));
        self.audit.operators.extend(clamp_sent_mss(&audited, &packet, &mut self.frame.clone()));
        if self.ruleset.tracks_connections()
            && let (state, Some(message)) =
                connections.judge(&packet, &self.frame, self.arrival, self.is_loose())
        {
            connections.remember(message, state, self.tick);
            let is_own = self.arrival.forwarded_from == 0;
            connections.note_question(&packet, &self.frame, message, is_own, self.tick);
        }
        Verdict::Passed
    }

    fn exceeds_limit(&mut self, rank: usize, packet: &Packet) -> bool {
        !(self.is_within_limit)(rank, packet.src, self.proves_source)
    }

    fn is_loose(&self) -> bool {
        self.ruleset.settings.tracking == Some(Tracking::Loose)
    }

    fn matches(&self, rank: usize, packet: &Packet) -> bool {
        rules::matches(self.ruleset, rank, self.host, self.arrival.interface, packet, self.state)
    }

    /// Runs operators on the frame itself.
    fn apply(&mut self, normalization: &Normalization) -> Result<(), DropReason> {
        let (mut frame, mut acted) = (std::mem::take(&mut self.frame), BTreeSet::new());
        let result = self.normalize(normalization, &mut frame, &mut acted);
        if acted.contains(&Operator::EnforceWscale) {
            self.scale_limit = Some(normalization.parameter(Parameter::WindowScaleMax) as u8);
        }
        self.frame = frame;
        self.operators.extend(acted);
        result
    }

    fn normalize(
        &self,
        normalization: &Normalization,
        frame: &mut Vec<u8>,
        acted: &mut BTreeSet<Operator>,
    ) -> Result<(), DropReason> {
        let circumstances = Circumstances { random: self.arrival.random, overlaps: self.overlaps };
        ip_operators::run(normalization, circumstances, frame, acted)?;
        tcp_operators::run(normalization, frame, acted)
    }
}

/// Lowers the MSS option that a receiver goes by. Returns the operator if it has acted.
fn clamp_sent_mss(scrub: &Normalization, packet: &Packet, frame: &mut [u8]) -> Option<Operator> {
    let is_syn = packet.get(NumberField::TcpFlags)? & u32::from(SYN) != 0;
    let tcp = &frame[packet.transport.clone()];
    let at = tcp_operators::last_option(tcp, [2, 4])?;
    let mss = be16(tcp, at).min(scrub.parameter(Parameter::MssClamp));
    (is_syn && scrub.has(Operator::ClampSentMss) && tcp_operators::set_word(packet, frame, at, mss))
        .then_some(Operator::ClampSentMss)
}

fn be16(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}

fn be32(bytes: &[u8], offset: usize) -> u32 {
    u32::from(be16(bytes, offset)) << 16 | u32::from(be16(bytes, offset + 2))
}
