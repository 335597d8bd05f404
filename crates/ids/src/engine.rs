//! The engine: packets in, alerts and verdicts out.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::budget::{Budget, Resource};
use crate::decode::{Datagram, Layer, Malformed, Segment, Vlans, be16};
use crate::defrag::Defragmenter;
use crate::flow::{Claim, Flow, FlowKey, FlowTable, Pool, Verdict};
use crate::inspect::{Inspector, Scratch, catch_up};
use crate::{Counters, Detector, Outcome, Packet, Recall, Ruling, Settings, Shared, Sink, app};

/// The most tunnels and fragmentations around a packet.
const MOST_LAYERS: u8 = 6;

/// After this long without data, a message counts as over.
const SILENCE: Duration = Duration::from_secs(1);

/// How often, on the packets' clock, the engine looks for what has timed out.
const TICK: Duration = Duration::from_millis(250);

/// The addresses of the innermost packet of a frame, the lower first, and whether that is in a
/// tunnel. Packets that agree in them must go to one engine.
pub fn innermost_addresses(frame: &[u8]) -> Option<([IpAddr; 2], bool)> {
    let outermost = Layer::frame(frame).decode().ok()??;
    let layers = std::iter::successors(Some(outermost), |it| it.tunnelled()?.decode().ok()?);
    let innermost = layers.take(usize::from(MOST_LAYERS) + 1).last()?;
    let mut addresses = [innermost.source.ip(), innermost.destination.ip()];
    addresses.sort_unstable();
    Some((addresses, innermost.context.depth > 0))
}

pub fn is_fragment(frame: &[u8]) -> bool {
    matches!(Layer::frame(frame).decode(), Ok(Some(datagram)) if datagram.is_fragment())
}

/// Inspects the flows of one worker.
pub struct Engine {
    detector: Arc<Detector>,
    /// Counts the detectors before this one.
    generation: u32,
    shared: Arc<Shared>,
    settings: Settings,
    budget: Budget,
    counters: Counters,
    flows: FlowTable,
    /// The flows to look at again if they fall silent, and when.
    waiting: VecDeque<(Duration, FlowKey)>,
    fragments: Defragmenter,
    parsers: app::Context,
    scratch: Scratch,
    now: Duration,
    last_tick: Duration,
    recall: Recall,
}

impl Engine {
    pub fn new(detector: Arc<Detector>, shared: Arc<Shared>, settings: Settings) -> Self {
        Self {
            detector,
            generation: 0,
            budget: Budget::new(shared.totals.clone()),
            shared,
            counters: Counters::default(),
            flows: FlowTable::default(),
            waiting: VecDeque::new(),
            fragments: Defragmenter::default(),
            parsers: app::Context::default(),
            scratch: Scratch::default(),
            now: Duration::ZERO,
            last_tick: Duration::ZERO,
            recall: Box::new(|_| [None; 2]),
            settings,
        }
    }

    /// Lets it ask how far a flow has come that turns dormant, before the kernel forgets that.
    pub fn with_recall(self, recall: Recall) -> Self {
        Self { recall, ..self }
    }

    /// Changes the signatures. Flows keep their streams, parsers, bits and verdicts.
    pub fn set_detector(&mut self, detector: Arc<Detector>) {
        if !Arc::ptr_eq(&self.detector, &detector) {
            self.detector = detector;
            self.generation = self.generation.wrapping_add(1);
        }
    }

    pub fn inspect(&mut self, packet: &Packet<'_>, sink: Sink<'_>) -> Outcome {
        self.advance(packet.time, sink);
        self.counters.packets += 1;
        self.counters.bytes += packet.frame.len() as u64;
        let mut outcome = self.inspect_layer(packet, Layer::frame(packet.frame), 0, sink);
        outcome.drop &= packet.inline;
        self.counters.dropped_packets += u64::from(outcome.drop);
        self.enforce_caps(sink);
        outcome
    }

    /// Learns the time of a packet, whether or not that is inspected.
    pub fn advance(&mut self, now: Duration, sink: Sink<'_>) {
        self.now = now;
        if now.abs_diff(self.last_tick) >= TICK {
            self.expire(now, sink);
        }
    }

    /// Ends what has timed out. [`Engine::inspect`] does so too: this is for when no packets come.
    pub fn expire(&mut self, now: Duration, sink: Sink<'_>) {
        (self.now, self.last_tick) = (now, now);
        self.fragments.expire(now);
        // Those that are put back are not looked at again in this round.
        for _ in 0..self.waiting.len() {
            if self.waiting.front().is_some_and(|&(since, _)| now.abs_diff(since) >= SILENCE) {
                self.visit_next_waiting(false, sink);
            }
        }
        while let Some(mut flow) = self.flows.take_expired(now) {
            self.end(&mut flow, sink);
            if flow.retire() {
                let ends = flow.pulse.place.map(&self.recall).unwrap_or_default();
                flow.skip_unseen(ends);
                self.flows.put(flow);
            }
        }
        self.enforce_caps(sink);
    }

