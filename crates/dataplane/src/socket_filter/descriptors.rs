//! Descriptors by their numbers, as socket activation passes them.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;

/// The first one after standard error.
pub const FIRST: RawFd = 3;

/// A copy of the descriptor with this number.
pub fn inherited(number: RawFd) -> io::Result<OwnedFd> {
    copy(number, number.saturating_add(1))
}

fn copy(number: RawFd, lowest: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and leaves the original as it is.
    let copy = Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, lowest) })?;
    // SAFETY: the descriptor is new, and nothing else has it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Becomes `command`, with these descriptors numbered from [`FIRST`] on. If that fails it tells
/// `report` and exits, since whatever had those numbers has lost them.
pub fn exec_with(descriptors: Vec<OwnedFd>, mut command: Command, report: impl Fn(io::Error)) -> ! {
    let end = FIRST + descriptors.len() as RawFd;
    let renumber = || -> io::Result<()> {
        // Out of the way first, so that none is overwritten before its turn.
        let copies = descriptors.into_iter().map(|original| copy(original.as_raw_fd(), end));
        for (number, copy) in (FIRST..).zip(copies.collect::<io::Result<Vec<_>>>()?) {
            // SAFETY: this function never returns to an owner of the number.
            Errno::result(unsafe { libc::dup2(copy.as_raw_fd(), number) })?;
        }
        Ok(())
    };
    report(renumber().err().unwrap_or_else(|| command.exec()));
    std::process::exit(1)
}
