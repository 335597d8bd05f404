//! Reads a DNS message: its header, its questions and its resource records.

use std::ops::Range;

use super::Odd;
use super::names::*;
use crate::Anomalies;
use crate::support::reader::Reader;

pub(super) const HEADER_BYTES: usize = 12;

/// The most bytes of a name that are kept. A valid one has at most 255.
pub(super) const NAME_LIMIT: usize = 1025;

/// The most bytes of names and data that a message expands to. Its later records are left out.
const TEXT_LIMIT: usize = 256 << 10;

/// The most labels and pointers in one name, which ends any loop.
const LABEL_LIMIT: usize = 255;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub id: u16,
    pub flags: u16,
    /// By [`Section`].
    counts: [u16; 4],
}

impl Header {
    pub fn read(message: &[u8]) -> Option<Self> {
        let mut reader = Reader(message);
        let mut next = || reader.u16();
        Some(Self { id: next()?, flags: next()?, counts: [next()?, next()?, next()?, next()?] })
    }

    pub fn is_response(self) -> bool {
        self.flags & 0x8000 != 0
    }

    /// One question, perhaps with EDNS, and no flags but RD, AD and CD.
    pub fn is_ordinary_query(self) -> bool {
        self.flags & !0x0130 == 0 && matches!(self.counts, [1, 0, 0, 0 | 1])
    }

    pub fn questions(self) -> u16 {
        self.counts[0]
    }

    /// Whether a message of this length can hold so many records.
    pub fn fits(self, length: usize) -> bool {
        HEADER_BYTES + 2 * self.counts.into_iter().map(usize::from).sum::<usize>() <= length
    }

    pub fn opcode(self) -> u16 {
        self.flags >> 11 & 0xf
    }

    pub fn response_code(self) -> u16 {
        self.flags & 0xf
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Questions,
    Answers,
    Authorities,
    Additionals,
}

/// A part of [`Contents::text`].
pub(super) type Span = Range<usize>;

/// A question, or a resource record.
pub(super) struct Entry {
    pub name: Span,
    pub kind: u16,
    class: u16,
    pub ttl: u32,
    pub data: Data,
}

pub(super) enum Data {
    /// As sent. A question has none.
    Bytes(Span),
    Name(Span),
    Service {
        numbers: [u16; 3],
        target: Span,
    },
    Authority {
        server: Span,
        mailbox: Span,
        numbers: [u32; 5],
    },
}

/// All of a message behind its header, as far as that is sound.
#[derive(Default)]
pub(super) struct Contents {
    /// The names, with dots between their labels, and the data.
    pub text: Vec<u8>,
    entries: Vec<Entry>,
    /// By [`Section`]: where its entries end.
    ends: [usize; 4],
    pub anomalies: Anomalies,
    pub is_cut: bool,
}

impl Contents {
    pub fn read(header: Header, message: &[u8]) -> Self {
        use Section::*;
        let mut contents = Self { text: Vec::with_capacity(2 * message.len()), ..Self::default() };
        let mut reader = Reader(&message[HEADER_BYTES..]);
        let faults = [
            Odd::MalformedData,
            Odd::MalformedData,
            Odd::InvalidAuthorities,
            Odd::InvalidAdditionals,
        ];
        for section in [Questions, Answers, Authorities, Additionals] {
            let count = header.counts[section as usize];
            let is_sound =
                (0..count).all(|_| contents.entry(section, &mut reader, message).is_some());
            contents.ends[section as usize..].fill(contents.entries.len());
            if !is_sound && contents.text.len() < TEXT_LIMIT {
                contents.anomalies.add(faults[section as usize]);
            }
            if !is_sound {
                break;
            }
        }
        contents
    }

