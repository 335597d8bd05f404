//! The path of a received frame.

use sanitizer_abi::steering::MAX_PUNTED_BYTES;
use sanitizer_abi::{DropReason, Operator, ProtocolClass};
use sanitizer_policy::State;

use super::fragments::Verdict;
use super::packet::Packet;
use super::{Decided, Run, tcp_operators};

impl Run<'_> {
    pub(super) fn receive(&mut self) -> Decided {
        let reason = match Packet::parse(&self.frame) {
            Ok(packet) if self.admits_as_essential(&packet) => return Ok(Verdict::Passed),
            Ok(packet) if packet.class == ProtocolClass::NonIp => {
                return self.enforce_on_non_ip(&packet);
            }
            Ok(packet) if self.hides_header(&packet) && !self.is_joined_by_scrub() => {
                DropReason::TinyFragment
            }
            Ok(packet) => return self.track_and_enforce(&packet),
            Err(reason) => reason,
        };
        self.notes.audit.drop = Some(reason).filter(|_| self.ruleset.excuses_malformed());
        self.notes.audit.drop.map_or(Err(reason), |_| Ok(Verdict::Passed))
    }

    fn is_joined_by_scrub(&self) -> bool {
        self.ruleset.scrubs()[0].has(Operator::Reassemble) && !self.arrival.cannot_reassemble
    }

    fn track_and_enforce(&mut self, packet: &Packet) -> Decided {
        self.notes.is_for_proxy = self.is_syn_for_proxy(packet);
        if self.ruleset.translates() && !self.notes.is_for_proxy {
            self.translate_received(packet);
        }
        let packet = Packet::parse(&self.frame)?;
        let inherited = self.recognize(&packet);
        if let Some((message, State::Established)) = self.notes.judged
            && let Some(window) = self.memory.connections.rescaled_window(message)
            && tcp_operators::set_word(&packet, &mut self.frame, tcp_operators::WINDOW, window)
        {
            self.notes.operators.insert(Operator::EnforceWscale);
        }
        let decided = self.enforce(inherited);
        let decided = self.challenge(decided);
        self.conclude(decided);
        match decided {
            Ok(Verdict::ToJoin) if self.frame.len() > MAX_PUNTED_BYTES => {
                Err(DropReason::OffloadFull)
            }
            decided => decided,
        }
    }
}
