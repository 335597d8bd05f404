//! What loads, but cannot do its job wherever it runs. One line for each cause.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::{BitChange, Loaded, Reason, Signature, StateChange, StateTest};

/// How many signatures, or causes, a line names.
const NAMED: usize = 3;

impl Loaded {
    pub fn warnings(&self) -> Vec<String> {
        let on_unseen_files = self.signatures.iter().filter(|it| it.wants_unseen_files);
        let lines = [
            about(
                "files are not seen in IMAP or NFS, where these look for them too",
                on_unseen_files.map(Signature::id),
            ),
            about(
                "these cannot match, since no signature in force sets a flowbit that they need",
                self.lacking_flowbits().map(Signature::id),
            ),
            about(
                "a threshold or rate_filter for these has no effect, since a signature has only \
                 one, and another takes precedence",
                self.thresholds.overruled(&self.signatures),
            ),
            about(
                "these alert, but no file or certificate is stored for them",
                self.signatures.iter().filter(|it| it.wants_storing).map(Signature::id),
            ),
            about("a threshold or suppress names these, which are not in force", self.absent()),
        ];
        lines.into_iter().flatten().chain(self.list_warnings()).collect()
    }

    /// How many rules are refused, and for what most often.
    pub fn refusal_summary(&self) -> Option<String> {
        let mut by_kind: BTreeMap<_, usize> = BTreeMap::new();
        let rules = self.refused.iter().filter(|it| !it.is_threshold);
        for refused in rules.filter(|it| !matches!(it.reason, Reason::Duplicate { .. })) {
            *by_kind.entry(refused.reason.kind()).or_default() += 1;
        }
        let mut kinds = Vec::from_iter(by_kind);
        kinds.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let kinds = kinds.iter().map(|(kind, count)| format!("{kind} ({count})"));
        Some(format!("some rules are refused, and detect nothing: {}", first_few(kinds)?))
    }

    fn lacking_flowbits(&self) -> impl Iterator<Item = &Signature> {
        let changes = self.signatures.iter().flat_map(|it| &it.state_changes);
        let settable = changes.filter_map(|change| match change {
            StateChange::FlowBit { name, change } if *change != BitChange::Unset => Some(&**name),
            _ => None,
        });
        let settable: FxHashSet<_> = settable.collect();
        self.signatures.iter().filter(move |signature| {
            signature.state_tests.iter().any(|test| {
                matches!(test, StateTest::FlowBits { any_of, set: true }
                    if !any_of.iter().any(|name| settable.contains(name.as_str())))
            })
        })
    }

    fn absent(&self) -> impl Iterator<Item = (u32, u32)> {
        let mut seen: FxHashSet<_> = self.signatures.iter().map(Signature::id).collect();
        let suppressed = self.thresholds.suppressions.iter().map(|it| (it.gid, it.sid));
        let named = self.thresholds.thresholds().iter().map(|it| (it.gid, it.sid));
        named.chain(suppressed).filter(move |&id| id.1 != 0 && seen.insert(id))
    }
}

/// A statement and the first few of the gids and sids that it is about, if there are any.
pub fn about(statement: &str, ids: impl IntoIterator<Item = (u32, u32)>) -> Option<String> {
    let names = ids.into_iter().map(|id| match id {
        (0, 0) => "all signatures".into(),
        (gid, 0) => format!("all of gid {gid}"),
        (1, sid) => format!("sid {sid}"),
        (gid, sid) => format!("sid {gid}:{sid}"),
    });
    Some(format!("{statement}: {}", first_few(names)?))
}

pub(crate) fn first_few(mut items: impl Iterator<Item = String>) -> Option<String> {
    let named = Vec::from_iter(items.by_ref().take(NAMED)).join(", ");
    match items.count() {
        0 => Some(named).filter(|named| !named.is_empty()),
        more => Some(format!("{named} and {more} more")),
    }
}
