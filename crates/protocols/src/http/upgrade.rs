//! The protocols that a `101` response can agree on.

use super::head::{Head, split_field};
use crate::{AppProtocol, Upgrade};

/// `name` is the value of the response's `Upgrade`.
pub(super) fn to(name: &[u8], request: &Head) -> Option<Upgrade> {
    let (protocol, request) = if name.eq_ignore_ascii_case(b"websocket") {
        (const { AppProtocol::named("websocket") }, Vec::new())
    } else if name.eq_ignore_ascii_case(b"h2c") {
        (const { AppProtocol::named("http2") }, fields(request))
    } else {
        return None;
    };
    Some(Upgrade { protocol, request, early: Vec::new() })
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
