//! Has the kernel keep dropping the flows that the IDS has dropped, whatever becomes of the daemon.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use sanitizer_abi::steering::{METADATA_BLOCKED, Metadata};
use sanitizer_dataplane::{Block, BlockedFlows, BlockedKey};
use sanitizer_ids::{Detector, FlowId, Outcome, Ruling};
use sanitizer_signatures::Action;

fn key_of(FlowId { protocol, ends, depth }: FlowId) -> BlockedKey {
    (protocol, ends, depth)
}

/// Tells the kernel what the IDS has decided at a packet.
pub fn enforce(blocked: &BlockedFlows, metadata: &Metadata, outcome: &mut Outcome) {
    let was_blocked = metadata.flags & METADATA_BLOCKED != 0;
    // A blocked flow is never bypassed: the kernel checks only the packets that it would punt.
    outcome.bypass = outcome.bypass.filter(|_| !was_blocked);
    match outcome.ruling {
        Some(Ruling::Blocked { flow, sid, lasts }) => {
            if let Err(error) = blocked.add(key_of(flow), Block { sid, lasts }) {
                tracing::debug!("{error}");
            }
        }
        Some(Ruling::Renewed(flow)) if was_blocked || flow.depth > 0 => {
            blocked.remove(key_of(flow));
        }
        _ => {}
    }
}

/// The flows that an earlier daemon has left blocked, each with its sid and its end. Those whose
/// signature no longer drops are let go, or a flow that is never silent would have no way out.
pub fn inherit(
    blocked: &BlockedFlows,
    detector: &Detector,
    now: Duration,
) -> HashMap<FlowId, (u32, Duration)> {
    let dropping = detector.signatures().iter().filter(|it| it.action == Action::Drop);
    let sids: HashSet<_> = dropping.map(|signature| signature.sid).chain([0]).collect();
    let mut flows = HashMap::new();
    for (key @ (protocol, ends, depth), Block { sid, lasts }) in blocked.list() {
        if sids.contains(&sid) {
            flows.insert(FlowId { protocol, ends, depth }, (sid, now + lasts));
        } else {
            blocked.remove(key);
        }
    }
    flows
}
