//! What a worker needs to know of a packet's interface, and the way back into the kernel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sanitizer_abi::steering::{METADATA_SENT, Metadata, Placement, RETURN_DATAGRAM};
use sanitizer_abi::{Named, named_enum};
use sanitizer_dataplane::{Onward, Tap};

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

/// How a held packet goes on, if it passes.
#[derive(Clone, Copy)]
pub struct Passage {
    pub onward: Onward,
    /// The payload of each segment that is merged into it, or 0.
    pub segment_bytes: u16,
    /// The size that a reassembled datagram is to be cut to.
    pub fragment_bytes: Option<u16>,
}

impl Passage {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            onward: if metadata.flags & METADATA_SENT == 0 {
                Onward::Received
            } else {
                Onward::Sent { mark: metadata.mark, priority: metadata.priority }
            },
            segment_bytes: metadata.segment_bytes,
            fragment_bytes: Some(metadata.fragment_bytes).filter(|&size| size > RETURN_DATAGRAM),
        }
    }

    pub fn plain(onward: Onward) -> Self {
        Self { onward, segment_bytes: 0, fragment_bytes: None }
    }
}

pub struct Route {
    pub interface: String,
    /// The index of the interface, or of a bridge's port. The IDS tells forged packets by their link.
    pub link: u32,
    /// The index of the device that answers leave by.
    pub sends_by: u32,
    pub mtu: u32,
    pub placement: Placement,
    /// Whether anything takes the packets that rules offload.
    pub has_consumer: bool,
    pub consumer: Consumer,
    pub fail_open: bool,
    pub recording: Option<Arc<Recording>>,
    /// The way back into the kernel, wherever packets are held.
    pub tap: Option<Arc<Tap>>,
    pub verdicts: Arc<HeldVerdicts>,
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        let settings = |it: &Self| {
            (it.link, it.sends_by, it.mtu, it.placement, it.has_consumer, it.consumer, it.fail_open)
        };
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
    pub fn fail(&self, frame: &[u8], passage: Passage) {
        let verdict =
            if self.fail_open { HeldVerdict::FailedOpen } else { HeldVerdict::FailedClosed };
        self.settle(verdict, frame, passage);
    }

    /// Counts the verdict on a held packet, and returns the packet to the kernel if it passes.
    pub fn settle(&self, verdict: HeldVerdict, frame: &[u8], passage: Passage) {
        let goes_on = matches!(
            verdict,
            HeldVerdict::Passed | HeldVerdict::Replaced | HeldVerdict::FailedOpen
        );
        if goes_on {
            self.send(frame, passage);
        }
        self.count(verdict);
    }

    pub fn send(&self, frame: &[u8], Passage { onward, segment_bytes, fragment_bytes }: Passage) {
        let Some(tap) = &self.tap else { return };
        let outcome =
            match fragment_bytes.and_then(|size| sanitizer_ids::cut(frame, size, rand::random())) {
                Some(fragments) => fragments.iter().try_for_each(|it| tap.send(it, 0, onward)),
                None => tap.send(frame, segment_bytes, onward),
            };
        if outcome.is_err() {
            self.count(HeldVerdict::NotReturned);
        }
    }

    pub fn count(&self, verdict: HeldVerdict) {
        self.verdicts.0[verdict as usize].fetch_add(1, Relaxed);
    }
}
