//! A table as a classic BPF program, which needs no privilege. Its binary search is a tree of jumps.

use nix::libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD,
    BPF_MAXINSNS, BPF_RET, BPF_RSH, BPF_W, SKF_AD_IFINDEX, SKF_AD_OFF, SKF_NET_OFF,
};
use sanitizer_abi::socket_filter::{SourceCheck, SourceRange};
use sanitizer_dataplane::socket_filter::{Instruction, Table};

use crate::rules::IPV4;
use crate::table::{deciding, range_at, start_of};

const IPV4_SOURCE: i32 = SKF_NET_OFF + 12;
const IPV6_SOURCE: i32 = SKF_NET_OFF + 8;
const SOURCE_PORT: i32 = 0;
const INTERFACE: i32 = SKF_AD_OFF + SKF_AD_IFINDEX;

type Code = Vec<Instruction>;

/// `None` if it would be longer than the kernel takes.
pub fn compile(table: &Table) -> Option<Code> {
    let (first, last) = (range_at(table, IPV4.0), range_at(table, IPV4.1));
    let ipv4 = search(table, &table.ranges[first..=last], &|start| {
        vec![jump(BPF_JGE, start as u32, 0, 1)]
    })?;
    let ipv4 = [vec![load(BPF_W, IPV4_SOURCE)], ipv4].concat();

    // Of the ranges that begin among IPv4's, only the last can reach beyond them.
    let after = &table.ranges[last.max(first + 1)..];
    let ipv6 = search(table, &[&table.ranges[..=first], after].concat(), &is_ipv6_from)?;
    // An IPv6 packet from a mapped address poses as IPv4.
    let refuse_mapped = vec![
        load(BPF_W, IPV6_SOURCE),
        jump(BPF_JEQ, 0, 0, 5),
        load(BPF_W, IPV6_SOURCE + 4),
        jump(BPF_JEQ, 0, 0, 3),
        load(BPF_W, IPV6_SOURCE + 8),
        jump(BPF_JEQ, 0xffff, 0, 1),
        verdict(false),
    ];
    let is_ipv6 =
        vec![load(BPF_B, SKF_NET_OFF), plain(BPF_ALU | BPF_RSH, 4), jump(BPF_JEQ, 4, 1, 0)];
    choice(is_ipv6, ipv4, [refuse_mapped, ipv6].concat())
}

/// Runs `yes` if `test` falls through its end, and `no` if `test` jumps one instruction further.
fn choice(test: Code, no: Code, yes: Code) -> Option<Code> {
    let code = [test, vec![plain(BPF_JMP | BPF_JA, no.len() as u32)], no, yes].concat();
    (code.len() <= BPF_MAXINSNS as usize).then_some(code)
}

fn search(table: &Table, ranges: &[SourceRange], is_from: &dyn Fn(u128) -> Code) -> Option<Code> {
    if let [only] = ranges {
        let checks = deciding(&table.checks[only.first_check as usize..]);
        return Some(checks.iter().flat_map(check).collect());
    }
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    let test = is_from(start_of(&upper[0]));
    choice(test, search(table, lower, is_from)?, search(table, upper, is_from)?)
}

/// Tests that the source is at least `start`, a word at a time. Its last zero words cannot matter.
fn is_ipv6_from(start: u128) -> Code {
    let words = (4 - start.trailing_zeros() / 32).max(1);
    let mut code = Vec::new();
    for index in 0..words {
        let word = (start >> (96 - 32 * index)) as u32;
        code.push(load(BPF_W, IPV6_SOURCE + 4 * index as i32));
        match (words - 1 - index) as u8 {
            0 => code.push(jump(BPF_JGE, word, 0, 1)),
            // Each later word takes three instructions, and the last one two.
            later => {
                code.extend([jump(BPF_JGT, word, 3 * later, 0), jump(BPF_JEQ, word, 0, 3 * later)])
            }
        }
    }
    code
}

/// Code that returns the check's verdict if it matches, and otherwise falls through.
fn check(check: &SourceCheck) -> Code {
    let only_within = |value: Code, first: u32, last: u32, then: Code| {
        let skip = then.len() as u8;
        [value, vec![jump(BPF_JGE, first, 0, skip + 1), jump(BPF_JGT, last, skip, 0)], then]
            .concat()
    };
    let mut code = vec![verdict(check.passes != 0)];
    if (check.port_mask, check.first_port) != (0, 0) {
        let port = vec![load(BPF_H, SOURCE_PORT), plain(BPF_ALU | BPF_AND, check.port_mask.into())];
        code = only_within(port, check.first_port.into(), check.last_port.into(), code);
    }
    if (check.first_interface, check.last_interface) != (0, u32::MAX) {
        let interface = vec![load(BPF_W, INTERFACE)];
        code = only_within(interface, check.first_interface, check.last_interface, code);
    }
    code
}

fn plain(code: u32, k: u32) -> Instruction {
    Instruction { code: code as u16, jt: 0, jf: 0, k }
}

fn load(size: u32, offset: i32) -> Instruction {
    plain(BPF_LD | BPF_ABS | size, offset as u32)
}

fn jump(comparison: u32, value: u32, if_true: u8, if_false: u8) -> Instruction {
    Instruction { jt: if_true, jf: if_false, ..plain(BPF_JMP | comparison, value) }
}

/// A program returns how many bytes to keep.
fn verdict(passes: bool) -> Instruction {
    plain(BPF_RET, if passes { u32::MAX } else { 0 })
}
