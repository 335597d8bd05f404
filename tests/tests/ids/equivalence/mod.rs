//! The alerts are the same with the prefilter and without it.

mod et_open;
mod runs;
mod shapes;

use std::collections::BTreeSet;
use std::path::Path;

use rand::RngExt;
use sanitizer_tests::conversation::{Conversation, capture};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{Replayed, sid};
use serde_json::Value;

/// Flows take turns in groups of this many, so that a late answer still comes before a flow's end.
const TOGETHER: usize = 24;

fn seeds() -> u64 {
    std::env::var("SANITIZER_TEST_SEEDS").map_or(1, |it| it.parse::<u64>().unwrap().div_ceil(100))
}

/// Bytes that no content of the tests has.
pub fn filler(random: &mut Random, length: usize) -> Vec<u8> {
    random.bytes(length).into_iter().map(|byte| byte | 0xc0).collect()
}

/// Sends a message in segments of any size, of which a few are lost and sent again, or come twice.
fn send_in_pieces(flow: &mut Conversation, side: usize, message: &[u8], random: &mut Random) {
    let (mut rest, first) = (message, flow.frames.len());
    while !rest.is_empty() {
        let longest = random.pick(&[3, 40, 1460, 1460, 1460, 1460, 9000]);
        let (piece, more) = rest.split_at(random.0.random_range(1..=longest).min(rest.len()));
        flow.send(side, piece);
        rest = more;
    }
    let (one, other) = (first + random.below(flow.frames.len() - first), flow.frames.len());
    match random.below(12) {
        0 => flow.frames[one..other.min(one + 4)].rotate_left(1),
        1 => flow.frames.push(flow.frames[one].clone()),
        2 => flow.frames.push(flow.frames[random.below(other).max(3)].clone()),
        _ => {}
    }
}

pub fn in_turn(flows: &[Vec<Vec<u8>>]) -> Vec<Vec<u8>> {
    let group = |flows: &[Vec<Vec<u8>>]| -> Vec<Vec<u8>> {
        let turns = 0..flows.iter().map(Vec::len).max().unwrap();
        turns.flat_map(|turn| flows.iter().filter_map(move |it| it.get(turn).cloned())).collect()
    };
    flows.chunks(TOGETHER).flat_map(group).collect()
}

/// An alert's signature, flow, packet and action.
fn essence(alert: &Value) -> (u64, String) {
    let fields = ["src_port", "dest_port", "pcap_cnt"].map(|name| &alert[name]);
    (sid(alert), format!("{fields:?} {}", alert["alert"]["action"]))
}

/// Replays without the prefilter, and then with each of `modes`. Returns the first replay, and the
/// share of the packets that has stayed in the kernel in the second.
fn compare(
    frames: &[Vec<u8>],
    rules: &Path,
    options: &str,
    modes: &[&str],
    describe: impl Fn(u64) -> String,
) -> (Replayed, f64) {
    let input = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&input, capture(frames)).unwrap();
    let replay = |mode: &str| Replayed::files(input.path(), rules, &format!("{options} {mode}"));
    let all = replay("--no-prefilter");
    let expected: BTreeSet<_> = all.alerts.iter().map(essence).collect();
    let shares = modes.iter().map(|mode| {
        let filtered = replay(mode);
        let found: BTreeSet<_> = filtered.alerts.iter().map(essence).collect();
        let label = |it| if expected.contains(it) { "lost" } else { "false" };
        let odd = found.symmetric_difference(&expected).take(8);
        let odd: Vec<_> =
            odd.map(|it| format!("{} {}: {}", label(it), it.1, describe(it.0))).collect();
        assert!(odd.is_empty(), "{options} {mode}:\n{}", odd.join("\n"));
        assert_eq!(filtered.alerts.len(), all.alerts.len(), "{options} {mode}");
        assert_eq!(filtered.summary["drops"], all.summary["drops"], "{options} {mode}");
        1.0 - filtered.count("inspected") as f64 / filtered.count("packets") as f64
    });
    let share = shares.collect::<Vec<_>>()[0];
    (all, share)
}
