//! The limits that all owners share. Of each, some room is kept for `default`, so that no
//! controller can keep the host's operator from writing.

use sanitizer_abi::limits::{
    KEPT_ADDED, KEPT_LISTED_ENTRIES, KEPT_RULES, KEPT_SETS, MAX_ADDED, MAX_LISTED_ENTRIES,
    MAX_RULES, MAX_SETS,
};
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_compiler::Cost;
use sanitizer_policy::sets::OwnedSet;
use sanitizer_policy::{DEFAULT_OWNER, Policy, Ruleset};

use super::waiting::Waits;
use super::{MAX_OWNERS, Owner, SetWriter, State};
use crate::model::SetName;

/// Other owners cannot take more than this of what the compiler allows.
const OTHERS_PERCENT: usize = 95;

/// A limit on something that is counted by owner.
pub struct Room {
    what: &'static str,
    limit: usize,
    /// Beyond the limit, for `default` where other owners have taken the rest.
    kept: usize,
}

const RULES: Room = Room {
    what: "rules, counting those that unconfirmed commits fall back on",
    limit: MAX_RULES,
    kept: KEPT_RULES,
};
const SETS: Room = Room {
    what: "sets, counting those that unconfirmed commits fall back on",
    limit: MAX_SETS,
    kept: KEPT_SETS,
};
const LISTED: Room =
    Room { what: "entries in lists", limit: MAX_LISTED_ENTRIES, kept: KEPT_LISTED_ENTRIES };
pub const ADDED: Room = Room { what: "added entries", limit: MAX_ADDED, kept: KEPT_ADDED };

#[derive(Clone, Copy, Default)]
pub struct Usage {
    default: usize,
    others: usize,
}

impl Usage {
    pub fn of<'a>(counts: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        counts.into_iter().fold(Self::default(), |usage, (owner, count)| usage.plus(owner, count))
    }

    pub fn plus(mut self, owner: &str, count: usize) -> Self {
        *(if owner == DEFAULT_OWNER { &mut self.default } else { &mut self.others }) += count;
        self
    }
}

impl Room {
    pub fn check(&self, before: Usage, after: Usage) -> Result<(), Failure> {
        let (&Self { what, limit, kept }, total) = (self, after.default + after.others);
        let may_use_kept = after.others <= before.others && after.default <= limit;
        let grows = after.default > before.default || after.others > before.others;
        if !grows || total <= limit + if may_use_kept { kept } else { 0 } {
            return Ok(());
        }
        Err(exceeded(format!(
            "all owners together would have {total} {what}, more than the limit of {limit}"
        )))
    }

    /// A client that is limited to some of `default`'s sets must leave the operator the kept room too.
    pub fn check_for(
        &self,
        writer: &SetWriter,
        before: Usage,
        after: Usage,
    ) -> Result<(), Failure> {
        let (&Self { what, limit, kept }, total) = (self, after.default + after.others);
        let is_over = after.default > limit - kept || total > limit;
        if writer.is_limited && after.default > before.default && is_over {
            return Err(exceeded(format!(
                "there would be {total} {what}, and of the limit of {limit} a client that is limited to some sets must leave {kept} to \"{DEFAULT_OWNER}\""
            )));
        }
        self.check(before, after)
    }
}

/// Room is also kept for the policies that waiting commits would fall back on.
pub fn check_policy(state: &State, new: &Policy, will_wait: bool) -> Result<(), Failure> {
    let old = state.owner(&new.owner);
    let others = || state.owners.values().filter(|other| other.policy.owner != new.owner);
    let check = |room: Room, count: fn(&Policy) -> usize| {
        let most = |owner: &Owner| count(&owner.policy).max(owner.fallback().map_or(0, count));
        let rest = Usage::of(others().map(|other| (&*other.policy.owner, most(other))));
        let own = count(new).max(if will_wait { count(&old.policy) } else { 0 });
        room.check(rest.plus(&new.owner, most(&old)), rest.plus(&new.owner, own))
    };
    check(RULES, |policy| policy.rules.len())?;
    check(SETS, |policy| policy.sets.len())?;

    let takes_room = |owner: &Owner| {
        owner.policy.owner != DEFAULT_OWNER && (!owner.is_empty() || owner.deadline.is_some())
    };
    if new.owner != DEFAULT_OWNER && others().filter(|it| takes_room(it)).count() >= MAX_OWNERS {
        return Err(exceeded(format!(
            "{MAX_OWNERS} owners besides \"{DEFAULT_OWNER}\" have a policy, which is the limit"
        )));
    }
    Ok(())
}

