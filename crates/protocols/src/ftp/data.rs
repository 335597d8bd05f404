//! FTP's data connections. Each is one transaction, with the file or the listing that it carries.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::probe::Probe;
use crate::support::named_file::{Handling, NamedFile};
use crate::ticket::{Errand, Ticket};
use crate::{
    AppProtocol, Buffer, Counters, Describe, Descriptor, Direction, Endpoints, Field, File,
    Keyword, Needs, Parser, Readiness, Status, Text, Transaction, Transfer, object,
};

const COMMAND: Field = Field("ftpdata_command");

/// Those that use a data connection.
pub(super) const COMMANDS: &[(&str, u16)] =
    &[("RETR", 0), ("STOR", 1), ("STOU", 2), ("APPE", 3), ("LIST", 4), ("NLST", 5), ("MLSD", 6)];

/// The most errands that a connection takes before one is confirmed.
const ERRAND_LIMIT: u32 = 4;

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    event_type: "ftp_data",
    parser: Some(parser),
    resumes: true,
    buffers: &File::BUFFERS,
    keywords: &[("ftpdata_command", Keyword::Word(COMMAND, COMMANDS))],
    is_two_way: true,
    ..Descriptor::new("ftp-data", |_, _, _| Probe::No)
};

fn parser(_: &Endpoints, is_inline: bool) -> Box<dyn Parser> {
    Box::new(Data { handling: Handling::of_unframed(is_inline), ..Data::default() })
}

#[derive(Default)]
struct Data {
    handling: Handling,
    /// It is kept until the server has confirmed the errand.
    ticket: Option<Arc<Ticket>>,
    errand: Option<Errand>,
    /// How many it has been told.
    errands: u32,
    parent: Option<u64>,
    is_open: bool,
    /// By direction. Bytes that go the wrong way must not hide those that go the right way.
    sides: [Side; 2],
}

#[derive(Default)]
struct Side {
    file: Option<NamedFile>,
    /// How many bytes were lost before the file's first that was seen.
    lost: u64,
    is_closed: bool,
}

impl Data {
    fn learn_errand(&mut self) {
        let Some(ticket) = &self.ticket else { return };
        let (is_confirmed, errand) = (ticket.is_confirmed(), ticket.errand());
        if errand != self.errand && (is_confirmed || self.errands < ERRAND_LIMIT) {
            for file in self.sides.iter_mut().filter_map(|side| side.file.as_mut()) {
                file.names.extend(errand.iter().filter_map(|errand| errand.name.clone()));
            }
            (self.errand, self.errands) = (errand, self.errands + 1);
        }
        self.ticket.take_if(|_| is_confirmed);
    }

    fn name(&self) -> Option<&[u8]> {
        self.errand.as_ref()?.name.as_deref()
    }

    fn is_listing(&self, direction: Direction) -> bool {
        let is_of_listener = direction == Direction::ToClient;
        self.errand
            .as_ref()
            .is_some_and(|it| it.name.is_none() && it.listener_sends == is_of_listener)
    }
}

impl Parser for Data {
    fn feed(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) -> usize {
        counters.app_transactions += u64::from(!std::mem::replace(&mut self.is_open, true));
        self.learn_errand();
        let side = direction.index();
        if self.sides[side].file.is_none() && !self.is_listing(direction) {
            let mut file =
                NamedFile::new(Vec::from_iter(self.name().map(Vec::from)), self.handling);
            if self.sides[side].lost > 0 {
                file.skip(self.sides[side].lost);
            }
            self.sides[side].file = Some(file);
        }
        self.sides[side].file.iter_mut().for_each(|file| file.add(data, counters));
        0
    }

    fn provide(&mut self, needs: Needs) {
        self.handling.provide(needs, const { AppProtocol::named("ftp-data") });
    }

    fn attend(&mut self, ticket: Arc<Ticket>, parent: u64) {
        (self.ticket, self.parent) = (Some(ticket), Some(parent));
    }

    fn gap(&mut self, direction: Direction, length: u64, _: &mut Counters) {
        match &mut self.sides[direction.index()] {
            Side { file: Some(file), .. } => file.skip(length),
            Side { lost, .. } => *lost = lost.saturating_add(length),
        }
    }

    fn close(&mut self, direction: Direction, _: &mut Counters) {
        self.learn_errand();
        let side = &mut self.sides[direction.index()];
        side.file.iter_mut().for_each(|file| file.end(true));
        side.is_closed = true;
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        (self.is_open && position == 0).then_some(self)
    }

    fn release(&mut self, _: u64) {
        self.is_open = false;
        self.sides.iter_mut().for_each(|side| side.file = None);
    }

    fn skippable(&self, direction: Direction) -> u64 {
        let is_spent = match &self.sides[direction.index()].file {
            Some(file) => !file.wants_bytes(),
            None => self.is_listing(direction),
        };
        if is_spent { u64::MAX } else { 0 }
    }

    fn status(&self) -> Status {
        Status::Parsing
    }

    fn memory(&self) -> usize {
        let files = self.sides.iter().filter_map(|side| side.file.as_ref());
        size_of::<Self>()
            + self.name().map_or(0, <[u8]>::len)
            + files.map(NamedFile::memory).sum::<usize>()
    }
}

impl Transaction for Data {
    fn id(&self) -> u64 {
        0
    }

    fn revision(&self, direction: Direction) -> u32 {
        let file = self.sides[direction.index()].file.as_ref();
        self.errands + file.map_or(0, NamedFile::revision)
    }

    fn is_complete(&self, direction: Direction) -> bool {
        self.sides[direction.index()].is_closed
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness {
        if self.is_complete(direction) {
            Readiness::Final
        } else if buffer == Buffer::FILE_NAME && self.errand.is_none() {
            Readiness::Pending
        } else {
            Readiness::Growing
        }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        self.sides[direction.index()].file.as_ref()?.buffer(buffer, position)
    }

    fn number(&self, field: Field, _: Direction, position: usize) -> Option<u64> {
        let errand = self.errand.as_ref().filter(|_| (field, position) == (COMMAND, 0))?;
        COMMANDS.iter().find(|(name, _)| *name == errand.command).map(|&(_, it)| it.into())
    }

    fn file(&self, direction: Direction, position: usize) -> Option<Transfer<'_>> {
        Some(self.sides[direction.index()].file.as_ref().filter(|_| position == 0)?.transfer())
    }

    fn describe(&self, add: Describe<'_>) {
        self.parent.inspect(|parent| add("parent_id", parent));
        add("ftp_data", self);
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "filename"?: self.name().map(Text),
            "command"?: self.errand.as_ref().map(|errand| errand.command),
        )
    }
}
