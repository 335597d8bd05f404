//! Cuts one direction of a connection into frames. The payload of `DATA` is passed on as it comes.

use std::borrow::Cow;

use crate::support::reader::{Reader, fill, take};

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
pub(super) const PRIORITY: u8 = 2;
pub(super) const RST_STREAM: u8 = 3;
pub(super) const SETTINGS: u8 = 4;
pub(super) const PUSH_PROMISE: u8 = 5;
pub(super) const PING: u8 = 6;
pub(super) const GOAWAY: u8 = 7;
pub(super) const WINDOW_UPDATE: u8 = 8;
pub(super) const CONTINUATION: u8 = 9;

pub(super) const END_STREAM: u8 = 0x01;
pub(super) const END_HEADERS: u8 = 0x04;
pub(super) const PADDED: u8 = 0x08;
pub(super) const HAS_PRIORITY: u8 = 0x20;

pub(super) const HEADER_BYTES: usize = 9;

/// The most bytes that are kept of a frame other than `DATA`, and of a block of fields.
pub(super) const PAYLOAD_LIMIT: usize = 100 << 10;

/// A longer frame needs the receiver's consent.
const USUAL_LENGTH: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

impl Header {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (length, kind, flags) = (reader.length(3)?, reader.u8()?, reader.u8()?);
        Some(Self { length, kind, flags, stream: without_reserved_bit(reader.u32()?) })
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether it is as frames of its type usually are.
    pub fn is_plausible(self) -> bool {
        let (flags, fits) = match (self.kind, self.stream) {
            (DATA, 1..) => (END_STREAM | PADDED, true),
            (HEADERS, 1..) => (END_STREAM | END_HEADERS | PADDED | HAS_PRIORITY, self.length > 0),
            (PRIORITY, 1..) => (0, self.length == 5),
            (RST_STREAM, 1..) | (WINDOW_UPDATE, _) => (0, self.length == 4),
            (SETTINGS, 0) => (1, self.length.is_multiple_of(6)),
            (PING, 0) => (1, self.length == 8),
            (GOAWAY, 0) => (0, self.length >= 8),
            _ => return false,
        };
        fits && self.flags & !flags == 0 && self.length <= USUAL_LENGTH
    }
}

pub(super) fn without_reserved_bit(number: u32) -> u32 {
    number & u32::MAX >> 1
}

