//! Where an interface's packets go once the IDS has seen them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use sanitizer_abi::steering::{
    METADATA_HELD, METADATA_OFFLOADED, METADATA_SENT, Metadata, Placement,
};
use sanitizer_abi::{Named, named_enum};
use sanitizer_api::v1::{Consumer, OffloadedPacket};
use sanitizer_dataplane::Tap;
use sanitizer_ids::Way;

use super::exchange::Exchange;
use super::recording::Recording;

named_enum! {
    /// What became of a packet that waited in user space.
    enum HeldVerdict {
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
pub struct HeldVerdicts([AtomicU64; HeldVerdict::ALL.len()]);

impl HeldVerdicts {
    pub fn by_name(&self) -> BTreeMap<String, u64> {
        HeldVerdict::ALL
            .iter()
            .zip(&self.0)
            .map(|(verdict, count)| (verdict.to_string(), count.load(Relaxed)))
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
    pub verdicts: Arc<HeldVerdicts>,
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        let settings = |it: &Self| (it.link, it.placement, it.consumer, it.fail_open);
        let parts = |it: &Self| {
            (
                it.recording.as_ref().map(Arc::as_ptr),
                it.tap.as_ref().map(Arc::as_ptr),
                Arc::as_ptr(&it.verdicts),
            )
        };
        (&self.interface, settings(self), parts(self))
            == (&other.interface, settings(other), parts(other))
    }
}

impl Route {
    pub fn offloads_to_ids(&self, metadata: &Metadata) -> bool {
        metadata.flags & METADATA_OFFLOADED != 0 && self.consumer == Consumer::Ids
    }

    pub fn way_of(&self, metadata: &Metadata) -> Way {
        match self.placement {
            Placement::Mirror => Way::Unknown,
            _ if metadata.flags & METADATA_SENT != 0 => Way::Sent,
            _ => Way::Link(self.link),
        }
    }

    /// `drop` is the IDS's verdict.
    pub fn finish(
        self: &Arc<Self>,
        metadata: &Metadata,
        frame: &[u8],
        time: Duration,
        drop: bool,
        exchange: &Exchange,
    ) {
        let is_held = metadata.flags & METADATA_HELD != 0;
        if metadata.flags & METADATA_OFFLOADED != 0 {
            let packet = || OffloadedPacket {
                time: Some((SystemTime::UNIX_EPOCH + time).into()),
                interface: self.interface.clone(),
                frame: frame.to_vec(),
            };
            exchange.show(packet);
            if self.recording.as_ref().is_some_and(|recording| !recording.add(time, frame)) {
                self.count(HeldVerdict::NotCopied);
            }
            if self.consumer == Consumer::Stream && !drop {
                return exchange.ask(self, packet());
            }
        }
        if is_held {
            let verdict = if drop { HeldVerdict::Dropped } else { HeldVerdict::Passed };
            self.settle_merged(verdict, frame, metadata.segment_bytes as u16);
        }
    }

    /// For a packet that its consumer could not be asked about, or did not answer for.
    pub fn fail(&self, frame: &[u8]) {
        self.settle(
            if self.fail_open { HeldVerdict::FailedOpen } else { HeldVerdict::FailedClosed },
            frame,
        );
    }

    pub fn settle(&self, verdict: HeldVerdict, frame: &[u8]) {
        self.settle_merged(verdict, frame, 0);
    }

    fn settle_merged(&self, verdict: HeldVerdict, frame: &[u8], segment_bytes: u16) {
        let goes_on = matches!(
            verdict,
            HeldVerdict::Passed | HeldVerdict::Replaced | HeldVerdict::FailedOpen
        );
        if goes_on && self.tap.as_ref().is_some_and(|tap| tap.send(frame, segment_bytes).is_err()) {
            self.count(HeldVerdict::NotReturned);
        }
        self.count(verdict);
    }

    fn count(&self, verdict: HeldVerdict) {
        self.verdicts.0[verdict as usize].fetch_add(1, Relaxed);
    }
}
