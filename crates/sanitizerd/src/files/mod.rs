//! Files on disks that may hang: reading them, noticing their changes, and writing captures.

pub mod apart;
mod capture;
mod recording;
pub mod stamp;

pub use capture::CaptureWriter;
pub use recording::Recording;