    /// Ends every flow, as at the end of a capture.
    pub fn finish(&mut self, sink: Sink<'_>) {
        let mut flows: Vec<_> = std::iter::from_fn(|| self.flows.take_weakest()).collect();
        flows.sort_by_key(|flow| flow.start);
        flows.iter_mut().for_each(|flow| self.end(flow, sink));
        self.waiting.clear();
        self.fragments.expire(Duration::MAX);
        self.enforce_caps(sink);
    }

    pub fn counters(&self) -> Counters {
        let parsers = &self.parsers.counters;
        Counters {
            flows: self.flows.len() as u64,
            stream_memory: self.flows.memory(Pool::Streams) as u64,
            app_memory: self.flows.memory(Pool::Parsers) as u64,
            fragment_memory: self.fragments.memory() as u64,
            app_transactions: parsers.transactions,
            app_errors: parsers.errors,
            app_limit_hits: parsers.limit_hits,
            body_limit_hits: parsers.body_limit_hits,
            decompression_limit_hits: parsers.decompression_limit_hits,
            ..self.counters
        }
    }

    /// Inspects a packet, and then the one that it carries or completes.
    fn inspect_layer(
        &mut self,
        packet: &Packet<'_>,
        layer: Layer<'_>,
        layers: u8,
        sink: Sink<'_>,
    ) -> Outcome {
        if layers > MOST_LAYERS {
            self.counters.tunnel_depth_hits += 1;
            return Outcome::default();
        }
        let datagram = match layer.decode() {
            Ok(Some(datagram)) => datagram,
            Ok(None) => return Outcome::default(),
            Err(Malformed) => {
                self.counters.malformed_packets += 1;
                return Outcome::default();
            }
        };
        let ends = [datagram.source, datagram.destination];
        let is_home = ends.iter().any(|end| self.detector.home_net.contains(end.ip()));
        self.counters.home_net_packets += u64::from(is_home);
        self.counters.malformed_packets += u64::from(datagram.is_malformed);

        let vlans = if packet.separate_vlans { datagram.context.vlans } else { Vlans::default() };
        let outcome = match datagram.belongs_to_flow() {
            true => self.inspect_in_flow(packet, &datagram, vlans, sink),
            false => Outcome {
                drop: self.inspect_alone(packet, &datagram, vlans, sink),
                ..Outcome::default()
            },
        };
        // What the kernel knows of this packet's flow says nothing of the one inside.
        let inner_packet = Packet { progress: None, ..*packet };
        let inner = if datagram.is_fragment() {
            self.counters.fragments += 1;
            self.catch_up_at_fragment(packet, &datagram, vlans, sink);
            // The rest of a datagram that had been forgotten would pass uninspected.
            let needed = self.fragments.memory() + Defragmenter::cost_of(&datagram);
            if self.settings.fail_closed && packet.inline && needed > self.most_fragment_memory() {
                self.counters.fragment_cap_hits += 1;
                return Outcome { drop: true, ..Outcome::default() };
            }
            let whole = self.fragments.add(&datagram, vlans, packet.time, &mut self.counters);
            whole.map_or_else(Outcome::default, |whole| {
                let inner = self.inspect_layer(&inner_packet, whole.layer(), layers + 1, sink);
                Outcome { drop: inner.drop || whole.has_conflict, ..inner }
            })
        } else if let Some(inner) = datagram.tunnelled() {
            self.counters.tunnel_packets += 1;
            self.inspect_layer(&inner_packet, inner, layers + 1, sink)
        } else {
            return outcome;
        };
        let ruling = outcome.ruling.or(inner.ruling);
        Outcome { drop: outcome.drop || inner.drop, release: None, ruling }
    }

    /// What the kernel knows of a flow comes with the first fragment, and the whole will need it.
    fn catch_up_at_fragment(
        &mut self,
        packet: &Packet<'_>,
        first: &Datagram<'_>,
        vlans: Vlans,
        sink: Sink<'_>,
    ) {
        let ports = be16(first.rest, 0).zip(be16(first.rest, 2));
        let Some((progress, ports)) = packet.progress.zip(ports) else { return };
        let mut whole = *first;
        whole.source.set_port(ports.0);
        whole.destination.set_port(ports.1);
        let (key, sender) = FlowKey::of(&whole, vlans);
        if let Some(mut flow) = self.take_for(packet, &key, sink) {
            self.update_generation(&mut flow);
            catch_up(&mut flow, sender, &progress);
            self.put_back(flow);
        }
    }

