//! Cuts long lists into messages that every gRPC library accepts.

use std::sync::Arc;

use prost::Message;
use sanitizer_policy::sets::{List, Packed};

use crate::v1;

/// A quarter of gRPC's default limit on a message.
pub const PART_BYTES: usize = 1 << 20;

/// Runs of `items` that each encode to about [`PART_BYTES`], or to one item if that is larger.
pub fn runs<M: Message>(items: impl IntoIterator<Item = M>) -> impl Iterator<Item = Vec<M>> {
    let mut items = items.into_iter();
    std::iter::from_fn(move || {
        let (mut run, mut bytes) = (Vec::new(), 0);
        while bytes < PART_BYTES
            && let Some(item) = items.next()
        {
            bytes += item.encoded_len();
            run.push(item);
        }
        (!run.is_empty()).then_some(run)
    })
}

/// A list in parts of [`PART_BYTES`] at most, each with the number of entries up to its end.
pub(crate) fn packed(list: Arc<List>) -> impl Iterator<Item = (usize, v1::PackedEntries)> {
    const ENTRIES: usize = PART_BYTES / size_of::<[u128; 2]>();
    (0..list.len()).step_by(ENTRIES).map(move |start| {
        let Packed { ipv4, ipv6 } = list.pack(start..start + ENTRIES);
        (list.len().min(start + ENTRIES), v1::PackedEntries { ipv4, ipv6 })
    })
}
