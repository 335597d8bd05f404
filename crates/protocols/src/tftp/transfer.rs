//! The blocks of one file. They are taken in order, since the sender repeats those that are lost.

use crate::Direction::{self, ToClient, ToServer};
use crate::announcement::Errand;
use crate::support::named_file::{Handling, NamedFile};
use crate::support::reader::Reader;
use crate::{Buffer, Counters, Describe, Readiness, Transaction, Transfer};

const DATA: u16 = 3;
const ACKNOWLEDGEMENT: u16 = 4;
const ERROR: u16 = 5;
const OPTIONS: u16 = 6;

const USUAL_BLOCK_SIZE: usize = 512;

pub struct Blocks {
    pub id: u64,
    /// The `flow_id` of the request, if that has a flow of its own.
    parent: Option<u64>,
    /// The way that the file goes.
    direction: Direction,
    file: NamedFile,
    handling: Handling,
    has_blocks: bool,
    block_size: usize,
    /// The number of the latest block.
    latest: u16,
}

impl Blocks {
    pub fn new(id: u64, errand: Errand, parent: Option<u64>, handling: Handling) -> Self {
        Self {
            id,
            parent,
            direction: if errand.listener_sends { ToServer } else { ToClient },
            file: NamedFile::new(errand.name.unwrap_or_default(), handling),
            handling,
            has_blocks: false,
            block_size: USUAL_BLOCK_SIZE,
            latest: 0,
        }
    }

    pub fn take(&mut self, direction: Direction, datagram: &[u8], counters: &mut Counters) {
        let mut reader = Reader(datagram);
        match (reader.u16(), direction == self.direction) {
            _ if self.has_ended() => {}
            (Some(DATA), true) => {
                reader.u16().inspect(|&number| self.take_block(number, reader.0, counters));
            }
            (Some(ACKNOWLEDGEMENT), false) => _ = reader.u16().inspect(|&it| self.pass_up_to(it)),
            (Some(OPTIONS), _) if direction == ToClient && !self.has_blocks => {
                self.block_size = block_size(reader.0).unwrap_or(USUAL_BLOCK_SIZE);
            }
            (Some(ERROR), _) => self.break_off(),
            _ => {}
        }
        if !self.file.wants_bytes() && !self.handling.needs.file_sizes {
            self.break_off();
        }
    }

    fn take_block(&mut self, number: u16, data: &[u8], counters: &mut Counters) {
        // After the highest number, some senders go on with 0 and some with 1.
        if number == self.latest.wrapping_add(1) || (self.latest, number) == (u16::MAX, 1) {
            (self.latest, self.has_blocks) = (number, true);
            self.file.add(data, counters);
            if data.len() < self.block_size {
                self.file.end(true);
            }
        }
    }

    /// The receiver has all blocks up to this one, whether or not they were seen.
    fn pass_up_to(&mut self, number: u16) {
        if let missed @ 1..0x8000 = number.wrapping_sub(self.latest) {
            self.file.skip(u64::from(missed) * self.block_size as u64);
            (self.latest, self.has_blocks) = (number, true);
        }
    }

    pub fn break_off(&mut self) {
        self.file.end(false);
    }

    pub fn has_ended(&self) -> bool {
        self.file.has_ended()
    }

    fn file_of(&self, direction: Direction, position: usize) -> Option<&NamedFile> {
        (self.has_blocks && (direction, position) == (self.direction, 0)).then_some(&self.file)
    }

    pub fn memory(&self) -> usize {
        self.file.memory()
    }
}

fn block_size(options: &[u8]) -> Option<usize> {
    let mut strings = options.split(|&byte| byte == 0);
    strings.find(|name| name.eq_ignore_ascii_case(b"blksize"))?;
    str::from_utf8(strings.next()?).ok()?.parse::<u16>().ok().map(usize::from)
}

impl Transaction for Blocks {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        self.file_of(direction, 0).map_or(0, NamedFile::revision)
    }

    fn is_complete(&self, _: Direction) -> bool {
        self.has_ended()
    }

    fn readiness(&self, _: Buffer, _: Direction) -> Readiness {
        if self.has_ended() { Readiness::Final } else { Readiness::Growing }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        self.file_of(direction, position)?.buffer(buffer)
    }

    fn file(&self, direction: Direction, position: usize) -> Option<Transfer<'_>> {
        self.file_of(direction, position).map(NamedFile::transfer)
    }

    fn has_record(&self) -> bool {
        false
    }

    fn describe(&self, add: Describe<'_>) {
        self.parent.inspect(|parent| add("parent_id", parent));
    }
}