pub(super) enum Piece<'a> {
    /// The client has not begun with [`PREFACE`].
    WrongPreface,
    /// Any frame but `DATA`, with its payload up to the limit.
    Frame(Header, Cow<'a, [u8]>),
    /// The flag says that the frame has room for its padding.
    DataBegins(Header, bool),
    Data(Header, &'a [u8]),
    DataEnds(Header),
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Header,
    Preface,
    /// With how many bytes are left.
    Payload(Header, usize),
    PadLength(Header),
    Data {
        header: Header,
        left: usize,
        padding: usize,
    },
    /// A gap has taken the start of a frame.
    Lost,
}

#[derive(Default)]
pub(super) struct Frames {
    place: Place,
    held: Vec<u8>,
    awaits_preface: bool,
    /// The latest frame ends its stream.
    ends_stream: bool,
}

impl Frames {
    pub fn of_client() -> Self {
        Self { awaits_preface: true, ..Self::default() }
    }

    /// The connection may have been picked up behind it.
    pub fn do_without_preface(&mut self) {
        if self.awaits_preface && self.held.is_empty() {
            *self = Self { place: Place::Lost, ..Self::default() };
        }
    }

    /// Consumes `data` up to the next thing that it completes.
    pub fn next<'a>(&mut self, data: &mut &'a [u8]) -> Option<Piece<'a>> {
        loop {
            let piece = match self.place {
                Place::Header => {
                    fill(&mut self.held, HEADER_BYTES, data).then(|| self.take_header())?
                }
                Place::Preface => {
                    fill(&mut self.held, PREFACE.len(), data).then(|| self.take_preface())?
                }
                Place::Payload(header, left) => return self.read_payload(header, left, data),
                Place::PadLength(header) => {
                    let claimed = usize::from(*data.split_off_first()?);
                    let padding = claimed.min(header.length - 1);
                    self.place = Place::Data { header, left: header.length - 1 - padding, padding };
                    Some(Piece::DataBegins(header, padding == claimed))
                }
                Place::Data { header, left: 0, padding } => {
                    let padding = padding - take(data, padding).len();
                    self.place = match padding {
                        0 => Place::Header,
                        _ => Place::Data { header, left: 0, padding },
                    };
                    return (padding == 0).then_some(Piece::DataEnds(header));
                }
                Place::Data { header, left, padding } => {
                    let bytes = take(data, left);
                    self.place = Place::Data { header, left: left - bytes.len(), padding };
                    return (!bytes.is_empty()).then_some(Piece::Data(header, bytes));
                }
                Place::Lost => return None,
            };
            if piece.is_some() {
                return piece;
            }
        }
    }

    fn take_header(&mut self) -> Option<Piece<'static>> {
        if std::mem::take(&mut self.awaits_preface) {
            if !PREFACE.starts_with(&self.held) {
                return Some(Piece::WrongPreface);
            }
            self.place = Place::Preface;
            return None;
        }
        let header = Header::read(&self.held)?;
        self.held.clear();
        self.ends_stream = header.kind <= HEADERS
            && header.has(END_STREAM)
            && (header.kind == DATA || header.has(END_HEADERS));
        self.place = match header.kind {
            DATA if header.has(PADDED) && header.length > 0 => Place::PadLength(header),
            DATA => Place::Data { header, left: header.length, padding: 0 },
            _ => Place::Payload(header, header.length),
        };
        let begins = matches!(self.place, Place::Data { .. });
        begins.then_some(Piece::DataBegins(header, !header.has(PADDED)))
    }

    fn take_preface(&mut self) -> Option<Piece<'static>> {
        self.place = Place::Header;
        (std::mem::take(&mut self.held) != PREFACE).then_some(Piece::WrongPreface)
    }

    fn read_payload<'a>(
        &mut self,
        header: Header,
        left: usize,
        data: &mut &'a [u8],
    ) -> Option<Piece<'a>> {
        let bytes = take(data, left);
        let kept = &bytes[..bytes.len().min(PAYLOAD_LIMIT - self.held.len())];
        if bytes.len() == header.length {
            self.place = Place::Header;
            return Some(Piece::Frame(header, kept.into()));
        }
        self.held.extend_from_slice(kept);
        if bytes.len() < left {
            self.place = Place::Payload(header, left - bytes.len());
            return None;
        }
        self.place = Place::Header;
        Some(Piece::Frame(header, std::mem::take(&mut self.held).into()))
    }

    /// Whether the latest byte was the last of a message.
    pub fn has_ended_stream(&self) -> bool {
        self.ends_stream && matches!(self.place, Place::Header) && self.held.is_empty()
    }

    /// The `DATA` frame that is under way, and how much of its content is to come.
    pub fn rest_of_data(&self) -> Option<(Header, usize)> {
        if let Place::Data { header, left, .. } = self.place { Some((header, left)) } else { None }
    }

    /// Steps over lost bytes. If they are all the content of one `DATA` frame, gives its header.
    pub fn skip(&mut self, length: u64) -> Option<Header> {
        if let Place::Data { header, left, .. } = &mut self.place
            && length <= *left as u64
        {
            *left -= length as usize;
            return Some(*header);
        }
        *self = Self { place: Place::Lost, ..Self::default() };
        None
    }

    /// If it is lost, drops the bytes before the next frame. Any frame may begin the piece; further
    /// in, only one with content for a stream that `is_expected` is believed.
    pub fn recover(&mut self, data: &mut &[u8], is_expected: impl Fn(Header) -> bool) {
        if !matches!(self.place, Place::Lost) {
            return;
        }
        let begins_frame = |&start: &usize| {
            let header = Header::read(&data[start..]).filter(|header| header.is_plausible());
            header.is_some_and(|it| start == 0 || (it.kind <= HEADERS && is_expected(it)))
        };
        if data.starts_with(&PREFACE[..HEADER_BYTES]) {
            *self = Self::of_client();
        } else if let Some(start) = memchr::memchr_iter(0, data).find(begins_frame) {
            (self.place, *data) = (Place::Header, &data[start..]);
        } else {
            *data = &[];
        }
    }

    pub fn memory(&self) -> usize {
        self.held.capacity()
    }
}
