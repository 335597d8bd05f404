//! A connection or a pipe that carries DCE/RPC: cuts its bytes into PDUs, and knows what is bound.

use super::pdu::{self, Context, HEADER_BYTES};
use crate::support::reader::fill;
use crate::support::resync::find_start;
use crate::{Counters, Direction};

const CONTEXT_LIMIT: usize = 1024;

/// Cuts one direction into PDUs.
#[derive(Default)]
pub(crate) struct Cutter {
    /// An unfinished PDU.
    begun: Vec<u8>,
    /// The next bytes need not start one.
    is_lost: bool,
}

impl Cutter {
    /// Consumes `data` up to the end of the next PDU. For bytes that are none, it returns their first few.
    pub fn next_pdu(&mut self, data: &mut &[u8]) -> Option<Vec<u8>> {
        let Self { begun, is_lost } = self;
        *is_lost = *is_lost && !find_start(begun, HEADER_BYTES, data, pdu::starts_pdu);
        if *is_lost || !fill(begun, HEADER_BYTES, data) {
            return None;
        }
        let Some(length) = pdu::length(begun) else {
            *is_lost = true;
            return Some(vec![begun.remove(0)]);
        };
        begun.reserve((length - begun.len()).min(data.len()));
        fill(begun, length, data).then(|| std::mem::take(begun))
    }

    pub fn lose(&mut self) {
        *self = Self { begun: Vec::new(), is_lost: true };
    }

    pub fn is_within_pdu(&self) -> bool {
        !self.is_lost && !self.begun.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.begun.capacity()
    }
}

#[derive(Default)]
pub(crate) struct Channel {
    /// By direction.
    cutters: [Cutter; 2],
    /// Sorted by their ids.
    contexts: Vec<Context>,
}

impl Channel {
    pub fn cutter(&mut self, direction: Direction) -> &mut Cutter {
        &mut self.cutters[direction.index()]
    }

    /// Whether the server has accepted an interface.
    pub fn is_bound(&self) -> bool {
        self.contexts.iter().any(|context| context.result == Some(0))
    }

    pub(super) fn context(&self, id: u16) -> Option<Context> {
        let place = self.contexts.binary_search_by_key(&id, |context| context.id);
        Some(self.contexts[place.ok()?])
    }

    /// Notes an offer or its answer. Only the server's consent displaces a context that it has accepted.
    pub(super) fn bind(&mut self, context: Context, counters: &mut Counters) {
        let is_accepted = |context: &Context| context.result == Some(0);
        if self.contexts.len() == CONTEXT_LIMIT {
            self.contexts.retain(is_accepted);
            counters.app_limit_hits += 1;
        }
        match self.contexts.binary_search_by_key(&context.id, |known| known.id) {
            Ok(place) if is_accepted(&context) || !is_accepted(&self.contexts[place]) => {
                self.contexts[place] = context;
            }
            Err(place) if self.contexts.len() < CONTEXT_LIMIT => {
                self.contexts.insert(place, context);
            }
            _ => {}
        }
    }

    pub fn is_unused(&self) -> bool {
        self.contexts.is_empty() && self.cutters.iter().all(|it| !it.is_lost && it.begun.is_empty())
    }

    pub fn memory(&self) -> usize {
        self.cutters.iter().map(Cutter::memory).sum::<usize>()
            + self.contexts.capacity() * size_of::<Context>()
    }
}
