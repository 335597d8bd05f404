//! The messages of SMB 1. Each has a chain of commands, and each command has words and then bytes.

use super::Odd;
use super::exchange::{Detail, Exchange, Negotiation, Opened, Opening, Tree};
use super::header::{Command, Handle, Header, Outcome, name};
use super::login::Login;
use super::session::Session;
use super::transfers::{Data, Place, TELLING_BYTES};
use crate::Direction::{self, ToClient, ToServer};
use crate::support::fields::Fields;

pub const SIGNATURE: &[u8] = b"\xffSMB";
pub const HEADER_BYTES: usize = 32;

const CLOSE: u8 = 0x04;
const RENAME: u8 = 0x07;
const READ: u8 = 0x0a;
const WRITE: u8 = 0x0b;
const LOCKING_ANDX: u8 = 0x24;
const TRANS: u8 = 0x25;
const TRANS_SECONDARY: u8 = 0x26;
const WRITE_AND_CLOSE: u8 = 0x2c;
const OPEN_ANDX: u8 = 0x2d;
const READ_ANDX: u8 = 0x2e;
const WRITE_ANDX: u8 = 0x2f;
const TRANS2: u8 = 0x32;
const TRANS2_SECONDARY: u8 = 0x33;
const TREE_DISCONNECT: u8 = 0x71;
const NEGOTIATE: u8 = 0x72;
const SESSION_SETUP_ANDX: u8 = 0x73;
const TREE_CONNECT_ANDX: u8 = 0x75;
const NT_TRANS_SECONDARY: u8 = 0xa1;
const NT_CREATE_ANDX: u8 = 0xa2;
const NT_CANCEL: u8 = 0xa4;
const END_OF_CHAIN: u8 = 0xff;

/// The most commands of one message that are read. Each can have all the rest for its name.
const CHAIN_LIMIT: usize = 32;

/// How much of a message must be at hand, as far as its first bytes tell.
pub fn head_bytes(head: &[u8]) -> usize {
    let alone = Block::first(head, 0).filter(|block| block.words.u8(0) == Some(END_OF_CHAIN));
    let data = alone.and_then(|block| match (block.command, block.header.direction) {
        (WRITE_ANDX, ToServer) | (READ_ANDX, ToClient) => block.data_place(),
        _ => None,
    });
    data.map_or(usize::MAX, |(start, _)| start + TELLING_BYTES)
}

pub fn read(session: &mut Session, direction: Direction, head: &[u8], length: usize) {
    for (place, block) in std::iter::successors(Block::first(head, length), Block::next).enumerate()
    {
        if place == CHAIN_LIMIT {
            session.counters.app_limit_hits += 1;
            return session.report(direction, Odd::MalformedData);
        }
        match (direction, block.header.direction) {
            (ToServer, ToServer) if block.request(session).is_none() => {
                session.request(block.header, Detail::Plain, Some(Odd::MalformedData));
            }
            (ToServer, ToServer) => {}
            (ToClient, ToClient) => block.response(session),
            // That is how a server breaks an opportunistic lock.
            (ToClient, ToServer) if block.command == LOCKING_ANDX => return,
            (ToClient, ToServer) => return session.report(direction, Odd::RequestToClient),
            (ToServer, ToClient) => return session.report(direction, Odd::ResponseToServer),
        }
        session.trim(direction);
    }
}

/// One command of a message.
#[derive(Clone, Copy)]
struct Block<'a> {
    header: Header,
    command: u8,
    is_unicode: bool,
    head: Fields<'a>,
    /// Of the whole message.
    length: usize,
    start: usize,
    words: Fields<'a>,
    /// An earlier command of its chain opens the file that it is for.
    follows_opening: bool,
}

impl<'a> Block<'a> {
    fn first(head: &'a [u8], length: usize) -> Option<Self> {
        const IS_RESPONSE: u8 = 0x80;
        const HAS_NT_STATUS: u16 = 0x4000;
        const IS_UNICODE: u16 = 0x8000;
        let head = Fields::little_endian(head);
        let (command, flags) = (head.u8(4)?, head.u16(10)?);
        let header = Header {
            direction: if head.u8(9)? & IS_RESPONSE == 0 { ToServer } else { ToClient },
            command: Command::V1(command),
            outcome: match flags & HAS_NT_STATUS {
                0 => Outcome::Dos { class: head.u8(5)?, code: head.u16(7)? },
                _ => Outcome::Nt(head.u32(5)?),
            },
            message: u64::from(head.u16(26)?) << 16 | u64::from(head.u16(30)?),
            session: head.u16(28)?.into(),
            tree: head.u16(24)?.into(),
        };
        let is_unicode = flags & IS_UNICODE != 0;
        let first = Self {
            header,
            command,
            is_unicode,
            head,
            length,
            start: 0,
            words: head,
            follows_opening: false,
        };
        Some(first.at(command, HEADER_BYTES))
    }

