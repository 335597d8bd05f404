//! One transaction of SMB, and what signatures see of it.

use std::sync::Arc;

use super::content::Content;
use super::header::{Command, Handle, Header, Outcome};
use super::login::Login;
use super::{NAMED_PIPE, NTLM_DOMAIN, NTLM_USER, Odd, SHARE, VERSION};
use crate::Direction::{self, ToServer};
use crate::dcerpc::Call;
use crate::support::fields::Fields;
use crate::support::outstanding::Entry;
use crate::{Anomalies, Anomaly, Buffer, Describe, Field, Readiness, Transaction, Transfer};

pub struct Exchange {
    pub id: u64,
    /// EVE's `smb.id`, which counts from 1 those that have a record.
    pub number: Option<u64>,
    /// How many before it have one.
    pub recorded_id: u64,
    /// That of its first message. `None` if it only carries an anomaly.
    pub header: Option<Header>,
    pub outcome: Option<Outcome>,
    pub dialect: Option<Arc<str>>,
    pub detail: Detail,
    /// By direction.
    pub sides: [Side; 2],
}

#[derive(Default)]
pub struct Side {
    pub revision: u32,
    pub is_complete: bool,
    anomalies: Anomalies,
}

pub enum Detail {
    Plain,
    Negotiation(Box<Negotiation>),
    Login(Box<Login>),
    Tree(Tree),
    Opening(Box<Opening>),
    /// SMB 1's older way to open a file with this name.
    OldOpening(Vec<u8>),
    /// Reads are outstanding, so the handle is closed by the response.
    Closing(Handle),
    Control(u32),
    Renaming {
        handle: Option<Handle>,
        from: Vec<u8>,
        to: Vec<u8>,
    },
    Deletion {
        handle: Option<Handle>,
        name: Vec<u8>,
        is_set: bool,
    },
    File(Box<OpenFile>),
    Call(Handle, Box<Call>),
}

#[derive(Default)]
pub struct Negotiation {
    pub offered: Vec<Vec<u8>>,
    pub client: Option<[u8; 16]>,
    pub server: Option<[u8; 16]>,
    /// Of a read and of a write.
    pub largest: [u32; 2],
}

impl Negotiation {
    /// The most dialects of an offer that are kept.
    pub const DIALECT_LIMIT: usize = 256;
}

#[derive(Default)]
pub struct Tree {
    pub path: Vec<u8>,
    /// SMB 2's: 1 is for files, 2 for pipes and 3 for printers.
    pub kind: u8,
    /// SMB 1's, by direction.
    pub services: [Option<Vec<u8>>; 2],
}

impl Tree {
    /// By the request alone, so that a signature can drop that.
    pub fn asks_for_pipes(&self) -> bool {
        let share = self.path.rsplit(|&byte| byte == b'\\').next();
        share.is_some_and(|share| share.eq_ignore_ascii_case(b"IPC$"))
    }

    pub fn has_pipes(&self) -> bool {
        self.kind == 2 || self.services[1].as_deref() == Some(b"IPC")
    }
}

#[derive(Default)]
pub struct Opening {
    pub name: Vec<u8>,
    pub disposition: u32,
    pub options: u32,
    pub opened: Option<Opened>,
}

#[derive(Clone, Copy)]
pub struct Opened {
    pub handle: Handle,
    /// When it was created, accessed, written and changed, in Windows's units.
    pub times: [u64; 4],
    pub size: u64,
}

impl Opened {
    /// From the part of a response that begins with the times.
    pub fn read(handle: Handle, fields: Fields<'_>, size_at: usize) -> Option<Self> {
        let times = [fields.u64(0)?, fields.u64(8)?, fields.u64(16)?, fields.u64(24)?];
        Some(Self { handle, times, size: fields.u64(size_at)? })
    }
}

/// What is read from a handle, or what is written to it.
pub struct OpenFile {
    pub direction: Direction,
    pub handle: Handle,
    pub share: Vec<u8>,
    pub content: Content,
    /// It has given up a start that was to get longer, and no byte of that has come since.
    pub is_cut_short: bool,
}

impl Exchange {
    pub fn flag(&mut self, direction: Direction, odd: Odd) {
        let side = &mut self.sides[direction.index()];
        if !side.is_complete {
            side.anomalies.add(odd);
            side.revision += 1;
        }
    }

    pub fn complete(&mut self, direction: Direction) {
        let side = &mut self.sides[direction.index()];
        side.revision += u32::from(!side.is_complete);
        side.is_complete = true;
    }

    pub fn open_file(&self, direction: Direction) -> Option<&OpenFile> {
        match &self.detail {
            Detail::File(file) if file.direction == direction => Some(file),
            _ => None,
        }
    }

    pub fn call(&self) -> Option<&Call> {
        if let Detail::Call(_, call) = &self.detail { Some(call) } else { None }
    }

    /// The one that it goes on using.
    pub fn handle_mut(&mut self) -> Option<&mut Handle> {
        match &mut self.detail {
            Detail::File(file) => Some(&mut file.handle),
            Detail::Closing(handle) | Detail::Call(handle, _) => Some(handle),
            _ => None,
        }
    }

