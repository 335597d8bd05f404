//! What the flows of one worker have in common.

use std::sync::Arc;

use sanitizer_signatures::Rejection;

use crate::inspect::Scratch;
use crate::{Counters, CrossFlowState, Detector, Inspector, Match};

pub struct Workspace {
    detector: Arc<Detector>,
    /// Counts the detectors before this one.
    generation: u32,
    cross_flow: Arc<CrossFlowState>,
    pub counters: Counters,
    /// What the signatures that have dropped packets ask for. Its reader clears it.
    pub rejection: Rejection,
    scratch: Scratch,
}

impl Workspace {
    pub fn new(detector: Arc<Detector>, cross_flow: Arc<CrossFlowState>) -> Self {
        let (generation, counters, rejection, scratch) = Default::default();
        Self { detector, generation, cross_flow, counters, rejection, scratch }
    }

    pub fn detector(&self) -> &Detector {
        &self.detector
    }

    /// Flows keep their bits, and search their last bytes again for the new signatures.
    pub fn set_detector(&mut self, detector: Arc<Detector>) {
        if !Arc::ptr_eq(&self.detector, &detector) {
            self.detector = detector;
            self.generation = self.generation.wrapping_add(1);
        }
    }

    pub fn inspector<'a>(&'a mut self, report: &'a mut dyn FnMut(&Match<'_>)) -> Inspector<'a> {
        let Self { detector, generation, cross_flow, counters, rejection, scratch } = self;
        Inspector {
            detector,
            generation: *generation,
            cross_flow,
            counters,
            rejection,
            scratch,
            report,
        }
    }
}
