//! The first bytes that are seen of an open connection may be from the middle of a body, and look
//! like any protocol. What they tell is acted on, but later bytes can overturn it.

use sanitizer_flows::Parties;

use super::opening::Opening;
use crate::registry::seek;
use crate::{AppProtocol, Detection};

pub struct Doubt {
    protocol: AppProtocol,
    /// The end in whose bytes the protocol was recognised.
    pub speaker: usize,
    /// The client, by the ports.
    pub client: usize,
    /// The other end's first bytes, which begin a message as a rule.
    pub answer: Opening,
    /// The parser takes the rest for encrypted. Signatures search it until the finding is upheld.
    pub is_encrypted: bool,
}

pub enum Ruling {
    Open,
    Upheld,
    Overturned,
}

impl Doubt {
    pub fn new(protocol: AppProtocol, speaker: usize, client: usize) -> Self {
        Self { protocol, speaker, client, answer: Opening::default(), is_encrypted: false }
    }

    /// Whether a message of another protocol is looked for in an end's bytes.
    pub fn is_seeking(&self, end: usize) -> bool {
        end == self.speaker && self.yields_to_messages()
    }

    /// Its own parser would not tell a message of another protocol from one of its own.
    fn yields_to_messages(&self) -> bool {
        let descriptor = self.protocol.descriptor();
        !descriptor.resumes || descriptor.server_greets
    }

    pub fn weigh(&mut self, parties: &Parties, end: usize, (gap, data): (u64, &[u8])) -> Ruling {
        let has_other_message =
            self.yields_to_messages() && seek(parties.direction(end), data).is_some();
        if end == self.speaker {
            return if has_other_message { Ruling::Overturned } else { Ruling::Open };
        }
        let expected = Detection::Found { protocol: self.protocol, reversed: false };
        match self.answer.detect(parties, end, data) {
            Detection::NotYet if gap == 0 && self.answer.keep(0, data) => Ruling::Open,
            found if found == expected => Ruling::Upheld,
            Detection::Found { .. } => Ruling::Overturned,
            _ if self.answer.may_follow(self.protocol, data) => Ruling::Upheld,
            _ if has_other_message || self.is_encrypted => Ruling::Overturned,
            _ => Ruling::Upheld,
        }
    }
}

/// Whether such bytes may overrule the ports on who the client is. Until the other end speaks, a
/// mistake would blind the signatures that ask for a direction.
pub fn is_credible(detection: Detection, parties: &Parties, end: usize, data: &[u8]) -> bool {
    let Detection::Found { protocol, reversed: true } = detection else { return true };
    let [client, server] = parties.in_order(parties.ends).map(|it| it.port());
    let is_whole_line = || seek(parties.direction(end), data).is_some_and(|it| it.0 == 0);
    (client < 32_768 || server >= 1_024)
        && (!protocol.descriptor().is_known_by_a_word || is_whole_line())
}
