//! What is odd in a message: the events of `app-layer-event`, and of EVE's `anomaly` records.

use crate::{Buffer, Describe, Direction, Readiness, Transaction};

/// The most that one message keeps, besides the first of each kind.
const REPEAT_LIMIT: usize = 16;

/// A place in a protocol's [list](crate::Descriptor::anomalies).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Anomaly(pub u8);

/// Those of one message, in the order in which they were found.
#[derive(Default)]
pub struct Anomalies(Vec<Anomaly>);

impl Anomalies {
    pub fn add(&mut self, anomaly: impl Into<Anomaly>) {
        let anomaly = anomaly.into();
        if self.0.len() < REPEAT_LIMIT || !self.0.contains(&anomaly) {
            self.0.push(anomaly);
        }
    }

    pub fn add_if(&mut self, is_there: bool, anomaly: impl Into<Anomaly>) {
        if is_there {
            self.add(anomaly);
        }
    }

    /// Adds one that is not there yet.
    pub fn add_once(&mut self, anomaly: impl Into<Anomaly>) {
        let anomaly = anomaly.into();
        self.add_if(!self.0.contains(&anomaly), anomaly);
    }
}

impl std::ops::Deref for Anomalies {
    type Target = [Anomaly];

    fn deref(&self) -> &[Anomaly] {
        &self.0
    }
}

/// Declares a protocol's `enum Odd`. Its `VARIANTS` are the names, in the case that EVE has.
macro_rules! anomalies {
    ($case:literal; $($variants:tt)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, strum::VariantNames)]
        #[strum(serialize_all = $case)]
        pub(crate) enum Odd {
            $($variants)*
        }

        pub(crate) const ANOMALIES: &[&str] = <Odd as strum::VariantNames>::VARIANTS;

        impl From<Odd> for $crate::Anomaly {
            fn from(odd: Odd) -> Self {
                Self(odd as u8)
            }
        }
    };
}
pub(crate) use anomalies;

/// What can be odd about how a flow's protocol is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", prefix = "APPLAYER_")]
pub enum RecognitionAnomaly {
    MismatchProtocolBothDirections,
    WrongDirectionFirstData,
    DetectProtocolOnlyOneDirection,
    /// One end has sent more than is kept, and the other has yet to tell the protocol.
    ProtoDetectionSkipped,
    NoTlsAfterStarttls,
    UnexpectedProtocol,
}

impl RecognitionAnomaly {
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Carries the anomalies of bytes that belong to no transaction.
pub(crate) struct Incident {
    pub id: u64,
    pub direction: Direction,
    pub anomalies: Anomalies,
}

impl Transaction for Incident {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        u32::from(direction == self.direction)
    }

    fn is_complete(&self, _: Direction) -> bool {
        true
    }

    fn readiness(&self, _: Buffer, _: Direction) -> Readiness {
        Readiness::Pending
    }

    fn buffer(&self, _: Buffer, _: Direction, _: usize) -> Option<&[u8]> {
        None
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        if direction == self.direction { &self.anomalies } else { &[] }
    }

    fn progress(&self, _: Direction) -> Option<usize> {
        None
    }

    fn has_record(&self) -> bool {
        false
    }

    fn describe(&self, _: Describe<'_>) {}
}
