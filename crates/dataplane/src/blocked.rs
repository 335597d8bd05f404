//! The flows that the kernel drops because a signature has.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::flows::{self as abi, FlowKey, tick_at};

use crate::Flows;
use crate::connections::duration_of;
use crate::error::{Doing, Error};

/// Clones share one map.
#[derive(Clone)]
pub struct BlockedFlows(pub(crate) Arc<MapHandle>);

/// Why a flow is dropped, and for how much longer if it stays silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub sid: u32,
    pub lasts: Duration,
}

/// A flow's IP protocol, its two ends with the lower first, and the tunnels around it.
pub type BlockedKey = (u8, [SocketAddr; 2], u8);

impl BlockedFlows {
    /// In a full map it takes the place of the flow that has been silent longest.
    pub fn add(&self, flow: BlockedKey, Block { sid, lasts }: Block) -> Result<(), Error> {
        let lifetime = tick_at(lasts) + 1;
        let value = abi::BlockedFlow { expires: tick_at(Flows::now()) + lifetime, lifetime, sid };
        self.0.update(&key_of(flow), &value.to_bytes(), MapFlags::ANY).doing("block a flow")
    }

    pub fn remove(&self, flow: BlockedKey) {
        // The entry may have made way for another.
        _ = self.0.delete(&key_of(flow));
    }

    pub fn list(&self) -> Vec<(BlockedKey, Block)> {
        let now = tick_at(Flows::now());
        let entry = |key: Vec<u8>| {
            let value = abi::BlockedFlow::read(&self.0.lookup(&key, MapFlags::ANY).ok()??);
            let lasts = duration_of(value.expires.checked_sub(now)?);
            let key = FlowKey::read(&key);
            let (protocol, ends) = key.endpoints();
            Some(((protocol, ends, key.depth()), Block { sid: value.sid, lasts }))
        };
        self.0.keys().take(abi::MAX_BLOCKED_FLOWS).filter_map(entry).collect()
    }
}

fn key_of((protocol, ends, depth): BlockedKey) -> Vec<u8> {
    FlowKey::new(protocol, ends, depth).to_bytes()
}
