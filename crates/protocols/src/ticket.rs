//! Links the parsers of a flow and of one that it has announced. The first may learn what the second
//! is for after that has begun.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// The most bytes of a name. Of a longer one the end is kept, with its extension.
const NAME_LIMIT: usize = 1_024;

#[derive(Default)]
pub struct Ticket {
    errand: Mutex<Option<(Errand, Standing)>>,
    is_used: AtomicBool,
}

/// What an announced flow is for.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Errand {
    pub command: &'static str,
    /// A listing has none.
    pub name: Option<Vec<u8>>,
    pub listener_sends: bool,
}

impl Errand {
    pub fn new(command: &'static str, name: Option<&[u8]>, listener_sends: bool) -> Self {
        let name = name.map(|name| name[name.len().saturating_sub(NAME_LIMIT)..].to_vec());
        Self { command, name, listener_sends }
    }
}

/// What the server has made of an errand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Asked,
    /// It is kept until another is asked for, since the refusal may be meant for another command.
    Refused,
    Confirmed,
}

impl Ticket {
    pub(crate) fn errand(&self) -> Option<Errand> {
        self.errand.lock().as_ref().map(|(errand, _)| errand.clone())
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        matches!(*self.errand.lock(), Some((_, Standing::Confirmed)))
    }

    pub(crate) fn ask(&self, errand: Errand) {
        let mut known = self.errand.lock();
        if matches!(*known, None | Some((_, Standing::Refused))) {
            *known = Some((errand, Standing::Asked));
        }
    }

    pub(crate) fn refuse(&self) {
        if let Some((_, standing @ Standing::Asked)) = &mut *self.errand.lock() {
            *standing = Standing::Refused;
        }
    }

    pub(crate) fn confirm(&self, errand: Errand) {
        *self.errand.lock() = Some((errand, Standing::Confirmed));
    }

    /// Notes that its flow has begun.
    pub(crate) fn punch(&self) {
        self.is_used.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }
}
