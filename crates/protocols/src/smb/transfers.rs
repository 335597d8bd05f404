//! Takes the data of reads and writes to its file, or to the DCE/RPC in its pipe.

use hashlink::LruCache;

use super::Odd;
use super::content::Content;
use super::exchange::{Detail, Exchange, OpenFile};
use super::header::{Command, Handle, Header, Outcome};
use super::session::{Session, table_memory};
use crate::Direction::{self, ToClient, ToServer};
use crate::dcerpc::{Call, Channel, Pdu, starts_pdu};
use crate::support::outstanding::Entry;

/// How much of its data belongs to the head of a message. That tells DCE/RPC from a file.
pub const TELLING_BYTES: usize = 16;
const READ_LIMIT: usize = 1024;
const PIPE_LIMIT: usize = 64;
/// The pipes whose calls have records, as in Suricata. Signatures see those in every pipe.
const RECORDED_PIPES: [&[u8]; 7] =
    [b"atsvc", b"lsarpc", b"samr", b"spoolss", b"srvsvc", b"svcctl", b"winreg"];

pub struct Transfers {
    /// The requests for data, by their message's id.
    reads: LruCache<u64, Place>,
    pipes: LruCache<Handle, Pipe>,
    /// By direction.
    chunks: [Option<Chunk>; 2],
}

/// Where data is read or written.
#[derive(Clone, Copy)]
pub struct Place {
    pub handle: Handle,
    pub offset: u64,
    /// The request's. A response that was pending names no tree.
    pub tree: u32,
}

/// The data of a message.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub length: usize,
    /// The part that is in the message's head.
    start: &'a [u8],
}

impl<'a> Data<'a> {
    /// `None` unless the message, which has `total` bytes, holds all of it.
    pub fn at(head: &'a [u8], total: usize, (offset, length): (usize, usize)) -> Option<Self> {
        let start = if length == 0 { &[] } else { head.get(offset..)? };
        (length <= total.saturating_sub(offset))
            .then(|| Self { length, start: &start[..start.len().min(length)] })
    }
}

struct Pipe {
    channel: Channel,
    has_records: bool,
}

/// What is still to come of a message's data.
#[derive(Clone, Copy)]
struct Chunk {
    left: usize,
    target: Target,
}

#[derive(Clone, Copy)]
enum Target {
    File { exchange: u64, offset: u64 },
    Pipe(Handle, Header),
}

impl Transfers {
    pub fn new() -> Self {
        Self {
            reads: LruCache::new(READ_LIMIT),
            pipes: LruCache::new(PIPE_LIMIT),
            chunks: [None; 2],
        }
    }

    pub fn memory(&self) -> usize {
        table_memory(&self.reads)
            + table_memory(&self.pipes)
            + self.pipes.iter().map(|(_, pipe)| pipe.channel.memory()).sum::<usize>()
    }
}

impl Session {
    pub fn await_data(&mut self, request: &Header, handle: Handle, offset: u64) {
        let reads = &mut self.transfers.reads;
        self.counters.app_limit_hits += u64::from(reads.len() == READ_LIMIT);
        reads.insert(request.message, Place { handle, offset, tree: request.tree });
    }

    /// What a message's request has asked for. It is forgotten with `is_last`.
    pub fn awaited(&mut self, header: &Header, is_last: bool) -> Option<Place> {
        let reads = &mut self.transfers.reads;
        if is_last { reads.remove(&header.message) } else { reads.peek(&header.message).copied() }
    }

    /// Begins the data of a read or a write.
    pub fn transfer(&mut self, header: Header, place: Place, data: Data<'_>) {
        let (header, Place { handle, offset, .. }) = (Header { tree: place.tree, ..header }, place);
        let file = self.file_of(handle, header.direction);
        let has_pipes = self.tree(&header).map(|&(_, has_pipes)| has_pipes);
        let is_pipe = has_pipes.unwrap_or_else(|| {
            self.transfers.pipes.contains_key(&handle) || (file.is_none() && starts_pdu(data.start))
        });
        if is_pipe {
            self.open_pipe(&header, handle, has_pipes.is_none() || matches!(handle, Handle::V1(_)));
            return self.begin_chunk(header.direction, Target::Pipe(handle, header), data);
        }
        let position = file.unwrap_or_else(|| self.begin_file(header, handle));
        let target = self.exchanges.edit(position, |exchange| {
            let size = exchange.open_file(header.direction).map_or(0, |it| it.content.file.size);
            // An offset that is negative as a signed number appends.
            let offset = if offset.cast_signed() < 0 { size } else { offset };
            if offset < size && data.length > 0 {
                exchange.flag(header.direction, Odd::FileOverlap);
            }
            Target::File { exchange: exchange.id, offset }
        });
        self.begin_chunk(header.direction, target, data);
    }

