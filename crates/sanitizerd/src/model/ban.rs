//! A ban, whoever has imposed it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use sanitizer_events::{BanChange, BanEvent, BanOrigin};
use sanitizer_policy::sets::Entry;

#[derive(Clone)]
pub struct Ban {
    pub prefix: IpNet,
    /// `None` for one that a release without ban events has left in the kernel.
    pub start: Option<SystemTime>,
    pub expires: Option<SystemTime>,
    pub origin: Arc<BanOrigin>,
}

impl Ban {
    pub fn source(&self) -> String {
        Entry::from(self.prefix).to_string()
    }

    pub fn has_expired(&self, now: SystemTime) -> bool {
        self.expires.is_some_and(|end| end <= now)
    }

    /// It bears the time of the change itself, however late that was noticed.
    pub fn event<'a>(&'a self, change: BanChange<'a>, now: SystemTime) -> BanEvent<'a> {
        let time = match change {
            BanChange::Start => self.start,
            BanChange::Expiry => self.expires,
            BanChange::Lift(_) => None,
        };
        BanEvent {
            time: unix_time(time.map_or(now, |time| time.min(now))),
            address: self.prefix.addr(),
            source: self.source(),
            change,
            expires: self.expires.map(unix_time),
            origin: &self.origin,
        }
    }
}

pub fn unix_time(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
