//! Reports what the IDS has lately lost: packets, alerts, and flows' state at its caps.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sanitizer_ids::Counters;

use crate::events;

/// A loss is a problem until there has been no other of its kind for this long.
const LINGERING: Duration = Duration::from_secs(20);

/// For each kind of loss: what was lost, and what that means.
const KINDS: [(&str, &str); 4] = [
    (
        "packets",
        "they came faster than it could inspect them, so attacks in them go unnoticed, or inline \
         they are dropped; `sanctl stats` shows what sends them to user space",
    ),
    ("alerts", "they came faster than they could be written, or the EVE file failed"),
    (
        "buffers of flows",
        "it had no memory for them, so their messages were not inspected in full; raise \
         --ids-memory, unless a flow has lost segments",
    ),
    ("flows", "it had no room for them, so they are picked up anew; raise --max-flows"),
];

/// The totals of the kinds.
type Totals = [u64; KINDS.len()];

#[derive(Default)]
pub struct Losses(Mutex<Option<[Loss; KINDS.len()]>>);

#[derive(Clone, Copy)]
struct Loss {
    total: u64,
    /// While it is a problem: the total before it began, and when that last rose.
    spell: Option<(u64, Instant)>,
}

impl Loss {
    fn problem(&self, (what, cause): (&str, &str)) -> Option<String> {
        let (before, _) = self.spell?;
        Some(format!("the IDS has lost {what} ({} lately): {cause}", self.total - before))
    }
}

impl Losses {
    pub fn update(&self, uninspected: u64, alerts: &events::Counts, ids: &Counters) {
        let totals = [
            uninspected,
            alerts.lost_queue_full + alerts.lost_write_failed,
            ids.tracking.memory_cap_hits(),
            ids.tracking.flow_cap_hits,
        ];
        self.observe(totals, Instant::now());
    }

    /// The first totals are only a baseline, since the kernel's include those of earlier daemons.
    fn observe(&self, totals: Totals, now: Instant) {
        let mut losses = self.0.lock();
        let losses = losses.get_or_insert(totals.map(|total| Loss { total, spell: None }));
        for ((loss, total), kind) in losses.iter_mut().zip(totals).zip(KINDS) {
            let Loss { total: known, spell } = *loss;
            if total > known {
                let before = spell.map_or(known, |(before, _)| before);
                *loss = Loss { total, spell: Some((before, now)) };
                if let (None, Some(problem)) = (spell, loss.problem(kind)) {
                    tracing::warn!("{problem}");
                }
            } else if let Some((before, _)) =
                loss.spell.take_if(|(_, last)| now.duration_since(*last) >= LINGERING)
            {
                tracing::info!(lost = known - before, "the IDS loses no more {}", kind.0);
            }
        }
    }

    pub fn problems(&self) -> Vec<String> {
        let losses = self.0.lock();
        losses.iter().flatten().zip(KINDS).filter_map(|(loss, kind)| loss.problem(kind)).collect()
    }
}

#[test]
fn a_loss_is_a_problem_until_there_has_been_none_for_a_while() {
    let (losses, start) = (Losses::default(), Instant::now());
    let observe = |totals, seconds| {
        losses.observe(totals, start + Duration::from_secs(seconds));
        let problems = losses.problems();
        Vec::from_iter(problems.iter().map(|it| it.split(':').next().unwrap()[17..].to_owned()))
    };
    assert_eq!(observe([500, 0, 0, 0], 0), [""; 0]);
    assert_eq!(observe([503, 1, 0, 0], 2), ["packets (3 lately)", "alerts (1 lately)"]);
    assert_eq!(observe([507, 1, 0, 0], 15), ["packets (7 lately)", "alerts (1 lately)"]);
    assert_eq!(observe([507, 1, 0, 0], 25), ["packets (7 lately)"]);
    assert_eq!(observe([507, 1, 0, 0], 35), [""; 0]);
    assert_eq!(observe([508, 1, 0, 0], 52), ["packets (1 lately)"]);
}
