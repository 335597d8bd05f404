//! The IDS's first stage: decodes packets, puts fragments together, tracks flows and reassembles
//! their streams. A [`Tracker`] gives the data, gaps and ends that it finds to a [`NextStage`].
//!
//! This crate does no I/O and reads no clock. It is internal to Sanitizer and may change in any
//! release.

mod budget;
mod counters;
pub mod decode;
mod defrag;
mod events;
mod flow;
mod group;
mod join;
mod key;
mod next_stage;
mod outcome;
mod packet;
mod parties;
mod pieces;
mod reassembly;
mod settings;
mod table;
mod tally;
mod tcp;
mod timeouts;
mod tracker;

pub use counters::{Counter, CounterKind, Counters};
pub use events::{Checks, PacketEvent};
pub use flow::{Flow, FlowSummary, FlowVerdict};
pub use group::TrackerGroup;
pub use join::{JoinCounts, Joiner, Origin, Whole, cut};
pub use key::FlowId;
pub use next_stage::{Delivery, EndReason, FlowState, NextStage, Notice, Pool};
pub use outcome::{Outcome, Ruling};
pub use packet::{LastSegment, Packet, Place, Progress, Recall, Recalled, Resumed, Side, Way};
pub use parties::{Direction, Endpoints, Parties, Transport};
pub use settings::Settings;
pub use tcp::{Arrival, Connection, Disposition, Observer, Stream, TcpState};
pub use tracker::{Tracker, innermost_addresses, is_fragment};
