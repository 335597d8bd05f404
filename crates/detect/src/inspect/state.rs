//! Tests and changes what signatures remember: `flowbits`, `flowint`, `flowvar` and `xbits`.

use sanitizer_signatures::{Signature, StateChange, StateTest};

use super::Inspector;
use crate::facts::Facts;
use crate::matching::find;
use crate::variables::Variables;

impl Inspector<'_> {
    /// Without a flow, every test of a flow's variables fails.
    pub(super) fn state_allows(
        &self,
        signature: &Signature,
        facts: &Facts<'_>,
        variables: Option<&Variables>,
    ) -> bool {
        signature.state_tests.iter().all(|test| match (test, variables) {
            (StateTest::HostBit { bit, set }, _) => self.cross_flow.is_set(bit, facts) == *set,
            (_, None) => false,
            (StateTest::FlowBits { any_of, set }, Some(variables)) => {
                any_of.iter().any(|name| variables.is_set(name) == *set)
            }
            (StateTest::TransactionBit { name }, Some(variables)) => {
                variables.is_set_in_transaction(name)
            }
            (StateTest::FlowText { name, bytes }, Some(variables)) => {
                variables.text(name).is_some_and(|text| find(text, bytes, false).is_some())
            }
            (StateTest::FlowIntIsSet { name, set }, Some(variables)) => {
                variables.counter(name).is_some() == *set
            }
            (StateTest::FlowInt { name, relation, operand }, Some(variables)) => {
                let operand = variables.operand(operand).into();
                variables.counter(name).is_some_and(|value| relation.holds(value.into(), operand))
            }
        })
    }

    pub(super) fn change_state(
        &mut self,
        signature: &Signature,
        facts: &Facts<'_>,
        mut variables: Option<&mut Variables>,
    ) {
        for change in &signature.state_changes {
            match (change, &mut variables) {
                (StateChange::HostBit { bit, change, seconds }, _) => {
                    self.cross_flow.change(bit, *change, *seconds, facts, self.counters);
                }
                (_, None) => {}
                (StateChange::FlowBit { name, change }, Some(variables)) => {
                    variables.change(name, *change);
                }
                (StateChange::TransactionBit { name }, Some(variables)) => {
                    variables.set_in_transaction(name)
                }
                (StateChange::FlowIntSet { name, operand }, Some(variables)) => {
                    variables.update(name, operand, |_, operand| operand);
                }
                (StateChange::FlowIntAdd { name, operand }, Some(variables)) => {
                    variables.update(name, operand, u32::wrapping_add);
                }
                (StateChange::FlowIntSubtract { name, operand }, Some(variables)) => {
                    variables.update(name, operand, u32::wrapping_sub);
                }
            }
        }
    }
}
