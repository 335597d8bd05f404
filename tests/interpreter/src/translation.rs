//! Moves the numbers of a translated connection's packets to the inside's, or to the outside's.

use sanitizer_abi::connections::Phase;
use sanitizer_abi::{DropReason, Operator};
use sanitizer_policy::NumberField;
use sanitizer_policy::names::flag::{ACK, RST, SYN};

use super::checksum::{put16, restore, sum};
use super::connection::Role;
use super::cookie::secret_hash;
use super::fragments::Verdict;
use super::options::NOP;
use super::packet::Packet;
use super::proxy::may_bring_cookie;
use super::tracker::{flow_of, flow_of_segment, is_error, quote};
use super::{Decided, Run, be16, be32, tcp_operators};

const SEQUENCE: usize = 4;
const ACKNOWLEDGMENT: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Translation {
    /// The side whose packets are translated as they are received. Those to it are as they leave.
    pub outside: usize,
    /// What is added to the outside's sequence numbers, and to the inside's.
    pub to_inside: u32,
    pub to_outside: u32,
    /// What is added to the inside's timestamps. While connecting, the one the client was told.
    pub timestamps: u32,
    /// The initial sequence number that the proxy has told the client.
    pub cookie: Option<u32>,
    pub is_connecting: bool,
    pub is_modulated: bool,
    pub blanks_sack: bool,
    /// The scale of the inside's windows, and the scale that the outside was told.
    pub inside_scale: u8,
    pub told_scale: u8,
    /// The scale of the outside's windows, if the inside takes them for unscaled.
    pub unheeded_scale: u8,
}

impl Translation {
    /// Whether what this side sends is translated in this direction.
    fn covers(&self, side: usize, sent: bool) -> bool {
        (side == self.outside) != sent
    }

    /// What is added to the sender's own numbers, and what is taken off those that it echoes.
    fn shifts(&self, sent: bool) -> (u32, u32) {
        if sent { (self.to_outside, self.to_inside) } else { (self.to_inside, self.to_outside) }
    }

    /// Returns what it has taken off the acknowledgment number.
    fn rewrite(&self, tcp: &mut [u8], sent: bool) -> u32 {
        let ((own, echoed), flags) = (self.shifts(sent), be16(tcp, 12));
        shift(tcp, SEQUENCE, own);
        if self.is_connecting {
            return 0;
        }
        let timestamps = tcp_operators::last_option(tcp, [8, 10]);
        timestamps.filter(|_| sent).inspect(|&at| shift(tcp, at, self.timestamps));
        if flags & SYN == 0 {
            let (up, down) =
                if sent { (self.inside_scale, self.told_scale) } else { (self.unheeded_scale, 0) };
            let window = u32::from(be16(tcp, 14));
            put16(tcp, 14, (window << up >> down).clamp(window.min(1), 0xffff) as u16);
        }
        // Some stacks set ACK on a RST and give no number.
        if flags & ACK == 0 || (flags & RST != 0 && be32(tcp, ACKNOWLEDGMENT) == 0) {
            return 0;
        }
        shift(tcp, ACKNOWLEDGMENT, echoed.wrapping_neg());
        if let Some(at) = timestamps.filter(|&at| !sent && be32(tcp, at + 4) != 0) {
            shift(tcp, at + 4, self.timestamps.wrapping_neg());
        }
        match tcp_operators::last_sack(tcp) {
            Some(option) if self.blanks_sack && !sent => tcp[option].fill(NOP),
            Some(option) => {
                option.skip(2).step_by(4).for_each(|at| shift(tcp, at, echoed.wrapping_neg()))
            }
            None => {}
        }
        echoed
    }
}

fn shift(bytes: &mut [u8], at: usize, by: u32) {
    let number = be32(bytes, at).wrapping_add(by);
    bytes[at..at + 4].copy_from_slice(&number.to_be_bytes());
}

/// Whether it is a SYN that is not signed.
pub fn can_modulate(packet: &Packet, frame: &[u8]) -> bool {
    packet.get(NumberField::TcpFlags).is_some_and(|flags| flags as u16 & (SYN | ACK) == SYN)
        && !tcp_operators::is_signed(packet, &frame[packet.transport.clone()])
}

