//! The rules of an automatic policy. They only take away, and only suspects.

use sanitizer_abi::DropReason;
use sanitizer_abi::connections::Phase;
use sanitizer_policy::names::flag::{ACK, RST, SYN};
use sanitizer_policy::sets::NEVER_BAN;
use sanitizer_policy::{Action, DEFAULT_OWNER, State};

use super::connection::{Connection, Role};
use super::packet::Packet;
use super::{Decided, Run, rules};

impl Run<'_> {
    /// Whether a received packet may be part of a flood.
    fn is_suspect(&self, packet: &Packet) -> bool {
        let may_be_blind = || {
            let (message, _) = self.notes.judged?;
            let connection = self.memory.connections.get(message.flow)?;
            let is_unproven = match message.role {
                Role::Segment(segment) => {
                    matches!(connection.phase, Phase::Opening | Phase::Answered)
                        && !connection.picked_up
                        && segment.flags & (SYN | RST | ACK) != ACK
                }
                _ => true,
            };
            Some(connection.opener == message.seen.side && is_unproven)
        };
        let spared =
            self.ruleset.set_index(DEFAULT_OWNER, NEVER_BAN).map(|it| &self.ruleset.sets[it]);
        let is_doubtful = match self.notes.state {
            // The host's socket vouches for a handshake whose answer was not seen.
            Some(State::Established) => may_be_blind() == Some(true) && !self.is_known_by_socket(),
            state => state != Some(State::Related),
        };
        is_doubtful
            && !self.notes.is_vouched_for
            && !spared.is_some_and(|set| rules::lists(set, packet.src))
    }

    fn is_known_by_socket(&self) -> bool {
        self.notes.judged.is_some_and(|(message, _)| {
            let is_unanswered = |it: &Connection| it.is_unanswered(message.seen.side);
            matches!(message.role, Role::Segment(segment) if !segment.has(SYN | RST))
                && self.memory.connections.get(message.flow).is_some_and(is_unanswered)
        })
    }

    pub(super) fn mitigate(&mut self, packet: &Packet) -> Result<(), DropReason> {
        let mut automatic =
            self.ruleset.enforced().filter(|(rank, _)| self.ruleset.rules[*rank].is_automatic);
        let first = automatic.find(|(rank, _)| self.matches(*rank, packet));
        let Some((rank, rule)) = first.filter(|_| self.is_suspect(packet)) else { return Ok(()) };
        self.notes.is_challenged = rule.defends_with(Action::SynProxy);
        let outcome = if rule.action.drops() {
            Err(DropReason::Rule)
        } else {
            self.check_limit(rank, packet)
        };
        outcome.inspect_err(|_| self.notes.rule = Some(rank))
    }

    /// The proxy answers a challenged SYN only if the policy has passed it.
    pub(super) fn challenge(&mut self, decided: Decided) -> Decided {
        match self.notes.judged {
            Some((message, State::New))
                if self.notes.is_challenged && decided == Ok(super::Verdict::Passed) =>
            {
                match message.role {
                    Role::Segment(syn) if syn.is_pure_syn() => {
                        self.proxy(&Packet::parse(&self.frame)?).and(decided)
                    }
                    _ => decided,
                }
            }
            _ => decided,
        }
    }
}
