//! Reads pcap and pcapng, plain or gzipped.

use std::io::{Cursor, ErrorKind, Read};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pcap_parser::traits::PcapReaderIterator;
use pcap_parser::{Block, PcapBlockOwned, PcapError};

use crate::gzip::{self, Unpacked};

/// The longest record or block. Capture tools write none above 256 KiB.
const MAX_BLOCK_BYTES: usize = 16 << 20;
/// The limit for one section of pcapng.
const MAX_INTERFACES: usize = 65_536;
/// The buffer's size until a block needs more. It has room for a file's header, with its options.
const FIRST_BYTES: usize = 256 << 10;
/// The type of pcapng's obsolete Packet Block, which the parser does not know.
const OLD_PACKET_BLOCK: u32 = 2;
const MICROSECONDS: u64 = 1_000_000;
const NANOSECONDS: u64 = 1_000_000_000;

/// Why a capture cannot be read to its end. A number is that of the last whole packet.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the file is empty")]
    Empty,
    #[error("it cannot be read as a file")]
    Unreadable,
    #[error(
        "it is neither pcap nor pcapng; if it is compressed, other than by gzip, unpack it first"
    )]
    NotACapture,
    #[error("the capture is cut off inside its header; copy or record it again")]
    CutOffInHeader,
    #[error(
        "the capture is cut off after packet {0}, and was replayed up to there; copy or record it \
         again, or keep the whole packets with `editcap`"
    )]
    CutOff(u64),
    #[error("it is damaged after packet {0}, and was replayed up to there; `pcapfix` may mend it")]
    Damaged(u64),
    #[error(
        "it is damaged after packet {0}, where a record is longer than the limit of {limit} MiB, \
         and was replayed up to there; `pcapfix` may mend it",
        limit = MAX_BLOCK_BYTES >> 20
    )]
    TooLong(u64),
    #[error("its gzip data is damaged, and was replayed up to packet {0}; copy it again")]
    BadGzip(u64),
    #[error("it is damaged after packet {0}: {1}")]
    Impossible(u64, String),
}

/// How one interface's packets are recorded.
#[derive(Clone, Copy)]
pub struct Format {
    pub link_type: u32,
    ticks_per_second: u64,
    offset_seconds: i64,
}

impl Format {
    pub const ETHERNET: Self =
        Self { link_type: 1, ticks_per_second: MICROSECONDS, offset_seconds: 0 };

    pub fn is_finer_than_microseconds(self) -> bool {
        self.ticks_per_second > MICROSECONDS
    }

    fn time(self, ticks: u64) -> Duration {
        let nanoseconds = u128::from(ticks % self.ticks_per_second) * u128::from(NANOSECONDS)
            / u128::from(self.ticks_per_second);
        Duration::new(
            (ticks / self.ticks_per_second).saturating_add_signed(self.offset_seconds),
            nanoseconds as u32,
        )
    }
}

/// One packet.
pub struct Record {
    pub format: Format,
    /// The time since 1970.
    pub time: Duration,
    /// The length on the wire. `bytes` may be only the packet's start.
    pub length: usize,
    pub bytes: Vec<u8>,
}

pub struct Reader<'a> {
    blocks: Box<dyn PcapReaderIterator + Send + 'a>,
    /// The format of each interface in the current section.
    formats: Vec<Format>,
    packets: u64,
    gzip_fault: Arc<OnceLock<ErrorKind>>,
}

impl<'a> Reader<'a> {
    pub fn new(mut capture: impl Read + Send + 'a) -> Result<Self, ReadError> {
        let (head, gzip_fault) = (read_head(&mut capture)?, Arc::new(OnceLock::new()));
        let blocks = if head.get_ref().starts_with(&gzip::MAGIC) {
            let mut unpacked = Unpacked::new(head.chain(capture), gzip_fault.clone());
            pcap_parser::create_reader(FIRST_BYTES, read_head(&mut unpacked)?.chain(unpacked))
        } else {
            pcap_parser::create_reader(FIRST_BYTES, head.chain(capture))
        };
        let blocks = blocks.map_err(|error| match (error, gzip_fault.get()) {
            (PcapError::Incomplete(_), None) | (_, Some(ErrorKind::UnexpectedEof)) => {
                ReadError::CutOffInHeader
            }
            (_, Some(_)) => ReadError::BadGzip(0),
            (PcapError::Eof, _) => ReadError::Empty,
            (PcapError::ReadError, _) => ReadError::Unreadable,
            _ => ReadError::NotACapture,
        })?;
        Ok(Self { blocks, formats: Vec::new(), packets: 0, gzip_fault })
    }

