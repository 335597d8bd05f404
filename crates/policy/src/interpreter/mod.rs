//! The specification: what a policy does to a frame, written for plainness and not for speed.
//!
//! The product always runs the kernel program. Tests hold that program to this module.

mod floods;
mod operators;
mod packet;
mod rules;

use std::collections::BTreeSet;

use sanitizer_abi::{DropReason, Operator, ProtocolClass};

use crate::{Action, Host, Normalization, Ruleset};
pub use floods::Floods;
use packet::Packet;

/// What became of a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The frame as it goes on, or why it does not.
    pub verdict: Result<Vec<u8>, DropReason>,
    /// The rank of the rule that matched.
    pub rule: Option<usize>,
    /// The operators that changed or dropped it.
    pub operators: BTreeSet<Operator>,
    /// Whether it goes on to user space, and not to the host.
    pub offloaded: bool,
}

/// Runs a frame that came by the interface with the index `interface` through the policy.
///
/// It is within every limit, and meets no listener. [`Floods`] remembers the frames before.
pub fn interpret(ruleset: &Ruleset, host: &Host, interface: u32, frame: &[u8]) -> Outcome {
    let mut run = Run { frame: frame.to_vec(), rule: None, operators: BTreeSet::new() };
    let verdict = run.enforce(ruleset, host, interface).map(|()| run.frame);
    let offloads = |rank: usize| ruleset.rules[rank].rule.action == Action::OffloadAfXdp;
    let offloaded = verdict.is_ok() && run.rule.is_some_and(offloads);
    Outcome { verdict, rule: run.rule, operators: run.operators, offloaded }
}

struct Run {
    frame: Vec<u8>,
    rule: Option<usize>,
    operators: BTreeSet<Operator>,
}

impl Run {
    fn enforce(
        &mut self,
        ruleset: &Ruleset,
        host: &Host,
        interface: u32,
    ) -> Result<(), DropReason> {
        let settings = &ruleset.settings;
        let drop_if = |condition, reason| if condition { Err(reason) } else { Ok(()) };

        let packet = Packet::parse(&self.frame)?;
        if settings.passes_essentials() && rules::is_essential(&packet) {
            return Ok(());
        }
        if packet.class == ProtocolClass::NonIp {
            return drop_if(settings.drops_non_ip(), DropReason::NonIp);
        }
        drop_if(packet.tiny_fragment && ruleset.inspects(packet.class), DropReason::TinyFragment)?;
        self.normalize(&settings.scrub)?;

        let packet = Packet::parse(&self.frame)?;
        let first = ruleset
            .enabled()
            .find(|&(rank, _)| rules::matches(ruleset, rank, host, interface, &packet));
        let Some((rank, rule)) = first else {
            return drop_if(settings.drops_by_default(), DropReason::DefaultAction);
        };
        self.rule = Some(rank);
        drop_if(rule.action == Action::Drop, DropReason::Rule)?;
        self.normalize(&rule.normalization)
    }

    fn normalize(&mut self, normalization: &Normalization) -> Result<(), DropReason> {
        operators::run(normalization, &mut self.frame, &mut self.operators)
    }
}

fn be16(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}
