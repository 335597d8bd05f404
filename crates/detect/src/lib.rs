//! The IDS's third stage: tries signatures on packets, streams and transactions.
//!
//! A [`Detector`] has the signatures, and an [`Inspector`] tries them on what the earlier stages
//! have found. It reports each [`Match`], and gives a flow its verdict. This crate does no I/O and
//! reads no clock. It is internal to Sanitizer and may change in any release.

mod counters;
mod cross_flow;
mod detector;
mod facts;
mod flow_state;
mod inspect;
mod matching;
mod review;
mod variables;
mod watch;
mod workspace;

pub use counters::Counters;
pub use cross_flow::CrossFlowState;
pub use detector::Detector;
pub use facts::{Facts, FlowFacts};
pub use flow_state::DetectionState;
pub use inspect::{Inspector, Match};
pub use matching::Notes;
pub use variables::{Variable, Variables};
pub use workspace::Workspace;
