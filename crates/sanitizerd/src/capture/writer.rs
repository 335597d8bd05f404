//! Writes pcap, or pcapng, which can hold several link types.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::reader::{Format, Record};

const SNAP_LENGTH: u32 = 262_144;
const PCAP_MICROSECONDS: u32 = 0xa1b2_c3d4;
const PCAP_NANOSECONDS: u32 = 0xa1b2_3c4d;
const PCAP_VERSION: u32 = 4 << 16 | 2;
const SECTION_BLOCK: u32 = 0x0a0d_0d0a;
const INTERFACE_BLOCK: u32 = 1;
const PACKET_BLOCK: u32 = 6;
/// The byte-order mark, version 1.0, and no stated length.
const SECTION: [u32; 4] = [0x1a2b_3c4d, 1, u32::MAX, u32::MAX];
/// The option `if_tsresol` with the value 9, and the end of options.
const IN_NANOSECONDS: [u32; 3] = [1 << 16 | 9, 9, 0];

pub struct Writer {
    path: PathBuf,
    file: BufWriter<File>,
    pcapng: bool,
    /// One for each link type so far.
    formats: Vec<Format>,
}

impl Writer {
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
            let ticks = record.time.as_nanos() as u64;
            let head =
                [interface as u32, (ticks >> 32) as u32, ticks as u32, lengths[0], lengths[1]];
            return self.put_block(PACKET_BLOCK, &head, &record.bytes);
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
        self.file.flush().with_context(|| format!("cannot write {}", self.path.display()))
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
                self.put_block(SECTION_BLOCK, &SECTION, &[])?;
            }
            self.put_block(
                INTERFACE_BLOCK,
                &[&[format.link_type & 0xffff, 0][..], &IN_NANOSECONDS].concat(),
                &[],
            )?;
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

    fn put_block(&mut self, kind: u32, head: &[u32], data: &[u8]) -> Result<()> {
        let padded = data.len().next_multiple_of(4);
        let length = (12 + 4 * head.len() + padded) as u32;
        self.put(&[kind, length], &[])?;
        self.put(head, data)?;
        self.put(&[], &[0; 3][..padded - data.len()])?;
        self.put(&[length], &[])
    }

    fn put(&mut self, words: &[u32], bytes: &[u8]) -> Result<()> {
        let written = words.iter().try_for_each(|word| self.file.write_all(&word.to_le_bytes()));
        written
            .and_then(|()| self.file.write_all(bytes))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
