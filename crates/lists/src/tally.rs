//! Collects what is found in a file, and decides whether that makes a list.

use sanitizer_policy::sets::{Entries, Entry};

use crate::cut_off::{self, LastLine};
use crate::error::{BadLine, Error, Fault};
use crate::length::Length;
use crate::report::{Report, Skipped};
use crate::stance::Stance;

/// Where something is. A JSON value's line takes a search, so it is asked only for a message.
pub trait Place: Copy {
    fn line(self) -> usize;
}

impl Place for usize {
    fn line(self) -> usize {
        self
    }
}

pub struct Tally<'a> {
    entries: &'a mut Entries,
    /// The number of entries of each family that earlier files gave.
    before: [usize; 2],
    skip_bad: bool,
    length: Length,
    skipped: Skipped,
    first_bad: Option<BadLine>,
    /// The stances seen so far, each with the line of its first entry.
    stances: Vec<(Stance, usize)>,
    pub last: LastLine,
    /// What the block around the present line says about its entries.
    pub mark: Option<Stance>,
    /// Why the file's syntax shows it to be cut off, as an unclosed bracket does.
    pub cut_off: Option<String>,
}

impl<'a> Tally<'a> {
    pub fn new(entries: &'a mut Entries, skip_bad: bool, length: Length) -> Self {
        Self {
            before: entries.counts(),
            entries,
            skip_bad,
            length,
            skipped: Skipped::default(),
            first_bad: None,
            stances: Vec::new(),
            last: LastLine::Other,
            mark: None,
            cut_off: None,
        }
    }

    /// The entries so far, with those of earlier files.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// The entries and faults so far.
    pub fn outcomes(&self) -> usize {
        self.count() + self.skipped.count
    }

    pub fn take(&mut self, at: impl Place, entry: Entry, stance: Stance) -> Result<(), Error> {
        let is_neutral = matches!(stance, Stance::Lists | Stance::Mentions);
        let entry = entry.unmapped();
        match self.mark.filter(|mark| mark.is_out() || is_neutral).unwrap_or(stance) {
            Stance::Withdraws => {
                self.last = LastLine::Other;
                self.warn(at, format!("{entry} is marked as deleted, disabled or expired"));
                Ok(())
            }
            Stance::Removes => {
                let cause = format!("{entry} is an exception, which a set cannot hold");
                self.fault(at, Fault::Unclear(cause))
            }
            stance => {
                self.note_stance(at, stance)?;
                self.last = LastLine::Gave(entry);
                Ok(self.entries.push(entry)?)
            }
        }
    }

    /// Takes all that a line has, or notes its fault.
    pub fn take_all(
        &mut self,
        at: impl Place,
        found: Result<impl IntoIterator<Item = Entry>, Fault>,
        stance: Stance,
    ) -> Result<(), Error> {
        match found {
            Ok(all) => all.into_iter().try_for_each(|entry| self.take(at, entry, stance)),
            Err(fault) => self.fault(at, fault),
        }
    }

    pub fn note_stance(&mut self, at: impl Place, stance: Stance) -> Result<(), Error> {
        if self.stances.iter().any(|&(known, _)| known == stance) {
            return Ok(());
        }
        let line = at.line();
        if let Some(&(other, its_line)) = self.stances.iter().find(|it| it.0.excludes(stance)) {
            return Err(Error::Mixed([(its_line, other.verb()), (line, stance.verb())]));
        }
        self.stances.push((stance, line));
        Ok(())
    }

    /// An unclear line ends the reading, unless bad lines are skipped. Junk does not: only the rest
    /// of the file can show that skipping it would help.
    pub fn fault(&mut self, at: impl Place, fault: Fault) -> Result<(), Error> {
        self.last = LastLine::Bad;
        let cause = match fault {
            Fault::Unclear(cause) if !self.skip_bad => {
                return Err(Error::Unclear(BadLine { line: at.line(), cause }));
            }
            Fault::Unclear(cause) | Fault::Junk(cause) => cause,
        };
        self.first_bad.get_or_insert_with(|| BadLine { line: at.line(), cause: cause.clone() });
        self.warn(at, cause);
        Ok(())
    }

    /// Notes a line that is left out without being at fault.
    pub fn warn(&mut self, at: impl Place, cause: String) {
        self.skipped.add(|| BadLine { line: at.line(), cause });
    }

    /// `lines` is the file's text, unless its syntax has shown it to be whole.
    pub fn finish(self, lines: Option<&str>) -> Result<Report, Error> {
        let mut end = self.entries.counts();
        if end == self.before {
            return Err(self.first_bad.map_or(Error::Empty, Error::Unclear));
        }
        let last_family = match self.last {
            LastLine::Gave(entry) => usize::from(entry.first().is_ipv6()),
            _ => usize::from(end[0] == self.before[0]),
        };
        end[last_family] -= 1;
        let earlier = self.entries.added(self.before, end);
        let cut_off = self.cut_off.or_else(|| {
            cut_off::reason(lines?, self.last, earlier, self.skipped.count, self.length)
        });
        match (self.first_bad.filter(|_| !self.skip_bad), cut_off) {
            (None, cut_off) => Ok(Report { skipped: self.skipped, cut_off }),
            (Some(bad), None) => Err(Error::Line(bad)),
            (Some(BadLine { line, cause }), Some(reason)) => {
                let cause = format!("{cause}, and the list looks cut off: {reason}");
                Err(Error::Unclear(BadLine { line, cause }))
            }
        }
    }
}
