//! The path of a sent frame.

use sanitizer_abi::{Operator, ProtocolClass};
use sanitizer_policy::names::flag::SYN;
use sanitizer_policy::{DropReason, Normalization, NumberField, Parameter};

use super::fragments::Verdict;
use super::packet::Packet;
use super::{Decided, Run, be16, drop_if, essentials, tcp_operators};

impl Run<'_> {
    pub(super) fn send(&mut self) -> Decided {
        let packet = match Packet::parse(&self.frame) {
            Ok(packet) => packet,
            Err(reason) => return drop_if(self.ruleset.enforces_on_sent(), reason),
        };
        self.decide_sent(&packet)?;
        if self.ruleset.translates() { self.translate_sent() } else { Ok(Verdict::Passed) }
    }

    fn decide_sent(&mut self, packet: &Packet) -> Decided {
        let passes_essentials = self.ruleset.settings.passes_essentials();
        let is_udp = packet.class == ProtocolClass::Udp;
        if passes_essentials && !is_udp && essentials::looks_essential(packet, &self.frame) {
            return Ok(Verdict::Passed);
        }
        if packet.class == ProtocolClass::NonIp {
            return self.enforce_on_non_ip(packet);
        }
        drop_if(self.hides_header(packet), DropReason::TinyFragment)?;
        let scrub = &self.ruleset.scrubs()[0];
        self.notes.operators.extend(clamp_sent_mss(scrub, packet, &mut self.frame));

        let mut inherited = self.recognize(packet);
        let is_own = self.arrival.forwarded_from == 0;
        let ports = [NumberField::SrcPort, NumberField::DstPort].map(|field| packet.get(field));
        let is_dhcp = ports == if packet.src.is_ipv4() { [68, 67] } else { [546, 547] }.map(Some);
        if passes_essentials && is_own && is_udp && is_dhcp && !packet.fragment {
            inherited = Some(Ok(Verdict::Passed));
        }
        let decided = self.enforce(inherited);
        self.conclude(decided);
        if let Some((message, _)) = self.notes.judged.filter(|_| decided.is_ok()) {
            self.memory.connections.note_question(packet, &self.frame, message, is_own, self.tick);
        }
        decided
    }
}

/// Lowers the MSS option that a receiver goes by. Returns the operator if it has acted.
pub fn clamp_sent_mss(
    scrub: &Normalization,
    packet: &Packet,
    frame: &mut [u8],
) -> Option<Operator> {
    let is_syn = packet.get(NumberField::TcpFlags)? & u32::from(SYN) != 0;
    let tcp = &frame[packet.transport.clone()];
    let at = tcp_operators::last_option(tcp, [2, 4])?;
    let mss = be16(tcp, at).min(scrub.parameter(Parameter::MssClamp));
    (is_syn && scrub.has(Operator::ClampSentMss) && tcp_operators::set_word(packet, frame, at, mss))
        .then_some(Operator::ClampSentMss)
}
