//! The exact effect of each TCP operator. Expected frames are built, and summed, from scratch.

use std::collections::BTreeSet;

use sanitizer_dataplane::Arrival;
use sanitizer_policy::Operator::{self, *};
use sanitizer_policy::{DropReason, Named};
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::*;

use crate::cases::{Edit, both_families, edited};

const PARAMETERS: &str = r#""mss_clamp": 1400, "window_scale_max": 7, "window_value": 4096,
    "clamp_window_min": 1000, "clamp_window_max": 20000, "allowed_options": [2, 30, 254]"#;

const RESERVED: u16 = 0xe00;
const MSS_1460: &[u8] = &[2, 4, 0x05, 0xb4];
const MSS_1400: &[u8] = &[2, 4, 0x05, 0x78];
const MSS_536: &[u8] = &[2, 4, 0x02, 0x18];
const STAMPS: &[u8] = &[8, 10, 1, 2, 3, 4, 5, 6, 7, 8];
const NO_STAMPS: &[u8] = &[8, 10, 0, 0, 0, 0, 0, 0, 0, 0];
const MD5: &[u8] = &[19, 18, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9];
const AO: &[u8] = &[29, 16, 1, 1, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9];
const NOP: &[u8] = &[1];

const UNCHANGED: Edit = |_| {};

