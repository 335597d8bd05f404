//! Seeds from real traffic: the first payloads of the flows in the public cases.

use std::collections::BTreeMap;

use etherparse::{LaxSlicedPacket, TransportSlice};

use super::joined;
use crate::data;

/// A longer payload is left out, and a longer excerpt would be cut by the fuzzer.
const EXCERPT_BYTES: usize = 4_000;
const EXCERPTS_PER_FLOW: usize = 6;

type Excerpt = Vec<(u8, Vec<u8>)>;

pub fn of_public_cases() -> Vec<Vec<u8>> {
    let groups = ["web", "mail-and-files", "windows"].map(|it| format!("eve-cases/{it}"));
    let cases = groups.iter().flat_map(|group| data::public(group));
    cases.flat_map(|case| excerpts(&data::frames_of_case(&case))).map(joined).collect()
}

fn excerpts(frames: &[Vec<u8>]) -> Vec<Excerpt> {
    let mut flows = BTreeMap::<_, Vec<Excerpt>>::new();
    for ([source, destination], payload) in frames.iter().filter_map(|it| ports_and_payload(it)) {
        let flow = flows.entry([source.min(destination), source.max(destination)]).or_default();
        let length = |excerpt: &Excerpt| excerpt.iter().map(|it| it.1.len()).sum::<usize>();
        let piece = (u8::from(source < destination), payload.to_vec());
        match flow.last_mut() {
            Some(last) if length(last) + payload.len() <= EXCERPT_BYTES => last.push(piece),
            _ => flow.push(vec![piece]),
        }
    }
    flows.into_values().flat_map(|flow| flow.into_iter().take(EXCERPTS_PER_FLOW)).collect()
}

fn ports_and_payload(frame: &[u8]) -> Option<([u16; 2], &[u8])> {
    let (ports, payload) = match LaxSlicedPacket::from_ethernet(frame).ok()?.transport? {
        TransportSlice::Tcp(it) => ([it.source_port(), it.destination_port()], it.payload()),
        TransportSlice::Udp(it) => ([it.source_port(), it.destination_port()], it.payload()),
        _ => return None,
    };
    (1..=EXCERPT_BYTES).contains(&payload.len()).then_some((ports, payload))
}
