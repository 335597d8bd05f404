//! The blocks of one file. They are taken in order, unless both ends have got past one that was not seen.

use std::collections::BTreeMap;

use crate::Direction::{self, ToClient, ToServer};
use crate::support::named_file::{Handling, NamedFile};
use crate::support::reader::Reader;
use crate::ticket::Errand;
use crate::{Buffer, Counters, Describe, Readiness, Transaction, Transfer};

const DATA: u16 = 3;
const ACKNOWLEDGEMENT: u16 = 4;
const ERROR: u16 = 5;
const OPTIONS: u16 = 6;

const USUAL_BLOCK_SIZE: usize = 512;

/// The most blocks that wait for an earlier one.
const EARLY_LIMIT: usize = 64;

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
    /// The number of the latest block, and of the latest that is acknowledged, without wrapping.
    latest: u64,
    acknowledged: u64,
    early: BTreeMap<u64, Vec<u8>>,
}

impl Blocks {
    pub fn new(id: u64, errand: Errand, parent: Option<u64>, handling: Handling) -> Self {
        Self {
            id,
            parent,
            direction: if errand.listener_sends { ToServer } else { ToClient },
            file: NamedFile::new(Vec::from_iter(errand.name), handling),
            handling,
            has_blocks: false,
            block_size: USUAL_BLOCK_SIZE,
            latest: 0,
            acknowledged: 0,
            early: BTreeMap::new(),
        }
    }

    pub fn take(&mut self, direction: Direction, datagram: &[u8], counters: &mut Counters) {
        let mut reader = Reader(datagram);
        match (reader.u16(), direction == self.direction) {
            _ if self.has_ended() => {}
            (Some(DATA), true) => {
                reader.u16().inspect(|&number| self.take_block(number, reader.0, counters));
            }
            (Some(ACKNOWLEDGEMENT), false) => {
                self.acknowledged = reader.u16().and_then(|it| self.ahead(it)).unwrap_or(0);
                self.take_early(counters);
            }
            (Some(OPTIONS), _) if direction == ToClient && !self.has_blocks => {
                self.block_size = block_size(reader.0).unwrap_or(USUAL_BLOCK_SIZE);
            }
            (Some(ERROR), _) => self.break_off(),
            _ => {}
        }
        if self.is_unwanted() {
            self.break_off();
        }
    }

    pub fn is_unwanted(&self) -> bool {
        !self.file.wants_bytes() && !self.handling.is_measured
    }

    /// The full number of a block, if it is later than the latest.
    fn ahead(&self, number: u16) -> Option<u64> {
        let distance = number.wrapping_sub(self.latest as u16);
        (1..0x8000).contains(&distance).then(|| self.latest + u64::from(distance))
    }

    fn take_block(&mut self, number: u16, data: &[u8], counters: &mut Counters) {
        // After the highest number, some senders go on with 0 and some with 1.
        self.latest += u64::from((self.latest as u16, number) == (u16::MAX, 1));
        let Some(number) = self.ahead(number) else { return };
        if number == self.latest + 1 {
            self.add(data, counters);
        } else {
            self.early.entry(number).or_insert_with(|| data.into());
        }
        self.take_early(counters);
        if self.early.len() > EARLY_LIMIT {
            self.early.pop_last();
            counters.app_limit_hits += 1;
        }
    }

    fn take_early(&mut self, counters: &mut Counters) {
        while let Some(first) = self
            .early
            .first_entry()
            .filter(|it| *it.key() <= self.latest.max(self.acknowledged) + 1)
        {
            let (number, data) = first.remove_entry();
            if let Some(missed) = number.checked_sub(self.latest + 1).filter(|_| !self.has_ended())
            {
                if missed > 0 {
                    self.file.skip(missed * self.block_size as u64);
                }
                self.latest += missed;
                self.add(&data, counters);
            }
        }
    }

    fn add(&mut self, block: &[u8], counters: &mut Counters) {
        (self.latest, self.has_blocks) = (self.latest + 1, true);
        self.file.add(block, counters);
        if block.len() < self.block_size {
            self.file.end(true);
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
        self.file.memory() + self.early.values().map(Vec::len).sum::<usize>()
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
        self.file_of(direction, position)?.buffer(buffer, 0)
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
