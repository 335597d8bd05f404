//! The IDS's last stage: what it has to tell, as [`Event`]s. Each serializes as Suricata's EVE JSON.
//!
//! This crate does no I/O and reads no clock. It is internal to Sanitizer and may change in any
//! release.

mod alert;
mod community_id;
mod eve;
mod event;
mod file;
mod flow_record;
mod metadata;
mod policy;
mod tunnel;
mod types;

pub use eve::timestamp;
pub use event::{Alert, Event, Kind, Sink, Subject};
pub use policy::{BanChange, BanEvent, BanOrigin, DropEvent, DroppedPacket};
pub use types::EventTypes;
