//! The types that the store keeps and several modules share. Policies are `sanitizer_policy`'s.

mod bundle;
mod commit;
mod enforced;
mod offload;
mod overrides;
mod placement;
mod set_name;

pub use bundle::Bundle;
pub use commit::{Commit, Receipt, RuleCounts};
pub use enforced::Enforced;
pub use offload::{Consumer, OffloadSettings};
pub use overrides::{Effect, Overrides, Selector, SignatureId};
pub use placement::StoredPlacement;
pub use set_name::SetName;
