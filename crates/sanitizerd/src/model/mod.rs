//! The types that the store keeps and several modules share. Policies are `sanitizer_policy`'s.

mod ban;
mod bundle;
mod commit;
mod enforced;
mod offload;
mod overrides;
mod placement;
mod rule_names;
mod set_name;

pub use ban::{Ban, unix_time};
pub use bundle::Bundle;
pub use commit::{Commit, Receipt, RuleCounts};
pub use enforced::Enforced;
pub use offload::{Consumer, OffloadSettings};
pub use overrides::{Effect, Overrides, Selector, SignatureId};
pub use placement::StoredPlacement;
pub use rule_names::RuleNames;
pub use set_name::SetName;
