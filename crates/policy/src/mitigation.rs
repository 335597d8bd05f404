//! The setting `mitigation`.

use sanitizer_abi::named_enum;

/// The owner of the rules that the daemon makes against floods.
pub const MITIGATION_OWNER: &str = "mitigation";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mitigation {
    pub mode: MitigationMode,
    /// The least that counts as a flood.
    pub packets_per_second: Option<u32>,
}

impl Mitigation {
    pub fn flood_rate(self) -> u32 {
        self.packets_per_second.unwrap_or(5000)
    }
}

named_enum! {
    /// What becomes of the rules that are found.
    enum MitigationMode {
        /// They wait for an operator.
        Suggest = "suggest",
        Enforce = "enforce",
    }
}
