//! The sets in force, for those who cannot wait for the kernel's lock.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use sanitizer_indicators::AddressSets;

use super::{Contents, View};

/// A look-up waits for no commit and no disk. Clones share one state.
#[derive(Clone, Default)]
pub struct SetsInForce(Arc<RwLock<State>>);

#[derive(Default)]
struct State {
    view: Option<View>,
    /// In a replay, that of the capture.
    time: Option<Duration>,
}

impl SetsInForce {
    pub fn follow(&self, view: View) {
        let before = self.0.write().view.replace(view);
        // Freeing a large generation must not hold the lock.
        drop(before);
    }

    /// `None` only while the daemon starts.
    pub fn view(&self) -> Option<View> {
        self.0.read().view.clone()
    }

    /// Entries and bans expire by this time from now on, and not by the kernel's clock.
    pub fn set_time(&self, time: Duration) {
        self.0.write().time = Some(time);
    }
}

impl AddressSets for SetsInForce {
    fn exists(&self, owner: &str, name: &str) -> bool {
        let state = self.0.read();
        state.view.as_ref().is_some_and(|it| it.enforced.ruleset.set_index(owner, name).is_some())
    }

    fn contains(&self, owner: &str, name: &str, address: IpAddr) -> Option<bool> {
        let state = self.0.read();
        let sets = state.view.as_ref()?.contents();
        let sets = Contents { now: state.time.unwrap_or(sets.now), ..sets };
        let set = &sets.ruleset.sets[sets.ruleset.set_index(owner, name)?];
        Some(sets.find(set, address).ok()?.is_some())
    }
}
