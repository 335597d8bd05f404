//! A log that holds only whole lines, and follows its path when it is rotated.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

pub struct LogFile {
    path: PathBuf,
    open: Option<Open>,
}

struct Open {
    file: File,
    identity: (u64, u64),
    /// The file ends in a part of a line that could not be taken back.
    is_torn: bool,
}

#[derive(Debug)]
pub struct Failed {
    pub lines_lost: usize,
    pub cause: io::Error,
}

impl LogFile {
    pub fn closed(path: &Path) -> Self {
        Self { path: path.to_owned(), open: None }
    }

    pub fn open(&mut self) -> io::Result<()> {
        self.current().map(drop)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The next [`Self::append`] opens it again.
    pub fn close(&mut self) {
        self.open = None;
    }

    /// Writes lines that each end in a line feed.
    pub fn append(&mut self, lines: &[u8]) -> Result<(), Failed> {
        let mut unwritten = lines;
        self.current().and_then(|open| open.append(&mut unwritten)).map_err(|cause| Failed {
            lines_lost: unwritten.iter().filter(|byte| **byte == b'\n').count(),
            cause,
        })
    }

    /// The file that the path names now.
    fn current(&mut self) -> io::Result<&mut Open> {
        let named = fs::metadata(&self.path).ok().as_ref().map(identity);
        let kept = self.open.take().filter(|open| Some(open.identity) == named);
        Ok(self.open.insert(kept.map_or_else(|| Open::new(&self.path), Ok)?))
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl Open {
    fn new(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        let metadata = file.metadata()?;
        // A crash of the host may have cut the last line short.
        let mut last = [b'\n'];
        if metadata.is_file() && metadata.len() > 0 {
            _ = File::open(path).and_then(|file| file.read_at(&mut last, metadata.len() - 1));
        }
        Ok(Self { file, identity: identity(&metadata), is_torn: last != [b'\n'] })
    }

    /// Leaves in `lines` what was not written.
    fn append(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        if self.is_torn {
            self.file.write_all(b"\n")?;
            self.is_torn = false;
        }
        let all = *lines;
        while !lines.is_empty() {
            let cause = match self.file.write(lines) {
                Ok(0) => ErrorKind::WriteZero.into(),
                Ok(count) => {
                    *lines = &lines[count..];
                    continue;
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) => cause,
            };
            let written = all[..all.len() - lines.len()].iter();
            let partial = written.rev().take_while(|byte| **byte != b'\n').count();
            self.is_torn = partial > 0 && self.take_back(partial as u64).is_err();
            return Err(cause);
        }
        Ok(())
    }

    fn take_back(&self, bytes: u64) -> io::Result<()> {
        self.file.set_len(self.file.metadata()?.len().saturating_sub(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_each_kind_of_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let [path, old] = ["eve.json", "eve.json.1"].map(|name| folder.path().join(name));
        let mut log = LogFile::closed(&path);
        let rotations: [&dyn Fn() -> io::Result<()>; 4] = [
            &|| fs::rename(&path, &old),
            &|| fs::rename(&path, &old).and_then(|()| fs::write(&path, "")),
            &|| fs::write(&path, ""),
            &|| fs::remove_file(&path),
        ];
        for rotate in rotations {
            log.append(b"before\n").unwrap();
            rotate().unwrap();
            log.append(b"after\n").unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "after\n");
        }
        assert_eq!(fs::read_to_string(&old).unwrap(), "after\nbefore\n");
    }

    #[test]
    fn a_line_that_a_crash_cut_short_does_not_spoil_the_next() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "whole\ncut").unwrap();
        LogFile::closed(file.path()).append(b"next\n").unwrap();
        LogFile::closed(file.path()).append(b"last\n").unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "whole\ncut\nnext\nlast\n");
    }

    #[test]
    fn lines_are_counted_as_lost_until_the_path_can_be_opened_again() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("logs");
        fs::create_dir(&folder).unwrap();
        let mut log = LogFile::closed(&folder.join("eve.json"));
        log.open().unwrap();
        fs::remove_dir_all(&folder).unwrap();
        assert_eq!(log.append(b"one\ntwo\n").unwrap_err().lines_lost, 2);
        fs::create_dir(&folder).unwrap();
        log.append(b"three\n").unwrap();
        assert_eq!(fs::read_to_string(log.path()).unwrap(), "three\n");
    }
}
