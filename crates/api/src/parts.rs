//! Cuts long lists into messages that every gRPC library accepts.

use prost::Message;

/// A quarter of the usual limit on a message.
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
