//! Appends to the journal, and keeps it within its bounds and its disk's.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;

use super::frame;
use super::names::Name;
use crate::events::chunk::{Batch, Chunk};
use crate::events::history::KEPT;
use crate::events::outputs::{Backlog, Sink, about};
use crate::events::position::{Lane, PerLane, Position};

/// A segment is closed once it has this much.
const SEGMENT_BYTES: u64 = 2 << 20;
/// What a small segment counts for, which bounds their number.
const LEAST_BYTES: u64 = 16 << 10;
/// The runs whose ends are remembered.
const MAX_RUNS: usize = 1000;
/// What records leave free for the store and for alerts, or a quarter of a smaller disk. Alerts
/// leave an eighth of it.
const RESERVE_BYTES: u64 = 64 << 20;

pub struct JournalSink {
    directory: PathBuf,
    run: u64,
    /// Whether the directory has the run's mark, and `segments` lists what else is there.
    is_ready: bool,
    /// Oldest first.
    segments: PerLane<VecDeque<Segment>>,
    next_index: u64,
    /// The lane that has lately found no room, and the length that it needed.
    refused: Option<(Lane, u64)>,
}

struct Segment {
    path: PathBuf,
    bytes: u64,
    /// While it is appended to.
    file: Option<File>,
}

impl JournalSink {
    pub fn new(directory: PathBuf, run: u64) -> Self {
        let (is_ready, segments, next_index, refused) = Default::default();
        Self { directory, run, is_ready, segments, next_index, refused }
    }

    fn path(&self, name: Name) -> PathBuf {
        self.directory.join(name.text())
    }

    /// Marks the run, and takes stock. It begins anew if the files have been deleted.
    fn prepare(&mut self) -> io::Result<()> {
        let mark = self.path(Name::Begun(self.run));
        if self.is_ready && mark.exists() {
            return Ok(());
        }
        (self.is_ready, self.segments) = (false, PerLane::default());
        match DirBuilder::new().mode(0o700).create(&self.directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => outcome?,
        }
        create(&mark)?;
        // Without its mark, a run that a power cut ends would leave no gap.
        File::open(&self.directory)?.sync_all()?;

        let mut marks = Vec::new();
        for name in Name::list(&self.directory)? {
            let path = self.path(name);
            if let Name::Segment { lane, .. } = name {
                let bytes = fs::metadata(&path).map_or(0, |metadata| metadata.len());
                self.segments[lane].push_back(Segment { path, bytes, file: None });
            } else {
                marks.push(path);
            }
        }
        marks.iter().rev().skip(MAX_RUNS).for_each(|path| _ = fs::remove_file(path));
        self.is_ready = true;
        Ok(())
    }

    fn append(&mut self, chunk: &Chunk) -> io::Result<()> {
        let length = (frame::HEAD_BYTES + chunk.bytes.len()) as u64;
        self.make_room(chunk.lane, length)
            .inspect_err(|_| self.refused = Some((chunk.lane, length)))?;
        if !self.segments[chunk.lane].back().is_some_and(Segment::takes_more) {
            self.begin_segment(chunk.lane)?;
        }
        let Some(Segment { bytes, file: Some(file), .. }) = self.segments[chunk.lane].back_mut()
        else {
            unreachable!("the lane has an open segment");
        };
        file.write_all_at(&frame::head(self.run, &chunk.bytes), *bytes)
            .and_then(|()| file.write_all_at(&chunk.bytes, *bytes + frame::HEAD_BYTES as u64))
            .inspect(|()| *bytes += length)
            .inspect_err(|_| _ = file.set_len(*bytes))
    }

    fn begin_segment(&mut self, lane: Lane) -> io::Result<()> {
        let path = self.path(Name::Segment { lane, run: self.run, index: self.next_index });
        let (file, segments) = (create(&path)?, &mut self.segments[lane]);
        self.next_index += 1;
        if let Some(last) = segments.back_mut() {
            last.file = None;
        }
        // The newest stay, until they hold as much as the history does.
        let (mut newer, mut kept) = (0, 0);
        for segment in segments.iter().rev() {
            kept += usize::from(newer < KEPT[lane] as u64);
            newer += segment.bytes.max(LEAST_BYTES);
        }
        segments.drain(..segments.len() - kept).for_each(|old| _ = fs::remove_file(old.path));
        segments.push_back(Segment { path, bytes: 0, file: Some(file) });
        Ok(())
    }

