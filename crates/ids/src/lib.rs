//! The intrusion detector. An [`Engine`] joins its four stages, through which data moves one way:
//! `flows`, `protocols`, `detect` and `events`.
//!
//! This crate does no I/O and reads no clock. It is internal to Sanitizer and may change in any
//! release.

mod bypass;
mod counters;
mod engine;
mod stages;
mod stats;

pub use bypass::{Bypass, StreamBypass};
pub use counters::Counters;
pub use engine::{Engine, EngineGroup, Outcome};
pub use sanitizer_detect::{CrossFlowState, Detector};
pub use sanitizer_events::{Alert, Event, EventTypes, Kind, Sink};
pub use sanitizer_flows::decode::{FLOW_PROTOCOLS, holds_ip};
pub use sanitizer_flows::{
    Counter, CounterKind, FlowId, JoinCounts, Joiner, LastSegment, Origin, Packet, Progress,
    Recall, Recalled, Resumed, Ruling, Settings, Side, Way, Whole, cut, innermost_addresses,
    is_fragment,
};
pub use stages::Records;
pub use stats::{KernelCounts, stats_record};
