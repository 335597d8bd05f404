//! The protocols that a `101` response can agree on.

use super::head::{Head, split_field};
use crate::{AppProtocol, Upgrade};

/// `name` is the value of the response's `Upgrade`.
pub(super) fn to(name: &[u8], request: &Head) -> Option<Upgrade> {
    if name.eq_ignore_ascii_case(b"websocket") {
        Some(Upgrade { protocol: const { AppProtocol::named("websocket") }, request: Vec::new() })
    } else if name.eq_ignore_ascii_case(b"h2c") {
        Some(Upgrade { protocol: const { AppProtocol::named("http2") }, request: fields(request) })
    } else {
        None
    }
}

/// A request as HTTP/2 has it, but for the case of its names.
fn fields(request: &Head) -> Vec<(Vec<u8>, Vec<u8>)> {
    let words = [&b":method"[..], b":path"].into_iter().zip(0..);
    let words = words.filter_map(|(name, position)| Some((name, request.word(position)?)));
    let headers = (0..).map_while(|position| request.nth_field(position)).map(split_field);
    let rename = |name: &[u8]| match name.eq_ignore_ascii_case(b"host") {
        true => b":authority".to_vec(),
        false => name.to_vec(),
    };
    words.chain(headers).map(|(name, value)| (rename(name), value.to_vec())).collect()
}
