//! The TCP operators. Checksums are summed from scratch here, unlike in the kernel.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Range;

use sanitizer_abi::limits::MAX_SUMMED_BYTES;
use sanitizer_abi::{DropReason, Named, Operator};

use super::be16;
use super::packet::Packet;
use crate::names::flag::{ACK, AE, CWR, ECE, FIN, PSH, RST, SYN, URG};
use crate::{Normalization, NumberField, Parameter};

// Offsets in the TCP header.
const ACKNOWLEDGMENT: Range<usize> = 8..12;
const CONTROL: usize = 12;
const WINDOW: usize = 14;
const CHECKSUM: usize = 16;
const URGENT: usize = 18;

/// Runs the operators on `frame`, and adds those that change or drop it to `acted`.
pub fn run(
    normalization: &Normalization,
    frame: &mut Vec<u8>,
    acted: &mut BTreeSet<Operator>,
) -> Result<(), DropReason> {
    let packet = Packet::parse(frame)?;
    if packet.get(NumberField::TcpFlags).is_none() {
        return Ok(());
    }
    let original = frame[packet.transport.clone()].to_vec();
    let is_signature = |option: &[u8]| matches!(option, [19, 18, ..] | [29, 4..=255, ..]);
    let signed = packet.authenticated
        || options(&original).into_iter().any(|at| is_signature(&original[at]));

    let (mut segment, mut changed_by) = (original.clone(), Vec::new());
    for &operator in Operator::ALL.iter().filter(|&&operator| normalization.has(operator)) {
        let control = be16(&segment, CONTROL);
        let dropped = match operator {
            Operator::SanitizeFlags if !flags_are_valid(control) => {
                Some(DropReason::InvalidTcpFlags)
            }
            Operator::StripSynData
                if control & SYN != 0 && (packet.fragment || is_huge(&packet)) && !signed =>
            {
                Some(DropReason::UnstrippableSyn)
            }
            _ => None,
        };
        if let Some(reason) = dropped {
            acted.insert(operator);
            return Err(reason);
        }
        if !signed {
            let before = segment.clone();
            rewrite(operator, normalization, &mut segment);
            changed_by.extend((segment != before).then_some(operator));
        }
    }
    if !changed_by.is_empty() {
        acted.extend(changed_by);
        mend_checksum(&packet, &original, &mut segment);
        put_back(&packet, &segment, frame);
    }
    Ok(())
}

fn is_huge(packet: &Packet) -> bool {
    packet.transport.end > MAX_SUMMED_BYTES
}

fn flags_are_valid(control: u16) -> bool {
    let flags = control & (FIN | SYN | RST | PSH | ACK | URG);
    if flags & SYN != 0 && flags & (FIN | RST) != 0 {
        return false;
    }
    flags & ACK != 0 || flags & !(PSH | URG) == SYN || flags & !PSH == RST
}

fn rewrite(operator: Operator, normalization: &Normalization, tcp: &mut Vec<u8>) {
    let [control, window, urgent] = [CONTROL, WINDOW, URGENT].map(|offset| be16(tcp, offset));
    let parameter = |parameter| normalization.parameter(parameter);
    match operator {
        Operator::ClearSynFin if control & SYN != 0 => put16(tcp, CONTROL, control & !FIN),
        Operator::ClearReserved => tcp[CONTROL] &= !0x0e,
        Operator::ClearEcn => put16(tcp, CONTROL, control & !(ECE | CWR | AE)),
        Operator::FixUrgent if control & URG == 0 => put16(tcp, URGENT, 0),
        Operator::FixUrgent if urgent == 0 => put16(tcp, CONTROL, control & !URG),
        Operator::EnforceAck if control & ACK != 0 && tcp[ACKNOWLEDGMENT] == [0; 4] => {
            tcp[ACKNOWLEDGMENT].copy_from_slice(&1u32.to_be_bytes());
        }
        Operator::ClampMss => each_option(tcp, [2, 4], |mss| {
            put16(mss, 0, be16(mss, 0).min(parameter(Parameter::MssClamp)));
        }),
        Operator::EnforceWscale => each_option(tcp, [3, 3], |scale| {
            scale[0] = scale[0].min(parameter(Parameter::WindowScaleMax) as u8);
        }),
        Operator::ZeroTimestamps => each_option(tcp, [8, 10], |values| values.fill(0)),
        Operator::ClampWindow => {
            let [low, high] = [Parameter::ClampWindowMin, Parameter::ClampWindowMax].map(parameter);
            put16(tcp, WINDOW, window.clamp(low, high));
        }
        Operator::ForceWindow => put16(tcp, WINDOW, parameter(Parameter::WindowValue)),
        Operator::StripSynData if control & SYN != 0 => tcp.truncate(header_length(tcp)),
        _ => {}
    }
}

