//! What a signature's `reject` sends: resets for TCP, and "port unreachable" for the rest.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use etherparse::{
    Icmpv4Type, Icmpv6Type, IpHeaders, NetSlice, PacketBuilder, PacketBuilderStep, SlicedPacket,
    TcpHeader, TcpSlice, TransportSlice, icmpv4, icmpv6,
};
use sanitizer_abi::limiter::{ANSWER_BURST, ANSWER_NANOSECONDS};
use sanitizer_signatures::Rejection;

const TTL: u8 = 64;
const MAX_QUOTE_BYTES: usize = 128;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answers {
    pub to_sender: Option<Vec<u8>>,
    pub to_receiver: Option<Vec<u8>>,
}

/// Holds answers to the rate of the policy's `reject`.
#[derive(Default)]
pub struct AnswerRate {
    paid_until: Option<Instant>,
}

impl AnswerRate {
    pub fn allows(&mut self, now: Instant) -> bool {
        let cost = Duration::from_nanos(ANSWER_NANOSECONDS);
        let end = self.paid_until.map_or(now, |until| until.max(now)) + cost;
        let is_allowed = end <= now + cost * ANSWER_BURST as u32;
        self.paid_until = if is_allowed { Some(end) } else { self.paid_until };
        is_allowed
    }
}

/// There are none to a reset, an error, a fragment, a broadcast or a multicast.
pub fn answers(frame: &[u8], rejection: Rejection, broadcasts: &[IpAddr]) -> Option<Answers> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (header, ends): (_, [IpAddr; 2]) = match packet.net.as_ref()? {
        NetSlice::Ipv4(ip) => {
            (ip.header().slice(), [ip.header().source(), ip.header().destination()].map(Into::into))
        }
        NetSlice::Ipv6(ip) => {
            (ip.header().slice(), [ip.header().source(), ip.header().destination()].map(Into::into))
        }
        NetSlice::Arp(_) => return None,
    };
    let is_one_host = |end: &IpAddr| {
        !end.is_multicast() && !end.is_unspecified() && *end != IpAddr::from([255; 4])
    };
    if (frame[0] | frame[6]) & 1 != 0
        || !ends.iter().all(is_one_host)
        || ends.iter().any(|end| broadcasts.contains(end))
        || packet.is_ip_payload_fragmented()
    {
        return None;
    }

    let (link, quoted) = frame.split_at(header.as_ptr().addr() - frame.as_ptr().addr());
    let (link_back, ends_back) =
        ([&link[6..12], &link[..6], &link[12..]].concat(), [ends[1], ends[0]]);
    let unreachable = || {
        let (mut answer, quote) = (link_back.clone(), &quoted[..quoted.len().min(MAX_QUOTE_BYTES)]);
        let written = match ends[0] {
            IpAddr::V4(_) => ip(ends_back)?
                .icmpv4(Icmpv4Type::DestinationUnreachable(icmpv4::DestUnreachableHeader::Port))
                .write(&mut answer, quote),
            IpAddr::V6(_) => ip(ends_back)?
                .icmpv6(Icmpv6Type::DestinationUnreachable(icmpv6::DestUnreachableCode::Port))
                .write(&mut answer, quote),
        };
        written.ok().map(|()| answer)
    };
    let (to_sender, to_receiver) = match &packet.transport {
        Some(TransportSlice::Tcp(tcp)) if tcp.rst() => return None,
        Some(TransportSlice::Tcp(tcp)) => {
            let [back, on] = resets(tcp);
            (segment(&link_back, ends_back, back), segment(link, ends, on).filter(|_| tcp.ack()))
        }
        Some(TransportSlice::Icmpv4(icmp)) if icmp.type_u8() != icmpv4::TYPE_ECHO_REQUEST => {
            return None;
        }
        Some(TransportSlice::Icmpv6(icmp)) if icmp.type_u8() != icmpv6::TYPE_ECHO_REQUEST => {
            return None;
        }
        _ => (unreachable(), None),
    };
    Some(Answers {
        to_sender: to_sender.filter(|_| rejection.sender),
        to_receiver: to_receiver.filter(|_| rejection.receiver),
    })
}

