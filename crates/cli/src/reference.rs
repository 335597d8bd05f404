//! The subcommands that describe a program: to a shell, and to `man`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Command, ValueHint, arg, value_parser};
use clap_complete::Shell;

const COMPLETIONS: &str = "completions";
const MANUAL: &str = "manual";

pub fn add_subcommands(command: Command) -> Command {
    let completions = Command::new(COMPLETIONS)
        .about("Print the script that completes this program's commands in a shell")
        .arg(arg!(<SHELL> "The shell").value_parser(value_parser!(Shell)));
    let manual = Command::new(MANUAL).about("Write this program's manual pages").arg(
        arg!(<DIR> "The folder for them, which is made if it is missing")
            .value_parser(value_parser!(PathBuf))
            .value_hint(ValueHint::DirPath),
    );
    // `completions` and `manual` do not need the flags that the program's own work requires.
    let works_alone = !command.is_subcommand_required_set();
    command.subcommands([completions, manual]).subcommand_negates_reqs(works_alone)
}

/// `None` if neither subcommand was given.
pub fn run(command: Command, matches: &ArgMatches) -> Option<io::Result<()>> {
    match matches.subcommand()? {
        (COMPLETIONS, given) => Some(print_completions(command, *given.get_one("SHELL")?)),
        (MANUAL, given) => Some(write_manual(command, given.get_one::<PathBuf>("DIR")?)),
        _ => None,
    }
}

fn print_completions(mut command: Command, shell: Shell) -> io::Result<()> {
    // The generator panics if a write fails.
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

fn write_manual(command: Command, folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .map_err(|cause| io::Error::other(format!("cannot write to {}: {cause}", folder.display())))
}
