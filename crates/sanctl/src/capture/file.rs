//! Captured packets as pcapng.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use sanitizer_api::v1::CapturedPacket;
use sanitizer_pcapng::{ETHERNET, Packet, write_interface, write_packet, write_section};

use super::words;
use crate::output::Closed;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Frames {
    /// As it came, then as it went on
    Both,
    /// As it came
    Before,
    /// As it went on
    After,
}

pub struct CaptureFile {
    path: PathBuf,
    output: BufWriter<Box<dyn Write + Send>>,
    /// In the order that the file describes them.
    interfaces: Vec<String>,
    frames: Frames,
}

fn create_private(path: &Path) -> io::Result<File> {
    const PRIVATE: u32 = 0o600;
    let file = File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(path)?;
    let found = file.metadata()?;
    if found.is_file() && found.permissions().mode() & 0o777 != PRIVATE {
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
    }
    Ok(file)
}

impl CaptureFile {
    /// `-` is standard output. A file is closed to other users, as it holds payloads.
    pub fn create(path: &Path, interfaces: &[String], frames: Frames) -> Result<Self> {
        let output: Box<dyn Write + Send> = if path == Path::new("-") {
            Box::new(io::stdout())
        } else {
            Box::new(
                create_private(path)
                    .with_context(|| format!("cannot create {}", path.display()))?,
            )
        };
        let output = BufWriter::new(output);
        let mut file = Self { path: path.to_owned(), output, interfaces: Vec::new(), frames };
        file.flushed(|file| {
            write_section(&mut file.output)?;
            // libpcap refuses a file that describes no interface.
            file.number_of(interfaces.first().map_or("", String::as_str)).map(drop)
        })?;
        Ok(file)
    }

    pub fn add(&mut self, packets: &[CapturedPacket]) -> Result<()> {
        self.flushed(|file| packets.iter().try_for_each(|packet| file.write(packet)))
    }

    /// The file is whole after each step, and a reader at the other end of a pipe is never behind.
    fn flushed(&mut self, step: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<()> {
        match step(self).and_then(|()| self.output.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(anyhow::Error::msg(Closed)),
            other => other.with_context(|| format!("cannot write {}", self.path.display())),
        }
    }

    fn write(&mut self, packet: &CapturedPacket) -> io::Result<()> {
        let interface = self.number_of(&packet.interface)?;
        let time = packet.time.and_then(|time| SystemTime::try_from(time).ok());
        let time = time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let (time, verdict) = (time.unwrap_or_default(), words::verdict(packet));
        let (before, after) =
            ((&packet.received, " frame=before"), (&packet.rewritten, " frame=after"));
        let frames: &[_] = match self.frames {
            _ if packet.rewritten.is_none() => &[(&packet.received, "")],
            Frames::Both => &[before, after],
            Frames::Before => &[before],
            Frames::After => &[after],
        };
        for (frame, label) in frames {
            let Some(frame) = frame else { continue };
            let (length, bytes, comment) =
                (frame.length, &frame.data, &format!("{verdict}{label}"));
            write_packet(&mut self.output, &Packet { interface, time, length, bytes, comment })?;
        }
        Ok(())
    }

    /// Describes the interface first, if it is new.
    fn number_of(&mut self, interface: &str) -> io::Result<u32> {
        if let Some(known) = self.interfaces.iter().position(|known| known == interface) {
            return Ok(known as u32);
        }
        write_interface(&mut self.output, ETHERNET, interface)?;
        self.interfaces.push(interface.to_owned());
        Ok(self.interfaces.len() as u32 - 1)
    }
}
