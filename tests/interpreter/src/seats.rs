//! Limits on connections.

use std::collections::HashMap;

use ipnet::IpNet;
use sanitizer_abi::Direction;
use sanitizer_abi::connections::Phase;
use sanitizer_policy::{OwnedRule, State};

use super::packet::Packet;
use super::tracker::FlowId;
use super::{Run, floods};

/// A rule's owner, name and direction, and the source if it counts each.
type Account = (String, String, Direction, Option<IpNet>);

#[derive(Default)]
pub struct Seats {
    /// The flow that has taken each seat, with its claim.
    taken: HashMap<Account, Vec<(FlowId, u64)>>,
    claims: u64,
}

impl Run<'_> {
    /// Whether the packet opens no connection, or there is room for that. With `takes` it has it.
    pub(super) fn find_seat(&mut self, owned: &OwnedRule, packet: &Packet, takes: bool) -> bool {
        let (connections, Seats { taken, claims }) =
            (&self.memory.connections, &mut self.memory.seats);
        let claim_of = |flow| {
            let open = connections.get(flow).filter(|it| it.phase < Phase::Closed);
            open?.claims[self.direction as usize]
        };
        let (Some(limit), Some((message, _))) = (&owned.rule.limit, self.notes.judged) else {
            return true;
        };
        let is_seated = !self.notes.is_for_proxy && claim_of(message.flow).is_some();
        if self.notes.state != Some(State::New) || is_seated {
            return true;
        }
        let source = limit.is_per_source().then(|| floods::source_of(limit, self.host, packet.src));
        let account = (owned.owner.to_string(), owned.rule.name.clone(), self.direction, source);
        let seats = taken.entry(account).or_default();
        let free = match seats.len() {
            count if count < limit.rate as usize => Some(count),
            _ => seats.iter().position(|&(flow, claim)| claim_of(flow) != Some(claim)),
        };
        if let Some(free) = free.filter(|_| takes) {
            *claims += 1;
            let seat = (message.flow, *self.notes.claim.get_or_insert(*claims));
            seats.splice(free..seats.len().min(free + 1), [seat]);
        }
        free.is_some()
    }
}
