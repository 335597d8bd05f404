//! Both stages of the IDS, through `sanitizerd replay`.

mod bodies;
mod cases;
mod encapsulations;
mod equivalence;
mod exceptions;
mod far_apart;
mod field_cases;
mod file_transfers;
mod indicators;
mod packet_events;
mod picked_up;
mod planted;
mod quic;
mod steering;
mod windows;