/// The operator, what it meets, and what it does to that.
#[rustfmt::skip]
const REWRITES: &[(Operator, Edit, Edit)] = &[
    (ClearSynFin, |p| p.flags = SYN | FIN, |p| p.flags = SYN),
    (ClearSynFin, |p| p.flags = FIN | ACK, UNCHANGED),
    (SanitizeFlags, |p| p.flags = SYN | ECE | CWR | AE, UNCHANGED),
    (ClearReserved, |p| p.flags = ACK | AE | RESERVED, |p| p.flags = ACK | AE),
    (ClearEcn, |p| p.flags = SYN | ECE | CWR | AE | RESERVED, |p| p.flags = SYN | RESERVED),
    (FixUrgent, |p| p.urgent = 5, |p| p.urgent = 0),
    (FixUrgent, |p| p.flags = ACK | URG, |p| p.flags = ACK),
    (FixUrgent, |p| (p.flags, p.urgent) = (ACK | URG, 5), UNCHANGED),
    (EnforceAck, |p| p.acknowledgment = 0, |p| p.acknowledgment = 1),
    (EnforceAck, |p| p.acknowledgment = 0x1_0000, UNCHANGED),
    (EnforceAck, |p| (p.flags, p.acknowledgment) = (SYN, 0), UNCHANGED),
    (ClampMss, |p| p.options = MSS_1460.into(), |p| p.options = MSS_1400.into()),
    (ClampMss, |p| p.options = MSS_536.into(), UNCHANGED),
    (ClampMss, |p| p.options = [MSS_1460, NOP, MSS_536, MSS_1460].concat(),
               |p| p.options = [MSS_1400, NOP, MSS_536, MSS_1400].concat()),
    // Behind the end of the list, inside another option, and behind an impossible length.
    (ClampMss, |p| p.options = [&[0, 2], MSS_1460].concat(), UNCHANGED),
    (ClampMss, |p| p.options = [&[254, 6], MSS_1460].concat(), UNCHANGED),
    (ClampMss, |p| p.options = [&[254, 0], MSS_1460].concat(), UNCHANGED),
    (EnforceWscale, |p| p.options = vec![3, 3, 14, 3, 3, 2, 1, 3, 3, 255],
                    |p| p.options = vec![3, 3, 7, 3, 3, 2, 1, 3, 3, 7]),
    (EnforceWscale, |p| p.options = vec![3, 3, 7], UNCHANGED),
    (ZeroTimestamps, |p| p.options = [NOP, NOP, STAMPS].concat(),
                     |p| p.options = [NOP, NOP, NO_STAMPS].concat()),
    (ZeroTimestamps, |p| p.options = [STAMPS, NOP, STAMPS].concat(),
                     |p| p.options = [NO_STAMPS, NOP, NO_STAMPS].concat()),
    (ClampWindow, |p| p.window = 999, |p| p.window = 1000),
    (ClampWindow, |p| p.window = 20_001, |p| p.window = 20_000),
    (ClampWindow, |p| p.window = 20_000, UNCHANGED),
    (ForceWindow, |p| p.window = 0, |p| p.window = 4096),
    (ForceWindow, |p| p.window = 4096, UNCHANGED),
    (StripSynData, |p| (p.flags, p.options, p.payload) = (SYN, MSS_1460.into(), vec![7; 33]),
                   |p| (p.payload, p.padding) = (Vec::new(), 0)),
    (StripSynData, |p| (p.flags, p.payload) = (SYN | ACK, vec![7; 8900]),
                   |p| (p.payload, p.padding) = (Vec::new(), 0)),
    (StripSynData, |p| (p.flags, p.payload) = (SYN, Vec::new()), UNCHANGED),
    (StripSynData, |p| p.payload = vec![7; 33], UNCHANGED),
    (StripRstData, |p| (p.flags, p.payload) = (RST | ACK, vec![7; 33]),
                   |p| (p.payload, p.padding) = (Vec::new(), 0)),
    (StripRstData, |p| (p.flags, p.payload) = (SYN, vec![7; 33]), UNCHANGED),
    (DropBadOptions, |p| p.options = [MSS_1460, NOP, STAMPS, &[99, 3, 0]].concat(), UNCHANGED),
    (RemoveEcn, |p| p.flags = SYN | ECE | CWR | AE, |p| p.flags = SYN),
    (RemoveEcn, |p| p.flags = SYN | ACK | ECE, UNCHANGED),
    (RemoveTimestamps, |p| (p.flags, p.options) = (SYN, [NOP, NOP, STAMPS].concat()),
                       |p| p.options = NOP.repeat(12)),
    (RemoveTimestamps, |p| (p.flags, p.options) = (SYN | ACK, STAMPS.into()), UNCHANGED),
    (RemoveWscale, |p| (p.flags, p.options) = (SYN, [NOP, &[3, 3, 7], MSS_536].concat()),
                   |p| p.options = [&NOP.repeat(4), MSS_536].concat()),
    (RemoveSack, |p| (p.flags, p.options) = (SYN, vec![4, 2, 3, 3, 7]),
                 |p| p.options = vec![1, 1, 3, 3, 7]),
    (RemoveFastOpen, |p| (p.flags, p.options) = (SYN, vec![34, 2, 254, 4, 0xf9, 0x89, 254, 4, 1, 2]),
                     |p| p.options = vec![1, 1, 1, 1, 1, 1, 254, 4, 1, 2]),
    (RemoveMptcp, |p| (p.flags, p.options) = (SYN, vec![30, 4, 1, 1]), |p| p.options = vec![1; 4]),
    (RemoveMptcp, |p| p.options = vec![30, 4, 1, 1], UNCHANGED),
    (RemoveUnlistedOptions, |p| p.options = [NOP, NOP, STAMPS].concat(), |p| p.options = vec![1; 12]),
    (RemoveUnlistedOptions, |p| p.options = [&[99, 3, 5], MSS_536, &[254, 2]].concat(),
                            |p| p.options = [&[1, 1, 1], MSS_536, &[254, 2]].concat()),
    (RemoveMisplacedOptions, |p| p.options = [&[3, 3, 7, 4, 2], MSS_536, STAMPS].concat(),
                             |p| p.options = [&NOP.repeat(9), STAMPS].concat()),
    (RemoveMisplacedOptions, |p| (p.flags, p.options) = (SYN | ACK, MSS_536.into()), UNCHANGED),
    (ClearOptionPadding, |p| p.options = [MSS_536, &[0, 7, 8, 9]].concat(),
                         |p| p.options = [MSS_536, &[0; 4]].concat()),
    (ClearOptionPadding, |p| p.options = vec![99, 0, 8, 9], UNCHANGED),
];

