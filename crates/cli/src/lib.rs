//! What all of Sanitizer's programs derive from their command line's definition: a settings file,
//! shell completions and manual pages. The long-running programs also get their log and their stop
//! signals here.

pub mod log_queue;
mod logging;
mod reference;
mod settings;
mod stop;

use std::ffi::OsString;
use std::process::exit;

use clap::error::ErrorKind::{ArgumentConflict, MissingRequiredArgument};
use sanitizer_text::printable;

pub use logging::Logging;
pub use settings::Config;
pub use stop::Stop;

const FAILED: i32 = 1;
const WRONG_USAGE: i32 = 2;

/// Parses the command line, and the file that it names if `T` has a [`Config`].
///
/// Exits on wrong usage, and after `--help`, `--version`, `completions` and `manual`.
pub fn parse<T: clap::Parser>() -> T {
    let mut command = reference::add_subcommands(T::command());
    let name = command.get_name().to_owned();
    let fail = |status, message: String| -> ! {
        eprintln!("{name}: {}", printable(&message));
        exit(status)
    };

    let mut words: Vec<OsString> = std::env::args_os().collect();
    let file = settings::insert(&command, &mut words)
        .unwrap_or_else(|error| fail(WRONG_USAGE, error.to_string()));
    let matches = command.try_get_matches_from_mut(words).unwrap_or_else(|error| {
        if let (Some(file), ArgumentConflict | MissingRequiredArgument) = (file, error.kind()) {
            let file = printable(&file.to_string_lossy());
            eprintln!("{name}: with the settings in {file}, which count as flags:");
        }
        error.exit()
    });
    match reference::run(reference::add_subcommands(T::command()), &matches) {
        Some(Ok(())) => exit(0),
        Some(Err(error)) => fail(FAILED, error.to_string()),
        None => T::from_arg_matches(&matches).unwrap_or_else(|it| it.format(&mut command).exit()),
    }
}
