//! What is known of a connection in either version: its dialect, trees and handles, and the commands
//! that await a response.

use std::hash::Hash;
use std::sync::Arc;

use hashlink::LruCache;

use super::Odd;
use super::exchange::{Detail, Exchange};
use super::header::{Handle, Header, Outcome};
use super::pipes::Pipes;
use super::transfers::Transfers;
use crate::Counters;
use crate::Direction::{self, ToClient, ToServer};
use crate::support::named_file::Handling;
use crate::support::outstanding::{Entry, Outstanding};

const TREE_LIMIT: usize = 512;
const HANDLE_LIMIT: usize = 1024;

pub struct Session {
    pub exchanges: Outstanding<Exchange>,
    pub transfers: Transfers,
    /// The caller's, during [`Self::counting`].
    pub counters: Counters,
    pub dialect: Option<Arc<str>>,
    /// By the direction of the data: the most that a write and a read may carry, or 0.
    pub largest: [u32; 2],
    pub handling: Handling,
    pub pipes: Pipes,
    trees: Names<(u64, u32)>,
    handles: Names<Handle>,
    /// What [`Handle::PREVIOUS`] stands for: in a request a message's id and the name in it, and in
    /// a response a handle.
    last_asked: Option<(u64, Vec<u8>)>,
    last_given: Option<Handle>,
    recorded: u64,
    was_crowded: bool,
}

/// The names that were used last, each with whether it is that of a tree of pipes.
struct Names<K> {
    all: LruCache<K, (Vec<u8>, bool)>,
    bytes: usize,
}

impl<K: Hash + Eq> Names<K> {
    fn new(limit: usize) -> Self {
        Self { all: LruCache::new(limit), bytes: 0 }
    }

    fn insert(&mut self, key: K, name: Vec<u8>, has_pipes: bool, counters: &mut Counters) {
        self.remove(&key);
        if self.all.len() == self.all.capacity() {
            self.bytes -= self.all.remove_lru().map_or(0, |(_, (name, _))| name.capacity());
            counters.app_limit_hits += 1;
        }
        self.bytes += name.capacity();
        self.all.insert(key, (name, has_pipes));
    }

    fn remove(&mut self, key: &K) {
        self.bytes -= self.all.remove(key).map_or(0, |(name, _)| name.capacity());
    }

    fn memory(&self) -> usize {
        self.bytes + table_memory(&self.all)
    }
}

/// Each entry has a node with two links, and a slot that points to it.
pub fn table_memory<K: Hash + Eq, V>(table: &LruCache<K, V>) -> usize {
    table.len() * (size_of::<(K, V)>() + 4 * size_of::<usize>())
}

impl Session {
    pub fn new(is_inline: bool) -> Self {
        Self {
            exchanges: Outstanding::default(),
            transfers: Transfers::new(),
            counters: Counters::default(),
            dialect: None,
            largest: [0; 2],
            handling: Handling::of_framed(is_inline),
            pipes: Pipes::new(),
            trees: Names::new(TREE_LIMIT),
            handles: Names::new(HANDLE_LIMIT),
            last_asked: None,
            last_given: None,
            recorded: 0,
            was_crowded: false,
        }
    }

    pub fn counting<T>(&mut self, counters: &mut Counters, work: impl FnOnce(&mut Self) -> T) -> T {
        self.counters = *counters;
        let result = work(self);
        *counters = self.counters;
        result
    }

    /// Opens an exchange with nothing to inspect yet, and returns its position.
    pub fn begin(&mut self, header: Option<Header>, detail: Detail, has_record: bool) -> usize {
        let recorded_id = self.recorded;
        self.recorded += u64::from(has_record);
        self.counters.app_transactions += u64::from(header.is_some());
        let (number, dialect) = (has_record.then_some(self.recorded), self.dialect.clone());
        let (outcome, sides) = Default::default();
        self.exchanges.begin(|id| Exchange {
            id,
            number,
            recorded_id,
            header,
            outcome,
            dialect,
            detail,
            sides,
        })
    }

    /// Notes a request that will have a response, and returns its position.
    pub fn request(&mut self, mut header: Header, detail: Detail, mut odd: Option<Odd>) -> usize {
        match &detail {
            Detail::Negotiation(_) => (header.session, header.tree) = (0, 0),
            Detail::Login(login) => odd = odd.or(login.oddity),
            Detail::Opening(opening) => {
                self.last_asked = Some((header.message, opening.name.clone()))
            }
            Detail::OldOpening(name) => self.last_asked = Some((header.message, name.clone())),
            _ => {}
        }
        self.counters.app_errors += u64::from(odd == Some(Odd::MalformedData));
        let position = self.begin(Some(header), detail, true);
        self.exchanges.edit(position, |exchange| {
            odd.into_iter().for_each(|odd| exchange.flag(ToServer, odd));
            match exchange.detail {
                // Suricata's rules look for the flaws of its response in this direction.
                Detail::Negotiation(_) => exchange.sides[ToServer.index()].revision += 1,
                _ => exchange.complete(ToServer),
            }
        });
        position
    }

    /// Notes a request that has no response.
    pub fn tell(&mut self, header: Header) {
        let position = self.request(header, Detail::Plain, None);
        self.exchanges.edit(position, Exchange::abandon);
    }

