//! The messages of SMB 2 and 3. Offsets count from the start of a message's body, and those that it
//! holds from the start of its header.

use super::Odd;
use super::exchange::{Detail, Exchange, Negotiation, Opened, Opening, Tree};
use super::header::{Command, Handle, Header, Outcome, name};
use super::login::Login;
use super::names;
use super::session::Session;
use super::transfers::{Data, Place, TELLING_BYTES};
use crate::Direction::{self, ToClient, ToServer};
use crate::support::fields::Fields;

pub const SIGNATURE: &[u8] = b"\xfeSMB";
pub const HEADER_BYTES: usize = 64;

const NEGOTIATE: u16 = 0;
const SESSION_SETUP: u16 = 1;
const TREE_CONNECT: u16 = 3;
const TREE_DISCONNECT: u16 = 4;
const CREATE: u16 = 5;
const CLOSE: u16 = 6;
const READ: u16 = 8;
const WRITE: u16 = 9;
const IOCTL: u16 = 11;
const CANCEL: u16 = 12;
const QUERY_INFO: u16 = 16;
const SET_INFO: u16 = 17;

const PIPE_TRANSCEIVE: u32 = 0x0011_c017;
/// A read or a write that may be larger is an anomaly.
const LARGEST: u32 = 16 << 20;

/// The length of the first message in the rest of a frame.
pub fn length(head: &[u8], frame_left: usize) -> usize {
    let next = Fields::little_endian(head).long(20);
    next.filter(|next| (HEADER_BYTES..frame_left).contains(next)).unwrap_or(frame_left)
}

/// How much of a message must be at hand, as far as its first bytes tell.
pub fn head_bytes(head: &[u8]) -> usize {
    /// The header and the longest fixed part of a message with data.
    const FIXED_BYTES: usize = HEADER_BYTES + 56;
    let Some(message) = Message::new(head, 0) else { return 0 };
    match (message.command, message.header.direction) {
        (WRITE, ToServer) | (READ, ToClient) | (IOCTL, _) => {
            message.data_place().map_or(FIXED_BYTES, |(start, _)| start + TELLING_BYTES)
        }
        (NEGOTIATE | SESSION_SETUP | TREE_CONNECT | CREATE | CLOSE | READ | SET_INFO, _) => {
            usize::MAX
        }
        _ => HEADER_BYTES,
    }
}

pub fn read(session: &mut Session, direction: Direction, head: &[u8], length: usize) {
    let Some(message) = Message::new(head, length) else { return };
    let is_sound = match (direction, message.header.direction) {
        (ToServer, ToServer) => message.request(session).is_some(),
        (ToClient, ToClient) => return message.response(session),
        (ToServer, ToClient) => return session.report(direction, Odd::ResponseToServer),
        (ToClient, ToServer) => return session.report(direction, Odd::RequestToClient),
    };
    match message.command {
        _ if is_sound => {}
        READ | WRITE | SET_INFO => session.report(direction, Odd::MalformedData),
        _ => _ = session.request(message.header, Detail::Plain, Some(Odd::MalformedData)),
    }
}

struct Message<'a> {
    header: Header,
    command: u16,
    head: Fields<'a>,
    body: Fields<'a>,
    length: usize,
}

impl<'a> Message<'a> {
    fn new(head: &'a [u8], length: usize) -> Option<Self> {
        const IS_RESPONSE: u32 = 1;
        const IS_ASYNCHRONOUS: u32 = 2;
        let head = Fields::little_endian(head);
        let (command, flags) = (head.u16(12)?, head.u32(16)?);
        let header = Header {
            direction: if flags & IS_RESPONSE == 0 { ToServer } else { ToClient },
            command: Command::V2(command),
            outcome: Outcome::Nt(head.u32(8)?),
            message: head.u64(24)?,
            session: head.u64(40)?,
            tree: if flags & IS_ASYNCHRONOUS == 0 { head.u32(36)? } else { 0 },
        };
        Some(Self { header, command, head, body: head.from(HEADER_BYTES), length })
    }

