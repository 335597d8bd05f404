//! A file that may turn out to be a pipe which nobody writes to.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const MAX_SILENCE: Duration = Duration::from_secs(30);

/// An open file or pipe. A read fails once no data has come for too long.
pub struct Input {
    file: File,
    patience: Duration,
}

/// Unlike [`File::open`], this does not wait for a pipe's writer.
pub fn open(path: impl AsRef<Path>) -> io::Result<Input> {
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    Ok(Input { file, patience: MAX_SILENCE })
}

impl AsFd for Input {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = PollTimeout::try_from(self.patience).unwrap_or(PollTimeout::MAX);
        // `poll` comes before `read`, since a pipe that has no writer yet would read as empty.
        if poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], timeout)? == 0 {
            let cause =
                format!("it is a pipe or a device, and has been silent for {:?}", self.patience);
            return Err(io::Error::new(ErrorKind::TimedOut, cause));
        }
        self.file.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::stat::Mode;

    use super::*;

    #[test]
    fn a_pipe_is_waited_for_but_not_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let briefly = || Input { patience: Duration::from_millis(10), ..open(&path).unwrap() };
        let expected = "it is a pipe or a device, and has been silent for 10ms";
        assert_eq!(io::read_to_string(briefly()).unwrap_err().to_string(), expected);

        let input = briefly();
        let stalled = File::create(&path).unwrap();
        assert_eq!(io::read_to_string(input).unwrap_err().to_string(), expected);
        drop(stalled);

        let input = open(&path).unwrap();
        let reading = std::thread::spawn(|| io::read_to_string(input).unwrap());
        let long = "more than the pipe holds".repeat(10_000);
        std::fs::write(&path, &long).unwrap();
        assert_eq!(reading.join().unwrap(), long);
    }
}
