//! Puts names and the time of day in place of the kernel's numbers.

use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use sanitizer_api::convert::Twin;
use sanitizer_api::{Failure, v1};
use sanitizer_dataplane::capture::{Frame, Packet};
use sanitizer_dataplane::host::Snapshot;
use sanitizer_dataplane::monotonic_time;

use crate::blocking::blocking;
use crate::daemon::Daemon;
use crate::failure::kernel_failure;
use crate::model::RuleNames;

pub struct Names {
    daemon: Arc<Daemon>,
    /// When the kernel's clock read zero.
    boot: SystemTime,
    interfaces: FxHashMap<u32, String>,
    rules: RuleNames,
}

impl Names {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self {
            daemon,
            boot: SystemTime::now() - monotonic_time(),
            interfaces: FxHashMap::default(),
            rules: Default::default(),
        }
    }

    /// Learns the names that are in use now.
    pub async fn refresh(&mut self) -> Result<(), Failure> {
        let host = blocking(|| Snapshot::take().map_err(kernel_failure)).await?;
        self.interfaces = host.interfaces().map(|it| (it.index, it.name.clone())).collect();
        let enforced = self.daemon.read_kernel(|kernel| Ok(kernel.sets().enforced)).await?;
        self.rules.follow(&enforced);
        Ok(())
    }

    pub async fn describe(
        &mut self,
        packets: Vec<Packet>,
    ) -> Result<Vec<v1::CapturedPacket>, Failure> {
        let is_known = |packet: &Packet| {
            self.interfaces.contains_key(&packet.interface)
                && packet.rule.is_none_or(|id| self.rules.find(id).is_some())
        };
        if !packets.iter().all(is_known) {
            self.refresh().await?;
        }
        Ok(packets.into_iter().map(|packet| self.to_api(packet)).collect())
    }

    fn to_api(&self, packet: Packet) -> v1::CapturedPacket {
        let rule = packet.rule.and_then(|id| self.rules.find(id));
        let frame = |Frame { bytes, length }| v1::captured_packet::Frame { data: bytes, length };
        v1::CapturedPacket {
            time: Some((self.boot + packet.time).into()),
            interface: self.interfaces.get(&packet.interface).cloned().unwrap_or_default(),
            direction: packet.direction.number(),
            verdict: packet.verdict.number(),
            drop_reason: packet.drop_reason.map(|reason| reason.to_string()).unwrap_or_default(),
            owner: rule.map(|owned| owned.owner.to_string()).unwrap_or_default(),
            rule: rule.map(|owned| owned.rule.name.clone()).unwrap_or_default(),
            operators: packet.operators.into_iter().map(Twin::number).collect(),
            received: Some(frame(packet.received)),
            rewritten: packet.rewritten.map(frame),
        }
    }
}