    fn handle(&self, at: usize) -> Option<Handle> {
        self.body.array(at).map(Handle::V2)
    }

    fn used_handle(&self, session: &mut Session, at: usize) -> Option<Handle> {
        Some(session.resolve(self.handle(at)?, self.header.direction))
    }

    /// The bytes whose offset and length stand here.
    fn buffer(&self, at: usize) -> Option<&'a [u8]> {
        match self.body.short(at + 2)? {
            0 => Some(&[]),
            length => self.head.slice(self.body.short(at)?, length),
        }
    }

    /// The offset and the length of the data, which cannot overlap the fixed part.
    fn data_place(&self) -> Option<(usize, usize)> {
        let body = self.body;
        let (offset, length, fixed) = match (self.command, self.header.direction) {
            (WRITE, _) => (body.short(2)?, body.long(4)?, 48),
            (READ, _) => (body.u8(2)?.into(), body.long(4)?, 16),
            (_, ToServer) => (body.long(24)?, body.long(28)?, 56),
            (_, ToClient) => (body.long(32)?, body.long(36)?, 48),
        };
        Some((offset.max(HEADER_BYTES + fixed), length))
    }

    fn data(&self) -> Option<Data<'a>> {
        Data::at(self.head.bytes, self.length, self.data_place()?)
    }

    fn request(&self, session: &mut Session) -> Option<()> {
        let Self { header, body, .. } = *self;
        let detail = match self.command {
            NEGOTIATE => return self.offer_dialects(session),
            SESSION_SETUP => Detail::Login(Login::of_token(self.buffer(12)?).into()),
            TREE_CONNECT => {
                Detail::Tree(Tree { path: name(self.buffer(4)?, true), ..Tree::default() })
            }
            TREE_DISCONNECT => {
                session.disconnect(&header);
                Detail::Plain
            }
            CREATE => Detail::Opening(Box::new(Opening {
                name: name(self.buffer(44)?, true),
                disposition: body.u32(36)?,
                options: body.u32(40)?,
                opened: None,
            })),
            CLOSE => self.used_handle(session, 8).map(|handle| session.ask_to_close(handle))?,
            READ => {
                let handle = self.used_handle(session, 16)?;
                session.await_data(&header, handle, body.u64(8)?);
                return Some(());
            }
            WRITE => {
                let place = Place {
                    handle: self.used_handle(session, 16)?,
                    offset: body.u64(8)?,
                    tree: header.tree,
                };
                self.transfer(session, place, Odd::WriteRequestTooLarge);
                return Some(());
            }
            IOCTL if body.u32(4)? == PIPE_TRANSCEIVE => {
                let handle = self.used_handle(session, 8)?;
                if session.transact(header, handle, self.data()?) {
                    return Some(());
                }
                Detail::Control(PIPE_TRANSCEIVE)
            }
            IOCTL => Detail::Control(body.u32(4)?),
            SET_INFO => match self.change(session)? {
                Detail::Plain => return Some(()),
                change => change,
            },
            QUERY_INFO => return Some(()),
            CANCEL => {
                session.tell(header);
                return Some(());
            }
            _ => Detail::Plain,
        };
        session.request(header, detail, None);
        Some(())
    }

    fn offer_dialects(&self, session: &mut Session) -> Option<()> {
        let dialects = self.body.slice(36, 2 * self.body.short(2)?)?.as_chunks().0.iter();
        let offered = dialects.map(|&it| names::dialect(u16::from_le_bytes(it)).into_bytes());
        let client = self.body.array(12);
        let offered = offered.take(Negotiation::DIALECT_LIMIT).collect();
        let negotiation = Negotiation { offered, client, ..Negotiation::default() };
        session.request(self.header, Detail::Negotiation(negotiation.into()), None);
        Some(())
    }

    fn transfer(&self, session: &mut Session, place: Place, too_large: Odd) {
        let (direction, data) = (self.header.direction, self.data());
        if data.is_none_or(|data| is_too_large(session, direction, data.length)) {
            session.report(direction, too_large);
        }
        if let Some(data) = data {
            session.transfer(self.header, place, data);
        }
    }

    /// What a `SET_INFO` does, if it renames or deletes.
    fn change(&self, session: &mut Session) -> Option<Detail> {
        const RENAME: [u8; 2] = [1, 10];
        const DISPOSITION: [u8; 2] = [1, 13];
        let (handle, info) = (self.used_handle(session, 16)?, self.head.from(self.body.short(8)?));
        let mut own_name = || session.name_of(handle);
        Some(match self.body.array(2)? {
            RENAME => {
                let to = name(info.slice(20, info.long(16)?)?, true);
                Detail::Renaming { handle: Some(handle), from: own_name(), to }
            }
            DISPOSITION => {
                let is_set = info.u8(0)? & 1 != 0;
                Detail::Deletion { handle: Some(handle), name: own_name(), is_set }
            }
            _ => Detail::Plain,
        })
    }

    fn response(&self, session: &mut Session) {
        let (header, outcome) = (self.header, self.header.outcome);
        match self.command {
            NEGOTIATE => return self.choose_dialect(session),
            READ if outcome != Outcome::PENDING => match session.awaited(&header, true) {
                Some(place) if outcome.has_data() => {
                    self.transfer(session, place, Odd::ReadResponseTooLarge);
                }
                Some(place) if outcome == Outcome::END_OF_FILE => {
                    session.reach_end(place.handle);
                }
                _ => {}
            },
            IOCTL if !outcome.has_data() => session.fail_call(&header),
            IOCTL if self.body.u32(4) == Some(PIPE_TRANSCEIVE) => {
                if let (Some(handle), Some(data)) = (self.used_handle(session, 8), self.data()) {
                    session.transact(header, handle, data);
                }
            }
            CREATE if outcome.is_success() => {
                self.handle(64).inspect(|&handle| session.name_handle(&header, handle));
            }
            _ => {}
        }
        session.respond(header, |exchange| {
            match &mut exchange.detail {
                _ if !outcome.is_success() => {}
                Detail::Tree(tree) => tree.kind = self.body.u8(2)?,
                Detail::Opening(opening) => {
                    opening.opened = Some(Opened::read(self.handle(64)?, self.body.from(8), 40)?);
                }
                _ => {}
            }
            Some(())
        });
    }

    /// The request may have been one of SMB 1.
    fn choose_dialect(&self, session: &mut Session) {
        let Self { header, body, .. } = *self;
        let largest = [32, 36].map(|at| body.u32(at).filter(|_| header.outcome.is_success()));
        let [read, write] = largest.map(Option::unwrap_or_default);
        if header.outcome.is_success() {
            session.dialect = body.u16(4).map(|dialect| names::dialect(dialect).into());
            session.largest = [write, read];
        }
        let is_offer = |it: &Exchange| matches!(it.detail, Detail::Negotiation(_));
        let Some(position) = session.exchanges.newest_open(is_offer) else { return };
        session.conclude(position, header, |exchange| {
            if read > LARGEST {
                exchange.flag(ToClient, Odd::NegotiateMaxReadSizeTooLarge);
            }
            if write > LARGEST {
                exchange.flag(ToServer, Odd::NegotiateMaxWriteSizeTooLarge);
            }
            if let Detail::Negotiation(negotiation) = &mut exchange.detail
                && header.outcome.is_success()
            {
                (negotiation.server, negotiation.largest) = (Some(body.array(8)?), [read, write]);
            }
            Some(())
        });
    }
}

/// Whether data that goes this way is more than the server has allowed.
fn is_too_large(session: &Session, direction: Direction, length: usize) -> bool {
    let allowed = Some(session.largest[direction.index()]).filter(|&it| it > 0);
    length > allowed.unwrap_or(LARGEST).min(LARGEST) as usize
}
