//! Thresholds, rate filters and suppressions.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Action, AddressSet, Signature};

/// Which of a signature's matches become alerts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    pub kind: ThresholdKind,
    pub track: Track,
    pub rate: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: u32,
    pub seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThresholdKind {
    /// The first `count` matches of each period.
    Limit,
    /// Every `count`th match of a period.
    Threshold,
    /// Only the `count`th match of a period.
    Both,
    /// Every match after the first `count` of a period.
    DetectionFilter,
    /// The `count`th match, and each that is `multiplier` times as far as the last. The period
    /// never ends.
    Backoff { multiplier: u32 },
    /// Every match. After the first `count` of a period they take `action`, for `timeout` seconds.
    RateFilter { action: Action, rejects: bool, timeout: u32 },
}

/// What matches are counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Track {
    Source,
    Destination,
    /// Both addresses, in either order.
    Pair,
    Rule,
    Flow,
}

/// A `threshold.config`. In its entries a `gid` or `sid` of 0 stands for all.
///
/// As in Suricata, a signature has one threshold or rate filter at most. A threshold that names its
/// sid replaces any before it; every other entry applies only where there is none yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThresholdConfig {
    thresholds: Vec<ThresholdOverride>,
    /// For each gid and sid that is named, the index of the threshold that counts.
    chosen: FxHashMap<(u32, u32), usize>,
    pub suppressions: Vec<Suppression>,
}

impl ThresholdConfig {
    pub(crate) fn add(&mut self, entry: ThresholdOverride) {
        let index = self.thresholds.len();
        let chosen = self.chosen.entry((entry.gid, entry.sid)).or_insert(index);
        if entry.replaces() {
            *chosen = index;
        }
        self.thresholds.push(entry);
    }

    /// In the order written.
    pub fn thresholds(&self) -> &[ThresholdOverride] {
        &self.thresholds
    }

    /// The threshold in force: an entry's, or else the signature's own.
    pub fn threshold(&self, signature: &Signature) -> Option<Threshold> {
        let entry = self.applied_to(signature).map(|index| self.thresholds[index].threshold);
        entry.or(signature.threshold)
    }

    fn applied_to(&self, signature: &Signature) -> Option<usize> {
        let ids = [signature.id(), (signature.gid, 0), (0, 0)];
        let entries = || ids.iter().filter_map(|id| self.chosen.get(id).copied());
        let replacing = entries().find(|&index| self.thresholds[index].replaces());
        replacing.or_else(|| entries().min().filter(|_| signature.threshold.is_none()))
    }

    /// The gids and sids of the entries that cover some signatures, and apply to none of them.
    pub(crate) fn overruled(&self, signatures: &[Signature]) -> Vec<(u32, u32)> {
        let applied: FxHashSet<_> =
            signatures.iter().filter_map(|it| self.applied_to(it)).collect();
        let mut covered: FxHashSet<_> =
            signatures.iter().flat_map(|it| [it.id(), (it.gid, 0), (0, 0)]).collect();
        let idle = self.thresholds.iter().enumerate().filter(|(index, _)| !applied.contains(index));
        idle.map(|(_, entry)| (entry.gid, entry.sid)).filter(|id| covered.remove(id)).collect()
    }

    pub fn suppressions(&self, gid: u32, sid: u32) -> impl Iterator<Item = &Suppression> {
        let covers = |named, actual| named == 0 || named == actual;
        self.suppressions.iter().filter(move |it| covers(it.gid, gid) && covers(it.sid, sid))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThresholdOverride {
    pub gid: u32,
    pub sid: u32,
    pub threshold: Threshold,
}

impl ThresholdOverride {
    fn replaces(&self) -> bool {
        self.sid != 0 && !matches!(self.threshold.kind, ThresholdKind::RateFilter { .. })
    }
}

/// No alert for a packet from one of `sources`, or to one of `destinations`.
#[derive(Clone, Debug, PartialEq)]
pub struct Suppression {
    pub gid: u32,
    pub sid: u32,
    pub sources: Arc<AddressSet>,
    pub destinations: Arc<AddressSet>,
}
