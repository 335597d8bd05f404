//! The TCP operators.

use std::collections::BTreeSet;
use std::ops::Range;

use sanitizer_abi::limits::MAX_SUMMED_BYTES;
use sanitizer_abi::{DropReason, Operator};
use sanitizer_policy::names::flag::{ACK, AE, CWR, ECE, FIN, PSH, RST, SYN, URG};
use sanitizer_policy::{Normalization, NumberField, Parameter};

use super::be16;
use super::checksum::{checksum_for, pseudo_header, put16, restore, sum};
use super::options::{self, END, NOP};
use super::packet::Packet;

// Offsets in the TCP header.
const ACKNOWLEDGMENT: Range<usize> = 8..12;
const CONTROL: usize = 12;
pub const WINDOW: usize = 14;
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
    let signed = is_signed(&packet, &original);
    let unstrippable = (packet.fragment || is_huge(&packet)) && !signed;

    let (mut segment, mut changed_by) = (original.clone(), Vec::new());
    for operator in normalization.running() {
        let control = be16(&segment, CONTROL);
        let dropped = match operator {
            Operator::SanitizeFlags if !flags_are_valid(control) => {
                Some(DropReason::InvalidTcpFlags)
            }
            Operator::DropBadOptions if has_bad_option(&segment) => Some(DropReason::BadTcpOption),
            Operator::StripSynData if control & SYN != 0 && unstrippable => {
                Some(DropReason::UnstrippableSyn)
            }
            Operator::StripRstData if control & RST != 0 && unstrippable => {
                Some(DropReason::UnstrippableRst)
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

/// Sets one word of a segment, unless it is signed. Returns whether that has changed it.
pub fn set_word(packet: &Packet, frame: &mut [u8], offset: usize, value: u16) -> bool {
    let segment = &frame[packet.transport.clone()];
    let changes = be16(segment, offset) != value && !is_signed(packet, segment);
    if changes {
        edit(packet, frame, |segment| put16(segment, offset, value));
    }
    changes
}

/// Changes a segment in place, and mends its checksum.
pub fn edit<T>(packet: &Packet, frame: &mut [u8], change: impl FnOnce(&mut [u8]) -> T) -> T {
    let segment = &mut frame[packet.transport.clone()];
    let (original, result) = (segment.to_vec(), change(segment));
    if *segment != original {
        mend_checksum(packet, &original, segment);
    }
    result
}

pub fn is_signed(packet: &Packet, tcp: &[u8]) -> bool {
    let is_signature = |option: &[u8]| matches!(option, [19, 18, ..] | [29, 4..=255, ..]);
    packet.authenticated || options(tcp).into_iter().any(|at| is_signature(&tcp[at]))
}

pub fn is_huge(packet: &Packet) -> bool {
    packet.transport.end > MAX_SUMMED_BYTES
}

pub fn flags_are_valid(control: u16) -> bool {
    let flags = control & (FIN | SYN | RST | PSH | ACK | URG);
    if flags & SYN != 0 && flags & (FIN | RST) != 0 {
        return false;
    }
    flags & ACK != 0 || flags & !(PSH | URG) == SYN || flags & !PSH == RST
}

fn rewrite(operator: Operator, normalization: &Normalization, tcp: &mut Vec<u8>) {
    let [control, window, urgent] = [CONTROL, WINDOW, URGENT].map(|offset| be16(tcp, offset));
    let parameter = |parameter| normalization.parameter(parameter);
    let is_pure_syn = control & (SYN | ACK) == SYN;
    match operator {
        Operator::ClearSynFin if control & SYN != 0 => put16(tcp, CONTROL, control & !FIN),
        Operator::ClearReserved => tcp[CONTROL] &= !0x0e,
        Operator::RemoveEcn if is_pure_syn => put16(tcp, CONTROL, control & !(ECE | CWR | AE)),
        Operator::ClearEcn => put16(tcp, CONTROL, control & !(ECE | CWR | AE)),
        Operator::FixUrgent if control & URG == 0 => put16(tcp, URGENT, 0),
        Operator::FixUrgent if urgent == 0 => put16(tcp, CONTROL, control & !URG),
        Operator::EnforceAck if control & ACK != 0 && tcp[ACKNOWLEDGMENT] == [0; 4] => {
            tcp[ACKNOWLEDGMENT].copy_from_slice(&1u32.to_be_bytes());
        }
        Operator::RemoveTimestamps if is_pure_syn => remove(tcp, |option| option[0] == 8),
        Operator::RemoveWscale if is_pure_syn => remove(tcp, |option| option[0] == 3),
        Operator::RemoveSack if is_pure_syn => remove(tcp, |option| option[0] == 4),
        Operator::RemoveFastOpen if is_pure_syn => {
            remove(tcp, |option| matches!(option, [34, ..] | [254, _, 0xf9, 0x89, ..]))
        }
        Operator::RemoveMptcp if is_pure_syn => remove(tcp, |option| option[0] == 30),
        Operator::RemoveUnlistedOptions => {
            remove(tcp, |option| !normalization.options_left().contains(&option[0].into()))
        }
        Operator::RemoveMisplacedOptions if control & SYN == 0 => {
            remove(tcp, |option| matches!(option[0], 2..=4 | 34))
        }
        Operator::ClearOptionPadding => {
            let (_, rest) = options::list(tcp, 20..header_length(tcp));
            if let [END, padding @ ..] = &mut tcp[rest] {
                padding.fill(0);
            }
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
        Operator::StripRstData if control & RST != 0 => tcp.truncate(header_length(tcp)),
        _ => {}
    }
}

pub fn header_length(tcp: &[u8]) -> usize {
    usize::from(tcp[CONTROL] >> 4) * 4
}

fn options(tcp: &[u8]) -> Vec<Range<usize>> {
    options::list(tcp, 20..header_length(tcp)).0
}

/// Where the last option with this kind and length has its data.
pub fn last_option(tcp: &[u8], kind_and_length: [u8; 2]) -> Option<usize> {
    let found = options(tcp).into_iter().rfind(|at| tcp[at.clone()].starts_with(&kind_and_length));
    found.map(|at| at.start + 2)
}

/// Where the last SACK option with whole blocks is.
pub fn last_sack(tcp: &[u8]) -> Option<Range<usize>> {
    options(tcp).into_iter().rfind(|at| matches!(tcp[at.clone()], [5, 10 | 18 | 26 | 34, ..]))
}

fn has_bad_option(tcp: &[u8]) -> bool {
    let (found, rest) = options::list(tcp, 20..header_length(tcp));
    let has_wrong_length = |at: Range<usize>| match (tcp[at.start], at.len()) {
        (2, length) => length != 4,
        (3, length) => length != 3,
        (4, length) => length != 2,
        (5, length) => ![10, 18, 26, 34].contains(&length),
        (8, length) => length != 10,
        (19, length) => length != 18,
        (29, length) => length < 4,
        _ => false,
    };
    tcp[rest].first().is_some_and(|&kind| kind != END) || found.into_iter().any(has_wrong_length)
}

/// Overwrites the options that `unwanted` picks.
fn remove(tcp: &mut [u8], unwanted: impl Fn(&[u8]) -> bool) {
    for at in options(tcp) {
        if unwanted(&tcp[at.clone()]) {
            tcp[at].fill(NOP);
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

/// The sum of a segment and its pseudo-header.
fn total(packet: &Packet, segment: &[u8]) -> u16 {
    sum(&[&pseudo_header(packet, segment.len()).to_be_bytes(), segment])
}

/// Whether its sender has left the checksum to be completed.
pub fn has_partial_checksum(packet: &Packet, segment: &[u8]) -> bool {
    be16(segment, CHECKSUM) == pseudo_header(packet, segment.len())
        && (is_huge(packet) || total(packet, segment) != 0xffff)
        && !packet.fragment
}

/// Keeps a partial checksum partial, and any other exactly as right or wrong as it was.
fn mend_checksum(packet: &Packet, original: &[u8], segment: &mut [u8]) {
    put16(segment, CHECKSUM, 0);
    let checksum = if has_partial_checksum(packet, original) {
        pseudo_header(packet, segment.len())
    } else {
        checksum_for(total(packet, original), total(packet, segment))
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
        restore(header, 10, before);
    }
}
