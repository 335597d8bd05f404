//! A rule without content that waits for a counter would have every packet punted from the moment
//! when the counter is set. So the kernel is told of such a variable only while the rule can match.

use rustc_hash::FxHashMap;
use sanitizer_signatures::{Signature, StateTest};

use super::Detector;
use crate::variables::Variables;

/// A variable that more rules require is not worth their tests after each packet.
const MOST_RULES: usize = 8;

/// For each variable that only rules without content require, those rules' positions.
pub struct Gates(FxHashMap<u64, Vec<usize>>);

impl Gates {
    pub fn new(signatures: &[Signature]) -> Self {
        let mut gates: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
        for (position, signature) in signatures.iter().enumerate().filter(|it| !it.1.needs_parser())
        {
            signature
                .required_variables()
                .for_each(|key| gates.entry(key).or_default().push(position));
        }
        gates.retain(|_, rules| {
            rules.len() <= MOST_RULES && rules.iter().all(|&it| signatures[it].payload().is_none())
        });
        Self(gates)
    }
}

impl Detector {
    /// Whether some rule that requires a variable may match, with a flow's variables as they are.
    pub(crate) fn is_gate_open(&self, key: u64, variables: &Variables) -> bool {
        let may_hold = |test: &StateTest| match test {
            StateTest::FlowBits { any_of, set } => {
                any_of.iter().any(|name| variables.is_set(name) == *set)
            }
            StateTest::FlowInt { name, relation, operand } => {
                let operand = variables.operand(operand).into();
                variables.counter(name).is_some_and(|value| relation.holds(value.into(), operand))
            }
            _ => true,
        };
        let may_match = |&rule: &usize| self.signatures[rule].state_tests.iter().all(may_hold);
        self.gates.0.get(&key).is_none_or(|rules| rules.iter().any(may_match))
    }
}
