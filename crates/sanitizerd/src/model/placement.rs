//! A placement that was set through the API.

use sanitizer_abi::steering::Placement;

#[derive(Clone, Copy, PartialEq)]
pub struct StoredPlacement {
    pub placement: Placement,
    /// A mirror stays one while its interface has an address.
    pub force: bool,
    /// What `--ids` last gave the interface, by which a start tells that the flag has been edited.
    pub flag: Option<Placement>,
}
