//! The history's copy in the state directory, from which the next daemon fills its own.
//!
//! Each run appends to segments of its own, so nothing is ever written behind a torn tail.

mod frame;
mod names;
mod writer;

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use super::chunk::Chunk;
use super::history::{History, KEPT};
use super::position::{Lane, RunEnd, Runs};
use names::Name;
pub use writer::JournalSink;

/// In the state directory.
pub const DIRECTORY: &str = "events";
/// Ends each file's name. A daemon reads only the files of its own format.
const FORMAT: &str = "format1";

/// Reads what can be read. Streams report the rest as missing.
pub fn load(directory: &Path) -> (History, Runs) {
    let (mut history, mut runs) = (History::default(), Runs::default());
    let names = Name::list(directory).unwrap_or_else(|error| {
        if error.kind() != ErrorKind::NotFound {
            tracing::warn!("earlier events are missing: {}: {error}", directory.display());
        }
        Vec::new()
    });
    for name in names {
        match name {
            Name::Begun(run) => _ = runs.0.entry(run).or_default(),
            Name::Ended(end) => {
                runs.0.insert(end.run, RunEnd { counts: end.counts, is_exact: true });
            }
            Name::Segment { lane, run, .. } => {
                let (end, path) = (runs.0.entry(run).or_default(), directory.join(name.text()));
                let read = read_segment(&path, run, lane, |chunk| {
                    for lane in Lane::ALL {
                        end.counts[lane] = end.counts[lane].max(chunk.end.counts[lane]);
                    }
                    history.push(Arc::new(chunk));
                });
                if let Err(error) = read {
                    tracing::warn!("earlier events are missing: {}: {error}", path.display());
                }
            }
        }
    }
    (history, runs)
}

fn read_segment(path: &Path, run: u64, lane: Lane, mut take: impl FnMut(Chunk)) -> io::Result<()> {
    let mut bytes = Vec::new();
    File::open(path)?.take(KEPT[lane] as u64).read_to_end(&mut bytes)?;
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let chunk = frame::split_off(&mut rest, run).and_then(|it| Chunk::decode(run, lane, it));
        take(chunk.ok_or_else(|| io::Error::other("its end is torn or damaged"))?);
    }
    Ok(())
}
