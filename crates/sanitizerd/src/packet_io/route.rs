//! What a worker needs to know of a packet's interface, and the way back into the kernel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sanitizer_abi::steering::Placement;
use sanitizer_abi::{Named, named_enum};
use sanitizer_dataplane::Tap;

use crate::files::Recording;
use crate::model::Consumer;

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
    /// The index of the interface, or of a bridge's port. The IDS tells forged packets by their link.
    pub link: u32,
    pub placement: Placement,
    pub consumer: Consumer,
    pub fail_open: bool,
    pub recording: Option<Arc<Recording>>,
    /// The way back into the kernel, wherever packets are held.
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
    /// For a packet that its consumer could not be asked about, or did not answer for.
    pub fn fail(&self, frame: &[u8]) {
        self.settle(
            if self.fail_open { HeldVerdict::FailedOpen } else { HeldVerdict::FailedClosed },
            frame,
        );
    }

    /// Counts the verdict on a held packet, and returns the packet to the kernel if it passes.
    pub fn settle(&self, verdict: HeldVerdict, frame: &[u8]) {
        self.settle_merged(verdict, frame, 0);
    }

    /// The same for a frame that may hold merged segments of this size.
    pub(super) fn settle_merged(&self, verdict: HeldVerdict, frame: &[u8], segment_bytes: u16) {
        let goes_on = matches!(
            verdict,
            HeldVerdict::Passed | HeldVerdict::Replaced | HeldVerdict::FailedOpen
        );
        if goes_on && self.tap.as_ref().is_some_and(|tap| tap.send(frame, segment_bytes).is_err()) {
            self.count(HeldVerdict::NotReturned);
        }
        self.count(verdict);
    }

    pub fn count(&self, verdict: HeldVerdict) {
        self.verdicts.0[verdict as usize].fetch_add(1, Relaxed);
    }
}
