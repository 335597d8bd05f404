//! The files that a policy names for its sets.

use std::io::Read;
use std::sync::Arc;

use sanitizer_abi::limits::MAX_LISTED_ENTRIES;
use sanitizer_policy::Policy;
use sanitizer_policy::sets::{Entries, Filed};
use sanitizer_text::{self as text, quoted};

use crate::error::Error;
use crate::length::Length;
use crate::read::read_with_progress;

/// Why a set's file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("set \"{set}\": {}: {cause}{}", quoted(path), self.advice())]
pub struct SetFileError {
    set: String,
    path: String,
    cause: Error,
}

impl SetFileError {
    fn advice(&self) -> &'static str {
        match self.cause {
            Error::Line(_) => r#"; mend it, or give the set "skip_bad_lines": true"#,
            _ => "",
        }
    }
}

/// Reads the files of a policy's sets with `open`. Returns notes on the lines that were skipped.
pub fn read_set_files<R: Read>(
    policy: &mut Policy,
    open: impl Fn(&str) -> std::io::Result<(R, Length)>,
) -> Result<Vec<String>, SetFileError> {
    let (mut notes, mut listed) = (Vec::new(), 0);
    for (name, set) in policy.sets.iter_mut().filter(|(_, set)| !set.files.is_empty()) {
        let (mut entries, mut cut_off) = (Entries::default(), None);
        for path in &set.files {
            let mut read = || {
                let (file, length) = open(path).map_err(text::Error::from)?;
                let report =
                    read_with_progress(file, length, set.skip_bad_lines, &mut entries, &|_, _| ())?;
                match listed + entries.len() {
                    ..=MAX_LISTED_ENTRIES => Ok(report),
                    _ => Err(Error::TooManyInAll),
                }
            };
            let report = read().map_err(|cause| SetFileError {
                set: name.clone(),
                path: path.clone(),
                cause,
            })?;
            notes.extend(report.notes().map(|note| format!("{}: {note}", quoted(path))));
            let blame = |why| format!("{} looks cut off: {why}", quoted(path));
            cut_off = cut_off.or(report.cut_off.map(blame));
        }
        let list = entries.finish();
        listed += list.len();
        Arc::make_mut(set).filed = Some(Filed { cut_off, ..list.into() });
    }
    Ok(notes)
}
