//! The control block of a private instance, which is run on a bench and never attached.

use crate::steering::Hint;

shared_struct! {
    /// What a test run is told beside the frame, and what it tells beside the verdict.
    struct Bench as bench {
        /// In: the time, in nanoseconds.
        time: u64,
        /// In: the index of the interface that the frame is said to have come by.
        interface: u32,
        /// Out: the rank of the rule that matched.
        rank: u32,
        /// Out: why the frame was dropped, if it was.
        drop_reason: u32,
        /// Out: a bit for each operator that changed or dropped it.
        operators: u32,
        /// Out: what would have gone up with it. Nothing would if it has no flags.
        hint: Hint,
    }
}
