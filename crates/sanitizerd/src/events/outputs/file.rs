//! `--eve`. What the file refuses is lost, since a full disk seldom mends soon.

use std::io;
use std::path::Path;

use super::log_file::LogFile;
use super::{Backlog, Batch, Sink, about};

pub struct FileSink {
    file: LogFile,
    lines: Vec<u8>,
}

impl FileSink {
    pub fn new(path: &Path) -> Self {
        Self { file: LogFile::closed(path), lines: Vec::new() }
    }
}

impl Sink for FileSink {
    fn open(&mut self) -> io::Result<()> {
        self.file.close();
        self.file.open().map_err(|error| about(self.file.path(), error))
    }

    fn write(&mut self, batch: &Batch, backlog: &Backlog) -> io::Result<()> {
        self.lines.clear();
        batch.entries().for_each(|entry| self.lines.extend_from_slice(entry.line));
        self.file.append(&self.lines).map_err(|failed| {
            let written = batch.entries().count() - failed.lines_lost;
            batch.entries().skip(written).for_each(|entry| backlog.losses.add(entry.lane, 1));
            about(self.file.path(), failed.cause)
        })
    }
}
