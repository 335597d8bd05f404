//! Finds the web addresses in decoded text, which may be cut anywhere.

use super::Notes;
use crate::smtp::Odd;
use crate::support::list::List;

/// The most bytes of one address.
const LENGTH_LIMIT: usize = 2_048;

/// The most addresses of each scheme, and their most bytes. Those of one cannot crowd out the other's.
const COUNT_LIMIT: usize = 1_000;
const BYTE_LIMIT: usize = 256 << 10;

const LONGEST_SCHEME: usize = "https:/".len();

#[derive(Default)]
pub struct Urls {
    /// Without their schemes.
    pub found: List<{ 2 * COUNT_LIMIT }, { 2 * BYTE_LIMIT }>,
    /// For each of those, whether its scheme is `https`.
    are_secure: Vec<bool>,
    /// Of those with `http`, and with `https`: their count, and their bytes.
    totals: [(usize, usize); 2],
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
        let Some((url, is_secure)) = self.begun.take().filter(|(url, _)| !url.is_empty()) else {
            return;
        };
        let (count, bytes) = &mut self.totals[usize::from(is_secure)];
        if *count < COUNT_LIMIT && *bytes + url.len() <= BYTE_LIMIT && self.found.push(&url) {
            (*count, *bytes) = (*count + 1, *bytes + url.len());
            self.are_secure.push(is_secure);
        } else {
            notes.limit(Odd::MimeMaxUrls);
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
