//! `--eve-socket` and `--eve-syslog`: a client of a Unix socket, of whichever type that has.
//!
//! While nothing listens, the events wait in the backlog.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, MultiHeaders, UnixAddr, sendmmsg};

use super::{Backlog, Batch, Sink};
use crate::events::arguments::Facility;

/// The datagrams that share one system call.
const DATAGRAMS_AT_ONCE: usize = 64;
/// Syslog's severity "informational".
const INFO: u8 = 6;

pub struct SocketSink {
    path: PathBuf,
    /// What goes in front of each line.
    prefix: String,
    datagrams_have_line_feeds: bool,
    connection: Option<Connection>,
}

enum Connection {
    Stream(UnixStream),
    Datagrams(UnixDatagram),
}

impl SocketSink {
    pub fn plain(path: &Path) -> Self {
        let (path, prefix) = (path.to_owned(), String::new());
        Self { path, prefix, datagrams_have_line_feeds: true, connection: None }
    }

    /// The messages have no time of their own, so the syslog daemon gives them its local one.
    pub fn syslog(path: &Path, facility: Facility) -> Self {
        let prefix = format!("<{}>sanitizerd[{}]: ", facility as u8 * 8 + INFO, std::process::id());
        Self { prefix, datagrams_have_line_feeds: false, ..Self::plain(path) }
    }

    fn connect(&self) -> io::Result<Connection> {
        match UnixStream::connect(&self.path) {
            Err(error) if error.raw_os_error() == Some(Errno::EPROTOTYPE as i32) => {
                let socket = UnixDatagram::unbound()?;
                socket.connect(&self.path).map(|()| Connection::Datagrams(socket))
            }
            stream => stream.map(Connection::Stream),
        }
    }

    /// Sends the first of the lines, or more. Counts in `sent` those that have gone out whole.
    fn send(&self, connection: &Connection, lines: &[&[u8]], sent: &mut usize) -> io::Result<()> {
        let prefix = self.prefix.as_bytes();
        match connection {
            Connection::Stream(stream) => {
                let mut bytes = Vec::new();
                for line in lines {
                    bytes.extend_from_slice(prefix);
                    bytes.extend_from_slice(line);
                }
                let mut unsent = &bytes[..];
                write_all(stream, &mut unsent).inspect(|()| *sent += lines.len()).inspect_err(
                    |_| {
                        let written = &bytes[..bytes.len() - unsent.len()];
                        *sent += written.iter().filter(|byte| **byte == b'\n').count();
                    },
                )
            }
            Connection::Datagrams(socket) => {
                let cut = usize::from(!self.datagrams_have_line_feeds);
                let lines = lines.iter().take(DATAGRAMS_AT_ONCE);
                let messages = Vec::from_iter(
                    lines.map(|it| [prefix, &it[..it.len() - cut]].map(IoSlice::new)),
                );
                let mut headers = MultiHeaders::<UnixAddr>::preallocate(messages.len(), None);
                let (to, flags) = ([None; DATAGRAMS_AT_ONCE], MsgFlags::empty());
                *sent +=
                    sendmmsg(socket.as_raw_fd(), &mut headers, &messages, to, [], flags)?.count();
                Ok(())
            }
        }
    }
}

/// Leaves in `bytes` what was not written.
fn write_all(mut stream: &UnixStream, bytes: &mut &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match stream.write(bytes) {
            Ok(count) => *bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Sink for SocketSink {
    fn open(&mut self) -> io::Result<()> {
        self.connection = Some(self.connect()?);
        Ok(())
    }

    /// A line that a broken connection has cut short goes out whole on the next.
    fn write(&mut self, batch: &Batch, backlog: &Backlog) -> io::Result<()> {
        let (lanes, lines): (Vec<_>, Vec<_>) = batch.entries().map(|it| (it.lane, it.line)).unzip();
        let (mut sent, mut has_failed) = (0, false);
        while sent < lines.len() {
            let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
            let outcome = connection.and_then(|connection| {
                match self.send(&connection, &lines[sent..], &mut sent) {
                    Err(error) if error.raw_os_error() == Some(Errno::EMSGSIZE as i32) => {
                        backlog.losses.add(lanes[sent], 1);
                        sent += 1;
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    outcome => outcome?,
                }
                self.connection = Some(connection);
                Ok(())
            });
            // A consumer that has restarted is no problem, so the first failure is only retried.
            if outcome.is_err() && !std::mem::replace(&mut has_failed, true) {
                continue;
            }
            if !backlog.note(outcome) && !backlog.pause() {
                break;
            }
        }
        Ok(())
    }
}
