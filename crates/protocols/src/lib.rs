//! The IDS's second stage: recognises what a flow speaks, and parses it into transactions.
//!
//! Each protocol is a module with a [`Descriptor`], and an entry in `PROTOCOLS`. No other code
//! names one. This crate does no I/O and reads no clock. It is internal to Sanitizer and may
//! change in any release.

mod announcement;
mod anomaly;
mod application;
mod buffer;
mod counters;
mod descriptor;
mod file;
mod mail;
mod parser;
mod probe;
mod registry;
mod support;
mod ticket;

pub mod dcerpc;
pub mod dns;
pub mod ftp;
pub mod http;
pub mod http2;
pub mod krb5;
pub mod pop3;
pub mod quic;
pub mod smb;
pub mod smtp;
pub mod ssh;
pub mod tftp;
pub mod tls;
pub mod websocket;

pub use announcement::{Announcement, Announcements};
pub use anomaly::{Anomalies, Anomaly, RecognitionAnomaly};
pub use application::{Application, Finding, Parsing, Recognition, Update, Workspace};
pub use buffer::{Buffer, Case};
pub use counters::Counters;
pub use descriptor::{Descriptor, Field, Keyword, List, Seeker};
pub use file::{File, FileState, Transfer};
pub use parser::{Batch, Describe, Needs, Parser, Readiness, Status, Transaction, Upgrade};
pub use registry::{AppProtocol, DETECTION_BYTES, Detection, ProtocolSet, detect};
pub use sanitizer_flows::{Direction, Endpoints, Transport};
pub use support::is_space;
pub use support::text::{Text, in_full};
pub use ticket::Ticket;

/// Their probes are tried in this order. DNS and QUIC come late, because they have no magic bytes.
const PROTOCOLS: &[&Descriptor] = &[
    &tls::DESCRIPTOR,
    &http::DESCRIPTOR,
    &http2::DESCRIPTOR,
    &ssh::DESCRIPTOR,
    &pop3::DESCRIPTOR,
    &smtp::DESCRIPTOR,
    &ftp::DESCRIPTOR,
    &ftp::data::DESCRIPTOR,
    &dcerpc::DESCRIPTOR,
    &smb::DESCRIPTOR,
    &krb5::DESCRIPTOR,
    &tftp::DESCRIPTOR,
    &dns::DESCRIPTOR,
    &dns::multicast::DESCRIPTOR,
    &quic::DESCRIPTOR,
    &http2::doh::DESCRIPTOR,
    &websocket::DESCRIPTOR,
];
