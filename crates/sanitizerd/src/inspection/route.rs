//! Where an interface's packets go once the IDS has seen them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use sanitizer_abi::steering::{HINT_HELD, HINT_OFFLOADED, HINT_SENT, Hint, Placement};
use sanitizer_abi::{Named, named_enum};
use sanitizer_api::v1::{Consumer, OffloadedPacket};
use sanitizer_dataplane::Tap;
use sanitizer_ids::Way;

use super::exchange::Exchange;
use super::recording::Recording;

named_enum! {
    /// What became of a packet that waited in user space.
    enum Fate {
        Passed = "passed",
        Replaced = "replaced",
        Dropped = "dropped",
        FailedOpen = "failed_open",
        FailedClosed = "failed_closed",
        NotReturned = "not_returned",
        NotCopied = "not_copied",
    }
}

#[derive(Default)]
pub struct Fates([AtomicU64; Fate::ALL.len()]);

impl Fates {
    pub fn by_name(&self) -> BTreeMap<String, u64> {
        Fate::ALL
            .iter()
            .zip(&self.0)
            .map(|(fate, count)| (fate.to_string(), count.load(Relaxed)))
            .collect()
    }
}

pub struct Route {
    pub interface: String,
    /// The index of the interface, or of a bridge's port: a forger is on one link only.
    pub link: u32,
    pub placement: Placement,
    pub consumer: Consumer,
    pub fail_open: bool,
    pub recording: Option<Arc<Recording>>,
    /// There is one wherever packets are held.
    pub tap: Option<Arc<Tap>>,
    pub fates: Arc<Fates>,
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        let settings = |it: &Self| (it.link, it.placement, it.consumer, it.fail_open);
        let parts = |it: &Self| {
            (
                it.recording.as_ref().map(Arc::as_ptr),
                it.tap.as_ref().map(Arc::as_ptr),
                Arc::as_ptr(&it.fates),
            )
        };
        (&self.interface, settings(self), parts(self))
            == (&other.interface, settings(other), parts(other))
    }
}

impl Route {
    pub fn offloads_to_ids(&self, hint: &Hint) -> bool {
        hint.flags & HINT_OFFLOADED != 0 && self.consumer == Consumer::Ids
    }

    pub fn way_of(&self, hint: &Hint) -> Way {
        match self.placement {
            Placement::Mirror => Way::Unknown,
            _ if hint.flags & HINT_SENT != 0 => Way::Sent,
            _ => Way::Link(self.link),
        }
    }

    /// `drop` is the IDS's verdict.
    pub fn finish(
        self: &Arc<Self>,
        hint: &Hint,
        frame: &[u8],
        time: Duration,
        drop: bool,
        exchange: &Exchange,
    ) {
        let is_held = hint.flags & HINT_HELD != 0;
        if hint.flags & HINT_OFFLOADED != 0 {
            let packet = || OffloadedPacket {
                time: Some((SystemTime::UNIX_EPOCH + time).into()),
                interface: self.interface.clone(),
                frame: frame.to_vec(),
            };
            exchange.show(packet);
            if self.recording.as_ref().is_some_and(|recording| !recording.add(time, frame)) {
                self.count(Fate::NotCopied);
            }
            if self.consumer == Consumer::Stream && !drop {
                return exchange.ask(self, packet());
            }
        }
        if is_held {
            let fate = if drop { Fate::Dropped } else { Fate::Passed };
            self.settle_merged(fate, frame, hint.segment_bytes as u16);
        }
    }

    /// For a packet that its consumer could not be asked about, or did not answer for.
    pub fn fail(&self, frame: &[u8]) {
        self.settle(if self.fail_open { Fate::FailedOpen } else { Fate::FailedClosed }, frame);
    }

    pub fn settle(&self, fate: Fate, frame: &[u8]) {
        self.settle_merged(fate, frame, 0);
    }

    fn settle_merged(&self, fate: Fate, frame: &[u8], segment_bytes: u16) {
        let goes_on = matches!(fate, Fate::Passed | Fate::Replaced | Fate::FailedOpen);
        if goes_on && self.tap.as_ref().is_some_and(|tap| tap.send(frame, segment_bytes).is_err()) {
            self.count(Fate::NotReturned);
        }
        self.count(fate);
    }

    fn count(&self, fate: Fate) {
        self.fates.0[fate as usize].fetch_add(1, Relaxed);
    }
}