    /// Returns whether to drop the packet.
    fn inspect_alone(
        &mut self,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
        vlans: Vlans,
        sink: Sink<'_>,
    ) -> bool {
        let related = FlowKey::reported_by(datagram, vlans);
        let Some((mut flow, sender)) =
            related.and_then(|(key, end)| Some((self.take_for(packet, &key, sink)?, end)))
        else {
            return self.inspector(sink).lone_packet(packet, datagram);
        };
        let drop = self.inspector(sink).related_packet(&mut flow, sender, packet, datagram);
        self.put_back(flow);
        drop
    }

    fn inspect_in_flow(
        &mut self,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
        vlans: Vlans,
        sink: Sink<'_>,
    ) -> Outcome {
        let (key, sender) = FlowKey::of(datagram, vlans);
        let segment = datagram.segment();
        let mut flow = match self.take_for(packet, &key, sink) {
            Some(flow) if !segment.is_some_and(|it| flow.is_superseded(sender, &it)) => flow,
            old => {
                let is_full = old.is_none() && self.flows.len() >= self.most_flows();
                if let Some(mut old) = if is_full { self.flows.take_weakest() } else { old } {
                    self.counters.flow_cap_hits += u64::from(is_full && !old.is_dormant);
                    self.end(&mut old, sink);
                }
                self.counters.flows_created += 1;
                Box::new(Flow::new(key, sender, packet, datagram))
            }
        };
        self.update_generation(&mut flow);
        let was_dropped = flow.verdict == Verdict::Drop;
        self.inherit_verdict(&mut flow, packet);
        let rivalling = segment.and_then(|segment| {
            Some((segment, self.take_rival(&mut flow, sender, packet, datagram, &segment, sink)?))
        });
        let mut outcome = Outcome::default();
        if let Some((segment, mut rival)) = rivalling {
            // What the kernel has passed unseen was not the rival's.
            let packet = Packet { progress: None, ..*packet };
            outcome.drop = self.inspect_packet(&mut rival, sender, &packet, datagram, sink);
            flow = self.choose_main(flow, rival, sender, &segment, sink);
        } else {
            outcome.drop = self.inspect_packet(&mut flow, sender, packet, datagram, sink);
            outcome.release = flow.release(sender, &self.detector.required_variables);
        }
        outcome.ruling = if flow.verdict != Verdict::Drop {
            let is_answered = flow.connection.as_ref().is_some_and(|it| it.is_answered());
            is_answered.then(|| Ruling::Renewed(key.id()))
        } else {
            let (sid, lasts) = (flow.dropped_by, flow.block_time());
            (flow.parties.transport.is_some() && (outcome.drop || !was_dropped))
                .then(|| Ruling::Blocked { flow: key.id(), sid, lasts })
        };
        self.put_back(flow);
        if self.waiting.len() > self.settings.max_flows {
            self.visit_next_waiting(true, sink);
        }
        outcome
    }

    /// Returns whether to drop the packet.
    fn inspect_packet(
        &mut self,
        flow: &mut Flow,
        sender: usize,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
        sink: Sink<'_>,
    ) -> bool {
        flow.pulse.note(packet);
        flow.count(sender, packet, datagram);
        if let Some(segment) = datagram.segment().filter(|_| flow.connection.is_none()) {
            flow.open(sender, &segment, packet.way, &self.settings);
        }
        let drop = self.inspector(sink).packet(flow, sender, packet, datagram);
        flow.free_delivered();
        drop
    }

    /// Drops a flow that an earlier daemon has dropped. The kernel does so too, but it does not look
    /// into tunnels.
    fn inherit_verdict(&self, flow: &mut Flow, packet: &Packet<'_>) {
        let is_first_inline = packet.inline && !flow.parties.is_inline();
        if is_first_inline
            && !flow.connection.as_ref().is_some_and(|it| it.saw_syn())
            && let Some(sid) = self.shared.blocked_by(&flow.key.id(), packet.time)
        {
            (flow.verdict, flow.dropped_by) = (Verdict::Drop, sid);
            flow.parties.sends_inline = [true; 2];
        }
    }

    /// The flow's rival, if the segment belongs to that or begins a new one.
    fn take_rival(
        &mut self,
        flow: &mut Flow,
        sender: usize,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
        segment: &Segment<'_>,
        sink: Sink<'_>,
    ) -> Option<Box<Flow>> {
        if flow.claim(sender, segment, &self.settings) == Claim::Main {
            return None;
        }
        // The kernel may have passed the bytes that make the segment fit.
        if let Some(progress) = &packet.progress {
            catch_up(flow, sender, progress);
        }
        let mut rival = match flow.claim(sender, segment, &self.settings) {
            Claim::Main => return None,
            Claim::Rival => flow.rival.take()?,
            Claim::NewRival => {
                let mut rival = Box::new(Flow::new(flow.key, sender, packet, datagram));
                rival.open(sender, segment, packet.way, &self.settings);
                rival.connection.as_ref()?;
                rival.take_after(flow, segment);
                self.counters.flows_created += 1;
                flow.rival.take().iter_mut().for_each(|old| self.end(old, sink));
                rival
            }
        };
        self.update_generation(&mut rival);
        Some(rival)
    }

