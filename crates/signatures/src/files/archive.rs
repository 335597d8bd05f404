//! Reads rules out of a `.tar.gz`, in memory. Nothing is written, and no link is followed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path};

use flate2::read::MultiGzDecoder;
use sanitizer_text::printable;

use super::{Problem, is_gzip, take, text_of};
use crate::Source;
use crate::indicators::survey::{Survey, is_rule_file, plain};
use crate::limits::{ARCHIVE_BYTES, ARCHIVE_FILES, ARCHIVE_MEMBERS};
use crate::load::Content;

/// Snort keeps stubs there for what it detects in its own code. They would match every packet.
const STUB_FOLDERS: [&str; 3] = ["so_rules", "preproc_rules", "builtins"];
/// The most that the headers of one member take, long names included.
const HEADER_BYTES: u64 = 1 << 20;

pub fn is_archive(bytes: &[u8]) -> bool {
    let mut header = [0; 512];
    unpacked(bytes).read_exact(&mut header).is_ok()
        && [&b"ustar\0"[..], b"ustar  \0"].iter().any(|magic| header[257..].starts_with(magic))
}

/// The rules and their configuration in any folder of the archive, and then their lists.
pub fn read(name: &str, bytes: &[u8], room: &mut u64) -> Result<Vec<Source>, Problem> {
    let mut sources = members(name, bytes, room, is_meant)?;
    if !sources.iter().any(|source| is_rule_file(&source.name)) {
        return Err(Problem::Archive("it has no *.rules file".into()));
    }
    let survey = Survey::of(&sources);
    if !survey.files.is_empty() || !survey.reputation_folders.is_empty() {
        let is_list = |member: &Path| survey.is_list(&format!("{name}/{}", member.display()));
        sources.extend(members(name, bytes, room, is_list)?);
    }
    Ok(sources)
}

fn is_meant(member: &Path) -> bool {
    let is_left_out = member.iter().map(|part| part.to_string_lossy()).any(|part| {
        // macOS adds a hidden file with the same ending for each.
        part.starts_with('.') || STUB_FOLDERS.contains(&&*part)
    });
    let name = member.to_string_lossy();
    match Content::of_path(&name) {
        _ if is_left_out => false,
        Content::Rules => is_rule_file(&name),
        content => content != Content::Variables,
    }
}

/// In the order of their names. Of two with one name the later counts, as for `tar`.
fn members(
    name: &str,
    bytes: &[u8],
    room: &mut u64,
    is_wanted: impl Fn(&Path) -> bool,
) -> Result<Vec<Source>, Problem> {
    let allowance = Cell::new(HEADER_BYTES);
    let mut archive = tar::Archive::new(Metered { inner: unpacked(bytes), allowance: &allowance });
    let (mut texts, mut total) = (BTreeMap::new(), 0_u64);
    for (count, member) in archive.entries().map_err(Problem::Broken)?.enumerate() {
        let mut member = member.map_err(Problem::Broken)?;
        let path = plain(member.path().map_err(Problem::Broken)?);
        let fault = |cause: &dyn std::fmt::Display| {
            Problem::Archive(format!("its member {}: {cause}", printable(&path.to_string_lossy())))
        };
        total = total.saturating_add(member.size()).saturating_add(HEADER_BYTES - allowance.get());
        let kind = member.header().entry_type();
        if total > ARCHIVE_BYTES || count == ARCHIVE_MEMBERS || texts.len() > ARCHIVE_FILES {
            return Err(Problem::Archive(format!(
                "it is over the limit of {} MiB unpacked, {ARCHIVE_MEMBERS} members, or \
                 {ARCHIVE_FILES} files of rules and lists",
                ARCHIVE_BYTES >> 20
            )));
        } else if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(fault(&"its name leads out of the archive"));
        }
        allowance.set(member.size());
        if kind.is_dir() || !is_wanted(&path) {
            io::copy(&mut (&mut member).take(allowance.get()), &mut io::sink())
                .map_err(Problem::Broken)?;
        } else if kind.is_file() {
            let content = take(&mut member, room, Problem::Broken)?;
            let text = text_of(&content, room).map_err(|problem| fault(&problem))?;
            texts.insert(path, text);
        } else {
            return Err(fault(&"it is a link or a special file; pack the file itself"));
        }
        allowance.set(HEADER_BYTES);
    }
    // The checksum comes last, and shows a download that was cut short or damaged.
    allowance.set(ARCHIVE_BYTES.saturating_sub(total) + HEADER_BYTES);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(Problem::Broken)?;
    let source = |(path, text): (std::path::PathBuf, _)| Source {
        name: format!("{name}/{}", path.display()),
        text,
    };
    Ok(texts.into_iter().map(source).collect())
}

fn unpacked(bytes: &[u8]) -> Box<dyn Read + '_> {
    if is_gzip(bytes) { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) }
}

/// Fails once more is read than is allowed. The `tar` crate would hold a name of any length.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance
            .set(left.ok_or_else(|| io::Error::other("it has more than its headers say"))?);
        Ok(count)
    }
}
