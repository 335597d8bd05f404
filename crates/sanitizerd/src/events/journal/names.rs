//! The journal's files. An empty one marks each run, which needs no room on a full disk and cannot
//! be torn.

use std::fs;
use std::io;
use std::path::Path;

use super::FORMAT;
use crate::events::position::{Lane, MAX_NUMBER, Position};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name {
    /// A run has begun.
    Begun(u64),
    /// The mark of a run that has stopped in order is renamed to this.
    Ended(Position),
    Segment {
        lane: Lane,
        run: u64,
        index: u64,
    },
}

impl Name {
    pub fn text(self) -> String {
        match self {
            Self::Begun(run) => format!("begun-{run}.{FORMAT}"),
            Self::Ended(end) => format!("ended-{end}.{FORMAT}"),
            Self::Segment { lane: Lane::Alerts, run, index } => {
                format!("alerts-{run}-{index}.{FORMAT}")
            }
            Self::Segment { lane: Lane::Records, run, index } => {
                format!("records-{run}-{index}.{FORMAT}")
            }
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.strip_suffix(FORMAT)?.strip_suffix('.')?.split_once('-')?;
        let number = |text: &str| text.parse().ok().filter(|number| *number < MAX_NUMBER);
        let segment = |lane| {
            let (run, index) = rest.split_once('-')?;
            Some(Self::Segment { lane, run: number(run)?, index: number(index)? })
        };
        match kind {
            "begun" => number(rest).map(Self::Begun),
            "ended" => rest.parse().ok().map(Self::Ended),
            "alerts" => segment(Lane::Alerts),
            "records" => segment(Lane::Records),
            _ => None,
        }
    }

    /// Those in a directory, oldest first. Other files are left alone.
    pub fn list(directory: &Path) -> io::Result<Vec<Self>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(directory)? {
            names.extend(entry?.file_name().to_str().and_then(Self::parse));
        }
        names.sort_by_key(|name| match *name {
            Self::Begun(run) => (run, 0),
            Self::Segment { run, index, .. } => (run, 1 + index),
            Self::Ended(end) => (end.run, u64::MAX),
        });
        Ok(names)
    }
}
