//! HTTP/2 in the clear (RFC 9113), by prior knowledge or after an upgrade.
//!
//! Each stream is a transaction with HTTP's buffers. Each frame about the whole connection is one too.

mod blocks;
mod control;
pub(crate) mod doh;
mod fields;
mod frames;
mod head;
mod hpack;
mod keywords;
mod message;
mod record;
mod seek;
mod side;
mod stream;
mod streams;
mod table;

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use self::blocks::Block;
use self::frames::*;
use self::hpack::Decoder;
pub use self::keywords::*;
use self::stream::Source;
use self::streams::Streams;
use crate::Direction::{self, ToClient, ToServer};
use crate::probe::Probe;
use crate::{
    AppProtocol, Batch, Counters, Descriptor, Endpoints, Needs, Parser, Status, Transaction,
    Upgrade, http,
};

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    stands_for: &["http"],
    borrows_records: true,
    seeker: Some(seek::SEEKER),
    may_follow: |data| Header::read(data).is_some_and(Header::is_plausible),
    parser: Some(parser),
    resumes: true,
    buffers: &BUFFERS,
    same_bytes: http::DESCRIPTOR.same_bytes,
    keywords: &KEYWORDS,
    states: http::STATES,
    anomalies: ANOMALIES,
    foreign_anomalies: FOREIGN_ANOMALIES,
    is_two_way: true,
    ..Descriptor::new("http2", probe)
};

/// A client begins with the preface. A server begins with its settings, and need not wait.
fn probe(_: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    const FIRST_LINE: &[u8] = b"PRI * HTTP/2.0\r\n";
    const BARE_SETTINGS: [u8; HEADER_BYTES] = [0, 0, 0, SETTINGS, 0, 0, 0, 0, 0];
    let fits_settings = |(place, (&byte, expected)): (usize, (&u8, u8))| match place {
        2 => control::are_settings(byte.into()),
        _ => byte == expected,
    };
    if data.starts_with(FIRST_LINE) {
        Probe::Sent(ToServer)
    } else if FIRST_LINE.starts_with(data) {
        Probe::TooShort
    } else if direction == ToServer
        || !data.iter().zip(BARE_SETTINGS).enumerate().all(fits_settings)
    {
        Probe::No
    } else if data.len() < HEADER_BYTES {
        Probe::TooShort
    } else {
        Probe::Sent(ToClient)
    }
}

fn parser(_: &Endpoints, inline: bool) -> Box<dyn Parser> {
    let mut parser = Box::<Http2>::default();
    parser.streams.inline = inline;
    parser.halves[ToServer.index()].frames = Frames::of_client();
    parser
}

#[derive(Default)]
struct Http2 {
    streams: Streams,
    /// By direction.
    halves: [Half; 2],
}

/// One direction of the connection.
#[derive(Default)]
struct Half {
    frames: Frames,
    decoder: Decoder,
    block: Option<Block>,
}

impl Http2 {
    /// Returns how many bytes are left for the next batch.
    fn read(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        let batch = Batch::new(counters);
        while batch.takes(data, counters)
            && let Some(piece) = self.halves[direction.index()].frames.next(&mut data)
        {
            match piece {
                Piece::WrongPreface => {
                    self.complain(direction, 0, Odd::InvalidClientMagic, counters)
                }
                Piece::Frame(header, payload) => match header.kind {
                    HEADERS | PUSH_PROMISE | CONTINUATION => {
                        self.take_fragment(direction, header, &payload, counters);
                    }
                    _ => self.take_control(direction, header, &payload, counters),
                },
                Piece::DataBegins(header, is_sound) => {
                    self.begin_data(direction, header, is_sound, counters);
                }
                Piece::Data(header, _) | Piece::DataEnds(header) if header.stream == 0 => {}
                Piece::Data(header, bytes) => {
                    self.streams.open_for_message(header.stream, direction, counters);
                    self.streams
                        .change(header.stream, |it| it.add_data(direction, bytes, counters));
                }
                Piece::DataEnds(header) if header.has(END_STREAM) => {
                    self.streams.change(header.stream, |it| it.side(direction).end(true));
                }
                Piece::DataEnds(_) => {}
            }
        }
        data.len()
    }

    fn begin_data(
        &mut self,
        direction: Direction,
        header: Header,
        is_sound: bool,
        counters: &mut Counters,
    ) {
        self.flush_block(direction, counters);
        if header.stream != 0 {
            self.streams.open_for_message(header.stream, direction, counters);
        }
        self.streams.change_or_add(header.stream, counters, |stream| {
            let side = stream.side(direction);
            side.note_frame(header);
            side.anomalies.add_if(header.stream == 0, Odd::DataStreamZero);
            if !is_sound {
                side.anomalies.add_once(Odd::InvalidFrameData);
            }
        });
    }

