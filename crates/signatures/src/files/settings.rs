//! Reads a `suricata.yaml` with the files that it includes, and keeps only its variables.

use std::path::Path;

use sanitizer_text::printable;

use super::{Problem, decode, take};
use crate::limits::{SETTINGS_BYTES, SETTINGS_FILES};
use crate::settings::{self, Item};

/// YAML that has the same variables and nothing else, so that no other setting is ever uploaded.
pub fn variables_of(path: &Path) -> Result<String, Problem> {
    let (mut variables, mut files) = (Vec::new(), 0);
    collect(path, path, "", &mut variables, &mut files)?;
    if variables.is_empty() {
        return Err(Problem::Settings(settings::NO_VARIABLES.into()));
    }
    Ok(settings::write(&variables))
}

/// As in Suricata, every include is named from the folder of the first file.
fn collect(
    first: &Path,
    path: &Path,
    within: &str,
    variables: &mut Vec<(String, String)>,
    files: &mut usize,
) -> Result<(), Problem> {
    *files += 1;
    if *files > SETTINGS_FILES {
        let cause = format!("it includes itself, or more than {SETTINGS_FILES} files");
        return Err(Problem::Settings(cause));
    }
    let read = || {
        let bytes =
            take(sanitizer_files::open(path)?, &mut { SETTINGS_BYTES }, Problem::Unreadable);
        let bytes = bytes.map_err(|problem| match problem {
            Problem::TooLarge => {
                Problem::Settings(format!("it is over {} MiB", SETTINGS_BYTES >> 20))
            }
            other => other,
        });
        settings::parse(&decode(&bytes?)?, within).map_err(Problem::Settings)
    };
    let items = read().map_err(|problem| match path == first {
        true => problem,
        false => {
            let name = printable(&path.to_string_lossy());
            Problem::Settings(format!("its include {name}: {problem}"))
        }
    });
    for item in items? {
        match item {
            Item::Variable { key, value } => variables.push((key, value)),
            Item::Include { file, within } => {
                collect(first, &first.with_file_name("").join(file), &within, variables, files)?;
            }
        }
    }
    Ok(())
}
