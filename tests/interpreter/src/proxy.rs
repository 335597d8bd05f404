//! `syn_proxy`: the handshake with the client, and then that with the server.

use std::collections::HashMap;
use std::net::IpAddr;

use sanitizer_abi::connections::Phase;
use sanitizer_abi::translation::{PROXY_SCALE, SERVER_TICKS};
use sanitizer_abi::{DropReason, Operator};
use sanitizer_policy::names::flag::{ACK, RST, SYN};
use sanitizer_policy::{Action, NumberField, Parameter, State};

use super::answers::{Outline, deserves_answer};
use super::connection::{Connection, Role, Segment, Sighting};
use super::cookie::{self, Terms, timestamps};
use super::packet::Packet;
use super::tracker::{Message, flow_of_segment};
use super::translation::Translation;
use super::{Run, be16, be32, tcp_operators};

/// That of the device in a test run.
const MTU: u16 = 1500;

/// What a server's last SYN-ACK has offered, and what any has lately refused.
#[derive(Clone, Copy)]
pub struct Server {
    expires: u32,
    mss: u16,
    scales: bool,
    permits_sack: bool,
    has_timestamps: bool,
}

pub type Servers = HashMap<(IpAddr, u16), Server>;

/// Whether an ACK is no segment of the connection that its flow has, and so may end a handshake.
pub fn may_bring_cookie(tcp: &[u8], connection: Option<&Connection>, side: usize) -> bool {
    let (acknowledgment, translation) = (be32(tcp, 8), connection.and_then(|it| it.translation));
    match (connection, translation) {
        _ if be16(tcp, 12) & (SYN | RST | ACK) != ACK => false,
        (None, _) | (_, Some(Translation { is_connecting: true, .. })) => true,
        // A late copy of the ACK must not begin its connection again.
        (_, Some(it)) if it.cookie == Some(acknowledgment.wrapping_sub(1)) => false,
        (Some(connection), _) => {
            let inside = acknowledgment.wrapping_sub(translation.map_or(0, |it| it.to_outside));
            matches!(connection.phase, Phase::Opening | Phase::Closed)
                || !connection.is_in_flight(1 - side, inside)
        }
    }
}

