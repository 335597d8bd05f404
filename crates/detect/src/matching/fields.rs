//! Conditions on a transaction, other than those on its buffers.

use std::time::Duration;

use sanitizer_protocols::{File, FileState, Transaction};
use sanitizer_signatures::{AppCondition, Direction, Field, Numbers};

/// A condition that is not about transactions holds.
pub fn holds_for(
    condition: &AppCondition,
    transaction: &dyn Transaction,
    direction: Direction,
    now: Duration,
) -> bool {
    let values =
        |field| (0..).map_while(move |position| transaction.number(field, direction, position));
    match *condition {
        AppCondition::Protocol { .. } | AppCondition::Recognition(_) => true,
        AppCondition::Field(field, ref test) => values(field).any(|value| test.holds(value)),
        AppCondition::Passed(field, has_passed) => {
            let now = Field::time(now.as_secs().try_into().unwrap_or(i64::MAX));
            values(field).any(|time| (now > time) == has_passed)
        }
        AppCondition::Anomaly(_, anomaly) => {
            anomaly.is_some_and(|it| transaction.has_anomaly(it, direction))
        }
        AppCondition::Progress(_, states) => {
            transaction.progress(direction).is_some_and(|state| states.contains(state as u64))
        }
        AppCondition::FileSize(sizes, given) => {
            let direction = given.unwrap_or(direction);
            let mut files = (0..).map_while(|position| transaction.file(direction, position));
            files.any(|transfer| has_size(transfer.file, sizes))
        }
    }
}

pub fn has_size(file: &File, sizes: Numbers) -> bool {
    let is_least = sizes.max == u64::MAX && !sizes.negated;
    (is_least || file.state == FileState::Closed) && sizes.contains(file.size)
}
