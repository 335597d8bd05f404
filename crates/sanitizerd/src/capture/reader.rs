//! Reads pcap and pcapng.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pcap_parser::traits::PcapReaderIterator;
use pcap_parser::{Block, PcapBlockOwned, PcapError};

/// The longest record or block. Capture tools write none above 256 KiB.
const MAX_BLOCK_BYTES: usize = 16 << 20;
const MICROSECONDS: u64 = 1_000_000;
const NANOSECONDS: u64 = 1_000_000_000;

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
    /// Since 1970.
    pub time: Duration,
    /// On the wire. `bytes` may be only the start.
    pub length: usize,
    pub bytes: Vec<u8>,
}

pub struct Reader {
    blocks: Box<dyn PcapReaderIterator + Send>,
    /// Of the current section's interfaces.
    formats: Vec<Format>,
    packets: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let blocks = match pcap_parser::create_reader(MAX_BLOCK_BYTES, File::open(path)?) {
            Ok(blocks) => blocks,
            Err(PcapError::Eof) => bail!("the file is empty"),
            Err(PcapError::ReadError) => bail!("it cannot be read as a file"),
            Err(PcapError::Incomplete(_)) => {
                bail!("the capture is cut off inside its header; copy or record it again")
            }
            Err(_) => bail!("it is neither pcap nor pcapng; if it is compressed, unpack it first"),
        };
        Ok(Self { blocks, formats: Vec::new(), packets: 0 })
    }

    pub fn first_format(&self) -> Format {
        self.formats.first().copied().unwrap_or(Format::ETHERNET)
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        let packets = self.packets;
        loop {
            match self.blocks.next() {
                Ok((length, block)) => {
                    let record = record(&mut self.formats, block)
                        .with_context(|| format!("it is damaged after packet {packets}"))?;
                    self.blocks.consume_noshift(length);
                    if record.is_some() {
                        self.packets += 1;
                        return Ok(record);
                    }
                }
                Err(PcapError::Eof) => return Ok(None),
                Err(PcapError::Incomplete(_)) => {
                    self.blocks.refill().ok().context("it cannot be read")?
                }
                Err(PcapError::UnexpectedEof) => bail!(
                    "the capture is cut off after packet {packets}, and was replayed up to there; copy or \
                     record it again, or keep the whole packets with `editcap`"
                ),
                Err(_) => bail!(
                    "it is damaged after packet {packets}, and was replayed up to there; `pcapfix` may mend it"
                ),
            }
        }
    }
}

/// The packet in a block, if it has one. Other blocks may change the formats.
fn record(formats: &mut Vec<Format>, block: PcapBlockOwned) -> Result<Option<Record>> {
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
            let resolution = interface.ts_resolution().filter(|&ticks| ticks > 0);
            formats.push(Format {
                link_type: interface.linktype.0 as u32,
                ticks_per_second: resolution
                    .context("an interface has an impossible time resolution")?,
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
        PcapBlockOwned::NG(_) => return Ok(None),
    };
    let format = *formats
        .get(interface as usize)
        .context("a packet names an interface that is not described")?;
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
