//! Policies: the model, its JSON and validation.
//!
//! This crate does no I/O. It is internal to Sanitizer and may change in any release.

mod address;
pub mod contents;
mod host;
mod identifier;
pub mod json;
mod limit;
mod mac;
pub mod mapped;
mod matching;
mod misplaced;
mod mitigation;
mod model;
pub mod names;
mod normalization;
mod rule_names;
mod ruleset;
pub mod sets;
pub mod source;
mod validate;
mod warnings;

pub use address::Address;
pub use contents::{Dns, Payload, PayloadValue};
pub use host::{Host, interface_prefix};
pub use identifier::validate_set_name;
pub use limit::{AlertBan, Ban, Limit, Per, Unit};
pub use mac::Mac;
pub use matching::{
    AddressField, Fragment, FragmentPosition, MacField, Match, NumberField, Numbers,
};
pub use mitigation::{MITIGATION_OWNER, Mitigation, MitigationMode};
pub use model::{Action, DEFAULT_OWNER, Policy, Rule, RuleChanges, Settings, Tracking, Verdict};
pub use normalization::{Normalization, Parameter, Profile};
pub use ruleset::{OwnedRule, Ruleset, UnsureDrops};
pub use sanitizer_abi::connections::State;
pub use sanitizer_abi::{Direction, DropReason, Named, Operator, PacketVerdict, ProtocolClass};
pub use validate::{Invalid, validate_owner};
pub use warnings::Warning;