impl Run<'_> {
    fn server(&self, address: IpAddr, port: u16) -> Server {
        let known = self.memory.servers.get(&(address, port)).filter(|it| it.expires > self.tick);
        let expires = self.tick + SERVER_TICKS;
        *known.unwrap_or(&Server {
            expires,
            mss: u16::MAX,
            scales: true,
            permits_sack: true,
            has_timestamps: true,
        })
    }

    /// Whether it is a SYN that a `syn_proxy` rule would take as new, before `scrub`.
    pub(super) fn is_syn_for_proxy(&self, packet: &Packet) -> bool {
        let mut rules = self.ruleset.deciding();
        packet.get(NumberField::TcpFlags).is_some_and(|flags| flags as u16 & (SYN | ACK) == SYN)
            && !packet.fragment
            && rules
                .find(|&(rank, _)| self.matches_in(rank, packet, Some(State::New)))
                .is_some_and(|(_, rule)| rule.defends_with(Action::SynProxy))
    }

    /// What a `syn_proxy` rule does with a packet.
    pub(super) fn proxy(&mut self, packet: &Packet) -> Result<(), DropReason> {
        let Some(flags) = packet.get(NumberField::TcpFlags) else { return Ok(()) };
        match self.notes.state.zip(self.notes.judged) {
            Some((State::Established, _)) => Ok(()),
            _ if self.notes.is_vouched_for => Ok(()),
            Some((State::New, (Message { role: Role::Segment(syn), .. }, _)))
                if flags as u16 & (SYN | ACK) == SYN =>
            {
                self.notes.answer = self.answer_for_server(packet, syn);
                Err(DropReason::SynProxy)
            }
            _ => Err(DropReason::BadCookie),
        }
    }

    /// `syn` is as the tracker has seen it: `scrub` will lower its scale again for the server.
    fn answer_for_server(&self, packet: &Packet, syn: Segment) -> Option<Vec<u8>> {
        let tcp = &self.frame[packet.transport.clone()];
        if !deserves_answer(packet, &self.frame) || tcp_operators::is_signed(packet, tcp) {
            return None;
        }
        let (offered, server) = (Terms::of(tcp), self.server(packet.dst, be16(tcp, 2)));
        let terms = Terms {
            mss: offered.mss,
            scale: offered.scale.and(syn.scale).filter(|_| server.scales),
            permits_sack: offered.permits_sack && server.permits_sack,
        };
        let echo = timestamps(tcp).filter(|_| server.has_timestamps).map(|[own, _]| own);
        let [sequence, timestamp] =
            cookie::make(packet, syn.sequence, terms, echo.is_some(), self.tick);

        let (scrub, headers) =
            (&self.ruleset.scrubs()[0], if packet.src.is_ipv4() { 40 } else { 60 });
        let clamp = scrub.has(Operator::ClampSentMss).then(|| scrub.parameter(Parameter::MssClamp));
        let mss = server.mss.min(MTU - headers).min(clamp.unwrap_or(u16::MAX));
        let answer = Outline {
            sequence,
            acknowledgment: syn.sequence.wrapping_add(1),
            flags: SYN | ACK,
            terms: Some(Terms { mss, scale: terms.scale.and(Some(PROXY_SCALE)), ..terms }),
            timestamps: echo.map(|echo| [timestamp, echo]),
            goes_back: true,
            ..Outline::default()
        };
        Some(answer.frame(packet, &self.frame))
    }

    /// Turns an ACK with a valid cookie into the SYN for the server. Returns whether it was one.
    pub(super) fn redeem_cookie(&mut self, packet: &Packet) -> bool {
        let tcp = &self.frame[packet.transport.clone()];
        let opened = cookie::open(packet, tcp, self.tick);
        let Some((sequence, terms)) = opened.filter(|_| !tcp_operators::is_signed(packet, tcp))
        else {
            return false;
        };
        let (flow, side) = flow_of_segment(packet, tcp);
        self.memory.connections.forget(flow);
        self.notes.is_vouched_for = true;
        self.notes.translation = Some(Translation {
            outside: side,
            cookie: Some(be32(tcp, 8).wrapping_sub(1)),
            is_connecting: true,
            timestamps: timestamps(tcp).map_or(0, |[_, echo]| echo),
            ..Translation::default()
        });
        let syn = Outline {
            sequence,
            flags: SYN,
            window: (u32::from(be16(tcp, 14)) << terms.scale.unwrap_or(0)).min(0xffff) as u16,
            terms: Some(terms),
            timestamps: timestamps(tcp).map(|[own, _]| [own, 0]),
            has_partial_checksum: tcp_operators::has_partial_checksum(packet, tcp),
            ..Outline::default()
        };
        self.frame = syn.frame(packet, &self.frame);
        true
    }

    /// Completes a translation with the server's SYN-ACK.
    pub(super) fn meet_server(
        &mut self,
        packet: &Packet,
        translation: &mut Translation,
        cookie: u32,
    ) {
        let tcp = &self.frame[packet.transport.clone()];
        let (offered, agreed) = (Terms::in_cookie(cookie), Terms::of(tcp));
        let mut server = Server { mss: agreed.mss, ..self.server(packet.src, be16(tcp, 0)) };
        translation.to_outside = cookie.wrapping_sub(be32(tcp, 4));
        if let Some(offered) = offered.scale {
            translation.told_scale = PROXY_SCALE;
            translation.inside_scale = agreed.scale.unwrap_or(0);
            translation.unheeded_scale = if agreed.scale.is_none() { offered } else { 0 };
            server.scales &= agreed.scale.is_some();
        }
        translation.blanks_sack = offered.permits_sack && !agreed.permits_sack;
        server.permits_sack &= !translation.blanks_sack;
        server.has_timestamps &= timestamps(tcp).is_some() || translation.timestamps == 0;
        translation.timestamps =
            timestamps(tcp).map_or(0, |[own, _]| translation.timestamps.wrapping_sub(own));
        translation.is_connecting = false;
        self.memory.servers.insert((packet.src, be16(tcp, 0)), server);
    }

    /// Answers the SYN-ACK as the client would have, and opens the client's window in its place.
    pub(super) fn finish_handshake(
        &mut self,
        packet: &Packet,
        translation: Translation,
        cookie: u32,
    ) {
        let tcp = &self.frame[packet.transport.clone()];
        let (flow, side) = flow_of_segment(packet, tcp);
        let connection = self.memory.connections.get(flow);
        let ack = Outline {
            sequence: be32(tcp, 8),
            acknowledgment: be32(tcp, 4).wrapping_add(1),
            flags: ACK,
            window: connection.map_or(0, |it| it.offered_window_field(1 - side)).max(1),
            timestamps: timestamps(tcp).map(|[own, echo]| [echo, own]),
            goes_back: true,
            ..Outline::default()
        };
        let window = be16(tcp, 14);
        let update = Outline {
            sequence: cookie.wrapping_add(1),
            acknowledgment: ack.sequence.wrapping_sub(translation.to_inside),
            flags: ACK,
            window: (window >> translation.told_scale).max(window.min(1)),
            timestamps: timestamps(tcp)
                .map(|[own, echo]| [own.wrapping_add(translation.timestamps), echo]),
            ..Outline::default()
        };
        self.notes.answer = Some(ack.frame(packet, &self.frame));
        self.notes.substitute = Some(update.frame(packet, &self.frame));

        let Outline { flags, sequence, acknowledgment, window, .. } = ack;
        let segment =
            Segment { flags, sequence, acknowledgment, length: 0, window, scale: None, excess: 0 };
        let seen =
            Sighting { side: 1 - side, sent: false, loose: self.is_loose(), overheard: false };
        let message = Message { flow, role: Role::Segment(segment), seen };
        self.memory.connections.remember(message, State::Established, self.tick, true);
    }
}
