//! SMTP is recognised, and followed as far as STARTTLS.

use crate::Direction::{self, ToServer};
use crate::probe::{Probe, prefixes};
use crate::support::starttls;
use crate::{Descriptor, Endpoints};

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    parser: Some(starttls::parser),
    is_known_by_a_word: true,
    switches_to: Some("tls"),
    carries_files: true,
    ..Descriptor::new("smtp", probe)
};

fn probe(_: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    prefixes(data, &["EHLO", "HELO", "QUIT"], ToServer)
}