    pub fn first_format(&self) -> Format {
        self.formats.first().copied().unwrap_or(Format::ETHERNET)
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, ReadError> {
        match (self.parse_record(), self.gzip_fault.get()) {
            (outcome @ Ok(Some(_)), _) | (outcome, None) => outcome,
            (_, Some(ErrorKind::UnexpectedEof)) => Err(ReadError::CutOff(self.packets)),
            (_, Some(_)) => Err(ReadError::BadGzip(self.packets)),
        }
    }

    fn parse_record(&mut self) -> Result<Option<Record>, ReadError> {
        let packets = self.packets;
        loop {
            match self.blocks.next() {
                Ok((length, block)) => {
                    let record = record(&mut self.formats, block)
                        .map_err(|cause| ReadError::Impossible(packets, cause))?;
                    self.blocks.consume_noshift(length);
                    if record.is_some() {
                        self.packets += 1;
                        return Ok(record);
                    }
                }
                Err(PcapError::Eof) => return Ok(None),
                Err(PcapError::Incomplete(_)) => {
                    self.blocks.refill().or(Err(ReadError::Unreadable))?
                }
                Err(PcapError::UnexpectedEof) => return Err(ReadError::CutOff(packets)),
                Err(PcapError::BufferTooSmall) => {
                    if !self.blocks.grow(MAX_BLOCK_BYTES) {
                        return Err(ReadError::TooLong(packets));
                    }
                }
                Err(_) => return Err(ReadError::Damaged(packets)),
            }
        }
    }
}

/// The parser wants the whole header from its first read, which a pipe does not promise.
fn read_head(capture: &mut impl Read) -> Result<Cursor<Vec<u8>>, ReadError> {
    let mut head = Vec::new();
    capture.take(FIRST_BYTES as u64).read_to_end(&mut head).or(Err(ReadError::Unreadable))?;
    Ok(Cursor::new(head))
}

/// The packet in a block, if it has one. Other blocks may change the formats.
fn record(formats: &mut Vec<Format>, block: PcapBlockOwned) -> Result<Option<Record>, String> {
    let (interface, ticks, length, bytes) = match &block {
        PcapBlockOwned::LegacyHeader(header) => {
            let ticks_per_second =
                if header.is_nanosecond_precision() { NANOSECONDS } else { MICROSECONDS };
            formats.push(Format {
                link_type: header.network.0 as u32,
                ticks_per_second,
                offset_seconds: 0,
            });
            return Ok(None);
        }
        PcapBlockOwned::NG(Block::SectionHeader(_)) => {
            formats.clear();
            return Ok(None);
        }
        PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => {
            if formats.len() == MAX_INTERFACES {
                return Err(format!(
                    "it describes more interfaces than the limit of {MAX_INTERFACES}"
                ));
            }
            let resolution = interface.ts_resolution().filter(|&ticks| ticks > 0);
            formats.push(Format {
                link_type: interface.linktype.0 as u32,
                ticks_per_second: resolution
                    .ok_or("an interface has an impossible time resolution")?,
                offset_seconds: interface.ts_offset(),
            });
            return Ok(None);
        }
        PcapBlockOwned::Legacy(packet) => {
            let ticks_per_second =
                formats.first().map_or(MICROSECONDS, |format| format.ticks_per_second);
            (
                0,
                u64::from(packet.ts_sec) * ticks_per_second + u64::from(packet.ts_usec),
                packet.origlen,
                packet.data,
            )
        }
        PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
            let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
            (packet.if_id, ticks, packet.origlen, unpadded(packet.data, packet.caplen))
        }
        PcapBlockOwned::NG(Block::SimplePacket(packet)) => {
            (0, 0, packet.origlen, unpadded(packet.data, packet.origlen))
        }
        PcapBlockOwned::NG(Block::Unknown(block))
            if [block.block_type, block.block_type.swap_bytes()].contains(&OLD_PACKET_BLOCK) =>
        {
            return Err("it has packet blocks of an obsolete kind, which `editcap` converts".into());
        }
        PcapBlockOwned::NG(_) => return Ok(None),
    };
    let format = *formats
        .get(interface as usize)
        .ok_or("a packet names an interface that is not described")?;
    Ok(Some(Record {
        format,
        time: format.time(ticks),
        length: length as usize,
        bytes: bytes.to_vec(),
    }))
}

fn unpadded(data: &[u8], length: u32) -> &[u8] {
    data.get(..length as usize).unwrap_or(data)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ETHERNET, Packet, write_interface, write_packet, write_section};

    #[test]
    fn records_of_any_length_up_to_the_limit_are_read_from_a_slow_pipe() {
        let (lengths, mut file) = ([60, FIRST_BYTES - 100, 60, 4 * FIRST_BYTES, 60], Vec::new());
        write_section(&mut file).and_then(|()| write_interface(&mut file, ETHERNET, "")).unwrap();
        for length in lengths.into_iter().chain([MAX_BLOCK_BYTES]) {
            let (bytes, time) = (&vec![7; length], Duration::ZERO);
            write_packet(&mut file, &Packet { interface: 0, time, length: 0, bytes, comment: "" })
                .unwrap();
        }
        let mut reader = Reader::new(file[..5].chain(&file[5..])).unwrap();
        assert_eq!(lengths.map(|_| reader.next_record().unwrap().unwrap().bytes.len()), lengths);
        assert!(matches!(reader.next_record(), Err(ReadError::TooLong(5))));
    }
}
