//! Finds a packet's connection. Unlike the kernel's, this table is never full.

use std::collections::HashMap;
use std::net::IpAddr;

use sanitizer_abi::ProtocolClass;
use sanitizer_abi::connections::{MAX_SCALE, Phase};
use sanitizer_abi::timeouts::QUERY_TICKS;
use sanitizer_abi::translation::REFUSED_TICKS;
use sanitizer_policy::names::flag::{FIN, RST, SYN};
use sanitizer_policy::{NumberField, State};

use super::connection::{Connection, Role, Segment, Sighting};
use super::essentials::{Transaction, is_to_group};
use super::packet::{FRAGMENT, Packet};
use super::{Arrival, be16, be32, tcp_operators};

/// The protocol, and the two endpoints with the lower first.
pub type FlowId = (u8, [(IpAddr, u16); 2]);

/// A packet that has a connection, or would begin one.
#[derive(Clone, Copy)]
pub struct Message {
    pub flow: FlowId,
    pub role: Role,
    pub seen: Sighting,
}

#[derive(Default)]
pub struct Connections {
    flows: HashMap<FlowId, Connection>,
    /// Those that a RST has ended in their handshake, while a router may still send that on.
    refused: HashMap<FlowId, Connection>,
    /// What the host has asked of a whole link, and until when anyone may answer.
    questions: HashMap<Question, u32>,
}

#[derive(PartialEq, Eq, Hash)]
enum Question {
    /// The protocol, the host's end, and the port that was asked.
    ToGroup(u8, (IpAddr, u16), u16),
    Dhcp(Transaction),
}

/// A packet's flow, and the side that has sent it.
pub fn flow_of(protocol: u8, src: (IpAddr, u16), dst: (IpAddr, u16)) -> (FlowId, usize) {
    ((protocol, [src.min(dst), src.max(dst)]), usize::from(src > dst))
}

pub fn flow_of_segment(packet: &Packet, tcp: &[u8]) -> (FlowId, usize) {
    flow_of(packet.protocol, (packet.src, be16(tcp, 0)), (packet.dst, be16(tcp, 2)))
}

pub fn is_error(icmp_type: u8, ipv6: bool) -> bool {
    matches!((ipv6, icmp_type), (false, 3 | 11 | 12) | (true, 1..=4))
}

/// The role and the ports of an ICMP query or its reply. The id is the port of whoever asks.
fn query(icmp: &[u8], ipv6: bool) -> Option<(Role, [u16; 2])> {
    match (ipv6, icmp[0]) {
        (false, 8) | (true, 128) => Some((Role::Request, [be16(icmp, 4), 0])),
        (false, 0) | (true, 129) => Some((Role::Reply, [0, be16(icmp, 4)])),
        (false, 13) => Some((Role::Request, [be16(icmp, 4), 13])),
        (false, 14) => Some((Role::Reply, [13, be16(icmp, 4)])),
        _ => None,
    }
}

fn segment(packet: &Packet, tcp: &[u8]) -> Segment {
    let flags = be16(tcp, 12);
    let length = tcp.len() - tcp_operators::header_length(tcp);
    let scale = tcp_operators::last_option(tcp, [3, 3]).filter(|_| flags & SYN != 0);
    Segment {
        flags,
        sequence: be32(tcp, 4),
        acknowledgment: be32(tcp, 8),
        length: match packet.fragment {
            true => 0xffff,
            false => length as u32 + (flags & (SYN | FIN)).count_ones(),
        },
        window: be16(tcp, 14),
        scale: scale.map(|at| tcp[at].min(MAX_SCALE)),
        excess: 0,
    }
}

/// The protocol, the addresses and the first 8 bytes of the transport that an ICMP error quotes.
pub fn quote(ip: &[u8], ipv6: bool) -> Option<(u8, [IpAddr; 2], &[u8])> {
    let (protocol, addresses, start) = if ipv6 {
        let address = |at: usize| Some(IpAddr::from(*ip.get(at..)?.first_chunk::<16>()?));
        let addresses = [address(8)?, address(24)?];
        match (ip[0] >> 4, ip[6], ip.get(40..48)?) {
            (6, FRAGMENT, header) if be16(header, 2) & 0xfff8 == 0 => (header[0], addresses, 48),
            (6, protocol, _) if protocol != FRAGMENT => (protocol, addresses, 40),
            _ => return None,
        }
    } else {
        let address = |at: usize| Some(IpAddr::from(*ip.get(at..)?.first_chunk::<4>()?));
        let addresses = [address(12)?, address(16)?];
        if !(0x45..=0x4f).contains(&ip[0]) || be16(ip, 6) & 0x1fff != 0 {
            return None;
        }
        (ip[9], addresses, usize::from(ip[0] & 0xf) * 4)
    };
    Some((protocol, addresses, ip.get(start..start + 8)?))
}