/// Whatever surrounds a segment, an operator does the same to it.
const SURROUNDINGS: &[Edit] = &[
    |_| {},
    |p| p.payload = b"odd".into(),
    |p| p.payload = vec![0xa5; 8900],
    |p| p.padding = 7,
    |p| p.vlans = vec![10, 20],
    |p| (p.ipv4_options, p.extensions) = (vec![1; 8], vec![(0, 8), (60, 16)]),
    // In IPv6, the first buffer of a test run ends in this TCP header.
    |p| p.extensions = vec![(60, 2048), (60, 1408)],
];

/// The same operators as `scrub`, and as a rule.
fn policies(operators: &[Operator]) -> [String; 2] {
    let names: Vec<_> = operators.iter().map(|operator| operator.name()).collect();
    let object = format!(r#"{{"normalize": {names:?}, {PARAMETERS}}}"#);
    [format!(r#""scrub": {object}"#), format!(r#""rules": [{object}]"#)]
}

/// Calls `check` on each case in each setting, with the segment before and after.
fn each_rewrite(mut check: impl FnMut(&mut Kernel, Operator, Packet, Packet)) {
    let mut kernel = Kernel::with("");
    for (index, &(operator, before, after)) in REWRITES.iter().enumerate() {
        println!("case {index}: {operator}");
        for members in policies(&[operator]) {
            kernel.enforce(&[policy(&members)]);
            for (plain, surroundings) in both_families(TCP)
                .iter()
                .flat_map(|plain| SURROUNDINGS.iter().map(move |edit| (plain, edit)))
            {
                let input = edited(&edited(plain, surroundings), before);
                let output = edited(&input, after);
                check(&mut kernel, operator, input, output);
            }
        }
    }
}

#[track_caller]
fn assert_becomes(kernel: &mut Kernel, input: &Packet, output: &Packet) {
    assert!(kernel.run(&input.frame()).verdict == Ok(output.frame()), "{input:?}");
}

/// The checksum that the builder gives a segment.
fn checksum_of(packet: &Packet) -> u16 {
    let [frame, zeros, ones] = [packet.checksum, Checksum::Fixed(0), Checksum::Fixed(0xffff)]
        .map(|checksum| Packet { checksum, ..packet.clone() }.frame());
    let at = zeros.iter().zip(&ones).position(|(zero, one)| zero != one).unwrap();
    u16::from_be_bytes([frame[at], frame[at + 1]])
}

#[test]
fn every_operator_has_a_case() {
    let covered: BTreeSet<_> = REWRITES.iter().map(|case| case.0).collect();
    assert_eq!(Vec::from_iter(covered), tcp_operators());
}

fn tcp_operators() -> Vec<Operator> {
    let tested_apart = [ClampSentMss, ModulateSequence];
    Operator::ALL
        .iter()
        .copied()
        .filter(|it| it.is_for_tcp() && !tested_apart.contains(it))
        .collect()
}

#[test]
fn impossible_option_lengths_are_dropped_even_if_signed() {
    let mut kernel = Kernel::with(&policies(&[DropBadOptions])[0]);
    let bad: [&[u8]; 8] =
        [&[99, 0], &[99, 1], &[99, 41], &[1, 99], &[2, 3, 0], &[3, 2], &[5, 2], &[8, 4, 0, 0]];
    for (options, plain) in bad.into_iter().zip(both_families(TCP).iter().cycle()) {
        for before in [&[1, 1], MD5] {
            let frame = edited(plain, |p| p.options = [before, options].concat()).frame();
            assert_eq!(kernel.run(&frame).verdict, Err(DropReason::BadTcpOption), "{options:?}");
        }
    }
}

#[test]
fn the_syns_of_common_stacks_are_judged_like_any_other() {
    let (scale, sack): (&[u8], &[u8]) = (&[1, 3, 3, 8], &[4, 2]);
    let linux = [MSS_1460, sack, STAMPS, scale].concat();
    let windows = [MSS_1460, scale, NOP, NOP, sack].concat();
    let apple = [MSS_1460, scale, NOP, NOP, STAMPS, sack, &[0, 0]].concat();
    let mut kernel = Kernel::with(r#""scrub": {"profile": "safe"}"#);
    let syn =
        |options: &[u8]| Packet { flags: SYN, options: options.into(), ..Packet::v4(TCP) }.frame();
    for options in [&linux, &windows, &apple] {
        assert_eq!(kernel.run(&syn(options)).verdict, Ok(syn(options)));
        // `run` holds each of these near misses to the interpreter.
        for at in 0..options.len() {
            kernel.run(&syn(&options[..at]));
            kernel.run(&syn(&[&options[..], &options[at..]].concat()[..options.len() + 1]));
            for byte in [0, 1, 3, 8, 19] {
                kernel.run(&syn(&[&options[..at], &[byte], &options[at + 1..]].concat()));
            }
        }
    }
    for operator in tcp_operators() {
        let [in_scrub, _] = policies(&[operator]);
        kernel.enforce(&[policy(&in_scrub)]);
        kernel.run(&syn(&linux));
    }
}

#[test]
fn clamp_sent_mss_changes_only_the_syns_that_the_host_sends() {
    let mut kernel = Kernel::with(&policies(&[ClampSentMss])[0]);
    let sent = Arrival { sent: true, ..Arrival::default() };
    for (plain, checksum) in
        both_families(TCP).into_iter().zip([Checksum::Valid, Checksum::Partial])
    {
        for (flags, before) in [(SYN, &[][..]), (SYN | ACK, NOP)] {
            let [input, output] = [MSS_1460, MSS_1400].map(|mss| Packet {
                flags,
                checksum,
                options: [before, mss].concat(),
                ..plain.clone()
            });
            assert_eq!(kernel.run_as(sent, &input.frame()).verdict, Ok(output.frame()));
            assert_becomes(&mut kernel, &input, &input);
            let signed = edited(&input, |p| p.options.extend(MD5)).frame();
            assert_eq!(kernel.run_as(sent, &signed).verdict, Ok(signed));
        }
    }
}

#[test]
fn a_valid_checksum_stays_valid() {
    each_rewrite(|kernel, operator, input, output| {
        assert_becomes(kernel, &input, &output);
        let acted = BTreeSet::from_iter((input.frame() != output.frame()).then_some(operator));
        assert_eq!(kernel.run(&input.frame()).operators, acted);
    });
}

#[test]
fn a_partial_checksum_stays_partial() {
    each_rewrite(|kernel, _, input, output| {
        let [input, output] = [input, output].map(|p| Packet { checksum: Checksum::Partial, ..p });
        assert_becomes(kernel, &input, &output);
    });
}

#[test]
fn an_invalid_checksum_stays_as_wrong_as_it_was() {
    let spoiled = |packet: Packet| {
        let wrong = (u32::from(checksum_of(&packet)) + 0x1234) % 0xffff;
        Packet { checksum: Checksum::Fixed(wrong as u16), ..packet }
    };
    each_rewrite(|kernel, _, input, output| {
        assert_becomes(kernel, &spoiled(input), &spoiled(output));
    });
}

#[test]
fn a_valid_checksum_that_looks_partial_stays_valid() {
    each_rewrite(|kernel, _, mut input, mut output| {
        // Adding to the source port takes as much off the checksum.
        let pseudo = checksum_of(&Packet { checksum: Checksum::Partial, ..input.clone() });
        let port = u32::from(input.ports.0) + u32::from(checksum_of(&input)) + u32::from(!pseudo);
        input.ports.0 = (port % 0xffff) as u16;
        output.ports.0 = input.ports.0;
        assert_eq!(checksum_of(&input), pseudo);
        assert_becomes(kernel, &input, &output);
    });
}

#[test]
fn a_signed_segment_is_never_rewritten() {
    each_rewrite(|kernel, operator, input, _| {
        // A second timestamp leaves no room for a signature.
        for signature in [MD5, AO].into_iter().filter(|_| input.options.len() <= 20) {
            let signed = edited(&input, |p| match operator {
                ClearOptionPadding => p.options = [signature, &p.options].concat(),
                _ => p.options.extend(signature),
            });
            assert_becomes(kernel, &signed, &signed);
        }
    });
}

#[test]
fn options_are_found_at_every_offset() {
    let mut kernel = Kernel::with(&policies(&[ClampMss, EnforceWscale, ZeroTimestamps])[0]);
    for (before, after) in [(MSS_1460, MSS_1400), (&[3, 3, 8], &[3, 3, 7]), (STAMPS, NO_STAMPS)] {
        for offset in 0..=40 - before.len() {
            for plain in both_families(TCP) {
                let [input, output] = [before, after].map(|option| {
                    edited(&plain, |p| p.options = [&NOP.repeat(offset), option].concat())
                });
                assert_becomes(&mut kernel, &input, &output);
            }
        }
    }
}

#[test]
fn sanitize_flags_judges_every_combination() {
    let mut kernel = Kernel::with(&policies(&[SanitizeFlags])[0]);
    let without_ack = [SYN, SYN | PSH, SYN | URG, SYN | PSH | URG, RST, RST | PSH];
    for flags in 0..0x200 {
        let has = |bits| flags & bits == bits;
        let passes = !has(SYN | FIN)
            && !has(SYN | RST)
            && (has(ACK) || without_ack.contains(&(flags & !(ECE | CWR | AE))));
        for plain in both_families(TCP) {
            let frame = Packet { flags, ..plain }.frame();
            let expected =
                if passes { Ok(frame.clone()) } else { Err(DropReason::InvalidTcpFlags) };
            assert_eq!(kernel.run(&frame).verdict, expected, "{flags:#x}");
        }
    }
}

#[test]
fn operators_run_in_their_own_order_and_on_tcp_alone() {
    let backwards = tcp_operators().into_iter().rev().filter(|&it| it != RemoveUnlistedOptions);
    let backwards: Vec<_> = backwards.collect();
    for members in policies(&backwards) {
        let mut kernel = Kernel::with(&members);
        for plain in both_families(TCP) {
            let input = Packet {
                flags: SYN | FIN | ACK | ECE | RESERVED,
                acknowledgment: 0,
                window: 65_535,
                urgent: 9,
                options: [MSS_1460, &[3, 3, 14], STAMPS].concat(),
                payload: b"early".into(),
                ..plain.clone()
            };
            let options = [MSS_1400, &[3, 3, 7], NO_STAMPS].concat();
            let output =
                Packet { flags: SYN | ACK, acknowledgment: 1, window: 4096, options, ..plain };
            assert_becomes(&mut kernel, &input, &output);

            let later_fragment = Packet { fragment: Some((100, false)), ..input.clone() };
            for other in [later_fragment, Packet { protocol: UDP, ..input }] {
                assert_becomes(&mut kernel, &other, &other);
            }
        }
    }
}

#[test]
fn data_cannot_pass_strip_syn_data_in_a_later_fragment() {
    let mut kernel = Kernel::with(&policies(&[StripSynData])[0]);
    for plain in both_families(TCP) {
        let first = Packet { flags: SYN, fragment: Some((0, true)), ..plain };
        assert_eq!(kernel.run(&first.frame()).verdict, Err(DropReason::UnstrippableSyn));
    }
}
