//! A policy and its lists as text, in chunks that fit etcd's requests.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use sanitizer_abi::limits::MAX_LISTED_ENTRIES;
use sanitizer_policy::sets::{Entries, List};
use sanitizer_policy::{Policy, Ruleset, json};
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64;

use crate::BadRevision;
use crate::format::MAX_REVISION_BYTES;

/// Chunks this large are few enough for the largest revision's manifest to fit into a request.
const MIN_CHUNK_BYTES: usize = 64 << 10;
/// The average by which a chunk exceeds `MIN_CHUNK_BYTES`.
const MEAN_EXCESS_BYTES: u64 = 128 << 10;
/// A third of etcd's default limit on a request.
const MAX_CHUNK_BYTES: usize = 512 << 10;

/// What a revision consists of.
#[derive(Default)]
pub struct Content {
    pub(crate) policy: Vec<String>,
    pub(crate) lists: BTreeMap<String, Vec<String>>,
    /// The lists whose chunks `lists` names.
    pub(crate) entries: BTreeMap<String, Arc<List>>,
    /// The content of each chunk, by its hash.
    pub(crate) chunks: BTreeMap<String, Vec<u8>>,
    bytes: usize,
}

impl Content {
    /// The files of the policy's sets must have been read.
    pub fn of(policy: &Policy) -> Result<Self, BadRevision> {
        let entries: usize = Ruleset::new([policy]).sets.iter().map(|set| set.entry_count()).sum();
        if entries > MAX_LISTED_ENTRIES {
            return Err(BadRevision::TooManyEntries);
        }
        let mut content = Self::default();
        content.policy = content.add(&json::write_policy(policy))?;
        for (name, set) in policy.sets.iter().filter(|(_, set)| !set.files.is_empty()) {
            let list = set.filed_list().ok_or_else(|| BadRevision::Unpaired(name.clone()))?;
            let hashes = content.add(&write_list(list))?;
            content.lists.insert(name.clone(), hashes);
            content.entries.insert(name.clone(), list.clone());
        }
        Ok(content)
    }

    fn add(&mut self, text: &str) -> Result<Vec<String>, BadRevision> {
        self.bytes += text.len();
        if self.bytes > MAX_REVISION_BYTES {
            return Err(BadRevision::TooLarge);
        }
        let keep = |chunk: &[u8]| {
            let hash = hash(chunk);
            self.chunks.insert(hash.clone(), chunk.to_vec());
            hash
        };
        Ok(chunks(text.as_bytes()).map(keep).collect())
    }
}

pub(crate) fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Cuts after lines that are chosen by their content, so that a line more or less changes one
/// chunk as a rule, and not all that follow it.
fn chunks(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut length = 0;
        for line in rest[..rest.len().min(MAX_CHUNK_BYTES)].split_inclusive(|&byte| byte == b'\n') {
            length += line.len();
            if length >= MIN_CHUNK_BYTES && xxh3_64(line) % MEAN_EXCESS_BYTES < line.len() as u64 {
                break;
            }
        }
        rest.split_off(..length).filter(|chunk| !chunk.is_empty())
    })
}

fn write_list(list: &List) -> String {
    let mut text = String::new();
    list.iter().for_each(|entry| writeln!(text, "{entry}").expect("a string grows"));
    text
}

pub(crate) fn read_list(set: &str, text: &[u8]) -> Result<List, BadRevision> {
    let mut entries = Entries::default();
    for (line, number) in text.split_inclusive(|&byte| byte == b'\n').zip(1..) {
        let mut read = || {
            let line = str::from_utf8(line).map_err(|_| "it is not UTF-8")?;
            entries.push(line.trim_ascii_end().parse()?).map_err(|error| error.to_string())
        };
        read().map_err(|cause| BadRevision::List { set: set.to_owned(), line: number, cause })?;
    }
    Ok(entries.finish())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn chunks_join_to_the_text_and_fit_a_request_whatever_its_lines() {
        for text in [String::new(), "a".into(), "long".repeat(400_000), "\n".repeat(1_200_000)] {
            let cut: Vec<_> = chunks(text.as_bytes()).collect();
            assert!(cut.concat() == text.as_bytes());
            assert!(cut.iter().all(|chunk| (1..=MAX_CHUNK_BYTES).contains(&chunk.len())));
            assert!(cut.iter().rev().skip(1).all(|chunk| chunk.len() >= MIN_CHUNK_BYTES));
        }
    }

    #[test]
    fn a_new_first_line_leaves_the_other_chunks_alone() {
        let old: String =
            (0..200_000).map(|index| format!("{}\n", Ipv4Addr::from_bits(index * 7919))).collect();
        let new = format!("0.0.0.1\n{old}");
        let [old, new] = [&old, &new].map(|text| BTreeSet::from_iter(chunks(text.as_bytes())));
        assert!(old.len() > 5);
        assert_eq!(new.difference(&old).count(), 1);
    }

    #[test]
    fn a_list_reads_back_and_a_bad_line_is_named() {
        let text = "10.0.0.1\n10.0.1.0/24\n10.0.2.1-10.0.2.9\n2001:db8::/32\n";
        assert_eq!(write_list(&read_list("s", text.as_bytes()).unwrap()), text);
        assert!(read_list("s", b"").unwrap().is_empty());
        for bad in [&b"::1\n@self\n"[..], b"::1\n\n", b"::1\n\xff"] {
            assert!(matches!(read_list("s", bad), Err(BadRevision::List { line: 2, .. })));
        }
    }
}
