//! The intrusion detector: flows, reassembly, protocol buffers and detection.
//!
//! This crate does no I/O and reads no clock. It is internal to Sanitizer and may change in any
//! release.

pub mod app;
mod counters;
mod packet;
mod settings;

pub use counters::{Counter, CounterKind, Counters};
pub use packet::{Outcome, Packet, Progress, Release, Resumed, Side};
pub use settings::Settings;
