//! A set's name, with its owner's.

use std::fmt;

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_policy::sets::{OwnedSet, SetId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetName {
    pub owner: String,
    pub name: String,
}

impl SetName {
    pub fn of(set: &OwnedSet) -> Self {
        Self { owner: set.owner.to_string(), name: set.name.clone() }
    }

    pub fn id(&self) -> SetId {
        SetId::of(&self.owner, &self.name)
    }

    pub fn not_found(&self) -> Failure {
        let cause = format!(
            "the owner \"{}\" has no set \"{}\"; declare it in the policy, or load a list into it",
            self.owner, self.name
        );
        Failure::of_field(ErrorReason::SetNotFound, "name", cause)
    }
}

impl fmt::Display for SetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "set \"{}\"", self.name)
    }
}
