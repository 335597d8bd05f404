//! The engine: packets in, events and verdicts out.

use std::sync::Arc;
use std::time::Duration;

use sanitizer_detect::{CrossFlowState, Detector};
use sanitizer_events::Sink;
use sanitizer_flows::{Checks, Packet, Recall, Settings, Tracker, TrackerGroup};
use sanitizer_protocols::Announcements;
use sanitizer_signatures::Rejection;

use crate::stages::{LaterStages, State};
use crate::{Bypass, Counters, Records};

pub type Outcome = sanitizer_flows::Outcome<Bypass>;

/// What the engines of one daemon have in common.
#[derive(Clone, Default)]
pub struct EngineGroup {
    pub trackers: Arc<TrackerGroup>,
    pub cross_flow: Arc<CrossFlowState>,
    pub announcements: Arc<Announcements>,
}

/// Inspects the flows of one worker.
pub struct Engine {
    tracker: Tracker<State>,
    stages: LaterStages,
}

impl Engine {
    /// With the default detector, which has no signatures, it still tracks, parses and gives records.
    pub fn new(detector: Arc<Detector>, group: EngineGroup, settings: Settings) -> Self {
        let mut engine = Self {
            tracker: Tracker::new(group.trackers, settings),
            stages: LaterStages::new(detector, group.cross_flow),
        };
        engine.stages.parsing.announcements = group.announcements;
        engine.update_checks();
        engine
    }

    /// Changes the signatures. Flows keep their streams, parsers, bits and verdicts.
    pub fn set_detector(&mut self, detector: Arc<Detector>) {
        self.stages.detection.set_detector(detector);
        self.update_checks();
    }

    /// Chooses the events that it gives besides alerts. At first there are none.
    pub fn set_records(&mut self, records: Records) {
        self.stages.records = records;
        self.update_checks();
    }

    fn update_checks(&mut self) {
        let records = self.stages.records.types.flows;
        self.tracker.set_checks(Checks { records, ..self.stages.detection.detector().checks });
    }

    /// See [`Tracker::set_recall`].
    pub fn set_recall(&mut self, recall: Recall) {
        self.tracker.set_recall(recall);
    }

    pub fn inspect(&mut self, packet: &Packet<'_>, sink: Sink<'_>) -> Outcome {
        self.stages.detection.rejection = Rejection::default();
        self.tracker.track(packet, &mut self.stages.with(sink))
    }

    /// Who is to be told that the last packet was dropped.
    pub fn rejection(&self) -> Rejection {
        self.stages.detection.rejection
    }

    /// Learns the time of a packet that it is not shown.
    pub fn advance(&mut self, now: Duration, sink: Sink<'_>) {
        self.tracker.advance(now, &mut self.stages.with(sink));
    }

    /// Ends what has timed out. [`Engine::inspect`] does so too: this is for when no packets come.
    pub fn expire(&mut self, now: Duration, sink: Sink<'_>) {
        self.tracker.expire(now, &mut self.stages.with(sink));
    }

    /// Ends every flow, as at the end of a capture.
    pub fn finish(&mut self, sink: Sink<'_>) {
        self.tracker.finish(&mut self.stages.with(sink));
    }

    pub fn counters(&self) -> Counters {
        Counters {
            tracking: self.tracker.counters(),
            parsing: self.stages.parsing.counters,
            detection: self.stages.detection.counters,
        }
    }
}
