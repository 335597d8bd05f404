//! Spares a rule the reading of a long buffer again and again, while a content of its is yet to come.

use sanitizer_protocols::Transaction;
use sanitizer_signatures::{Content, Direction, Operation, Signature};

use crate::matching::find;

/// A content that is in no value of its buffer, up to a place.
#[derive(Clone, Copy)]
pub struct Lack {
    inspection: usize,
    operation: usize,
    /// The position of the buffer's last value, and how much of that has been searched.
    position: usize,
    length: usize,
}

impl Lack {
    /// The first that a rule has in a message.
    pub fn find(
        signature: &Signature,
        transaction: &dyn Transaction,
        direction: Direction,
    ) -> Option<Self> {
        let inspections = signature.inspections.iter().enumerate();
        let mut plain = inspections.filter(|(_, it)| {
            it.buffer.is_parsed
                && it.transforms.is_empty()
                && it.direction.is_none()
                && !it.accepts_absence()
        });
        plain.find_map(|(inspection, it)| {
            let lack = |operation| Self { inspection, operation, position: 0, length: 0 };
            (0..it.operations.len())
                .find_map(|it| lack(it).renewed(signature, transaction, direction))
        })
    }

    /// Searches what has been added to the buffer. `None` once the content is there.
    pub fn renewed(
        mut self,
        signature: &Signature,
        transaction: &dyn Transaction,
        direction: Direction,
    ) -> Option<Self> {
        let inspection = &signature.inspections[self.inspection];
        let Operation::Content(Content { bytes, nocase, negated: false, .. }) =
            &inspection.operations[self.operation]
        else {
            return None;
        };
        let mut start = self.length.saturating_sub(bytes.len());
        for position in self.position.. {
            let Some(value) = transaction.buffer(inspection.buffer, direction, position) else {
                break;
            };
            if find(value.get(std::mem::take(&mut start)..)?, bytes, *nocase).is_some() {
                return None;
            }
            (self.position, self.length) = (position, value.len());
        }
        Some(self)
    }
}
