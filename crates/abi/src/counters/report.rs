//! How a counter reaches users. The daemon, `sanctl` and the exporter go by this, and name none.

use std::collections::BTreeMap;

use super::Counters;
use crate::Named;

/// One of the [`Counters`] that users see.
pub struct Counter {
    /// Its field in the API's `Stats`, with a dot after each message on the way.
    pub field: &'static str,
    /// Its name for Prometheus, without `sanitizer_` in front and `_total` behind.
    pub metric: &'static str,
    pub help: &'static str,
    pub topic: Topic,
    pub shape: Shape,
    pub(super) cells: fn(&Counters) -> &[u64],
}

/// The parts of `sanctl stats`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Policy,
    Sent,
    Ids,
    Connections,
    Audit,
}

pub enum Shape {
    /// One number. `sanctl stats` prints the note behind it, and without a note leaves it out.
    Single { note: Option<&'static str> },
    /// A number for each of some names: a map in the API, and a table in `sanctl stats`.
    ByName {
        /// The metric's label.
        label: &'static str,
        /// The heading of the names' column.
        heading: &'static str,
        /// Each name, with the index at which it is counted.
        names: fn() -> Vec<(&'static str, usize)>,
    },
}

/// The value of a [`Counter`], in its [`Shape`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Count {
    Single(u64),
    ByName(BTreeMap<String, u64>),
}

impl Counter {
    /// Adds up what the CPUs have counted.
    pub fn sum(&self, cpus: &[Counters]) -> Count {
        let sum = |index: usize| cpus.iter().map(|cpu| (self.cells)(cpu)[index]).sum();
        match self.shape {
            Shape::Single { .. } => Count::Single(sum(0)),
            Shape::ByName { names, .. } => Count::ByName(
                names().into_iter().map(|(name, index)| (name.into(), sum(index))).collect(),
            ),
        }
    }
}

/// The names of an array that an enum's variants index.
pub(super) fn variants<T: Named>() -> Vec<(&'static str, usize)> {
    T::ALL.iter().map(|variant| variant.name()).zip(0..).collect()
}

/// The types that a [`Counter`] can have.
pub(super) trait Cells {
    fn cells(&self) -> &[u64];
}

impl Cells for u64 {
    fn cells(&self) -> &[u64] {
        std::slice::from_ref(self)
    }
}

impl<const N: usize> Cells for [u64; N] {
    fn cells(&self) -> &[u64] {
        self
    }
}

/// Declares [`Counters`], its C twin, and a [`Counter`] for each member that has `=> { ... }`.
macro_rules! counters {
    ($($(#[$doc:meta])* $member:ident: $type:ty $(=> { $($report:tt)* })?,)*) => {
        shared_struct! {
            /// One CPU's counters.
            struct Counters as counters {
                $($(#[$doc])* $member: $type,)*
            }
        }

        /// The counters that users see, beside those by protocol and by interface.
        pub const COUNTERS: &[Counter] = &[$($(
            Counter { cells: |counters| report::Cells::cells(&counters.$member), $($report)* },
        )?)*];
    };
}