impl Connections {
    pub fn expire(&mut self, tick: u32) {
        self.flows.retain(|_, connection| connection.expires > tick);
        self.refused.retain(|_, connection| connection.expires > tick);
        self.questions.retain(|_, expires| *expires > tick);
    }

    pub fn get(&self, flow: FlowId) -> Option<&Connection> {
        self.flows.get(&flow)
    }

    pub fn get_mut(&mut self, flow: FlowId) -> Option<&mut Connection> {
        self.flows.get_mut(&flow)
    }

    pub fn refused(&self, flow: FlowId) -> Option<&Connection> {
        self.refused.get(&flow)
    }

    pub fn forget(&mut self, flow: FlowId) {
        self.flows.remove(&flow);
    }

    /// What the rules take a sent packet for. The tracker believes some that it judges invalid.
    pub fn state_of_sent(&self, message: Message, judged: State, has_socket: bool) -> State {
        let (Role::Segment(segment), connection) = (message.role, self.get(message.flow)) else {
            return judged;
        };
        let is_unknown = connection.is_none() && !segment.is_pure_syn();
        match judged {
            State::Invalid if segment.has(RST) => {
                self.refused(message.flow).map_or(judged, |_| State::Established)
            }
            _ if has_socket && (is_unknown || judged == State::Invalid) => State::Established,
            // As in netfilter, a connection from before is new to the rules.
            State::Invalid if is_unknown && !segment.has(SYN) => State::New,
            _ => judged,
        }
    }

    /// The state of a packet that is no later fragment.
    pub fn judge(
        &self,
        packet: &Packet,
        frame: &[u8],
        arrival: Arrival,
        loose: bool,
    ) -> (State, Option<Message>) {
        let (transport, ipv6) = (&frame[packet.transport.clone()], packet.src.is_ipv6());
        let ports = [NumberField::SrcPort, NumberField::DstPort]
            .map(|field| packet.get(field).unwrap_or(0) as u16);
        let (role, ports) = match packet.class {
            _ if packet.tiny_fragment => return (State::Invalid, None),
            ProtocolClass::Tcp if !tcp_operators::flags_are_valid(be16(transport, 12)) => {
                return (State::Invalid, None);
            }
            ProtocolClass::Tcp => (Role::Segment(segment(packet, transport)), ports),
            ProtocolClass::Icmp | ProtocolClass::Icmpv6 => match query(transport, ipv6) {
                Some(query) => query,
                None if !is_error(transport[0], ipv6) => return (State::New, None),
                None if self.relates(packet, &transport[8..], loose) == Some(true) => {
                    return (State::Related, None);
                }
                None => return (State::Invalid, None),
            },
            _ => (Role::Datagram, ports),
        };

        let (flow, side) = flow_of(packet.protocol, (packet.src, ports[0]), (packet.dst, ports[1]));
        let seen =
            Sighting { side, sent: arrival.sent, loose, overheard: loose || arrival.overheard };
        let has_socket = arrival.has_socket && !arrival.sent;
        let question = Question::ToGroup(packet.protocol, (packet.dst, ports[1]), ports[0]);
        let state = match (self.flows.get(&flow), role) {
            // The host's answer may have left by an interface that is not filtered.
            (Some(connection), Role::Segment(segment))
                if has_socket && connection.is_unanswered(side) && !segment.has(SYN | RST) =>
            {
                State::Established
            }
            (Some(connection), _) => connection.judge(role, seen),
            // Any number may answer, and none of them begins a connection.
            (None, Role::Reply | Role::Datagram)
                if !arrival.sent && self.questions.contains_key(&question) =>
            {
                return (State::Established, None);
            }
            (None, Role::Segment(segment)) if segment.is_pure_syn() => State::New,
            (None, Role::Segment(segment)) if segment.has(RST) => State::Invalid,
            (None, Role::Segment(_)) if has_socket => State::Established,
            (None, Role::Segment(_)) if !loose => State::Invalid,
            (None, Role::Reply) => State::Invalid,
            (None, _) if has_socket && packet.class == ProtocolClass::Udp => State::Established,
            (None, _) => State::New,
        };
        (state, Some(Message { flow, role, seen }))
    }