    pub fn section(&self, section: Section) -> &[Entry] {
        let start = (section as usize).checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.entries[start..self.ends[section as usize]]
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn at(&self, span: &Span) -> &[u8] {
        &self.text[span.clone()]
    }

    pub fn memory(&self) -> usize {
        self.text.capacity() + self.entries.capacity() * size_of::<Entry>()
    }

    fn entry<'a>(
        &mut self,
        section: Section,
        reader: &mut Reader<'a>,
        message: &'a [u8],
    ) -> Option<()> {
        if self.text.len() >= TEXT_LIMIT {
            self.is_cut = true;
            return None;
        }
        let (name, kind, class) = (self.name(reader, message)?, reader.u16()?, reader.u16()?);
        let (ttl, data) = match section {
            Section::Questions => (0, Data::Bytes(0..0)),
            _ => (reader.u32()?, self.data(kind, reader.vector(2)?, message)?),
        };
        self.entries.push(Entry { name, kind, class, ttl, data });
        Some(())
    }

    fn data<'a>(&mut self, kind: u16, mut data: Reader<'a>, message: &'a [u8]) -> Option<Data> {
        Some(match kind {
            // Dynamic updates delete a set of records with an empty one.
            _ if data.0.is_empty() => Data::Bytes(0..0),
            NS | CNAME | PTR => Data::Name(self.name(&mut data, message)?),
            MX => data.u16().and_then(|_| self.name(&mut data, message)).map(Data::Name)?,
            SRV => Data::Service {
                numbers: [data.u16()?, data.u16()?, data.u16()?],
                target: self.name(&mut data, message)?,
            },
            SOA => Data::Authority {
                server: self.name(&mut data, message)?,
                mailbox: self.name(&mut data, message)?,
                numbers: [data.u32()?, data.u32()?, data.u32()?, data.u32()?, data.u32()?],
            },
            _ => {
                self.text.extend_from_slice(data.0);
                Data::Bytes(self.text.len() - data.0.len()..self.text.len())
            }
        })
    }

    /// A name that loops or is too long ends where that shows, if it is known where the next field is.
    fn name<'a>(&mut self, reader: &mut Reader<'a>, message: &'a [u8]) -> Option<Span> {
        let (start, mut place, mut has_jumped) = (self.text.len(), *reader, false);
        for count in 0.. {
            let before = place.0.len();
            let length = usize::from(place.u8()?);
            let target = match length {
                0xc0.. => Some(message.get((length & 0x3f) << 8 | usize::from(place.u8()?)..)?),
                _ => None,
            };
            if target.is_none() && length > 0 {
                if self.text.len() > start {
                    self.text.push(b'.');
                }
                self.text.extend_from_slice(place.bytes(length)?);
            }
            if !has_jumped {
                *reader = place;
            }
            let is_loop = has_jumped && target.is_some_and(|it| it.len() == before);
            let is_long = self.text.len() > start + NAME_LIMIT;
            self.text.truncate(start + NAME_LIMIT);
            let is_endless = count == LABEL_LIMIT && length > 0;
            let faults = [
                (is_loop, Odd::InfiniteLoop),
                (is_endless, Odd::TooManyLabels),
                (is_long || is_endless, Odd::NameTooLong),
            ];
            faults.into_iter().filter(|it| it.0).for_each(|it| self.anomalies.add_once(it.1));
            self.is_cut |= is_long;
            if length == 0 || (has_jumped && (is_loop || is_long || count >= LABEL_LIMIT)) {
                break;
            }
            if let Some(target) = target {
                (place, has_jumped) = (Reader(target), true);
            }
        }
        Some(start..self.text.len())
    }
}

/// Whether the first question is whole, and of class IN.
pub(super) fn asks_about_the_internet(message: &[u8]) -> bool {
    let (mut contents, body) =
        (Contents::default(), message.get(HEADER_BYTES..).unwrap_or_default());
    contents.entry(Section::Questions, &mut Reader(body), message);
    contents.anomalies.is_empty() && contents.entries.first().is_some_and(|it| it.class == 1)
}
