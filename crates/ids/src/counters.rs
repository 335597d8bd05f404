//! An engine's statistics. Each is declared once, in its stage.

use sanitizer_flows::Counter;

/// Those of several engines add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub tracking: sanitizer_flows::Counters,
    pub parsing: sanitizer_protocols::Counters,
    pub detection: sanitizer_detect::Counters,
}

impl Counters {
    pub fn iter(&self) -> impl Iterator<Item = Counter> + use<> {
        self.tracking.iter().chain(self.parsing.iter()).chain(self.detection.iter())
    }

    /// Without the gauges: what remains of an engine that is gone.
    pub fn totals(&self) -> Self {
        Self {
            tracking: self.tracking.totals(),
            parsing: self.parsing.totals(),
            detection: self.detection.totals(),
        }
    }
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.tracking += other.tracking;
        self.parsing += other.parsing;
        self.detection += other.detection;
    }
}
