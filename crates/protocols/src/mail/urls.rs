//! Finds the web addresses in decoded text, which may be cut anywhere.

use super::Notes;
use crate::smtp::Odd;
use crate::support::list::List;

/// The most bytes of one address.
const LENGTH_LIMIT: usize = 2_048;

const LONGEST_SCHEME: usize = "https:/".len();

#[derive(Default)]
pub struct Urls {
    /// Without their schemes.
    pub found: List<1_000, { 128 << 10 }>,
    /// For each of those, whether its scheme is `https`.
    are_secure: Vec<bool>,
    /// The latest bytes, in which a scheme may have begun.
    recent: [u8; LONGEST_SCHEME],
    /// The address that is being read, and whether it is secure.
    begun: Option<(Vec<u8>, bool)>,
}

impl Urls {
    pub fn add(&mut self, mut text: &[u8], notes: &mut Notes<'_>) {
        while !text.is_empty() {
            if let Some((url, _)) = &mut self.begun {
                let end = text.iter().position(|&byte| byte <= b' ' || b"\"'<>]".contains(&byte));
                let (piece, rest) = text.split_at(end.unwrap_or(text.len()));
                url.extend_from_slice(&piece[..piece.len().min(LENGTH_LIMIT - url.len())]);
                text = rest;
                end.inspect(|_| self.finish(notes));
            } else if let Some(slash) = memchr::memchr(b'/', text) {
                self.remember(&text[..slash]);
                let is_secure = self.recent.eq_ignore_ascii_case(b"https:/");
                if is_secure || self.recent[1..].eq_ignore_ascii_case(b"http:/") {
                    self.begun = Some((Vec::new(), is_secure));
                }
                self.remember(b"/");
                text = &text[slash + 1..];
            } else {
                return self.remember(text);
            }
        }
    }

    fn remember(&mut self, text: &[u8]) {
        let last = &text[text.len().saturating_sub(LONGEST_SCHEME)..];
        self.recent.copy_within(last.len().., 0);
        self.recent[LONGEST_SCHEME - last.len()..].copy_from_slice(last);
    }

    /// Learns that the text has ended.
    pub fn finish(&mut self, notes: &mut Notes<'_>) {
        self.recent = Default::default();
        match self.begun.take().filter(|(url, _)| !url.is_empty()) {
            Some((url, is_secure)) if self.found.push(&url) => self.are_secure.push(is_secure),
            Some(_) => notes.limit(Odd::MimeMaxUrls),
            None => {}
        }
    }

    /// Those with `http` as Suricata lists them, the last first; then the others likewise.
    pub fn as_recorded(&self) -> impl Iterator<Item = &[u8]> {
        [false, true].into_iter().flat_map(move |wanted| {
            let all = self.found.iter().rev().zip(self.are_secure.iter().rev());
            all.filter(move |(_, is_secure)| **is_secure == wanted).map(|(url, _)| url)
        })
    }

    pub fn memory(&self) -> usize {
        let begun = self.begun.as_ref().map_or(0, |(url, _)| url.capacity());
        self.found.memory() + self.are_secure.capacity() + begun
    }
}
