//! A stream as a transaction. So is each frame that belongs to no open stream.

use super::frames::Header;
use super::hpack::{Decoder, Fault, Item};
use super::keywords::*;
use super::message::Message;
use crate::Direction::{self, ToClient, ToServer};
use crate::support::queue::Queued;
use crate::{
    Anomalies, Anomaly, AppProtocol, Buffer, Counters, Describe, Field, Needs, Readiness,
    Transaction, Transfer, dns,
};

/// The most values of one field that a side keeps. A further one takes the place of the last.
const VALUE_LIMIT: usize = 256;

/// A frame of this length is an anomaly.
const LONG_FRAME: usize = 64 << 10;

const FIELDS: [Field; 6] = [FRAME_TYPE, ERROR_CODE, WEIGHT, WINDOW_INCREMENT, TABLE_SIZE, SETTING];

pub(super) struct Stream {
    pub id: u64,
    /// HTTP/2's identifier, which is 0 for the connection.
    pub number: u32,
    /// By direction.
    pub sides: [Side; 2],
    /// Until then a side that has ended its message may send other frames.
    pub is_closed: bool,
    inline: bool,
    needs: Needs,
}

/// What one end has sent on a stream.
#[derive(Default)]
pub(super) struct Side {
    pub message: Option<Box<Message>>,
    /// Each with its place in [`FIELDS`], and in that order.
    values: Vec<(usize, u64)>,
    pub anomalies: Anomalies,
    /// It will send no more of a message.
    pub has_ended: bool,
    revision: u32,
}

impl Side {
    fn range_of(&self, field: Field) -> Option<(usize, std::ops::Range<usize>)> {
        let kind = FIELDS.iter().position(|&known| known == field)?;
        let first_from = |kind| self.values.partition_point(|it| it.0 < kind);
        Some((kind, first_from(kind)..first_from(kind + 1)))
    }

    pub fn values(&self, field: Field) -> impl Iterator<Item = u64> {
        let range = self.range_of(field).map_or(0..0, |(_, range)| range);
        self.values[range].iter().map(|&(_, value)| value)
    }

    pub fn note(&mut self, field: Field, value: u64) {
        let Some((kind, range)) = self.range_of(field) else { return };
        if range.len() < VALUE_LIMIT {
            self.values.insert(range.end, (kind, value));
        } else {
            self.values[range.end - 1].1 = value;
        }
        self.revise();
    }

    /// For values that a long stream repeats.
    pub fn note_once(&mut self, field: Field, value: u64) {
        if !self.values(field).any(|known| known == value) {
            self.note(field, value);
        }
    }

    pub fn note_frame(&mut self, header: Header) {
        self.note_once(FRAME_TYPE, header.kind.into());
        if header.length >= LONG_FRAME {
            self.anomalies.add_once(Odd::LongFrameData);
        }
    }

    fn revise(&mut self) {
        self.revision = self.revision.saturating_add(1);
    }

    fn take_item(&mut self, message: &mut Message, direction: Direction, item: Item<'_>) {
        match item {
            Item::Field(name, value) => message.fields.add(direction, name, value),
            Item::TableSize(size) => {
                message.fields.remark(Item::TableSize(size));
                self.note_once(TABLE_SIZE, size);
            }
            Item::Fault(fault) => {
                message.fields.remark(Item::Fault(fault));
                self.anomalies.add_once(match fault {
                    Fault::IndexZero | Fault::UnknownIndex | Fault::BrokenString => {
                        Odd::InvalidHeader
                    }
                    Fault::IntegerOverflow => Odd::HeaderIntegerOverflow,
                    Fault::CutOff => Odd::InvalidFrameData,
                    Fault::TableOverflow => Odd::HeaderTableOverflow,
                    Fault::TooExpanded => Odd::TooLongRepeatedHeaders,
                });
            }
        }
    }

    pub fn show_body(&mut self) {
        if let Some(message) = &mut self.message {
            message.body.show();
            self.revise();
        }
    }

    fn show_body_if_due(&mut self) {
        if self.message.as_ref().is_some_and(|message| message.body.is_due()) {
            self.show_body();
        }
    }

    /// Steps over bytes of its body.
    pub fn skip(&mut self, length: u64) {
        if let Some(message) = self.message.as_mut().filter(|it| !it.has_ended) {
            message.body.skip(length);
            self.show_body_if_due();
        }
    }

    pub fn end(&mut self, is_whole: bool) {
        self.has_ended = true;
        if let Some(message) = self.message.as_mut().filter(|it| !it.has_ended) {
            message.end(is_whole);
            self.revise();
        }
    }
}

/// Where the fields of a block come from.
pub(super) enum Source<'a> {
    Head(&'a mut Decoder, &'a [u8]),
    /// The request that a server makes up for what it pushes.
    Promise(&'a mut Decoder, &'a [u8]),
    Upgrade(&'a mut dyn Iterator<Item = &'a (Vec<u8>, Vec<u8>)>),
}

