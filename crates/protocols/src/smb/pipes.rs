//! The DCE/RPC in a connection's pipes.

use hashlink::LruCache;

use super::Odd;
use super::exchange::{Detail, Exchange};
use super::header::{Handle, Header, Outcome};
use super::session::{Session, table_memory};
use super::transfers::TELLING_BYTES;
use crate::Direction::{self, ToClient, ToServer};
use crate::dcerpc::{Call, Channel, Cutter, Pdu, starts_pdu};

const PIPE_LIMIT: usize = 64;

/// The pipes whose calls have records, as in Suricata. Signatures see those in every pipe.
const RECORDED_PIPES: [&[u8]; 7] =
    [b"atsvc", b"lsarpc", b"samr", b"spoolss", b"srvsvc", b"svcctl", b"winreg"];

pub struct Pipes(LruCache<Handle, Pipe>);

#[derive(Default)]
struct Pipe {
    channel: Channel,
    /// It begins with a write that starts a PDU in the middle of another. The server may have refused
    /// the write with that other one, so the bytes are read both ways.
    afresh: Option<Cutter>,
    has_records: bool,
    /// Not every pipe is meant for DCE/RPC.
    has_calls: bool,
}

impl Pipes {
    pub fn new() -> Self {
        Self(LruCache::new(PIPE_LIMIT))
    }

    pub fn has(&self, handle: Handle) -> bool {
        self.0.contains_key(&handle)
    }

    /// Returns whether there was one.
    pub fn remove(&mut self, handle: Handle) -> bool {
        self.0.remove(&handle).is_some()
    }

    pub fn rename_handle(&mut self, old: Handle, new: Handle) {
        self.0.remove(&old).and_then(|pipe| self.0.insert(new, pipe));
    }

    /// Learns that whole messages may have been lost.
    pub fn lose(&mut self, direction: Direction) {
        self.0.iter_mut().for_each(|(_, pipe)| pipe.lose(direction));
    }

    /// One that is not bound goes first, since a write to any handle makes one.
    fn evict(&mut self) {
        let unbound = self.0.iter().find(|(_, pipe)| !pipe.channel.is_bound());
        unbound.map(|(handle, _)| *handle).and_then(|handle| self.0.remove(&handle));
    }

    pub fn memory(&self) -> usize {
        let of_pipe =
            |it: &Pipe| it.channel.memory() + it.afresh.as_ref().map_or(0, Cutter::memory);
        table_memory(&self.0) + self.0.iter().map(|(_, pipe)| of_pipe(pipe)).sum::<usize>()
    }
}

impl Pipe {
    fn begin_write(&mut self, start: &[u8]) {
        let is_within_pdu = self.channel.cutter(ToServer).is_within_pdu();
        if starts_pdu(start) {
            self.afresh = is_within_pdu.then(Cutter::default);
        }
    }

    fn lose(&mut self, direction: Direction) {
        self.channel.cutter(direction).lose();
        self.afresh.take_if(|_| direction == ToServer);
    }
}

impl Session {
    /// Learns how the data of a message begins. Returns whether its pipe's calls have records.
    pub fn open_pipe(
        &mut self,
        header: &Header,
        handle: Handle,
        start: &[u8],
        is_recorded_anyway: bool,
    ) -> bool {
        let mut pipe = self.pipes.0.remove(&handle).unwrap_or_else(|| {
            if self.pipes.0.len() == PIPE_LIMIT {
                self.counters.app_limit_hits += 1;
                self.pipes.evict();
            }
            let name = self.name_of(handle);
            let is_known = RECORDED_PIPES.contains(&name.strip_prefix(b"\\").unwrap_or(&name));
            Pipe { has_records: is_known, has_calls: is_known, ..Pipe::default() }
        });
        if header.direction == ToServer {
            pipe.begin_write(start);
        }
        pipe.has_records |= is_recorded_anyway;
        let has_records = pipe.has_records;
        self.pipes.0.insert(handle, pipe);
        has_records
    }

    /// No bytes stand for some that were lost.
    pub fn feed_pipe(&mut self, handle: Handle, header: Header, bytes: &[u8]) {
        let Some(mut pipe) = self.pipes.0.remove(&handle) else { return };
        if bytes.is_empty() {
            pipe.lose(header.direction);
        }
        let mut pdus = Vec::new();
        let afresh = pipe.afresh.as_mut().filter(|_| header.direction == ToServer);
        for cutter in afresh.into_iter().chain([pipe.channel.cutter(header.direction)]) {
            let mut rest = bytes;
            pdus.extend(std::iter::from_fn(|| cutter.next_pdu(&mut rest)));
        }
        for pdu in pdus {
            match Pdu::of_pipe(&pdu) {
                Some(pdu) => self.take_pdu(handle, header, pdu, &mut pipe),
                None if pdu.len() < TELLING_BYTES || !pipe.has_calls => {}
                None => self.report(header.direction, Odd::MalformedData),
            }
        }
        self.pipes.0.insert(handle, pipe);
    }

    fn take_pdu(&mut self, handle: Handle, header: Header, pdu: Pdu<'_>, pipe: &mut Pipe) {
        pipe.has_calls = true;
        let in_this_pipe = |test: fn(&Call, &Pdu<'_>) -> bool| {
            let pdu = &pdu;
            move |it: &Exchange| matches!(&it.detail, Detail::Call(own, call) if *own == handle && test(call, pdu))
        };
        self.exchanges.abandon(in_this_pipe(Call::is_displaced_by));
        let position = match self.exchanges.oldest_open(in_this_pipe(Call::awaits)) {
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
}