    fn at(self, command: u8, start: usize) -> Self {
        let count = self.head.u8(start).map_or(0, usize::from);
        let bytes = self.head.slice(start + 1, 2 * count).unwrap_or_default();
        let header = Header { command: Command::V1(command), ..self.header };
        Self { header, command, start, words: Fields::little_endian(bytes), ..self }
    }

    fn next(&self) -> Option<Self> {
        let is_chained = matches!(
            self.command,
            LOCKING_ANDX | OPEN_ANDX..=WRITE_ANDX | SESSION_SETUP_ANDX..=TREE_CONNECT_ANDX | NT_CREATE_ANDX
        );
        let (command, start) = (self.words.u8(0)?, self.words.short(2)?);
        let is_ahead = (self.start + 1..self.head.bytes.len()).contains(&start);
        let follows_opening =
            self.follows_opening || matches!(self.command, OPEN_ANDX | NT_CREATE_ANDX);
        (is_chained && command != END_OF_CHAIN && is_ahead)
            .then(|| Self { follows_opening, ..self.at(command, start) })
    }

    /// The offset of the bytes, behind the words and the count of the bytes.
    fn bytes_at(&self) -> usize {
        self.start + 1 + self.words.bytes.len() + 2
    }

    fn handle(&self, at: usize) -> Option<Handle> {
        self.words.u16(at).map(Handle::V1)
    }

    fn used_handle(&self, session: &mut Session, at: usize) -> Option<Handle> {
        let handle = if self.follows_opening { Handle::PREVIOUS } else { self.handle(at)? };
        Some(session.resolve(handle, ToServer))
    }

    /// The string at an offset, and the offset behind its zero. One in Unicode is aligned.
    fn string(&self, at: usize, is_unicode: bool) -> (Vec<u8>, usize) {
        let width = 1 + usize::from(is_unicode);
        let start = at.next_multiple_of(width);
        let rest = self.head.from(start).bytes;
        let count = rest.chunks_exact(width).take_while(|unit| *unit != &[0; 2][..width]).count();
        (name(&rest[..count * width], is_unicode), start + (count + 1) * width)
    }

    fn text(&self, at: usize) -> (Vec<u8>, usize) {
        self.string(at, self.is_unicode)
    }

    /// An offset in a file, whose upper half only the longer form of a command has.
    fn offset(&self, lower: usize, upper: usize) -> Option<u64> {
        Some(
            u64::from(self.words.u32(upper).unwrap_or(0)) << 32 | u64::from(self.words.u32(lower)?),
        )
    }

    /// The offset and the length of the data.
    fn data_place(&self) -> Option<(usize, usize)> {
        let (words, bytes_at) = (self.words, self.bytes_at());
        Some(match (self.command, self.header.direction) {
            (WRITE_ANDX, _) => (words.short(22)?, words.short(18)? << 16 | words.short(20)?),
            (READ_ANDX, _) => (words.short(12)?, words.short(14)? << 16 | words.short(10)?),
            (WRITE, _) => (bytes_at + 3, words.short(2)?),
            (READ, _) => (bytes_at + 3, words.short(0)?),
            (WRITE_AND_CLOSE, _) => (bytes_at + 1, words.short(2)?),
            (TRANS_SECONDARY, _) => (words.short(12)?, words.short(10)?),
            (_, ToServer) => (words.short(24)?, words.short(22)?),
            (_, ToClient) => (words.short(14)?, words.short(12)?),
        })
    }