    /// Begins the data of a command that writes to a pipe and reads its answer. Returns whether the
    /// pipe's calls have records.
    pub fn transact(&mut self, header: Header, handle: Handle, data: Data<'_>) -> bool {
        let has_records = self.open_pipe(&header, handle, false);
        self.begin_chunk(header.direction, Target::Pipe(handle, header), data);
        has_records
    }

    fn file_of(&self, handle: Handle, direction: Direction) -> Option<usize> {
        self.exchanges
            .newest_open(|it| it.open_file(direction).is_some_and(|it| it.handle == handle))
    }

    fn begin_file(&mut self, header: Header, handle: Handle) -> usize {
        let file = OpenFile {
            direction: header.direction,
            handle,
            name: self.name_of(handle, header.direction),
            share: self.tree(&header).map(|(path, _)| path.clone()).unwrap_or_default(),
            content: Content::new(self.hashes_files),
        };
        let position = self.begin(Some(header), Detail::File(file.into()), true);
        self.exchanges.edit(position, |it| it.sides[header.direction.index()].revision += 1);
        position
    }

    /// Returns whether its calls have records.
    fn open_pipe(&mut self, header: &Header, handle: Handle, is_recorded_anyway: bool) -> bool {
        if let Some(pipe) = self.transfers.pipes.get_mut(&handle) {
            pipe.has_records |= is_recorded_anyway;
            return pipe.has_records;
        }
        let name = self.name_of(handle, header.direction);
        let has_records = is_recorded_anyway
            || RECORDED_PIPES.contains(&name.strip_prefix(b"\\").unwrap_or(&name));
        self.counters.app_limit_hits += u64::from(self.transfers.pipes.len() == PIPE_LIMIT);
        self.transfers.pipes.insert(handle, Pipe { channel: Channel::default(), has_records });
        has_records
    }

    fn begin_chunk(&mut self, direction: Direction, target: Target, data: Data<'_>) {
        self.end_chunk(direction);
        self.transfers.chunks[direction.index()] = Some(Chunk { left: data.length, target });
        self.take_data(direction, data.start);
    }

    pub fn wants_data(&self, direction: Direction) -> bool {
        self.transfers.chunks[direction.index()].is_some_and(|chunk| match chunk.target {
            Target::Pipe(..) => true,
            Target::File { exchange, offset } => {
                let open =
                    self.exchanges.open_by_id(exchange).and_then(|it| self.exchanges.get(it));
                open.and_then(|it| it.open_file(direction))
                    .is_some_and(|it| it.content.wants(offset))
            }
        })
    }

    /// Takes bytes behind the head of a message.
    pub fn take_data(&mut self, direction: Direction, bytes: &[u8]) {
        self.advance_chunk(direction, bytes.len(), bytes);
    }

    pub fn miss_data(&mut self, direction: Direction, length: usize) {
        self.advance_chunk(direction, length, &[]);
    }

    fn advance_chunk(&mut self, direction: Direction, length: usize, bytes: &[u8]) {
        let Some(chunk) = &mut self.transfers.chunks[direction.index()] else { return };
        let length = length.min(chunk.left);
        let bytes = &bytes[..bytes.len().min(length)];
        chunk.left -= length;
        match &mut chunk.target {
            _ if length == 0 => {}
            Target::File { exchange, offset } => {
                let at = std::mem::replace(offset, *offset + length as u64);
                let Some(position) = self.exchanges.open_by_id(*exchange) else { return };
                self.exchanges.edit(position, |Exchange { detail, sides, .. }| {
                    let Detail::File(file) = detail else { return };
                    let known = file.content.bytes.len();
                    file.content.put(at, length as u64, bytes, &mut self.counters);
                    // Inline, each piece is inspected, so that it can be dropped.
                    let is_due = self.is_inline || !file.content.wants(at + length as u64);
                    let has_grown = file.content.bytes.len() > known;
                    sides[direction.index()].revision += u32::from(is_due && has_grown);
                });
            }
            &mut Target::Pipe(handle, header) => self.feed_pipe(handle, header, bytes),
        }
    }