    /// The flow that stays in the table, after its rival has had a segment.
    fn choose_main(
        &mut self,
        mut main: Box<Flow>,
        mut rival: Box<Flow>,
        sender: usize,
        segment: &Segment<'_>,
        sink: Sink<'_>,
    ) -> Box<Flow> {
        if !main.yields_to(&rival, sender, segment) {
            main.rival = Some(rival);
            return main;
        }
        (rival.is_scheduled, rival.pulse) = (main.is_scheduled, main.pulse);
        let is_verified = rival.connection.as_ref().is_some_and(|it| it.is_verified);
        if is_verified || main.verdict == Verdict::Drop {
            self.end(&mut main, sink);
        } else {
            // The agreement may have been forged, and then the ends go on as before.
            rival.rival = Some(main);
        }
        rival
    }

    /// Takes a packet's flow out of the table.
    fn take_for(
        &mut self,
        packet: &Packet<'_>,
        key: &FlowKey,
        sink: Sink<'_>,
    ) -> Option<Box<Flow>> {
        let mut flow = self.flows.take(key)?;
        if flow.has_timed_out(packet.time) {
            self.end(&mut flow, sink);
            flow.retire().then_some(())?;
        }
        flow.pulse.note(packet);
        Some(flow)
    }

    fn put_back(&mut self, mut flow: Box<Flow>) {
        if !flow.is_scheduled && flow.is_waiting() {
            flow.is_scheduled = true;
            self.waiting.push_back((self.now, flow.key));
        }
        self.flows.put(flow);
    }

    /// Decides what the first waiting flow waits for, if it has been silent, or in any case.
    fn visit_next_waiting(&mut self, in_any_case: bool, sink: Sink<'_>) {
        let key = self.waiting.pop_front().map(|(_, key)| key);
        let Some(mut flow) = key.and_then(|key| self.flows.take(&key)) else { return };
        let now = self.now;
        flow.is_scheduled = false;
        let mut rival = flow.rival.take();
        for flow in rival.iter_mut().chain([&mut flow]) {
            if in_any_case || now.abs_diff(flow.last_active) >= SILENCE {
                self.update_generation(flow);
                self.inspector(sink).silence(flow, now);
            }
        }
        flow.rival = rival;
        self.put_back(flow);
    }

    fn end(&mut self, flow: &mut Flow, sink: Sink<'_>) {
        let last_seen = flow.pulse.last_seen;
        self.update_generation(flow);
        self.inspector(sink).finish(flow, last_seen);
        flow.rival.take().iter_mut().for_each(|rival| self.end(rival, sink));
    }

    fn update_generation(&self, flow: &mut Flow) {
        if std::mem::replace(&mut flow.generation, self.generation) != self.generation {
            flow.forget_rules();
        }
    }

    fn most_flows(&mut self) -> usize {
        self.budget.allowance(Resource::Flows, self.flows.len(), self.settings.max_flows)
    }

    fn most_fragment_memory(&mut self) -> usize {
        let (held, cap) = (self.fragments.memory(), self.settings.fragment_memory);
        self.budget.allowance(Resource::FragmentMemory, held, cap)
    }

    fn enforce_caps(&mut self, sink: Sink<'_>) {
        // Other engines may have claimed their share.
        while self.flows.len() > self.most_flows()
            && let Some(mut flow) = self.flows.take_weakest()
        {
            self.counters.flow_cap_hits += u64::from(!flow.is_dormant);
            self.end(&mut flow, sink);
        }
        let (held, cap) = (self.flows.total_memory(), self.settings.flow_memory);
        let cap = self.budget.allowance(Resource::FlowMemory, held, cap);
        self.flows.enforce(cap, self.settings.fail_closed, &mut self.counters);
        let cap = self.most_fragment_memory();
        self.counters.fragment_cap_hits += self.fragments.enforce(cap);
    }

    fn inspector<'a>(&'a mut self, sink: Sink<'a>) -> Inspector<'a> {
        Inspector {
            detector: &self.detector,
            shared: &self.shared,
            settings: &self.settings,
            counters: &mut self.counters,
            parsers: &mut self.parsers,
            scratch: &mut self.scratch,
            sink,
        }
    }
}
