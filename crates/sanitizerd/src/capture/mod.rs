//! Capture files.

mod reader;
mod writer;

pub use reader::{Format, Reader, Record};
pub use writer::Writer;
