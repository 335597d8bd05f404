//! Room that all clients share, of which the last quarter is kept for unlimited admins.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Clones share one room.
#[derive(Clone)]
pub struct Quota {
    all: Arc<Semaphore>,
    /// A read-only or limited client needs one of these as well.
    restricted: Arc<Semaphore>,
}

/// Frees its place when dropped.
#[derive(Default)]
pub struct Place {
    _all: Option<OwnedSemaphorePermit>,
    _restricted: Option<OwnedSemaphorePermit>,
}

impl Quota {
    pub fn new(places: usize) -> Self {
        let [all, restricted] = [places, places - places / 4].map(Semaphore::new).map(Arc::new);
        Self { all, restricted }
    }

    /// Waits for a place.
    pub async fn take(&self, has_all_rights: bool) -> Place {
        let restricted = match has_all_rights {
            true => None,
            false => self.restricted.clone().acquire_owned().await.ok(),
        };
        Place { _all: self.all.clone().acquire_owned().await.ok(), _restricted: restricted }
    }

    pub fn try_take(&self, has_all_rights: bool) -> Option<Place> {
        let place = self.try_keep(has_all_rights)?;
        Some(Place { _all: Some(self.all.clone().try_acquire_owned().ok()?), ..place })
    }

    /// What a client needs besides the place that it was given before its rights were known.
    pub fn try_keep(&self, has_all_rights: bool) -> Option<Place> {
        let restricted = (!has_all_rights).then(|| self.restricted.clone().try_acquire_owned());
        Some(Place { _all: None, _restricted: restricted.transpose().ok()? })
    }
}