/// For a segment's sender, and for the receiver that will never have it.
fn resets(tcp: &TcpSlice) -> [TcpHeader; 2] {
    let (src, dst, sequence) = (tcp.source_port(), tcp.destination_port(), tcp.sequence_number());
    let acknowledged = if tcp.ack() { tcp.acknowledgment_number() } else { 0 };
    let length = tcp.payload().len() as u32 + u32::from(tcp.syn()) + u32::from(tcp.fin());
    let reset = |src, dst, sequence, acknowledgment_number| TcpHeader {
        rst: true,
        ack: true,
        acknowledgment_number,
        ..TcpHeader::new(src, dst, sequence, 0)
    };
    [
        reset(dst, src, acknowledged, sequence.wrapping_add(length)),
        reset(src, dst, sequence, acknowledged),
    ]
}

fn ip(ends: [IpAddr; 2]) -> Option<PacketBuilderStep<IpHeaders>> {
    match ends {
        [IpAddr::V4(src), IpAddr::V4(dst)] => {
            Some(PacketBuilder::ipv4(src.octets(), dst.octets(), TTL))
        }
        [IpAddr::V6(src), IpAddr::V6(dst)] => {
            Some(PacketBuilder::ipv6(src.octets(), dst.octets(), TTL))
        }
        _ => None,
    }
}

fn segment(link: &[u8], ends: [IpAddr; 2], header: TcpHeader) -> Option<Vec<u8>> {
    let mut frame = link.to_vec();
    ip(ends)?.tcp_header(header).write(&mut frame, &[]).ok()?;
    Some(frame)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), etherparse::err::packet::BuildWriteError>,
    ) -> Vec<u8> {
        let mut frame = Vec::new();
        write(&mut frame).unwrap();
        frame
    }

    fn between(src: u8, dst: u8) -> PacketBuilderStep<IpHeaders> {
        let link = PacketBuilder::ethernet2([src & !1; 6], [dst & !1; 6]);
        link.single_vlan(7.try_into().unwrap()).ipv4([src; 4], [dst; 4], TTL)
    }

    #[test]
    fn each_end_gets_the_reset_that_it_expects_next() {
        let data = written(|it| between(2, 4).tcp(1, 80, 100, 9).ack(500).write(it, b"abc"));
        let to_sender =
            Some(written(|it| between(4, 2).tcp(80, 1, 500, 0).ack(103).rst().write(it, &[])));
        let to_receiver =
            Some(written(|it| between(2, 4).tcp(1, 80, 100, 0).ack(500).rst().write(it, &[])));
        let only_sender = answers(&data, Rejection { sender: true, receiver: false }, &[]);
        assert_eq!(only_sender, Some(Answers { to_sender: to_sender.clone(), to_receiver: None }));
        assert_eq!(answers(&data, Rejection::BOTH, &[]), Some(Answers { to_sender, to_receiver }));
    }

    #[test]
    fn a_datagram_gets_an_error_but_no_error_reset_or_multicast_does() {
        let datagram = |dst| written(|it| between(2, dst).udp(1, 53).write(it, b"abc"));
        let error = answers(&datagram(4), Rejection::BOTH, &[]).unwrap().to_sender.unwrap();
        assert_eq!((&error[38..40], &error[46..]), (&[3, 3][..], &datagram(4)[18..]));
        let reset = written(|it| between(2, 4).tcp(1, 80, 100, 9).rst().write(it, &[]));
        for frame in [error, reset, datagram(224), datagram(255), datagram(6)] {
            assert_eq!(answers(&frame, Rejection::BOTH, &[[6; 4].into()]), None);
        }
    }

    #[test]
    fn answers_keep_to_their_rate() {
        let (mut rate, start) = (AnswerRate::default(), Instant::now());
        let mut allowed =
            |ms| (0..2000).filter(|_| rate.allows(start + Duration::from_millis(ms))).count();
        assert_eq!([allowed(0), allowed(100), allowed(5000)], [400, 100, 400]);
    }
}
