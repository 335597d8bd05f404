//! Translates `payload` and `dns` into tests, which follow those of the key.

use sanitizer_abi::contents::{DNS_HAS_HEADER, DNS_HAS_QUESTION, DNS_IS_RESPONSE, name_hash};
use sanitizer_policy::contents::labels_of;
use sanitizer_policy::{Dns, Match, Payload};

use crate::values::Values;

/// One test of what follows the transport header. Each is as the `TEST_` bit of its name says.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    Payload { end: u32, mask: u64, value: u64 },
    Dns(Values),
    DnsName(Values),
    DnsExcept(Values),
}

/// A rule's packets pass all the tests of one of these.
pub fn alternatives(matches: &Match) -> Vec<Vec<Content>> {
    let dns = matches.dns.as_deref().map(dns_tests).unwrap_or_default();
    match &matches.payloads {
        Some(payloads) => {
            payloads.iter().map(|it| [payload_tests(it), dns.clone()].concat()).collect()
        }
        None => vec![dns],
    }
}

fn payload_tests(payload: &Payload) -> Vec<Content> {
    let (bytes, mut end) = (Vec::from_iter(payload.masked_bytes()), payload.offset);
    let words = bytes.chunks(size_of::<u64>()).map(|word| {
        end += word.len() as u32;
        let (mask, value) = word.iter().fold((0, 0), |(masks, values), &(mask, value)| {
            (masks << 8 | u64::from(mask), values << 8 | u64::from(value))
        });
        Content::Payload { end, mask, value }
    });
    words.collect()
}

fn dns_tests(dns: &Dns) -> Vec<Content> {
    let kinds = [false, true].into_iter().filter(|&it| dns.response.is_none_or(|own| own == it));
    let kinds =
        kinds.map(|is_response| DNS_HAS_HEADER | (u32::from(is_response) * DNS_IS_RESPONSE));
    let questions = match dns.types.is_empty() {
        true => {
            vec![(u32::from(dns.needs_question()) * DNS_HAS_QUESTION, DNS_HAS_QUESTION | 0xffff)]
        }
        false => dns.types.iter().map(|kind| [DNS_HAS_QUESTION | kind; 2].into()).collect(),
    };
    let spans = kinds.flat_map(|kind| {
        questions.iter().map(move |(first, last)| ((kind | first).into(), (kind | last).into()))
    });
    let hashes = |names: &[String]| {
        let spans = names.iter().map(|name| [name_hash(labels_of(name)).into(); 2].into());
        Some(Values::from_spans(spans)).filter(|values| !values.is_empty())
    };
    let of_names =
        [hashes(&dns.names).map(Content::DnsName), hashes(&dns.except).map(Content::DnsExcept)];
    [Content::Dns(Values::from_spans(spans))]
        .into_iter()
        .chain(of_names.into_iter().flatten())
        .collect()
}

impl Content {
    pub fn values(&self) -> Option<&Values> {
        match self {
            Self::Payload { .. } => None,
            Self::Dns(values) | Self::DnsName(values) | Self::DnsExcept(values) => Some(values),
        }
    }
}
