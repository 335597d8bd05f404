//! Writes pcap, or pcapng, which can hold several link types.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sanitizer_pcapng::{Format, Packet, Record, write_interface, write_packet, write_section};

const SNAP_LENGTH: u32 = 262_144;
const PCAP_MICROSECONDS: u32 = 0xa1b2_c3d4;
const PCAP_NANOSECONDS: u32 = 0xa1b2_3c4d;
const PCAP_VERSION: u32 = 4 << 16 | 2;

pub struct CaptureWriter {
    path: PathBuf,
    file: BufWriter<File>,
    pcapng: bool,
    /// One for each link type so far.
    formats: Vec<Format>,
}

impl CaptureWriter {
    pub fn create(path: &Path) -> Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        let pcapng =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pcapng"));
        Ok(Self { path: path.to_owned(), file: BufWriter::new(file), pcapng, formats: Vec::new() })
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        let interface = self.declare(record.format)?;
        let lengths = [record.bytes.len() as u32, record.length as u32];
        if self.pcapng {
            let packet = Packet {
                interface: interface as u32,
                time: record.time,
                length: lengths[1],
                bytes: &record.bytes,
                comment: "",
            };
            return self.with_file(|file| write_packet(file, &packet));
        }
        let fine = self.formats[0].is_finer_than_microseconds();
        let fraction = if fine { record.time.subsec_nanos() } else { record.time.subsec_micros() };
        self.put(&[record.time.as_secs() as u32, fraction, lengths[0], lengths[1]], &record.bytes)
    }

    /// `format` is for a file that no packet has given one.
    pub fn finish(mut self, format: Format) -> Result<()> {
        if self.formats.is_empty() {
            self.declare(format)?;
        }
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.with_file(Write::flush)
    }

    /// The number of the interface with this link type, which is described first if it is new.
    pub fn declare(&mut self, format: Format) -> Result<usize> {
        if let Some(known) =
            self.formats.iter().position(|known| known.link_type == format.link_type)
        {
            return Ok(known);
        }
        if self.pcapng {
            if self.formats.is_empty() {
                self.with_file(write_section)?;
            }
            self.with_file(|file| write_interface(file, format.link_type as u16, ""))?;
        } else {
            ensure!(
                self.formats.is_empty(),
                "the capture mixes link types, and pcap holds only one; end the name of --output in .pcapng"
            );
            let magic = if format.is_finer_than_microseconds() {
                PCAP_NANOSECONDS
            } else {
                PCAP_MICROSECONDS
            };
            self.put(&[magic, PCAP_VERSION, 0, 0, SNAP_LENGTH, format.link_type], &[])?;
        }
        self.formats.push(format);
        Ok(self.formats.len() - 1)
    }

    fn put(&mut self, words: &[u32], bytes: &[u8]) -> Result<()> {
        self.with_file(|file| {
            words.iter().try_for_each(|word| file.write_all(&word.to_le_bytes()))?;
            file.write_all(bytes)
        })
    }

    fn with_file(
        &mut self,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<()> {
        write(&mut self.file).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
