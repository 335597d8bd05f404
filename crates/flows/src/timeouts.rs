//! When a flow has been silent for too long. That must not depend on which packets the kernel has
//! bypassed, so a flow is timed by its [heartbeats](Progress::is_heartbeat).

use std::time::Duration;

use crate::{Flow, Packet, Progress};

/// How long a flow may be silent: one that is unanswered or closed, any other, and one that is
/// dormant.
pub const TIMEOUTS: [Duration; 3] =
    [Duration::from_secs(60), Duration::from_secs(600), Duration::from_secs(86_400)];
pub const DORMANT: usize = 2;

/// When a flow's packets have come.
#[derive(Clone, Copy)]
pub struct Pulse {
    pub last_seen: Duration,
    /// No packet has come since, seen or unseen.
    silent_from: Duration,
    is_bypassable: bool,
}

impl Pulse {
    pub fn new(packet: &Packet<'_>) -> Self {
        let is_bypassable = packet.progress.is_some();
        let pulse = Self { last_seen: packet.time, silent_from: packet.time, is_bypassable };
        Self { silent_from: pulse.latest_unseen(), ..pulse }
    }

    /// A bound like `silent_from`, which is looser but keeps the order in which flows were last seen.
    pub fn latest_unseen(&self) -> Duration {
        let unseen_for = if self.is_bypassable { Progress::HEARTBEAT } else { Duration::ZERO };
        self.silent_from.max(self.last_seen + unseen_for)
    }

    pub fn note(&mut self, packet: &Packet<'_>) {
        (self.last_seen, self.silent_from) = (packet.time, self.silent_from.max(packet.time));
        if packet.progress.is_some_and(|it| it.is_heartbeat) {
            // A capture's clock may jump back for one packet.
            let new = Self::new(packet);
            *self = Self { silent_from: new.silent_from.max(self.silent_from), ..new };
        }
    }
}

impl Flow {
    /// Which of the [`TIMEOUTS`] it has.
    pub(crate) fn timeout_class(&self) -> usize {
        if self.is_dormant { DORMANT } else { usize::from(self.is_lasting()) }
    }

    fn is_lasting(&self) -> bool {
        self.is_established() && !self.connection.as_ref().is_some_and(|it| it.is_closed())
    }

    pub(crate) fn has_timed_out(&self, now: Duration) -> bool {
        now.saturating_sub(self.pulse.silent_from) > TIMEOUTS[self.timeout_class()]
    }

    /// Whether its timeout has passed since the last packet that is counted.
    pub(crate) fn has_been_silent(&self, now: Duration) -> bool {
        let last = self.end().max(self.last_seen());
        now.saturating_sub(last) > TIMEOUTS[self.timeout_class()]
    }

    /// How long it stays dropped without a packet.
    pub(crate) fn block_time(&self) -> Duration {
        TIMEOUTS[usize::from(self.is_established())]
    }

    /// Makes a connection dormant that has timed out. Were it forgotten, waiting would be a way to
    /// have its packets inspected one by one. Returns whether it is worth keeping.
    pub(crate) fn retire(&mut self) -> bool {
        let is_verified = self.connection.as_ref().is_some_and(|it| it.is_verified);
        self.is_dormant = is_verified && self.is_lasting() && !self.is_dormant;
        if let Some(connection) = &mut self.connection {
            connection.speaker = None;
            connection.streams.iter_mut().for_each(|stream| stream.may_be_behind = true);
        }
        self.is_dormant
    }

    /// Has each end of a dormant flow go on at a sequence number. Its past is lost, whether the
    /// kernel or user space had kept it.
    pub(crate) fn skip_unseen(&mut self, sequences: [Option<u32>; 2]) {
        for (stream, sequence) in self.streams_mut().iter_mut().zip(sequences) {
            if let Some(offset) = sequence.and_then(|it| stream.learn_position(it)) {
                stream.skip_to(offset, &[]);
            }
        }
    }
}
