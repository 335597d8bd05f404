//! What a driver says of its interface, and its offloads.

use nix::errno::Errno;

use super::{control, request_about};

const GET_DRIVER: u32 = 0x03;
const GET_STRINGS: u32 = 0x1b;
const GET_FEATURES: u32 = 0x3a;
const SET_FEATURES: u32 = 0x3b;
const GET_CHANNELS: u32 = 0x3c;
const FEATURE_NAMES: u32 = 4;
const NAME_WORDS: usize = 8;
/// Room for the longest of those answers: the names of four times as many features as there are.
const ANSWER_WORDS: usize = 3 + 256 * NAME_WORDS;

/// The offloads that take the outer tag out of a frame: 802.1Q's, and 802.1ad's.
pub const STRIPS_TAGS: &str = "rx-vlan-hw-parse";
pub const STRIPS_SERVICE_TAGS: &str = "rx-vlan-stag-hw-parse";
/// The features that merge segments in the NIC.
pub const LRO: &str = "rx-lro";
pub const HARDWARE_GRO: &str = "rx-gro-hw";

/// The queues of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queues {
    pub in_use: u32,
    pub most: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Channels {
    pub receive_only: Queues,
    pub combined: Queues,
}

/// The kernel answers in place of the request.
fn ask(interface: &str, words: &[u32]) -> nix::Result<Vec<u32>> {
    let mut answer = words.to_vec();
    answer.resize(ANSWER_WORDS, 0);
    let mut request = request_about(interface);
    request.ifr_ifru.ifru_data = answer.as_mut_ptr().cast();
    // SAFETY: the request points to room for any of these commands' answers, which outlives the call.
    unsafe { control(nix::libc::SIOCETHTOOL, &mut request) }.map(|()| answer)
}

fn text(words: &[u32]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
    bytes.take_while(|&byte| byte != 0).map(char::from).collect()
}

pub fn driver(interface: &str) -> Option<String> {
    Some(text(&ask(interface, &[GET_DRIVER]).ok()?[1..][..NAME_WORDS]))
}

/// All zeros if the driver does not say.
pub fn channels(interface: &str) -> Channels {
    let answer = ask(interface, &[GET_CHANNELS]).unwrap_or(vec![0; ANSWER_WORDS]);
    let queues = |kind: usize| Queues { most: answer[1 + kind], in_use: answer[5 + kind] };
    Channels { receive_only: queues(0), combined: queues(3) }
}

/// An offload of one interface, as it was at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feature {
    pub is_on: bool,
    pub is_fixed: bool,
}

/// Features have other numbers from one kernel to the next.
fn feature_number(interface: &str, name: &str) -> nix::Result<usize> {
    let answer = ask(interface, &[GET_STRINGS, FEATURE_NAMES])?;
    answer[3..].chunks(NAME_WORDS).position(|words| text(words) == name).ok_or(Errno::EOPNOTSUPP)
}

/// The number of blocks of 32 features, then for each: those that can be changed, those asked
/// for, those that are on, and those that never change.
fn feature_blocks(interface: &str) -> nix::Result<Vec<u32>> {
    Ok(ask(interface, &[GET_FEATURES, 8])?.split_off(1))
}

/// One that the interface does not know is off.
pub fn feature(interface: &str, name: &str) -> Feature {
    let read = || {
        let (number, blocks) = (feature_number(interface, name)?, feature_blocks(interface)?);
        let has = |column: usize| blocks[1 + number / 32 * 4 + column] >> (number % 32) & 1 != 0;
        nix::Result::Ok(Feature { is_on: has(2), is_fixed: !has(0) })
    };
    read().unwrap_or_default()
}

/// The driver may accept the wish and not follow it.
pub fn set_feature(interface: &str, name: &str, is_on: bool) -> nix::Result<()> {
    let (number, blocks) = (feature_number(interface, name)?, feature_blocks(interface)?[0]);
    let mut request = vec![0; 2 + 2 * blocks as usize];
    request[..2].copy_from_slice(&[SET_FEATURES, blocks]);
    let bit = 1 << (number % 32);
    request[2 + number / 32 * 2..][..2].copy_from_slice(&[bit, if is_on { bit } else { 0 }]);
    ask(interface, &request).map(drop)
}
