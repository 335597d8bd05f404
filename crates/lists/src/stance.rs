//! What a file says about its entries: whether it denies, allows or withdraws them.

/// What a file says about an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// The file only lists the entry.
    Lists,
    Denies,
    Allows,
    /// A remark such as "OK", which counts only beside entries that are denied.
    Approves,
    /// It is in a statement with no verdict, such as `listen 192.0.2.1`.
    Mentions,
    /// It has left the list, as `enabled: false` says.
    Withdraws,
    /// It is to be taken out of a list, as `action: remove` says.
    Removes,
}

impl Stance {
    pub fn is_out(self) -> bool {
        matches!(self, Self::Withdraws | Self::Removes)
    }

    /// Whether entries of both kinds cannot be meant for one list.
    pub fn excludes(self, other: Self) -> bool {
        let one_way = |one, other| match one {
            Self::Allows => matches!(other, Self::Lists | Self::Denies | Self::Mentions),
            Self::Denies => matches!(other, Self::Approves | Self::Mentions),
            _ => false,
        };
        one_way(self, other) || one_way(other, self)
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Denies => "denies",
            Self::Allows | Self::Approves => "allows",
            Self::Lists | Self::Mentions => "only names",
            Self::Withdraws | Self::Removes => "withdraws",
        }
    }
}
