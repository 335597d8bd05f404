//! What samples of received packets show: who sends the most ([`Talkers`]), and which rules would
//! stop a flood ([`Mitigator`]).
//!
//! This crate does no I/O and reads no clock. It is internal to Sanitizer and may change in any
//! release.

mod mitigation;
mod question;
mod sample;
mod talkers;

pub use mitigation::{Circumstances, Measure, MeasureState, Mitigator, PERIOD};
pub use sample::Sample;
pub use talkers::{MAX_TALKERS, Ranking, Talker, TalkerField, Talkers, Volume, WINDOW};
