//! The outputs that a daemon has, and who waits for which.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::Arguments;
use super::chunk::Batch;
use super::journal::JournalSink;
use super::outputs::{FileSink, Output, PATIENCE, SocketSink};
use super::position::Position;

/// How long an alert waits for the disks before streams get it. So what a client has seen is in the
/// EVE file and outlasts a crash, unless a disk is slow.
const HEAD_START: Duration = Duration::from_millis(100);

/// Where events go, beside the streams.
#[derive(Clone, Copy, Default)]
pub struct Destinations<'a> {
    pub file: Option<&'a Path>,
    pub sockets: Option<&'a Arguments>,
    /// For the journal. The caller holds the directory's lock.
    pub state_directory: Option<&'a Path>,
}

pub struct Routes {
    pub file: Option<Output>,
    journal: Option<Output>,
    sockets: Vec<Output>,
}

impl Routes {
    /// Fails if the EVE file cannot be opened. A socket's consumer may come later.
    pub fn open(
        destinations: &Destinations,
        takes_alerts: bool,
        journal: Option<PathBuf>,
        run: u64,
    ) -> Result<Self> {
        let file = destinations.file.map(FileSink::new);
        let file =
            file.map(|it| Output::spawn("file", "the EVE file", takes_alerts, it)).transpose()?;
        if let Some(file) = &file {
            // A disk that hangs, or a pipe with no reader, must not keep the filter from starting.
            file.wait(Instant::now(), PATIENCE);
            if let Some(cause) = file.failure() {
                bail!("cannot open --eve {cause}");
            }
        }
        let journal = journal.map(|directory| JournalSink::new(directory, run));
        let journal = journal
            .map(|it| Output::spawn("journal", "the journal of events", true, it))
            .transpose()?;

        let mut sockets = Vec::new();
        if let Some(Arguments { eve_socket, eve_syslog, eve_syslog_facility }) =
            destinations.sockets
        {
            for path in BTreeSet::from_iter(eve_socket) {
                let [name, subject] =
                    ["socket:", "the socket "].map(|it| format!("{it}{}", path.display()));
                sockets.push(Output::spawn(
                    &name,
                    &subject,
                    takes_alerts,
                    SocketSink::plain(path),
                )?);
            }
            if let Some(path) = eve_syslog {
                let (subject, sink) = (
                    format!("syslog at {}", path.display()),
                    SocketSink::syslog(path, *eve_syslog_facility),
                );
                sockets.push(Output::spawn("syslog", &subject, takes_alerts, sink)?);
            }
        }
        let routes = Self { file, journal, sockets };
        // The first status is to show what cannot be opened.
        let start = Instant::now();
        routes.all().for_each(|output| output.wait(start, HEAD_START));
        Ok(routes)
    }

    fn on_disk(&self) -> impl Iterator<Item = &Output> {
        self.file.iter().chain(&self.journal)
    }

    pub fn all(&self) -> impl Iterator<Item = &Output> {
        self.on_disk().chain(&self.sockets)
    }

    pub fn send(&self, batch: &Batch) {
        self.all().for_each(|output| output.send(batch));
        if !batch.alerts.is_empty() {
            let start = Instant::now();
            self.on_disk().for_each(|output| output.wait(start, HEAD_START));
        }
    }

    pub fn reopen_file(&self) {
        self.file.iter().for_each(Output::reopen);
    }

    /// Gives the outputs until `patience` after `start` for what they have been sent.
    pub fn finish(&self, end: Position, start: Instant, patience: Duration) {
        self.all().for_each(|output| output.finish(end));
        for output in self.all() {
            output.wait(start, patience);
            output.report_unwritten();
        }
    }
}
