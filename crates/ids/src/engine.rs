//! The engine: packets in, alerts and verdicts out.

use std::sync::Arc;
use std::time::Duration;

use crate::{Counters, Detector, Outcome, Packet, Settings, Shared, Sink};

/// Inspects the flows of one worker.
pub struct Engine {
    detector: Arc<Detector>,
}

impl Engine {
    pub fn new(detector: Arc<Detector>, _shared: Arc<Shared>, _settings: Settings) -> Self {
        Self { detector }
    }

    pub fn set_detector(&mut self, detector: Arc<Detector>) {
        self.detector = detector;
    }

    pub fn inspect(&mut self, _packet: &Packet<'_>, _sink: Sink<'_>) -> Outcome {
        Outcome::default()
    }

    pub fn expire(&mut self, _now: Duration, _sink: Sink<'_>) {}

    pub fn finish(&mut self, _sink: Sink<'_>) {}

    pub fn counters(&self) -> Counters {
        Counters::default()
    }
}
