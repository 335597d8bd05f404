//! The SYN proxy's timer. A client that waits for its server to speak sends nothing more, so
//! nothing would renew a SYN that the server has missed. A keep-alive probe has it send another ACK.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use etherparse::{PacketBuilder, TcpHeader, TcpOptionElement};
use sanitizer_abi::ReprC;
use sanitizer_abi::translation::{TRANSLATION_CONNECTING, WayBack};

use crate::error::{Doing, Error};
use crate::tc_programs::TcProgram;
use crate::test_run::test_run;
use crate::translations::Translated;
use crate::{Flows, Steering};

/// The round in which a client is reset. Its cookie is still good until then.
const LAST_ROUND: u32 = 64;
const TTL: u8 = 64;

pub struct HandshakeTimer {
    steering: Arc<Steering>,
    /// For how many rounds each has waited, by its place in the table and its cookie.
    rounds: HashMap<(usize, u32), u32>,
}

impl HandshakeTimer {
    pub fn new(steering: Arc<Steering>) -> Self {
        Self { steering, rounds: HashMap::new() }
    }

    /// To be called each second. The probes then go out when a client would repeat its SYN.
    pub fn round(&mut self) -> Result<(), Error> {
        let Some(flows) = self.steering.flows.lock().clone() else { return Ok(()) };
        let earlier = std::mem::take(&mut self.rounds);
        for waiting in flows.translated(Flows::now(), TRANSLATION_CONNECTING)? {
            let key = (waiting.connection.number, waiting.translation.cookie);
            let round = earlier.get(&key).map_or(1, |round| round + 1);
            self.rounds.insert(key, round);
            if (2..=LAST_ROUND).contains(&round)
                && round.is_power_of_two()
                && let Some(frame) = frame_to_client(&waiting, round == LAST_ROUND)
            {
                let program = self.steering.tc_programs.get(TcProgram::Emit)?;
                // The start of a `struct __sk_buff`, up to its mark.
                let context = [0, 0, waiting.translation.way_back.device];
                test_run(&program, &frame, Some(&context)).doing("write to a proxied client")?;
            }
        }
        Ok(())
    }
}

/// A probe in the server's name, or a reset.
fn frame_to_client(waiting: &Translated, is_reset: bool) -> Option<Vec<u8>> {
    let Translated { connection, tracked, translation } = waiting;
    let (client, server) = (connection.src, connection.dst);
    let sequence = translation.cookie.wrapping_add(is_reset.into());
    let mut tcp = TcpHeader::new(server.port(), client.port(), sequence, 0);
    (tcp.ack, tcp.rst) = (true, is_reset);
    tcp.acknowledgment_number = tracked.offer.first.wrapping_sub(translation.to_inside);
    if translation.timestamps != 0 {
        tcp.set_options(&[TcpOptionElement::Timestamp(translation.timestamps, 0)]).ok()?;
    }
    let (ip, ether_type) = match (server.ip(), client.ip()) {
        (IpAddr::V4(src), IpAddr::V4(dst)) => {
            (PacketBuilder::ipv4(src.octets(), dst.octets(), TTL), 0x0800)
        }
        (IpAddr::V6(src), IpAddr::V6(dst)) => {
            (PacketBuilder::ipv6(src.octets(), dst.octets(), TTL), 0x86dd)
        }
        _ => return None,
    };
    let mut frame = link_header(&translation.way_back, ether_type)?;
    ip.tcp_header(tcp).write(&mut frame, &[]).ok()?;
    Some(frame)
}

/// For a tunnel, the kernel takes the header off again.
fn link_header(way: &WayBack, ether_type: u16) -> Option<Vec<u8>> {
    if way.link_bytes == 0 {
        return Some([&[0; 12][..], &ether_type.to_be_bytes()].concat());
    }
    let tag = if way.lifted_tag == [0; 2] { Vec::new() } else { way.lifted_tag.to_bytes() };
    let rest = way.start.get(12..usize::from(way.link_bytes))?;
    Some([&way.start[6..12], &way.start[..6], &tag, rest].concat())
}

#[test]
fn a_frame_goes_back_to_its_sender_behind_the_same_tags() {
    let mut start = [9; 23];
    start[..18].copy_from_slice(&[1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 0x81, 0, 0, 7, 8, 0]);
    let lifted_tag = [0x88a8, 5].map(u16::to_be);
    let back = link_header(&WayBack { device: 1, lifted_tag, start, link_bytes: 18 }, 0x0800);
    let tags = [0x88, 0xa8, 0, 5, 0x81, 0, 0, 7, 8, 0];
    assert_eq!(back, Some([&[2; 6][..], &[1; 6], &tags].concat()));
}
