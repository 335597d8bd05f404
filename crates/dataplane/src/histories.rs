//! Lends [histories](sanitizer_abi::history) to flows, and reads them back.

use std::sync::{Arc, OnceLock};

use libbpf_rs::MapHandle;
use parking_lot::Mutex;
use sanitizer_abi::history::{
    ARENA_BYTES, ARENA_MAP_BYTES, LONG_HISTORY_BYTES, MAX_ARENAS, SHORT_HISTORY_BYTES,
};
use sanitizer_abi::prefilter::{SCOPE_LONG_HISTORY, SCOPE_SHORT_HISTORY, Scope};

use crate::mapped::{self, Memory};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistorySize {
    Short,
    Long,
}

impl HistorySize {
    fn bytes(self) -> usize {
        match self {
            Self::Short => SHORT_HISTORY_BYTES,
            Self::Long => LONG_HISTORY_BYTES,
        }
    }

    fn flag(self) -> u8 {
        match self {
            Self::Short => SCOPE_SHORT_HISTORY,
            Self::Long => SCOPE_LONG_HISTORY,
        }
    }

    fn per_arena(self) -> usize {
        ARENA_BYTES / self.bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct History {
    pub size: HistorySize,
    number: u16,
}

impl History {
    pub fn of(scope: &Scope) -> Option<Self> {
        let sizes = [HistorySize::Short, HistorySize::Long];
        let size = sizes.into_iter().find(|size| scope.flags & size.flag() != 0)?;
        Some(Self { size, number: scope.history })
    }

    /// The same scope with this history, or with none.
    pub fn put(history: Option<Self>, scope: Scope) -> Scope {
        let others = scope.flags & !(SCOPE_SHORT_HISTORY | SCOPE_LONG_HISTORY);
        let (flag, history) = history.map_or((0, 0), |it| (it.size.flag(), it.number));
        Scope { flags: others | flag, history, ..scope }
    }
}

/// One side of a flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Borrower {
    pub flow: usize,
    pub first_serial: u32,
    pub side: usize,
}

/// The histories of one size.
#[derive(Default)]
struct Pool {
    /// By their numbers.
    borrowers: Vec<Option<Borrower>>,
    free: Vec<u16>,
    most_arenas: usize,
    /// The tick at which those of flows that have ended were last taken back.
    swept: u32,
}

pub(crate) struct Histories {
    map: Arc<MapHandle>,
    arenas: [OnceLock<Memory>; 2 * MAX_ARENAS],
    pools: [Mutex<Pool>; 2],
}

impl Histories {
    /// There are short ones for a quarter of `max_flows`, and as many bytes of long ones.
    pub fn new(map: Arc<MapHandle>, max_flows: usize) -> Self {
        let most_arenas =
            (max_flows / 4).div_ceil(HistorySize::Short.per_arena()).clamp(1, MAX_ARENAS);
        let pool = |_| Mutex::new(Pool { most_arenas, ..Pool::default() });
        Self { map, arenas: [const { OnceLock::new() }; _], pools: std::array::from_fn(pool) }
    }

    pub fn is_lent_to(&self, history: History, borrower: Borrower) -> bool {
        let pool = self.pools[history.size as usize].lock();
        pool.borrowers.get(usize::from(history.number)) == Some(&Some(borrower))
    }

    /// `None` if all are lent to flows that are alive at this tick.
    pub fn lend(
        &self,
        size: HistorySize,
        borrower: Borrower,
        tick: u32,
        is_alive: impl Fn(Borrower) -> bool,
    ) -> Option<History> {
        let pool = &mut *self.pools[size as usize].lock();
        if pool.free.is_empty() && pool.swept < tick {
            pool.swept = tick;
            for (number, borrower) in pool.borrowers.iter_mut().enumerate() {
                if borrower.take_if(|it| !is_alive(*it)).is_some() {
                    pool.free.push(number as u16);
                }
            }
        }
        if pool.free.is_empty() {
            self.grow(size, pool);
        }
        let number = pool.free.pop()?;
        pool.borrowers[usize::from(number)] = Some(borrower);
        Some(History { size, number })
    }

    fn grow(&self, size: HistorySize, pool: &mut Pool) {
        let (known, more) = (pool.borrowers.len(), size.per_arena());
        if known / more == pool.most_arenas {
            return;
        }
        let index = size as usize * MAX_ARENAS + known / more;
        let arena = mapped::create("history", ARENA_MAP_BYTES, 1).ok().and_then(|arena| {
            mapped::insert(&self.map, index as u32, &arena).ok()?;
            Memory::of(&arena).ok()
        });
        match arena {
            Some(arena) => {
                self.arenas[index].get_or_init(|| arena);
                pool.borrowers.resize(known + more, None);
                pool.free.extend((known..known + more).rev().map(|number| number as u16));
            }
            // The kernel is short of memory. A flow without a history is only slower.
            None => pool.most_arenas = known / more,
        }
    }

    pub fn take_back(&self, history: History) {
        let pool = &mut *self.pools[history.size as usize].lock();
        if pool.borrowers[usize::from(history.number)].take().is_some() {
            pool.free.push(history.number);
        }
    }

    /// The bytes before a sequence number: `length` of them, or as many as it holds.
    pub fn read(&self, History { size, number }: History, end: u32, length: usize) -> Vec<u8> {
        let (ring, length) = (usize::from(number) * size.bytes(), length.min(size.bytes()));
        let Some(arena) = self.arenas[size as usize * MAX_ARENAS + ring / ARENA_BYTES].get() else {
            return Vec::new();
        };
        let start = end.wrapping_sub(length as u32) as usize % size.bytes();
        let first = length.min(size.bytes() - start);
        let mut bytes = Vec::with_capacity(length);
        arena.append_to(&mut bytes, ring % ARENA_BYTES + start, first);
        arena.append_to(&mut bytes, ring % ARENA_BYTES, length - first);
        bytes
    }
}
