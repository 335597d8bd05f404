//! Takes the data of reads and writes to its file, or to the DCE/RPC in its pipe.

use hashlink::LruCache;

use super::Odd;
use super::content::Content;
use super::exchange::{Detail, OpenFile};
use super::header::{Command, Handle, Header, Outcome};
use super::session::{Session, table_memory};
use crate::Direction::{self, ToClient, ToServer};
use crate::dcerpc::starts_pdu;
use crate::support::named_file::NamedFile;
use crate::support::outstanding::Entry;

/// How much of its data belongs to the head of a message. That tells DCE/RPC from a file.
pub const TELLING_BYTES: usize = 16;
const READ_LIMIT: usize = 1024;
/// Once the starts of the open files hold more, those of the oldest are given up.
const SEARCHED_BYTES: usize = 16 << 20;

pub struct Transfers {
    /// The requests for data, by their message's id.
    reads: LruCache<u64, Place>,
    /// By direction.
    chunks: [Option<Chunk>; 2],
    /// How many bytes files have got since their starts were last added up.
    growth: usize,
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
        Self { reads: LruCache::new(READ_LIMIT), growth: 0, chunks: [None; 2] }
    }

    pub fn memory(&self) -> usize {
        table_memory(&self.reads)
    }

    pub fn rename_handle(&mut self, old: Handle, new: Handle) {
        let of_chunks =
            self.chunks.iter_mut().flatten().filter_map(|chunk| match &mut chunk.target {
                Target::Pipe(handle, _) => Some(handle),
                Target::File { .. } => None,
            });
        let all = self.reads.iter_mut().map(|(_, place)| &mut place.handle).chain(of_chunks);
        all.filter(|handle| **handle == old).for_each(|handle| *handle = new);
    }

    fn is_reading(&self, handle: Handle) -> bool {
        self.reads.iter().any(|(_, place)| place.handle == handle)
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
            self.pipes.has(handle) || (file.is_none() && starts_pdu(data.start))
        });
        if is_pipe {
            self.open_pipe(
                &header,
                handle,
                data.start,
                has_pipes.is_none() || matches!(handle, Handle::V1(_)),
            );
            return self.begin_chunk(header.direction, Target::Pipe(handle, header), data);
        }
        let position = file.unwrap_or_else(|| self.begin_file(header, handle));
        let target = self.exchanges.edit(position, |exchange| {
            let size = exchange.open_file(header.direction).map_or(0, |it| it.content.file.size());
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
        let has_records = self.open_pipe(&header, handle, data.start, false);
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
            is_cut_short: false,
            share: self.tree(&header).map(|(path, _)| path.clone()).unwrap_or_default(),
            content: Content::new(NamedFile::new(vec![self.name_of(handle)], self.handling)),
        };
        self.begin(Some(header), Detail::File(file.into()), true)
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
                    .is_some_and(|it| it.content.file.wants_from(offset))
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
                self.exchanges.edit(position, |exchange| {
                    let Detail::File(file) = &mut exchange.detail else { return };
                    let kept = file.content.file.kept_bytes();
                    file.content.put(at, length as u64, bytes, &mut self.counters);
                    self.transfers.growth += file.content.file.kept_bytes() - kept;
                    self.counters.app_limit_hits +=
                        u64::from(std::mem::take(&mut file.is_cut_short));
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
            let Detail::File(file) = &mut exchange.detail else { return };
            let kept = file.content.file.kept_bytes();
            let is_crowded = file.content.settle(&mut self.counters);
            self.transfers.growth += file.content.file.kept_bytes() - kept;
            if is_crowded {
                let odds = [Odd::WriteQueueCntExceeded, Odd::ReadQueueCntExceeded];
                exchange.flag(direction, odds[direction.index()]);
            }
        });
    }

    /// For when signatures have seen all that has come. A client may keep hundreds of files open.
    pub fn make_room(&mut self) {
        if self.transfers.growth < SEARCHED_BYTES / 16 {
            return;
        }
        let (mut kept, positions) = (0, self.exchanges.open_positions());
        for &position in positions.iter().rev() {
            self.exchanges.edit(position, |exchange| {
                let Detail::File(file) = &mut exchange.detail else { return };
                kept += file.content.file.kept_bytes();
                if kept > SEARCHED_BYTES && file.content.file.kept_bytes() > 0 {
                    file.is_cut_short = file.content.file.is_growing();
                    file.content.file.shorten(0);
                }
            });
        }
        self.transfers.growth = 0;
    }

    /// A read has found the end of a file. Responses to earlier ones may still come.
    pub fn reach_end(&mut self, handle: Handle) {
        if !self.transfers.is_reading(handle) {
            self.close_file(handle, ToClient);
        }
    }

    /// Takes a request to close a handle, and says what is left to its response.
    pub fn ask_to_close(&mut self, handle: Handle) -> Detail {
        self.end_chunk(ToServer);
        let is_arriving = self.transfers.chunks[ToClient.index()].is_some();
        if is_arriving || self.transfers.is_reading(handle) {
            self.close_file(handle, ToServer);
            return Detail::Closing(handle);
        }
        self.close(handle);
        Detail::Plain
    }

    pub fn close(&mut self, handle: Handle) {
        self.forget_name(handle);
        Direction::BOTH.into_iter().for_each(|direction| self.close_file(handle, direction));
        if self.pipes.remove(handle) {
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