    pub fn end_chunk(&mut self, direction: Direction) {
        let chunk = self.transfers.chunks[direction.index()].take();
        let Some(Chunk { target: Target::File { exchange, .. }, .. }) = chunk else { return };
        let Some(position) = self.exchanges.open_by_id(exchange) else { return };
        self.exchanges.edit(position, |exchange| {
            exchange.sides[direction.index()].revision += 1;
            if let Detail::File(file) = &mut exchange.detail
                && file.content.settle(&mut self.counters)
            {
                let odds = [Odd::WriteQueueCntExceeded, Odd::ReadQueueCntExceeded];
                exchange.flag(direction, odds[direction.index()]);
            }
        });
    }

    /// No bytes stand for some that were lost.
    fn feed_pipe(&mut self, handle: Handle, header: Header, mut bytes: &[u8]) {
        let Some(mut pipe) = self.transfers.pipes.remove(&handle) else { return };
        if bytes.is_empty() {
            pipe.channel.lose(header.direction);
        }
        while let Some(pdu) = pipe.channel.next_pdu(header.direction, &mut bytes) {
            match Pdu::of_pipe(&pdu) {
                Some(pdu) => self.take_pdu(handle, header, pdu, &mut pipe),
                // Not every pipe is meant for DCE/RPC.
                None if pdu.len() < TELLING_BYTES => {}
                None => self.report(header.direction, Odd::MalformedData),
            }
        }
        self.transfers.pipes.insert(handle, pipe);
    }

    fn take_pdu(&mut self, handle: Handle, header: Header, pdu: Pdu<'_>, pipe: &mut Pipe) {
        let awaits = |it: &Exchange| matches!(&it.detail, Detail::Call(own, call) if *own == handle && call.awaits(&pdu));
        let position = match self.exchanges.oldest_open(awaits) {
            Some(position) => position,
            None if pdu.is_part_of_call() || pdu.ends_authentication() => {
                let detail = Detail::Call(handle, Call::new(&pdu).into());
                self.begin(Some(header), detail, pipe.has_records)
            }
            None => return,
        };
        self.exchanges.edit(position, |exchange| {
            if header.direction == ToClient {
                let is_success = header.outcome.is_success();
                exchange.outcome = Some(if is_success { Outcome::SUCCESS } else { header.outcome });
            }
            if let Detail::Call(_, call) = &mut exchange.detail {
                call.add(pdu, &mut pipe.channel, &mut self.counters);
            }
        });
        self.trim(header.direction);
    }

    /// Ends the call whose command has failed.
    pub fn fail_call(&mut self, response: &Header) {
        let is_its = |it: &Exchange| {
            it.call().is_some() && it.header.is_some_and(|it| it.message == response.message)
        };
        if let Some(position) = self.exchanges.newest_open(is_its) {
            self.conclude(position, *response, |_| Some(()));
        }
    }

    /// Learns that whole messages may have been lost.
    pub fn lose(&mut self, direction: Direction) {
        self.transfers.pipes.iter_mut().for_each(|(_, pipe)| pipe.channel.lose(direction));
    }

    /// Takes a request to close a handle, and says what is left to its response.
    pub fn ask_to_close(&mut self, handle: Handle) -> Detail {
        self.end_chunk(ToServer);
        let is_arriving = self.transfers.chunks[ToClient.index()].is_some();
        if is_arriving || self.transfers.reads.iter().any(|(_, place)| place.handle == handle) {
            self.close_file(handle, ToServer);
            return Detail::Closing(handle);
        }
        self.close(handle);
        Detail::Plain
    }

    pub fn close(&mut self, handle: Handle) {
        self.forget_name(handle);
        Direction::BOTH.into_iter().for_each(|direction| self.close_file(handle, direction));
        if self.transfers.pipes.remove(&handle).is_some() {
            self.exchanges.abandon(|it| matches!(it.detail, Detail::Call(own, _) if own == handle));
        }
    }

    pub fn close_file(&mut self, handle: Handle, direction: Direction) {
        let Some(position) = self.file_of(handle, direction) else { return };
        self.exchanges.edit(position, |exchange| {
            if let Detail::File(file) = &mut exchange.detail {
                file.content.end(true);
            }
            if let Some(Header { command: Command::V2(_), .. }) = exchange.header {
                exchange.outcome = Some(Outcome::SUCCESS);
            }
            exchange.abandon();
        });
    }
}
