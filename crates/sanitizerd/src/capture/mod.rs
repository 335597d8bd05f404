//! Capture files.

mod writer;

pub use sanitizer_pcapng::{Format, Reader, Record};
pub use writer::Writer;
