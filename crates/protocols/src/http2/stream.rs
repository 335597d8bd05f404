//! A stream as a transaction. So is each frame that belongs to no open stream.

use super::hpack::{Decoder, Item};
use super::keywords::*;
use super::message::Message;
use super::side::Side;
use crate::Direction::{self, ToClient, ToServer};
use crate::support::queue::Queued;
use crate::{
    Anomaly, AppProtocol, Buffer, Counters, Describe, Field, Needs, Readiness, Transaction,
    Transfer, dns,
};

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
        self.sides.iter().map(Side::memory).sum()
    }
}

impl Transaction for Stream {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        self.sides[direction.index()].revision()
    }

    fn is_complete(&self, _: Direction) -> bool {
        self.is_closed
    }

    fn has_ended(&self, direction: Direction) -> bool {
        self.is_closed || self.message(direction).is_some_and(|message| message.has_ended)
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness {
        self.message(direction).map_or(Readiness::Pending, |message| message.readiness(buffer))
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        let message = self.message(direction).filter(|_| buffer.may_have(direction, position))?;
        message.buffer(buffer, position)
    }

    fn number(&self, field: Field, direction: Direction, position: usize) -> Option<u64> {
        let of_dns = || self.message(direction)?.settled_dns()?.number(field, direction, position);
        self.sides[direction.index()].value(field, position).or_else(of_dns)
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
