//! The intrusion detector: flows, reassembly, protocol buffers and detection.
//!
//! This crate does no I/O and reads no clock. It is internal to Sanitizer and may change in any
//! release.

mod alert;
pub mod app;
mod budget;
mod counters;
mod decode;
mod defrag;
mod detector;
mod engine;
mod eve;
mod facts;
mod flow;
mod inspect;
mod matching;
mod packet;
mod pieces;
mod settings;
mod shared;

pub use alert::{Alert, Sink};
pub use app::LANDMARKS;
pub use counters::{Counter, CounterKind, Counters};
pub use decode::holds_ip;
pub use detector::Detector;
pub use engine::{Engine, innermost_addresses, is_fragment};
pub use packet::{
    FlowId, Onward, Outcome, Packet, Place, Progress, Recall, Release, Resumed, Ruling, Side, Way,
};
pub use settings::Settings;
pub use shared::Shared;
