//! Unpacks a gzipped capture as far as it is sound.

use std::io::{ErrorKind, Read, Result};
use std::sync::{Arc, OnceLock};

use flate2::read::MultiGzDecoder;

pub const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A gzip reader that ends at the first error and keeps it, so that the packets before it are still
/// read.
pub struct Unpacked<R> {
    decoder: MultiGzDecoder<R>,
    fault: Arc<OnceLock<ErrorKind>>,
}

impl<R: Read> Unpacked<R> {
    pub fn new(packed: R, fault: Arc<OnceLock<ErrorKind>>) -> Self {
        Self { decoder: MultiGzDecoder::new(packed), fault }
    }
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.fault.get().is_some() {
            return Ok(0);
        }
        self.decoder.read(buffer).or_else(|error| {
            self.fault.get_or_init(|| error.kind());
            Ok(0)
        })
    }
}
