//! A policy, then frames. The kernel program does to each what the interpreter does.
//!
//! The fuzzer cannot see into the kernel, so it is guided by the interpreter and the compiler.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use sanitizer_dataplane::Arrival;
use sanitizer_policy::{DEFAULT_OWNER, Policy, Tracking, json};

use super::{Target, flagged_pieces, joined, seeds};
use crate::kernel::Kernel;
use crate::random::Random;

pub const KERNEL: Target = Target { name: "kernel", check, seeds };

// The flags of a frame. The highest two choose the time before it.
const SENT: u8 = 1;
const HAS_SOCKET: u8 = 2;
const SECOND_INTERFACE: u8 = 4;
/// Pads it beyond the first buffer.
const LONG: u8 = 8;
/// The flag of the policy.
const OVERHEARD: u8 = 1;

/// Loading takes a second, so all inputs share an instance, and its clock.
static SHARED: LazyLock<Mutex<(Kernel, Duration)>> =
    LazyLock::new(|| Mutex::new((Kernel::with(""), Duration::ZERO)));

/// JSON, or else the seed of a random policy, which no damage makes invalid.
fn policy(bytes: &[u8]) -> Option<Policy> {
    if bytes.starts_with(b"{") {
        // The interpreter takes every frame to be within its limit.
        let is_unlimited = |policy: &Policy| policy.rules.iter().all(|rule| rule.limit.is_none());
        return json::read_file(bytes).ok().filter(is_unlimited);
    }
    let mut random = Random::new(u64::from_le_bytes(*bytes.first_chunk()?));
    let rules = random.pick(&[1, 3, 10, 40]);
    let mut policy = random.policy(DEFAULT_OWNER, rules);
    if random.one_in(2) {
        policy.settings.tracking = Some(Tracking::Strict);
    }
    Some(policy)
}

fn check(input: &[u8]) -> bool {
    let mut pieces = flagged_pieces(input);
    let first =
        pieces.next().and_then(|(flags, bytes)| Some((flags & OVERHEARD != 0, policy(bytes)?)));
    let Some((overheard, policy)) = first else { return false };
    let (kernel, time) = &mut *SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    // Connections end with the policy that tracks them, and fragments with time.
    kernel.enforce(&[]);
    kernel.enforce(&[policy]);
    *time += Duration::from_secs(64);

    let run = |(flags, bytes): (u8, &[u8])| {
        *time += Duration::from_secs([0, 1, 31, 181][usize::from(flags >> 6)]);
        let arrival = Arrival {
            time: *time,
            interface: if flags & SECOND_INTERFACE == 0 { 1 } else { 2 },
            sent: flags & SENT != 0,
            forwarded_from: u16::from(flags & HAS_SOCKET != 0),
            overheard,
            has_socket: flags & HAS_SOCKET != 0,
            is_routed: flags & HAS_SOCKET != 0,
            random: flags.into(),
            ..Arrival::default()
        };
        let padding = vec![0; if flags & LONG == 0 { 0 } else { 4000 }];
        kernel.run_as(arrival, &[bytes, &padding].concat());
    };
    pieces.map(run).count() > 0
}

fn seeds() -> Vec<Vec<u8>> {
    let random = (0..40_u64).map(|seed| seed.to_le_bytes().to_vec());
    let with_frames = |(bytes, seed): (Vec<u8>, u64)| {
        let (rules, mut random) = (policy(&bytes)?.rules, Random::new(seed));
        let (mut pieces, mut exchange) = (vec![(0, bytes)], random.exchange());
        for _ in 0..6 {
            let (packet, sent) = random.next_of(&mut exchange);
            pieces.push((if sent { SENT } else { 0 }, packet.frame()));
        }
        for rule in rules.iter().take(6) {
            let mut packet = random.odd_packet();
            random.aim(&mut packet, &rule.matches);
            packet.payload.truncate(100);
            pieces.push((0, packet.frame()));
        }
        Some(joined(pieces))
    };
    seeds::policies().into_iter().chain(random).zip(0..).filter_map(with_frames).collect()
}