impl Run<'_> {
    /// Comes ahead of everything else.
    pub(super) fn translate_received(&mut self, packet: &Packet) {
        self.translate_quote(packet);
        let Some(flags) = packet.get(NumberField::TcpFlags) else { return };
        let tcp = &self.frame[packet.transport.clone()];
        let (flow, side) = flow_of_segment(packet, tcp);
        let connection = self.memory.connections.get(flow);
        let translation = connection.and_then(|it| it.translation);
        let begins_another = flags as u16 & (SYN | ACK) == SYN
            && connection.is_some_and(|it| it.phase == Phase::Closed);
        let may_redeem = self.ruleset.has_syn_proxy()
            && !packet.fragment
            && may_bring_cookie(tcp, connection, side);
        if translation.is_some_and(|it| !it.covers(side, false))
            || (may_redeem && self.redeem_cookie(packet))
        {
            return;
        }
        if let Some(translation) = translation.filter(|_| !begins_another) {
            self.notes.is_proxied = translation.cookie.is_some();
            self.translate_segment(packet, translation);
        }
    }

    /// Comes last.
    pub(super) fn translate_sent(&mut self) -> Decided {
        let packet = &Packet::parse(&self.frame)?;
        self.translate_quote(packet);
        let Some(flags) = packet.get(NumberField::TcpFlags).map(|it| it as u16) else {
            return Ok(Verdict::Passed);
        };
        let tcp = &self.frame[packet.transport.clone()];
        let ((flow, side), sequence) = (flow_of_segment(packet, tcp), be32(tcp, SEQUENCE));
        let connections = &self.memory.connections;
        let alive = connections.get(flow);
        let found = alive.or(connections.refused(flow).filter(|_| flags & RST != 0));
        let Some(mut translation) =
            found.and_then(|it| it.translation).filter(|it| it.covers(side, true))
        else {
            return Ok(Verdict::Passed);
        };
        match translation.cookie {
            // The client is past its handshake, and takes only a RST with the next number.
            Some(cookie) if translation.is_connecting && alive.is_none() => {
                translation.to_outside = cookie.wrapping_add(1).wrapping_sub(sequence);
            }
            Some(cookie) if translation.is_connecting => {
                if flags & (SYN | RST) == SYN && alive.is_some_and(|it| it.awaits_last_ack()) {
                    self.meet_server(packet, &mut translation, cookie);
                    self.memory
                        .connections
                        .get_mut(flow)
                        .into_iter()
                        .for_each(|it| it.translation = Some(translation));
                    self.finish_handshake(packet, translation, cookie);
                } else if flags & RST == 0 {
                    // The server takes the SYN for part of an earlier connection.
                    self.notes.answer = Some(self.reset(packet));
                }
                return Err(DropReason::SynProxy);
            }
            Some(cookie) if flags & SYN != 0 => {
                if sequence.wrapping_add(translation.to_outside) == cookie {
                    self.finish_handshake(packet, translation, cookie);
                }
                return Err(DropReason::SynProxy);
            }
            _ => {}
        }
        self.translate_segment(packet, translation);
        Ok(Verdict::Passed)
    }

    fn translate_segment(&mut self, packet: &Packet, translation: Translation) {
        self.notes.operators.extend(translation.is_modulated.then_some(Operator::ModulateSequence));
        let rewrite = |tcp: &mut [u8]| translation.rewrite(tcp, self.arrival.sent);
        self.notes.acknowledgment_shift = tcp_operators::edit(packet, &mut self.frame, rewrite);
    }

    /// An ICMP error quotes a segment that has gone the other way, so its numbers are moved back.
    fn translate_quote(&mut self, error: &Packet) -> Option<()> {
        let (ipv6, sent) = (error.src.is_ipv6(), self.arrival.sent);
        error.get(NumberField::IcmpType).filter(|&kind| is_error(kind as u8, ipv6))?;
        let icmp = &mut self.frame[error.transport.clone()];
        let (6, [src, dst], tcp) = quote(&icmp[8..], ipv6)? else { return None };
        let (flow, side) = flow_of(6, (src, be16(tcp, 0)), (dst, be16(tcp, 2)));
        let translation = self.memory.connections.get(flow)?.translation;
        let (own, echoed) =
            translation.filter(|it| src == error.dst && !it.covers(side, sent))?.shifts(sent);

        let (at, before) = (tcp.as_ptr().addr() - icmp.as_ptr().addr(), icmp.to_vec());
        shift(icmp, at + SEQUENCE, echoed.wrapping_neg());
        if at + ACKNOWLEDGMENT + 4 <= icmp.len() && be32(icmp, at + ACKNOWLEDGMENT) != 0 {
            shift(icmp, at + ACKNOWLEDGMENT, own);
        }
        (*icmp != before).then(|| restore(icmp, 2, sum(&[&before])))
    }

    /// `modulate_sequence`, for a packet that has passed. A sent SYN is translated later.
    pub(super) fn modulate(&mut self) -> Option<()> {
        let (ruleset, sent, notes) = (self.ruleset, self.arrival.sent, &mut self.notes);
        let is_wanted = (!sent && ruleset.scrubs()[0].has(Operator::ModulateSequence))
            || notes
                .rule
                .is_some_and(|rank| ruleset.rules[rank].rule.runs(Operator::ModulateSequence));
        let (message, _) = notes.judged.as_mut().filter(|_| is_wanted)?;
        let (packet, side) = (Packet::parse(&self.frame).ok()?, message.seen.side);
        let is_first = self.memory.connections.get(message.flow).is_none_or(|it| {
            // A router has received what it sends.
            it.phase == Phase::Closed
                || (sent && it.translation.is_none() && it.has_unsent_offer(side))
        });
        let Role::Segment(syn) = &mut message.role else { return None };
        (is_first && can_modulate(&packet, &self.frame)).then_some(())?;

        let hash = secret_hash(&packet, 0, 0, u32::MAX);
        let new = Translation {
            to_outside: (hash >> 32) as u32,
            outside: side ^ usize::from(sent),
            ..Translation::default()
        };
        let translation = notes.translation.get_or_insert(new);
        (translation.to_inside, translation.is_modulated) = (hash as u32, true);
        if !sent {
            syn.sequence = syn.sequence.wrapping_add(translation.to_inside);
            notes.operators.insert(Operator::ModulateSequence);
            tcp_operators::edit(&packet, &mut self.frame, |tcp| {
                shift(tcp, SEQUENCE, translation.to_inside)
            });
        }
        Some(())
    }
}