    /// Whether this is the header of its response. Files and calls span several commands.
    pub fn is_answered_by(&self, response: &Header) -> bool {
        !matches!(self.detail, Detail::File(_) | Detail::Call(..))
            && self.header.is_some_and(|request| {
                (request.command, request.message) == (response.command, response.message)
            })
    }
}

impl Entry for Exchange {
    const BYTE_LIMIT: usize = 64 << 20;

    fn memory(&self) -> usize {
        match &self.detail {
            Detail::Plain | Detail::Closing(_) | Detail::Control(_) => 0,
            Detail::Negotiation(it) => {
                size_of::<Negotiation>()
                    + it.offered.iter().map(|it| size_of_val(it) + it.capacity()).sum::<usize>()
            }
            Detail::Login(login) => login.memory(),
            Detail::Tree(tree) => {
                tree.services.iter().flatten().chain([&tree.path]).map(Vec::capacity).sum()
            }
            Detail::Opening(it) => size_of::<Opening>() + it.name.capacity(),
            Detail::OldOpening(name) | Detail::Deletion { name, .. } => name.capacity(),
            Detail::Renaming { from, to, .. } => from.capacity() + to.capacity(),
            Detail::File(it) => size_of::<OpenFile>() + it.share.capacity() + it.content.memory(),
            Detail::Call(_, call) => size_of::<Call>() + call.memory(),
        }
    }

    fn abandon(&mut self) {
        match &mut self.detail {
            Detail::File(file) => file.content.end(false),
            Detail::Call(_, call) => call.abandon(),
            _ => {}
        }
        Direction::BOTH.into_iter().for_each(|direction| self.complete(direction));
    }
}

impl Transaction for Exchange {
    fn id(&self) -> u64 {
        self.id
    }

    fn recorded_id(&self) -> u64 {
        self.recorded_id
    }

    fn revision(&self, direction: Direction) -> u32 {
        self.sides[direction.index()].revision
            + self.open_file(direction).map_or(0, |it| it.content.file.revision())
            + self.call().map_or(0, |call| call.side(direction).revision)
    }

    fn is_complete(&self, direction: Direction) -> bool {
        self.sides[direction.index()].is_complete
            || self.call().is_some_and(|call| call.side(direction).is_complete)
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness {
        let content = self.open_file(direction).map(|file| &file.content);
        match (buffer, content, self.call()) {
            _ if self.header.is_none() => Readiness::Pending,
            _ if self.is_complete(direction) => Readiness::Final,
            (_, _, Some(call)) => call.readiness(direction),
            (Buffer::FILE_DATA, Some(content), _) if content.file.is_growing() => {
                Readiness::Growing
            }
            (_, Some(_), _) if Buffer::FILE_HASHES.contains(&buffer) => Readiness::Pending,
            _ => Readiness::Final,
        }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        match (&self.detail, buffer, direction) {
            _ if position > 0 => None,
            (Detail::Tree(tree), SHARE | NAMED_PIPE, ToServer) => {
                (tree.asks_for_pipes() == (buffer == NAMED_PIPE)).then_some(&tree.path)
            }
            (Detail::Login(login), NTLM_USER, ToServer) => Some(&login.ntlm.as_ref()?.user),
            (Detail::Login(login), NTLM_DOMAIN, ToServer) => Some(&login.ntlm.as_ref()?.domain),
            (Detail::Call(_, call), ..) => call.buffer(buffer, direction),
            _ => {
                let value = self.open_file(direction)?.content.file.buffer(buffer, 0);
                value.filter(|it| buffer == Buffer::FILE_NAME || !it.is_empty())
            }
        }
    }

    fn number(&self, field: Field, _: Direction, position: usize) -> Option<u64> {
        match field {
            VERSION if position == 0 => {
                let command = self.header.filter(|_| self.has_record())?.command;
                Some(if let Command::V1(_) = command { 1 } else { 2 })
            }
            _ => self.call()?.number(field, position),
        }
    }

    fn is_little_endian(&self, direction: Direction) -> bool {
        self.call().is_some_and(|call| call.side(direction).is_little_endian)
    }

    fn progress(&self, direction: Direction) -> Option<usize> {
        self.header.map(|_| self.is_complete(direction).into())
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        &self.sides[direction.index()].anomalies
    }

    /// As in Suricata, each holds for both directions.
    fn has_anomaly(&self, anomaly: Anomaly, _: Direction) -> bool {
        self.sides.iter().any(|side| side.anomalies.contains(&anomaly))
    }

    fn file(&self, direction: Direction, position: usize) -> Option<Transfer<'_>> {
        Some(self.open_file(direction).filter(|_| position == 0)?.content.file.transfer())
    }

    fn has_record(&self) -> bool {
        self.number.is_some()
    }

    fn describe(&self, add: Describe<'_>) {
        if self.header.is_some() {
            add("smb", self);
        }
    }
}
