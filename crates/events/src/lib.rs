//! The IDS's last stage: what it has to tell, as [`Event`]s. Each serializes as Suricata's EVE JSON.
//!
//! This crate does no I/O and reads no clock. It is internal to Sanitizer and may change in any
//! release.

mod eve;
mod event;
mod flow_record;
mod tunnel;
mod types;

pub use event::{Alert, Event, Kind, Sink};
pub use types::EventTypes;