/// Checks the entries of all lists; both rulesets must have their loaded ones. Room is kept for the
/// lists that waiting loads fall back on.
pub fn check_lists(before: &Ruleset, after: &Ruleset, waits: &Waits) -> Result<(), Failure> {
    LISTED.check(listed(&before.sets, waits), listed(&after.sets, waits))
}

/// Likewise, before a set gets a list of `count` entries.
pub fn check_load(
    writer: &SetWriter,
    before: &Ruleset,
    waits: &Waits,
    set: &SetName,
    count: usize,
) -> Result<(), Failure> {
    let rest = listed(before.sets.iter().filter(|other| other.id() != set.id()), waits);
    LISTED.check_for(writer, listed(&before.sets, waits), rest.plus(&set.owner, count))
}

fn listed<'a>(sets: impl IntoIterator<Item = &'a OwnedSet>, waits: &Waits) -> Usage {
    let earlier = |set: &OwnedSet| waits.get(&SetName::of(set)).map_or(0, |it| it.earlier.len());
    Usage::of(sets.into_iter().map(|set| (&*set.owner, set.entry_count().max(earlier(set)))))
}

/// The cost of the compiled rules cannot be split by owner, so the limit depends on who writes.
pub fn check_cost(writer: &str, before: Cost, after: Cost) -> Result<(), Failure> {
    let parts = |cost: Cost| [cost.ranges, cost.table_bytes, cost.steps];
    let names = ["values in lists", "bytes of tables", "steps for one packet"];
    for (index, what) in names.into_iter().enumerate() {
        let [before, after, limit] = [before, after, Cost::LIMIT].map(|cost| parts(cost)[index]);
        let share = limit * OTHERS_PERCENT / 100;
        if writer != DEFAULT_OWNER && after > share.max(before) {
            return Err(exceeded(format!(
                "the rules would take {after} {what}, more than the limit of {share} for owners other than \"{DEFAULT_OWNER}\""
            )));
        }
    }
    Ok(())
}

fn exceeded(cause: String) -> Failure {
    Failure::new(ErrorReason::LimitExceeded, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_default_gets_the_kept_room_and_only_for_what_others_have_taken() {
        for room in [RULES, SETS, LISTED, ADDED] {
            let Room { limit, kept, .. } = room;
            let usage = |(default, others)| Usage { default, others };
            for (before, after, fits) in [
                ((0, 0), (0, limit), true),
                ((0, limit), (0, limit + 1), false),
                ((0, limit), (kept, limit), true),
                ((kept, limit), (kept + 1, limit), false),
                ((limit - 5, 5), (limit - 5, 6), false),
                ((limit - 5, 5), (limit, 5), true),
                ((limit, 5), (limit + 1, 5), false),
                ((kept, limit), (kept, limit - 1), true),
                ((kept, limit - 1), (kept, limit), false),
            ] {
                let outcome = room.check(usage(before), usage(after));
                assert_eq!(outcome.is_ok(), fits, "{}: {before:?} to {after:?}", room.what);
            }
        }
    }

    #[test]
    fn a_client_that_is_limited_to_sets_gets_none_of_the_kept_room() {
        let writer = SetWriter {
            author: String::new(),
            address: None,
            validate_only: false,
            is_limited: true,
        };
        for room in [LISTED, ADDED] {
            let Room { limit, kept, .. } = room;
            let usage = |(default, others)| Usage { default, others };
            for (before, after, fits) in [
                ((0, 0), (limit - kept, 0), true),
                ((0, 0), (limit - kept + 1, 0), false),
                ((0, limit), (1, limit), false),
                ((0, 0), (0, limit), true),
                ((limit, 0), (limit - 1, 0), true),
            ] {
                let outcome = room.check_for(&writer, usage(before), usage(after));
                assert_eq!(outcome.is_ok(), fits, "{}: {before:?} to {after:?}", room.what);
            }
        }
    }

    #[test]
    fn other_owners_leave_default_some_of_each_cost() {
        let idle = Cost::default();
        for full in [
            Cost { ranges: Cost::LIMIT.ranges, ..idle },
            Cost { table_bytes: Cost::LIMIT.table_bytes, ..idle },
            Cost { steps: 19_001, ..idle },
        ] {
            assert!(check_cost("controller", idle, full).is_err());
            assert!(check_cost("controller", full, full).is_ok());
            assert!(check_cost(DEFAULT_OWNER, idle, full).is_ok());
        }
        assert!(check_cost("controller", idle, Cost { steps: 19_000, ..idle }).is_ok());
    }
}
