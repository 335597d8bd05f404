//! The engine, driven through its public interface.

mod actions;
mod caps;
mod cutting;
mod eve;
mod flow_records;
mod forgeries;
mod handshakes;
mod keywords;
mod memory;
mod midstream;
mod network_keywords;
mod packet_events;
mod records;
mod rig;
mod shared_buffers;
mod state;
mod steering;
mod tcp;
mod tunnels;