impl Stream {
    pub fn new(id: u64, number: u32, inline: bool, needs: Needs) -> Self {
        Self { id, number, sides: Default::default(), is_closed: false, inline, needs }
    }

    pub fn side(&mut self, direction: Direction) -> &mut Side {
        &mut self.sides[direction.index()]
    }

    pub fn message(&self, direction: Direction) -> Option<&Message> {
        self.sides[direction.index()].message.as_deref()
    }

    /// Takes a side's message out, or begins it.
    fn lend(&mut self, direction: Direction) -> Box<Message> {
        let Self { inline, needs, .. } = *self;
        let lent = self.side(direction).message.take();
        lent.unwrap_or_else(|| Message::new(direction, inline, needs).into())
    }

    pub fn add_fields(
        &mut self,
        direction: Direction,
        source: Source<'_>,
        counters: &mut Counters,
    ) {
        let mut message = self.lend(direction);
        let [client, server] = &mut self.sides;
        let (side, peer) = if direction == ToServer { (client, server) } else { (server, client) };
        let (first, is_head) = (message.fields.len(), !matches!(source, Source::Promise(..)));
        let limits = [Odd::TooManyHeaders, Odd::TooLongRepeatedHeaders, Odd::HeaderTableOverflow];
        let is_at_limit =
            |side: &Side| limits.iter().any(|&it| side.anomalies.contains(&it.into()));
        let was_at_limit = is_at_limit(side);
        let mut take = |item: Item<'_>| side.take_item(&mut message, direction, item);
        match source {
            Source::Head(decoder, block) | Source::Promise(decoder, block) => {
                decoder.decode(block, take);
            }
            Source::Upgrade(fields) => fields.for_each(|it| take(Item::Field(&it.0, &it.1))),
        }
        if message.fields.is_cut {
            side.anomalies.add_once(Odd::TooManyHeaders);
        }
        counters.app_limit_hits += u64::from(is_at_limit(side) && !was_at_limit);
        if is_head {
            let path =
                peer.message.as_ref().and_then(|it| it.head.as_ref()?.get(Buffer::FILE_NAME));
            message.take_head(first, path, &mut side.anomalies);
        }
        side.message = Some(message);
        side.revise();
    }

    pub fn add_data(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) {
        let (mut message, side) = (self.lend(direction), self.side(direction));
        message.add_data(data, &mut side.anomalies, counters);
        side.message = Some(message);
        side.show_body_if_due();
    }

    /// The response's, if that has come.
    pub fn dns(&self) -> Option<&dns::Message> {
        [ToClient, ToServer].into_iter().find_map(|it| self.message(it)?.settled_dns())
    }
}

impl Queued for Stream {
    fn memory(&self) -> usize {
        let of_side = |side: &Side| {
            let of_message = side.message.as_deref().map_or(0, Message::memory);
            of_message + side.values.capacity() * size_of::<(usize, u64)>()
        };
        self.sides.iter().map(of_side).sum()
    }
}

impl Transaction for Stream {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        let side = &self.sides[direction.index()];
        side.revision.saturating_add(side.anomalies.len() as u32)
    }

    fn is_complete(&self, _: Direction) -> bool {
        self.is_closed
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness {
        self.message(direction).map_or(Readiness::Pending, |message| message.readiness(buffer))
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        let message = self.message(direction).filter(|_| buffer.may_have(direction, position))?;
        message.buffer(buffer, position)
    }

    fn number(&self, field: Field, direction: Direction, position: usize) -> Option<u64> {
        let side = &self.sides[direction.index()];
        match side.range_of(field) {
            Some((_, range)) => Some(side.values[range].get(position)?.1),
            None => self.message(direction)?.settled_dns()?.number(field, direction, position),
        }
    }

    /// In HTTP/1's states.
    fn progress(&self, direction: Direction) -> Option<usize> {
        Some(match self.message(direction)? {
            Message { has_ended: true, .. } => 5,
            Message { head: Some(_), .. } => 3,
            _ => 0,
        })
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        &self.sides[direction.index()].anomalies
    }

    fn file(&self, direction: Direction, position: usize) -> Option<Transfer<'_>> {
        self.message(direction)?.file(position)
    }

    fn has_record(&self) -> bool {
        self.sides.iter().any(|side| {
            side.message.as_ref().is_some_and(|message| !message.fields.is_empty())
                || [SETTING, ERROR_CODE, WEIGHT].iter().any(|&it| side.values(it).next().is_some())
        })
    }

    fn recorded_as(&self) -> Option<AppProtocol> {
        Some(match self.dns() {
            Some(_) => const { AppProtocol::named("dns") },
            None => const { AppProtocol::named("http") },
        })
    }

    fn describe(&self, add: Describe<'_>) {
        add("http", self);
        self.dns().inspect(|dns| dns.describe(add));
    }
}