    /// Completes the exchange that a response belongs to. `read` takes what else the response says,
    /// and fails if it is malformed.
    pub fn respond(&mut self, header: Header, read: impl FnOnce(&mut Exchange) -> Option<()>) {
        if let Some(position) = self.exchanges.newest_open(|it| it.is_answered_by(&header)) {
            self.conclude(position, header, read);
        }
    }

    pub fn conclude(
        &mut self,
        position: usize,
        header: Header,
        read: impl FnOnce(&mut Exchange) -> Option<()>,
    ) {
        if header.outcome == Outcome::PENDING {
            return self.exchanges.edit(position, |it| it.outcome = Some(header.outcome));
        }
        let closed = self.exchanges.edit(position, |exchange| {
            (exchange.outcome, exchange.dialect) = (Some(header.outcome), self.dialect.clone());
            if read(exchange).is_none() {
                exchange.flag(ToClient, Odd::MalformedData);
                self.counters.app_errors += 1;
            }
            exchange.abandon();
            match (&exchange.detail, &mut exchange.header) {
                (Detail::Login(_), Some(request)) => *request = header,
                (Detail::Tree(tree), Some(request)) if header.outcome.is_success() => {
                    let (key, path) = ((header.session, header.tree), tree.path.clone());
                    self.trees.insert(key, path, tree.has_pipes(), &mut self.counters);
                    *request = header;
                }
                (Detail::Tree(_), Some(request)) => request.tree = 0,
                (Detail::Negotiation(_), _) => self.dialect.clone_from(&exchange.dialect),
                (Detail::Closing(handle), _) => return Some(*handle),
                (Detail::Opening(_) | Detail::OldOpening(_), _) => {
                    return Some(Handle::Pending(header.message));
                }
                _ => {}
            }
            None
        });
        closed.into_iter().for_each(|handle| self.close(handle));
    }

    /// Learns the handle that a response gives to the name in its request.
    pub fn name_handle(&mut self, response: &Header, handle: Handle) {
        let position = self.exchanges.newest_open(|it| it.is_answered_by(response));
        let name = match position.and_then(|it| self.exchanges.get(it)).map(|it| &it.detail) {
            Some(Detail::Opening(opening)) => opening.name.clone(),
            Some(Detail::OldOpening(name)) => name.clone(),
            _ => return,
        };
        // The server gives a handle again only if it was closed, which may have been missed.
        self.close(handle);
        self.last_given = Some(handle);
        let pending = Handle::Pending(response.message);
        if self.handles.all.contains_key(&pending) {
            self.rename_handle(pending, handle);
        }
        self.handles.insert(handle, name, false, &mut self.counters);
    }

    /// The handle that a message means.
    pub fn resolve(&mut self, handle: Handle, direction: Direction) -> Handle {
        match (handle, direction, &self.last_asked) {
            (Handle::PREVIOUS, ToClient, _) => self.last_given.unwrap_or(handle),
            (Handle::PREVIOUS, ToServer, Some((message, name))) => {
                let pending = Handle::Pending(*message);
                self.handles.insert(pending, name.clone(), false, &mut self.counters);
                pending
            }
            _ => handle,
        }
    }

    fn rename_handle(&mut self, old: Handle, new: Handle) {
        for position in self.exchanges.open_positions() {
            self.exchanges.edit(position, |it| {
                it.handle_mut().filter(|it| **it == old).into_iter().for_each(|it| *it = new)
            });
        }
        self.transfers.rename_handle(old, new);
        self.pipes.rename_handle(old, new);
    }

    pub fn name_of(&mut self, handle: Handle) -> Vec<u8> {
        self.handles.all.get(&handle).map_or_else(|| b"<unknown>".into(), |(name, _)| name.clone())
    }

    pub fn forget_name(&mut self, handle: Handle) {
        self.handles.remove(&handle);
    }

    /// Its path, and whether it has pipes.
    pub fn tree(&mut self, header: &Header) -> Option<&(Vec<u8>, bool)> {
        self.trees.all.get(&(header.session, header.tree))
    }

    pub fn disconnect(&mut self, header: &Header) {
        self.trees.remove(&(header.session, header.tree));
    }

    /// Raises an anomaly that belongs to no exchange.
    pub fn report(&mut self, direction: Direction, odd: Odd) {
        self.counters.app_errors += u64::from(odd == Odd::MalformedData);
        let position = self.begin(None, Detail::Plain, false);
        self.exchanges.edit(position, |exchange| {
            exchange.flag(direction, odd);
            exchange.sides.iter_mut().for_each(|side| side.is_complete = true);
        });
    }

    pub fn end_message(&mut self, direction: Direction) {
        self.end_chunk(direction);
        self.trim(direction);
    }

    pub fn trim(&mut self, direction: Direction) {
        if self.exchanges.trim(&mut self.counters)
            && !std::mem::replace(&mut self.was_crowded, true)
        {
            self.report(direction, Odd::TooManyTransactions);
        }
    }

    pub fn memory(&self) -> usize {
        self.exchanges.memory()
            + self.transfers.memory()
            + self.trees.memory()
            + self.handles.memory()
            + self.pipes.memory()
            + self.last_asked.as_ref().map_or(0, |(_, name)| name.capacity())
    }
}
