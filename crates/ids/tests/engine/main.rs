//! The engine, driven through its public interface.

mod actions;
mod caps;
mod cutting;
mod eve;
mod evidence;
mod file_transfers;
mod files;
mod flow_records;
mod forgeries;
mod handshakes;
mod indicators;
mod keywords;
mod memory;
mod midstream;
mod network_keywords;
mod packet_events;
mod rate_filters;
mod records;
mod rig;
mod shared_buffers;
mod state;
mod steering;
mod tcp;
mod transactions;
mod tunnels;
mod web;