    /// Notes bytes that cannot be parsed.
    fn complain(&mut self, direction: Direction, number: u32, odd: Odd, counters: &mut Counters) {
        counters.app_errors += 1;
        self.streams
            .change_or_add(number, counters, |it| it.side(direction).anomalies.add_once(odd));
    }
}

/// In the form for URLs or the usual one, with or without padding.
fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    let digits = text.split(|byte| b"=%".contains(byte)).next()?;
    URL_SAFE_NO_PAD.decode(digits).or_else(|_| STANDARD_NO_PAD.decode(digits)).ok()
}

impl Parser for Http2 {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        let Self { streams, halves } = self;
        halves[direction.index()].frames.recover(&mut data, |it| streams.is_expected(it.stream));
        self.read(direction, data, counters)
    }

    fn provide(&mut self, needs: Needs) {
        self.streams.needs = needs;
    }

    /// The request is answered on stream 1, and one of its headers holds the client's settings.
    fn inherit(&mut self, Upgrade { request, .. }: &Upgrade, counters: &mut Counters) {
        let holds_settings =
            |field: &&(Vec<u8>, _)| field.0.eq_ignore_ascii_case(b"http2-settings");
        if !request.is_empty() {
            self.streams.open(1, ToServer, counters);
            self.streams.change(1, |stream| {
                let mut fields = request.iter().filter(|field| !holds_settings(field));
                stream.side(ToServer).note(FRAME_TYPE, HEADERS.into());
                stream.add_fields(ToServer, Source::Upgrade(&mut fields), counters);
                stream.side(ToServer).end(true);
            });
        }
        self.streams.spend(1);
        let Some((_, coded)) = request.iter().find(holds_settings) else { return };
        match from_base64(coded).filter(|payload| control::are_settings(payload.len())) {
            Some(payload) => {
                let header = Header { length: payload.len(), kind: SETTINGS, flags: 0, stream: 0 };
                self.take_control(ToServer, header, &payload, counters);
            }
            None => self.complain(ToServer, 1, Odd::InvalidHttp1Settings, counters),
        }
    }

    fn gap(&mut self, direction: Direction, length: u64, counters: &mut Counters) {
        self.halves[ToServer.index()].frames.do_without_preface();
        if let Some(header) = self.halves[direction.index()].frames.skip(length) {
            self.streams.change(header.stream, |stream| stream.side(direction).skip(length));
            self.read(direction, &[], counters);
            return;
        }
        self.flush_block(direction, counters);
        self.halves[direction.index()].decoder.table.forget();
        // The lost bytes may have been of any body.
        for number in self.streams.numbers() {
            self.streams.change(number, |stream| stream.side(direction).skip(0));
        }
    }

    fn close(&mut self, direction: Direction, counters: &mut Counters) {
        self.flush_block(direction, counters);
        self.streams.end(direction);
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.streams.queue.at(position)?)
    }

    fn take_changed(&mut self) -> Range<usize> {
        self.streams.queue.take_changed()
    }

    fn release(&mut self, id: u64) {
        self.streams.queue.remove(id);
    }

    fn skippable(&self, direction: Direction) -> u64 {
        let rest = self.halves[direction.index()].frames.rest_of_data();
        let Some((header, left)) = rest else { return 0 };
        let message = self.streams.find(header.stream).and_then(|it| it.message(direction));
        match message.is_some_and(|message| message.body.is_past_limit()) {
            // The last byte ends the message, which signatures must learn at once.
            true => left.saturating_sub(header.has(END_STREAM).into()) as u64,
            false => 0,
        }
    }

    fn is_between_messages(&self, direction: Direction) -> bool {
        self.halves[direction.index()].frames.has_ended_stream()
    }

    fn status(&self) -> Status {
        Status::Parsing
    }

    fn refined_protocol(&self) -> Option<AppProtocol> {
        self.streams.has_dns.then_some(const { AppProtocol::named("doh2") })
    }

    fn memory(&self) -> usize {
        let of_half = |Half { frames, decoder, block }: &Half| {
            let of_block = block.as_ref().map_or(0, |block| block.bytes.capacity());
            frames.memory() + decoder.table.memory() + of_block
        };
        size_of::<Self>() + self.streams.memory() + self.halves.iter().map(of_half).sum::<usize>()
    }
}
