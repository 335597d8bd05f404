//! "Packet too big" passes if the rules would pass an answer to the packet that it quotes.

use sanitizer_abi::ProtocolClass;
use sanitizer_abi::tables::USUAL_VALUE;
use sanitizer_policy::NumberField::{self, *};
use sanitizer_policy::State;
use sanitizer_policy::names::flag::{ACK, SYN};

use super::packet::Packet;
use super::tracker::quote;
use super::{Run, be16};

fn is_too_big(packet: &Packet) -> bool {
    matches!(
        (packet.class, packet.get(IcmpType), packet.get(IcmpCode)),
        (ProtocolClass::Icmp, Some(3), Some(4)) | (ProtocolClass::Icmpv6, Some(2), _)
    )
}

/// An answer to what an error quotes, which has come the same way as the error.
fn answer(error: &Packet, frame: &[u8]) -> Option<Packet> {
    let ipv6 = error.src.is_ipv6();
    let (protocol, [dst, src], transport) = quote(&frame[error.transport.clone()][8..], ipv6)?;
    let ports = [(SrcPort, be16(transport, 2)), (DstPort, be16(transport, 0))];
    let (request, reply) = if ipv6 { (128, 129) } else { (8, 0) };
    let fields: Vec<(NumberField, u16)> = match (protocol, u16::from(transport[0])) {
        (6, _) => [ports, [(TcpFlags, ACK), (Window, USUAL_VALUE)]].concat(),
        (17, _) => [ports, [(UdpLength, USUAL_VALUE), (UdpChecksum, USUAL_VALUE)]].concat(),
        (132, _) => ports.into(),
        _ if protocol != error.protocol => Vec::new(),
        (_, kind) if kind == request => vec![(IcmpType, reply), (IcmpCode, 0)],
        (_, kind) if kind == reply => vec![(IcmpType, request), (IcmpCode, 0)],
        _ => return None,
    };
    let mut numbers = error.numbers.clone();
    numbers.retain(|field, _| field.transports().is_none());
    numbers.insert(Protocol, protocol.into());
    numbers.extend(fields.into_iter().map(|(field, value)| (field, value.into())));
    let answer = Packet { src, dst, protocol, numbers, authenticated: false, ..error.clone() };
    (dst == error.dst).then_some(answer)
}

impl Run<'_> {
    /// Whether it is a "packet too big" about a flow that the policy passes.
    pub(super) fn concerns_passed_flow(&self, error: &Packet) -> bool {
        let may_relate = self.notes.state.is_none_or(|state| state == State::Related);
        if !is_too_big(error) || error.fragment || !may_relate {
            return false;
        }
        let Some(mut answer) = answer(error, &self.frame) else { return false };
        if self.would_pass(&answer, State::Established) {
            return true;
        }
        // A rule that answers SYNs need match only the SYN to admit a connection.
        let is_tcp = answer.numbers.insert(TcpFlags, SYN.into()).is_some();
        is_tcp && self.would_pass(&answer, State::New)
    }

    fn would_pass(&self, packet: &Packet, state: State) -> bool {
        let ruleset = self.ruleset;
        match ruleset.deciding().find(|(rank, _)| self.matches_in(*rank, packet, Some(state))) {
            Some((_, rule)) => !rule.action.drops(),
            None => !ruleset.settings.drops_by_default(self.direction) || ruleset.audits_settings,
        }
    }
}
