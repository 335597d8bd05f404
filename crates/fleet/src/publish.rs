//! Publishes a revision: writes the chunks, then the manifest, and then deletes the old chunks.
//!
//! No lock is taken, so a publisher that dies holds nobody up. Instead:
//!
//! - Every write holds only while the manifest is the one that its writer knows.
//! - A publisher relies on a stored chunk only if that manifest names it. Any other it writes anew.
//! - A collector deletes only chunks that its manifest does not name, and that are older than it.
//!
//! So no chunk that a publisher relies on is deleted before its manifest is written or refused.

use std::collections::BTreeSet;

use sanitizer_lists::check_succession;

use crate::content::hash;
use crate::etcd::NOW;
use crate::format::{FORMAT, MAX_REVISION_BYTES};
use crate::manifest::Checked;
use crate::{Content, Error, Fleet, Manifest, Published};

/// What is to be published, and on which terms.
pub struct Proposal {
    pub content: Content,
    pub author: String,
    pub comment: String,
    /// `None` keeps the last revision's, and 0 turns it off.
    pub confirm_within_seconds: Option<u32>,
    /// The revision that the fleet must be at; 0 for none.
    pub if_revision: Option<u64>,
    /// Makes a revision even of the same content, over a manifest that cannot be read, or with a
    /// list that is very unlike the last.
    pub force: bool,
    pub dry_run: bool,
}

pub struct Publication {
    /// The new manifest; or the old one, if nothing has changed.
    pub manifest: Manifest,
    pub id: String,
    pub is_changed: bool,
    /// The chunks that etcd did not have.
    pub chunks_written: usize,
    pub bytes_written: usize,
    /// Why old chunks are left for the next publisher.
    pub not_collected: Option<Error>,
}

impl Fleet {
    pub async fn publish(&self, proposal: &Proposal) -> Result<Publication, Error> {
        let (content, published) = (&proposal.content, self.published(None).await?);
        let old = match published.as_ref().map(|published| published.manifest()).transpose() {
            Err(bad) if !proposal.force => return Err(Error::InTheWay(bad)),
            old => old.unwrap_or_default(),
        };
        let found = old.as_ref().map_or(0, |old| old.revision);
        if let Some(expected) = proposal.if_revision.filter(|&expected| expected != found) {
            return Err(Error::OtherRevision { expected, found });
        }

        let revision = found.saturating_add(1);
        let checked = match old.as_ref().zip(published.as_ref()) {
            _ if proposal.force => Some(Checked { revision, since: None }),
            Some((old, published)) => {
                let since = old.origin(&published.id).map(String::from);
                self.compare(content, old, published).await?.then_some(Checked { revision, since })
            }
            None => None,
        };
        let lacking = self.lacking(content, old.as_ref()).await?;
        // The deadline is inherited, or a revision that hosts have rolled back could return without
        // one.
        let inherited = old.as_ref().and_then(|old| old.confirm_within_seconds);
        let manifest = Manifest {
            format: FORMAT,
            revision,
            time: crate::now(),
            author: proposal.author.clone(),
            comment: proposal.comment.clone(),
            confirm_within_seconds: proposal
                .confirm_within_seconds
                .or(inherited)
                .filter(|&seconds| seconds > 0),
            policy: content.policy.clone(),
            lists: content.lists.clone(),
            checked,
        };
        let bytes = manifest.to_bytes();
        let mut publication = Publication {
            manifest,
            id: hash(&bytes),
            is_changed: true,
            chunks_written: lacking.len(),
            bytes_written: lacking.iter().map(|(_, chunk)| chunk.len()).sum(),
            not_collected: None,
        };
        let written_at = published.as_ref().map_or(0, |published| published.written_at);
        if let Some((old, published)) = old.zip(published)
            && (&old.policy, &old.lists) == (&content.policy, &content.lists)
            && lacking.is_empty()
            && !proposal.force
        {
            return Ok(Publication {
                manifest: old,
                id: published.id,
                is_changed: false,
                ..publication
            });
        }
        if !proposal.dry_run {
            let written_at = self.write(written_at, &lacking, &bytes).await?;
            publication.not_collected = self.collect(content, written_at).await.err();
        }
        Ok(publication)
    }

    /// Refuses a list that is very unlike the published one. Returns false if a published list is
    /// damaged, which leaves the comparison to the hosts.
    async fn compare(
        &self,
        content: &Content,
        old: &Manifest,
        published: &Published,
    ) -> Result<bool, Error> {
        let (mut is_whole, mut room) = (true, MAX_REVISION_BYTES);
        for (set, list) in &content.entries {
            let changed = old.lists.get(set).filter(|hashes| **hashes != content.lists[set]);
            let Some(hashes) = changed else { continue };
            match self.list(set, hashes, published, &mut room).await {
                Ok(before) => check_succession(&before, list)
                    .map_err(|leap| Error::SuspectList { set: set.clone(), leap: leap.into() })?,
                Err(Error::Bad(_)) => is_whole = false,
                Err(error) => return Err(error),
            }
        }
        Ok(is_whole)
    }

    /// The chunks to write. Chunks that etcd already has are compared, so that publishing repairs
    /// any damage.
    async fn lacking<'a>(
        &self,
        content: &'a Content,
        old: Option<&Manifest>,
    ) -> Result<Vec<(String, &'a [u8])>, Error> {
        let named: BTreeSet<_> = old.into_iter().flat_map(Manifest::chunks).collect();
        let mut lacking = Vec::new();
        for (hash, chunk) in &content.chunks {
            let key = self.address.chunk_key(hash);
            let stays = named.contains(hash.as_str()) && {
                let (entry, _) = self.etcd.get(&key, NOW).await?;
                entry.is_some_and(|entry| entry.value == *chunk)
            };
            lacking.extend((!stays).then_some((key, &chunk[..])));
        }
        Ok(lacking)
    }

    /// Returns etcd's revision of the new manifest.
    async fn write(
        &self,
        old_written_at: i64,
        chunks: &[(String, &[u8])],
        manifest: &[u8],
    ) -> Result<i64, Error> {
        let manifest_key = self.address.manifest_key();
        let unchanged = [(manifest_key.as_str(), old_written_at)];
        for (key, chunk) in chunks {
            self.etcd.write_if(&unchanged, key, Some(chunk)).await?.ok_or(Error::Overtaken)?;
        }
        let outcome = self.etcd.write_if(&unchanged, &manifest_key, Some(manifest)).await;
        outcome.map_err(|error| Error::Undecided(error.into()))?.ok_or(Error::Overtaken)
    }

    async fn collect(&self, content: &Content, written_at: i64) -> Result<(), Error> {
        let manifest_key = self.address.manifest_key();
        for (hash, chunk_at) in self.etcd.list_written_at(&self.address.chunk_key("")).await? {
            let is_chunk = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
            if is_chunk && chunk_at < written_at && !content.chunks.contains_key(&hash) {
                let key = self.address.chunk_key(&hash);
                let unchanged = [(&*manifest_key, written_at), (&*key, chunk_at)];
                self.etcd.write_if(&unchanged, &key, None).await?;
            }
        }
        Ok(())
    }
}
