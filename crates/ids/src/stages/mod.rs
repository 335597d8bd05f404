//! Takes what the tracker finds through the later stages: parses it, tries the signatures on it,
//! and gives the events.

mod delivery;
mod notices;
mod records;

use std::sync::Arc;

use sanitizer_detect::{CrossFlowState, DetectionState, Detector, Inspector};
use sanitizer_events::{Event, EventTypes, Sink};
use sanitizer_flows::decode::Datagram;
use sanitizer_flows::{Delivery, Flow, FlowState, NextStage, Notice, Packet, Pool};
use sanitizer_protocols::{AppProtocol, Application, Needs, Update};

use crate::Bypass;

/// What an engine tells. It gives alerts in any case.
#[derive(Clone, Copy, Debug, Default)]
pub struct Records {
    pub types: EventTypes,
    /// Alerts hold the payload and the packet.
    pub payloads: bool,
}

/// What the later stages keep with each flow.
#[derive(Default)]
pub struct State {
    pub application: Application,
    pub detection: DetectionState,
}

impl FlowState for State {
    fn memory(&self, pool: Pool) -> usize {
        let of_parser = if let Pool::Parsers = pool { self.application.memory() } else { 0 };
        of_parser + self.detection.memory(pool)
    }

    fn is_waiting(&self, flow: &Flow) -> bool {
        flow.connection.as_ref().is_some_and(|connection| {
            (0..2).any(|end| self.detection.is_undecided(end))
                || (connection.is_reset && self.application.is_open())
        })
    }

    fn continued(&self) -> Self {
        Self { detection: self.detection.continued(), ..Self::default() }
    }
}

/// What they keep for all flows of one worker.
pub struct LaterStages {
    pub parsing: sanitizer_protocols::Workspace,
    pub detection: sanitizer_detect::Workspace,
    pub records: Records,
    /// What the latest delivery has changed in its flow's transactions.
    updates: Vec<Update>,
}

impl LaterStages {
    pub fn new(detector: Arc<Detector>, cross_flow: Arc<CrossFlowState>) -> Self {
        let (parsing, records, updates) = Default::default();
        Self {
            parsing,
            detection: sanitizer_detect::Workspace::new(detector, cross_flow),
            records,
            updates,
        }
    }

    pub fn with<'a>(&'a mut self, sink: Sink<'a>) -> Dispatch<'a> {
        let (of_signatures, types) = (self.detection.detector().needs, self.records.types);
        self.parsing.needs = Needs {
            whole_files: of_signatures.whole_files || types.files,
            anomalies: of_signatures.anomalies || types.anomalies,
            transactions: match types.anomalies {
                true => AppProtocol::all().collect(),
                false => of_signatures.transactions.union(types.transactions),
            },
            ..of_signatures
        };
        Dispatch { stages: self, sink }
    }
}

/// The later stages, and where their events go.
pub struct Dispatch<'a> {
    stages: &'a mut LaterStages,
    sink: Sink<'a>,
}

impl Dispatch<'_> {
    /// Runs the third stage. Each match that it reports becomes an alert.
    fn detect(&mut self, inspect: impl FnOnce(&mut Inspector<'_>) -> bool) -> bool {
        let Self { stages, sink } = self;
        let payloads = stages.records.payloads;
        inspect(
            &mut stages.detection.inspector(&mut |found| sink(&Event::of_match(found, payloads))),
        )
    }
}

impl NextStage for Dispatch<'_> {
    type State = State;
    type Bypass = Bypass;

    fn datagram(&mut self, datagram: &Datagram<'_>) {
        let detection = &mut self.stages.detection;
        let ends = [datagram.source, datagram.destination];
        let is_home = ends.iter().any(|end| detection.detector().home_net.contains(end.ip()));
        detection.counters.home_net_packets += u64::from(is_home);
    }

    fn lone_packet(&mut self, packet: &Packet<'_>, datagram: &Datagram<'_>) -> bool {
        self.detect(|inspector| inspector.lone_packet(packet, datagram))
    }

    fn related_packet(
        &mut self,
        flow: &Flow,
        State { application, detection }: &mut State,
        sender: usize,
        packet: (&Packet<'_>, &Datagram<'_>),
    ) -> bool {
        self.detect(|it| it.related_packet(flow, application, detection, sender, packet))
    }

    fn deliver(&mut self, flow: &mut Flow, state: &mut State, delivery: Delivery<'_>) -> bool {
        self.take_delivery(flow, state, &delivery, false)
    }

    fn notify(&mut self, flow: &mut Flow, state: &mut State, notice: Notice<'_>) {
        self.take_notice(flow, state, notice);
    }

    fn bypass(&self, flow: &Flow, state: &State, sender: usize) -> Option<Bypass> {
        Bypass::of(flow, state, sender, self.stages.detection.detector())
    }
}
