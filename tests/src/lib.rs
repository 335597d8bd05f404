//! What Sanitizer's tests and benchmarks share: packets, policies, test data and test hosts.

pub mod bad_link;
pub mod cables;
pub mod calls;
pub mod classbench;
pub mod conversation;
pub mod daemon;
pub mod data;
pub mod dhcp;
pub mod etcd;
pub mod exporter;
pub mod floods;
pub mod fuzz;
pub mod hosts;
pub mod kernel;
pub mod packet;
pub mod pcap;
pub mod program;
pub mod protocols;
pub mod provoke;
pub mod random;
pub mod replay;
pub mod sansock;
pub mod services;
pub mod transfer;
#[path = "../../crates/protocols/tests/parsers/windows_messages.rs"]
pub mod windows_messages;