fn header_length(tcp: &[u8]) -> usize {
    usize::from(tcp[CONTROL] >> 4) * 4
}

/// Where the options are. As in a receiver, an impossible length ends them.
fn options(tcp: &[u8]) -> Vec<Range<usize>> {
    let (mut found, mut at, end) = (Vec::new(), 20, header_length(tcp));
    loop {
        match tcp[at..end] {
            [1, ..] => at += 1,
            [2..=255, length @ 2..=255, ..] if at + usize::from(length) <= end => {
                found.push(at..at + usize::from(length));
                at += usize::from(length);
            }
            _ => return found,
        }
    }
}

/// Calls `edit` on the data of every option with this kind and length.
fn each_option(tcp: &mut [u8], kind_and_length: [u8; 2], edit: impl Fn(&mut [u8])) {
    for option in options(tcp) {
        let (head, data) = tcp[option].split_at_mut(2);
        if *head == kind_and_length {
            edit(data);
        }
    }
}

/// Keeps a partial checksum partial, and any other exactly as right or wrong as it was.
fn mend_checksum(packet: &Packet, original: &[u8], segment: &mut [u8]) {
    let pseudo = |segment: &[u8]| {
        let octets = |address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let length = (segment.len() as u32).to_be_bytes();
        sum(&[&octets(packet.src), &octets(packet.dst), &[0, packet.protocol], &length])
    };
    let total = |segment: &[u8]| sum(&[&pseudo(segment).to_be_bytes(), segment]);

    let partial = be16(original, CHECKSUM) == pseudo(original)
        && (is_huge(packet) || total(original) != 0xffff);
    put16(segment, CHECKSUM, 0);
    let checksum = if partial && !packet.fragment {
        pseudo(segment)
    } else {
        checksum_for(total(original), total(segment))
    };
    put16(segment, CHECKSUM, checksum);
}

fn put_back(packet: &Packet, segment: &[u8], frame: &mut Vec<u8>) {
    let end = packet.transport.start + segment.len();
    frame[packet.transport.start..end].copy_from_slice(segment);
    if end == packet.transport.end {
        return;
    }
    frame.truncate(end);
    let length = (end - packet.ip_offset) as u16;
    let header = &mut frame[packet.ip_offset..packet.transport.start];
    if packet.src.is_ipv6() {
        put16(header, 4, length - 40);
    } else {
        let before = sum(&[header]);
        put16(header, 2, length);
        put16(header, 10, 0);
        put16(header, 10, checksum_for(before, sum(&[header])));
    }
}

/// The checksum that brings a sum taken without it to `wanted`.
fn checksum_for(wanted: u16, without: u16) -> u16 {
    ((u32::from(wanted) + 0xffff - u32::from(without)) % 0xffff) as u16
}

/// The one's complement sum of the parts, of which only the last may have an odd length.
fn sum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    words.fold(0, |sum: u16, word| {
        let (sum, carry) =
            sum.overflowing_add(u16::from_be_bytes([word[0], *word.get(1).unwrap_or(&0)]));
        sum + u16::from(carry)
    })
}

fn put16(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}
