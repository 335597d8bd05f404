//! What a test run is given beside the frame, and what it yields.

use std::collections::BTreeSet;
use std::time::Duration;

use sanitizer_abi::{DropReason, Operator};
use sanitizer_policy::State;

/// How a frame is said to have reached the program.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    pub time: Duration,
    /// The interface's index.
    pub interface: u32,
    /// Whether the host has sent it.
    pub sent: bool,
    /// If the host only forwards what it sends, the index of the interface that it came in by.
    pub forwarded_from: u16,
    /// Whether both directions of its connection are received, as in a capture.
    pub overheard: bool,
    /// Whether the host has a connected socket for it.
    pub has_socket: bool,
    /// Whether the host would forward it.
    pub is_routed: bool,
    /// Whether the host has no route back to its source by this interface.
    pub is_spoofed: bool,
    /// Whether user space is away, and cannot reassemble it.
    pub cannot_reassemble: bool,
    /// What stands for a random number.
    pub random: u16,
}

/// What became of a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The frame as it goes on, or why it does not.
    pub verdict: Result<Vec<u8>, DropReason>,
    /// The rank of the rule that matched.
    pub rule: Option<usize>,
    /// The operators that changed or dropped it.
    pub operators: BTreeSet<Operator>,
    /// Whether it goes on to user space, and not to the host.
    pub offloaded: bool,
    /// Whether it is a fragment that goes to user space, to be reassembled.
    pub is_to_join: bool,
    /// The frame that goes back in its place.
    pub answer: Option<Vec<u8>>,
    /// A frame that goes on in its place, beside that answer.
    pub substitute: Option<Vec<u8>>,
    /// Its state, if rules could ask for one.
    pub state: Option<State>,
    pub audit: Findings,
}

/// What would have become of a frame.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// The first reason to drop it.
    pub drop: Option<DropReason>,
    /// The ranks of the audited rules that matched.
    pub rules: Vec<usize>,
    /// The operators that would have changed or dropped it.
    pub operators: BTreeSet<Operator>,
}