    /// Takes note if a sent packet is one that others answer from addresses of their own.
    pub fn note_question(
        &mut self,
        packet: &Packet,
        frame: &[u8],
        message: Message,
        is_own: bool,
        tick: u32,
    ) {
        let (protocol, ends) = message.flow;
        let [own, (_, port)] = [ends[message.seen.side], ends[1 - message.seen.side]];
        let is_udp = packet.class == ProtocolClass::Udp;
        let is_query = message.role == Role::Request || (is_udp && own.1 >= 1024 && own.1 != port);
        let to_many = packet.dst.is_multicast() || packet.dst == IpAddr::from([255; 4]);
        let question = if is_udp && port == if packet.dst.is_ipv6() { 547 } else { 67 } {
            if !is_own {
                return;
            }
            Question::Dhcp(Transaction::of(packet, frame, packet.src))
        } else if is_query && (to_many || is_to_group(frame)) {
            Question::ToGroup(protocol, own, port)
        } else {
            return;
        };
        self.questions.insert(question, tick + QUERY_TICKS);
    }

    /// Whether the host has sent a DHCP request in this transaction.
    pub fn awaits(&self, transaction: Transaction) -> bool {
        self.questions.contains_key(&Question::Dhcp(transaction))
    }

    /// Whether an error goes to the sender of what it quotes, and that fits a connection.
    fn relates(&self, error: &Packet, quoted: &[u8], loose: bool) -> Option<bool> {
        let ipv6 = error.src.is_ipv6();
        let (protocol, [src, dst], transport) = quote(quoted, ipv6)?;
        let ports = match protocol {
            _ if protocol == error.protocol => query(transport, ipv6)?.1,
            6 | 17 | 132 => [be16(transport, 0), be16(transport, 2)],
            _ => [0, 0],
        };
        let (flow, side) = flow_of(protocol, (src, ports[0]), (dst, ports[1]));
        let connection = self.flows.get(&flow)?;
        let fits = protocol != 6 || loose || connection.may_have_sent(side, be32(transport, 4));
        Some(src == error.dst && fits)
    }

    /// Whether a packet, if it is established, has come from where it says.
    pub fn proves_source(&self, Message { flow, role, seen }: Message) -> bool {
        let Role::Segment(segment) = role else { return false };
        self.flows.get(&flow).is_some_and(|connection| connection.proves_source(segment, seen))
    }

    /// The window field that means to its receiver what a segment's sender meant.
    pub fn rescaled_window(&self, message: Message) -> Option<u16> {
        let Role::Segment(segment) = message.role else { return None };
        let excess = self.flows.get(&message.flow)?.excess(message.seen.side);
        let window = (u32::from(segment.window) << excess).min(0xffff);
        (!segment.has(SYN)).then_some(window as u16)
    }

    /// Takes note of a packet that goes on. What the host sends is believed, unless it is a RST.
    /// With `lingers`, a refused handshake is remembered for a moment.
    pub fn remember(
        &mut self,
        Message { flow, role, seen }: Message,
        state: State,
        tick: u32,
        lingers: bool,
    ) {
        let (opens, is_believed) = match role {
            Role::Segment(segment) => (segment.is_pure_syn(), seen.sent && !segment.has(RST)),
            _ => (true, false),
        };
        if state == State::Invalid && !is_believed {
            return;
        }
        let connection =
            self.flows.entry(flow).or_insert(Connection::begun_by(seen.side, flow.0, tick));
        if opens && connection.phase == Phase::Closed {
            *connection = Connection::begun_by(seen.side, flow.0, tick);
        }
        connection.advance(role, seen, state, tick);
        self.refused.remove(&flow);
        if connection.expires == 0
            && let Some(mut refused) = self.flows.remove(&flow).filter(|_| lingers)
        {
            refused.expires = tick + REFUSED_TICKS;
            self.refused.insert(flow, refused);
        }
    }
}
