//! Sanitizer's gRPC API, and a client for it.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use sanitizer_api::{Client, Credentials, DEFAULT_SERVER, v1};
//!
//! let client = Client::connect(DEFAULT_SERVER, &Credentials::default()).await?;
//! let status = client.daemon().get_status(v1::GetStatusRequest {}).await?.into_inner();
//! println!("{} rules", status.rule_count);
//! # Ok(())
//! # }
//! ```
//!
//! What is documented here is stable. Messages gain fields, so build them with
//! `..Default::default()`. The hidden modules serve Sanitizer's own programs, and may change.

mod client;
mod codec;
mod contents;
#[doc(hidden)]
pub mod convert;
#[doc(hidden)]
pub mod counters;
#[doc(hidden)]
pub mod dial;
#[doc(hidden)]
pub mod etag;
mod failure;
mod floods;
#[doc(hidden)]
pub mod parts;
#[doc(hidden)]
pub mod schema;
mod twin;

pub use client::{Client, ConnectError, Credentials, Transport};
pub use failure::Failure;
pub use v1::ErrorReason;

/// Where the daemon listens unless it is told otherwise.
pub const DEFAULT_SERVER: &str = "unix:/run/sanitizer/sanitizer.sock";

/// The messages and services of `sanitizer.v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("sanitizer.v1");
}
