//! Decodes blocks of fields (RFC 7541). Unlike an endpoint's decoder it goes on after a field that it
//! cannot resolve, as it must after a gap, and it bounds what a block expands to.

use std::borrow::Cow;

use octets::Octets;

use super::table::Table;
use crate::support::reader::Reader;

/// How many bytes of fields each byte of a block earns. A reference of one byte can stand for 64 KiB.
const EXPANSION: usize = 256;

/// What each block earns besides. It is the usual table, all of which a client may repeat.
const ALLOWANCE: usize = 4 << 10;

/// How many earned bytes can be saved up. A connection begins with as many.
const SAVINGS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Field(&'a [u8], &'a [u8]),
    TableSize(u64),
    Fault(Fault),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    IndexZero,
    UnknownIndex,
    /// A string's Huffman code is wrong. Its field follows, without it.
    BrokenString,
    /// The block is read no further.
    IntegerOverflow,
    /// Likewise.
    CutOff,
    TableOverflow,
    /// A field is left out.
    TooExpanded,
}

#[derive(Default)]
pub(super) struct Decoder {
    pub table: Table,
    /// How much of [`SAVINGS`] is spent.
    spent: usize,
}

impl Decoder {
    pub fn decode(&mut self, block: &[u8], mut take: impl FnMut(Item<'_>)) {
        let mut reader = Reader(block);
        self.spent = self.spent.saturating_sub(ALLOWANCE + EXPANSION * block.len());
        while !reader.0.is_empty() {
            if let Err(fault) = self.read(&mut reader, &mut take) {
                self.table.forget();
                return take(Item::Fault(fault));
            }
        }
    }

    fn read(
        &mut self,
        reader: &mut Reader<'_>,
        take: &mut impl FnMut(Item<'_>),
    ) -> Result<(), Fault> {
        let is_added = match reader.0[0] {
            0x80.. => return integer(reader, 7).map(|index| self.refer(index, take)),
            0x40.. => true,
            0x20.. => {
                let size =
                    u32::try_from(integer(reader, 5)?).map_err(|_| Fault::IntegerOverflow)?;
                self.table.allow(size.into());
                take(Item::TableSize(size.into()));
                return Ok(());
            }
            _ => false,
        };
        let index = integer(reader, if is_added { 6 } else { 4 })?;
        let literal = if index == 0 { string(reader, take)? } else { Cow::default() };
        let (literal, value) = (&*literal, &*string(reader, take)?);
        let name = self.table.get(index).map_or(literal, |(name, _)| name);
        take(afford(&mut self.spent, name.len() - literal.len(), Item::Field(name, value)));
        if is_added {
            let name = self.table.share_name(index).unwrap_or_else(|| literal.into());
            if !self.table.insert(name, value) {
                take(Item::Fault(Fault::TableOverflow));
            }
        }
        Ok(())
    }

    fn refer(&mut self, index: u64, take: &mut impl FnMut(Item<'_>)) {
        take(match self.table.get(index) {
            Some((name, value)) => {
                afford(&mut self.spent, name.len() + value.len(), Item::Field(name, value))
            }
            None if index == 0 => Item::Fault(Fault::IndexZero),
            None => Item::Fault(Fault::UnknownIndex),
        });
    }
}

/// A field of which so many bytes come from the table. A short one has paid for itself.
fn afford<'a>(spent: &mut usize, cost: usize, field: Item<'a>) -> Item<'a> {
    if cost > EXPANSION && *spent + cost > SAVINGS {
        return Item::Fault(Fault::TooExpanded);
    }
    *spent = SAVINGS.min(*spent + cost);
    field
}

/// One that begins in the last `bits` of a byte.
fn integer(reader: &mut Reader<'_>, bits: u32) -> Result<u64, Fault> {
    let mut next = || reader.u8().map(u64::from).ok_or(Fault::CutOff);
    let full = (1 << bits) - 1;
    let mut sum = next()? & full;
    if sum < full {
        return Ok(sum);
    }
    for shift in (0..63).step_by(7) {
        let byte = next()?;
        sum += (byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(sum);
        }
    }
    Err(Fault::IntegerOverflow)
}

fn string<'a>(
    reader: &mut Reader<'a>,
    take: &mut impl FnMut(Item<'_>),
) -> Result<Cow<'a, [u8]>, Fault> {
    let is_coded = reader.0.first().is_some_and(|first| first & 0x80 != 0);
    let length = u32::try_from(integer(reader, 7)?).map_err(|_| Fault::IntegerOverflow)?;
    let bytes = reader.bytes(length as usize).ok_or(Fault::CutOff)?;
    if !is_coded {
        return Ok(bytes.into());
    }
    let decoded = Octets::with_slice(bytes).get_huffman_decoded();
    Ok(decoded.inspect_err(|_| take(Item::Fault(Fault::BrokenString))).unwrap_or_default().into())
}
