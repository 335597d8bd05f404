//! What a driver says of its interface. Nothing here changes one.

use crate::host::{control, request_about};

const GET_DRIVER: u32 = 0x03;
const GET_FLAGS: u32 = 0x25;
const GET_CHANNELS: u32 = 0x3c;
/// The longest of those answers is a `struct ethtool_drvinfo`.
const ANSWER_WORDS: usize = 49;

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

/// What a NIC does to frames before XDP sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offloads {
    pub strips_vlan_tags: bool,
    pub merges_segments: bool,
}

fn ask(interface: &str, command: u32) -> Option<[u32; ANSWER_WORDS]> {
    let mut answer = [0; ANSWER_WORDS];
    answer[0] = command;
    let mut request = request_about(interface);
    request.ifr_ifru.ifru_data = answer.as_mut_ptr().cast();
    // SAFETY: the request points to room for any of these commands' answers, which outlives the call.
    unsafe { control(nix::libc::SIOCETHTOOL, &mut request) }.ok().map(|()| answer)
}

pub fn driver(interface: &str) -> Option<String> {
    let answer = ask(interface, GET_DRIVER)?;
    let name = answer[1..9].iter().flat_map(|word| word.to_ne_bytes());
    Some(name.take_while(|&byte| byte != 0).map(char::from).collect())
}

/// All zeros if the driver does not say.
pub fn channels(interface: &str) -> Channels {
    let answer = ask(interface, GET_CHANNELS).unwrap_or([0; ANSWER_WORDS]);
    let queues = |kind: usize| Queues { most: answer[1 + kind], in_use: answer[5 + kind] };
    Channels { receive_only: queues(0), combined: queues(3) }
}

pub fn offloads(interface: &str) -> Offloads {
    const RECEIVE_VLAN: u32 = 1 << 8;
    const LARGE_RECEIVE: u32 = 1 << 15;

    let flags = ask(interface, GET_FLAGS).map_or(0, |answer| answer[1]);
    Offloads {
        strips_vlan_tags: flags & RECEIVE_VLAN != 0,
        merges_segments: flags & LARGE_RECEIVE != 0,
    }
}