    fn data(&self) -> Option<Data<'a>> {
        Data::at(self.head.bytes, self.length, self.data_place()?)
    }

    fn request(&self, session: &mut Session) -> Option<()> {
        let Self { header, words, .. } = *self;
        let detail = match self.command {
            NEGOTIATE => return self.offer_dialects(session),
            SESSION_SETUP_ANDX => Detail::Login(self.login()?.into()),
            TREE_CONNECT_ANDX => {
                let (path, end) = self.text(self.bytes_at() + words.short(6)?);
                // Suricata leaves out one of the two backslashes, and rules are written for that.
                let path = path.strip_prefix(b"\\").unwrap_or(&path).to_vec();
                Detail::Tree(Tree {
                    path,
                    kind: 0,
                    services: [Some(self.string(end, false).0), None],
                })
            }
            TREE_DISCONNECT => {
                session.disconnect(&header);
                Detail::Plain
            }
            NT_CREATE_ANDX => Detail::Opening(Box::new(Opening {
                name: self.text(self.bytes_at()).0,
                disposition: words.u32(35)?,
                options: words.u32(39)?,
                opened: None,
            })),
            OPEN_ANDX => Detail::OldOpening(self.text(self.bytes_at()).0),
            CLOSE => self.used_handle(session, 0).map(|handle| session.ask_to_close(handle))?,
            RENAME => {
                let (from, end) = self.text(self.bytes_at() + 1);
                Detail::Renaming { handle: None, from, to: self.text(end + 1).0 }
            }
            READ_ANDX => {
                let handle = self.used_handle(session, 4)?;
                session.await_data(&header, handle, self.offset(6, 20)?);
                return Some(());
            }
            READ => {
                let handle = self.used_handle(session, 0)?;
                session.await_data(&header, handle, words.u32(4)?.into());
                Detail::Plain
            }
            WRITE_ANDX => {
                let handle = self.used_handle(session, 4)?;
                self.write(session, handle, self.offset(6, 24)?);
                return Some(());
            }
            WRITE | WRITE_AND_CLOSE => {
                let handle = self.used_handle(session, 0)?;
                self.write(session, handle, words.u32(4)?.into());
                if self.command == WRITE { Detail::Plain } else { session.ask_to_close(handle) }
            }
            TRANS | TRANS_SECONDARY => return self.transact(session),
            TRANS2 => match self.change(session)? {
                Detail::Plain => return Some(()),
                change => change,
            },
            LOCKING_ANDX | NT_CANCEL | TRANS2_SECONDARY | NT_TRANS_SECONDARY => {
                session.tell(header);
                return Some(());
            }
            _ => Detail::Plain,
        };
        session.request(header, detail, None);
        Some(())
    }

    fn offer_dialects(&self, session: &mut Session) -> Option<()> {
        let list = self.head.slice(self.bytes_at(), self.head.short(self.bytes_at() - 2)?)?;
        let end = list.iter().rposition(|&byte| byte == 0)?;
        // Each has a byte before it that says that it is a dialect.
        let dialects = list[..end].split(|&byte| byte == 0);
        let is_offer = |it: &Exchange| matches!(it.detail, Detail::Negotiation(_));
        let odd = match session.exchanges.newest_open(is_offer) {
            Some(_) => Some(Odd::DuplicateNegotiate),
            None => {
                dialects.clone().any(|it| it.len() < 2).then_some(Odd::NegotiateMalformedDialects)
            }
        };
        let offered = dialects.filter_map(|it| Some(name(it.get(1..)?, false)));
        let offered = offered.take(Negotiation::DIALECT_LIMIT).collect();
        let negotiation = Negotiation { offered, ..Negotiation::default() };
        session.request(self.header, Detail::Negotiation(negotiation.into()), odd);
        Some(())
    }

    fn login(&self) -> Option<Login> {
        let (words, start) = (self.words, self.bytes_at());
        let (mut login, end) = match words.bytes.len() / 2 {
            12 => {
                let token = self.head.slice(start, words.short(14)?)?;
                (Login::of_token(token), start + token.len())
            }
            // The older forms have one or two passwords, the account and the domain.
            count => {
                let second = if count == 13 { words.short(16)? } else { 0 };
                (Login::default(), self.text(self.text(start + words.short(14)? + second).1).1)
            }
        };
        login.systems[ToServer.index()] = Some(self.system(end));
        Some(login)
    }

    fn system(&self, at: usize) -> [Vec<u8>; 2] {
        let (system, end) = self.text(at);
        [system, self.text(end).0]
    }

    fn write(&self, session: &mut Session, handle: Handle, offset: u64) {
        let place = Place { handle, offset, tree: self.header.tree };
        match self.data() {
            Some(data) => session.transfer(self.header, place, data),
            None => session.report(ToServer, Odd::WriteRequestTooLarge),
        }
    }

    /// A transaction with two words of setup is for the pipe that the second names.
    fn transact(&self, session: &mut Session) -> Option<()> {
        let (header, data) = (self.header, self.data()?);
        let handle = match self.command {
            TRANS => self.handle(30).filter(|_| self.words.u8(26) == Some(2) && data.length > 0),
            _ => session.awaited(&header, false).map(|place| place.handle),
        };
        if let Some(handle) = handle {
            session.await_data(&header, handle, 0);
            session.transact(header, handle, data);
        }
        if self.command == TRANS_SECONDARY {
            session.tell(header);
        }
        Some(())
    }

    /// What a `TRANS2` does, if it renames or deletes.
    fn change(&self, session: &mut Session) -> Option<Detail> {
        const SET_PATH_INFO: u16 = 6;
        const SET_FILE_INFO: u16 = 8;
        const RENAME_INFO: u16 = 1010;
        const DISPOSITION_INFO: u16 = 1013;
        let parameters = self.words.short(20)?;
        let (handle, level, own_name) = match self.words.u16(28)? {
            SET_PATH_INFO => (None, self.head.u16(parameters)?, self.text(parameters + 6).0),
            SET_FILE_INFO => {
                let handle = Handle::V1(self.head.u16(parameters)?);
                (Some(handle), self.head.u16(parameters + 2)?, session.name_of(handle))
            }
            _ => return Some(Detail::Plain),
        };
        let info = self.head.from(self.words.short(24)?);
        Some(match level {
            RENAME_INFO => {
                let to = name(info.slice(12, info.long(8)?)?, self.is_unicode);
                Detail::Renaming { handle, from: own_name, to }
            }
            DISPOSITION_INFO => {
                Detail::Deletion { handle, name: own_name, is_set: info.u8(0)? & 1 != 0 }
            }
            _ => Detail::Plain,
        })
    }

    fn response(&self, session: &mut Session) {
        let Self { header, words, .. } = *self;
        match self.command {
            READ | READ_ANDX | TRANS => self.take_answer(session),
            NT_CREATE_ANDX | OPEN_ANDX if header.outcome.is_success() => {
                let handle = self.handle(if self.command == OPEN_ANDX { 4 } else { 5 });
                handle.inspect(|&handle| session.name_handle(&header, handle));
            }
            _ => {}
        }
        session.respond(header, |exchange| {
            match &mut exchange.detail {
                Detail::Login(login) => {
                    let token = words.short(6).unwrap_or(0);
                    login.systems[ToClient.index()] = Some(self.system(self.bytes_at() + token));
                }
                _ if !header.outcome.is_success() => {}
                Detail::Tree(tree) => {
                    tree.services[ToClient.index()] = Some(self.string(self.bytes_at(), false).0);
                }
                Detail::Opening(opening) => {
                    opening.opened = Some(Opened::read(self.handle(5)?, words.from(11), 36)?);
                    exchange.outcome = Some(Outcome::SUCCESS);
                }
                Detail::Negotiation(negotiation) => {
                    negotiation.server = self.head.array(self.bytes_at());
                    match negotiation.offered.get(words.short(0)?) {
                        Some(it) => exchange.dialect = Some(String::from_utf8_lossy(it).into()),
                        None => exchange.flag(ToServer, Odd::NegotiateMalformedDialects),
                    }
                }
                _ => {}
            }
            Some(())
        });
    }

    /// Takes the data that a request has asked for.
    fn take_answer(&self, session: &mut Session) {
        let Self { header, words, .. } = *self;
        let is_transaction = self.command == TRANS;
        // A transaction may get a go-ahead without words, and then its data in several parts.
        let sent = words.short(12).zip(words.short(16)).map(|(count, before)| count + before);
        let has_more = is_transaction && (words.bytes.is_empty() || sent < words.short(2));
        let place = session.awaited(&header, !(has_more && header.outcome.is_success()));
        let Some(place) = place.filter(|_| header.outcome.has_data() && !words.bytes.is_empty())
        else {
            return;
        };
        match self.data() {
            Some(data) if is_transaction => _ = session.transact(header, place.handle, data),
            Some(data) => session.transfer(header, place, data),
            None if is_transaction => session.report(ToClient, Odd::MalformedData),
            None => session.report(ToClient, Odd::ReadResponseTooLarge),
        }
    }
}