    /// Fails while the journal cannot be written, or the last chunk that was refused still would be.
    fn probe(&mut self) -> io::Result<()> {
        self.prepare()?;
        self.refused.map_or(Ok(()), |(lane, length)| self.make_room(lane, length))?;
        self.refused = None;
        Ok(())
    }

    #[allow(clippy::useless_conversion, reason = "the types are narrower on some targets")]
    fn make_room(&mut self, lane: Lane, length: u64) -> io::Result<()> {
        let disk = statvfs(&self.directory)?;
        let [size, free] = [disk.blocks(), disk.blocks_available()]
            .map(|blocks| u64::from(blocks).saturating_mul(disk.fragment_size().into()));
        self.shrink(lane, length, size, free)
    }

    /// On a disk that is nearly full, deletes the oldest records, and for an alert then the oldest
    /// alerts. It deletes nothing if that would not be enough.
    fn shrink(&mut self, lane: Lane, length: u64, size: u64, free: u64) -> io::Result<()> {
        let (reserve, victims) = match (lane, RESERVE_BYTES.min(size / 4)) {
            (Lane::Alerts, reserve) => (reserve / 8, &[Lane::Records, Lane::Alerts][..]),
            (Lane::Records, reserve) => (reserve, &[Lane::Records][..]),
        };
        let mut lacking = (reserve + length).saturating_sub(free);
        // A file system without a limit has no size.
        if lacking == 0 || size == 0 {
            return Ok(());
        }
        if victims.iter().flat_map(|&it| &self.segments[it]).map(|it| it.bytes).sum::<u64>()
            < lacking
        {
            return Err(io::Error::other("its disk is nearly full"));
        }
        for &victim in victims {
            while lacking > 0
                && let Some(oldest) = self.segments[victim].pop_front()
            {
                _ = fs::remove_file(&oldest.path);
                lacking = lacking.saturating_sub(oldest.bytes);
            }
        }
        Ok(())
    }
}

impl Segment {
    fn takes_more(&self) -> bool {
        let is_linked = |file: &File| file.metadata().is_ok_and(|metadata| metadata.nlink() > 0);
        self.bytes < SEGMENT_BYTES && self.file.as_ref().is_some_and(is_linked)
    }
}

/// Segments hold payloads.
fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

impl Sink for JournalSink {
    const PROBES: bool = true;

    fn open(&mut self) -> io::Result<()> {
        self.probe().map_err(|error| about(&self.directory, error))
    }

    fn write(&mut self, batch: &Batch, backlog: &Backlog) -> io::Result<()> {
        let mut outcome = self.probe();
        for chunk in batch.chunks() {
            let appended = self.is_ready.then(|| self.append(chunk));
            if !matches!(appended, Some(Ok(()))) {
                backlog.losses.add(chunk.lane, chunk.count);
            }
            outcome = outcome.and(appended.unwrap_or(Ok(())));
        }
        outcome.map_err(|error| about(&self.directory, error))
    }

    /// The segments need no sync: the mark's counts show what a power cut takes from them.
    fn finish(&mut self, end: Position) {
        let [begun, ended] = [Name::Begun(self.run), Name::Ended(end)].map(|name| self.path(name));
        if let Err(error) = self.prepare().and_then(|()| fs::rename(begun, ended)) {
            tracing::warn!("streams will report a gap here: {}", about(&self.directory, error));
        }
    }
}

#[test]
fn on_a_full_disk_records_give_way_to_alerts_and_never_the_reverse() {
    let folder = tempfile::tempdir().unwrap();
    let mut journal = JournalSink::new(folder.path().to_owned(), 2);
    for (index, lane) in (0..).zip([Lane::Alerts, Lane::Alerts, Lane::Records, Lane::Records]) {
        fs::write(journal.path(Name::Segment { lane, run: 1, index }), [0; 100]).unwrap();
    }
    journal.open().unwrap();
    // Of this disk, records leave 800 bytes free, and alerts 100.
    let mut left = |lane, length, free| {
        let has_room = journal.shrink(lane, length, 3200, free).is_ok();
        let index = |name| if let Name::Segment { index, .. } = name { Some(index) } else { None };
        (has_room, Vec::from_iter(Name::list(folder.path()).unwrap().into_iter().filter_map(index)))
    };
    assert_eq!(left(Lane::Records, 10, 500), (false, vec![0, 1, 2, 3]));
    assert_eq!(left(Lane::Alerts, 10, 500), (true, vec![0, 1, 2, 3]));
    assert_eq!(left(Lane::Records, 10, 800), (true, vec![0, 1, 3]));
    assert_eq!(left(Lane::Alerts, 50, 0), (true, vec![1]));
}
