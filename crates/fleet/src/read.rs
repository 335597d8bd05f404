//! Reads the revision that is published.

use std::collections::HashMap;
use std::sync::Arc;

use sanitizer_abi::limits::MAX_LISTED_ENTRIES;
use sanitizer_policy::sets::{Filed, List};
use sanitizer_policy::{Policy, json};

use crate::content::{hash, read_list};
use crate::etcd::NOW;
use crate::format::MAX_REVISION_BYTES;
use crate::{BadRevision, Error, Fleet, KeyChanges, Manifest};

/// What the manifest's key holds, sound or not.
pub struct Published {
    pub id: String,
    bytes: Vec<u8>,
    /// etcd's revisions at which the key was written, and at which it was read.
    pub(crate) written_at: i64,
    read_at: i64,
}

impl Published {
    pub fn manifest(&self) -> Result<Manifest, BadRevision> {
        Manifest::from_bytes(&self.bytes)
    }
}

/// The lists of the last download, by their chunks' hashes. An unchanged list is not fetched again.
#[derive(Default)]
pub struct Lists(HashMap<Vec<String>, Arc<List>>);

impl Fleet {
    pub async fn watch(&self) -> Result<KeyChanges, Error> {
        self.etcd.watch(self.address.manifest_key()).await
    }

    /// `known` is this connection's last answer, which spares fetching the same bytes again.
    pub async fn published(&self, known: Option<Published>) -> Result<Option<Published>, Error> {
        let key = self.address.manifest_key();
        if let Some(known) = known
            && let (Some(written_at), read_at) = self.etcd.written_at(&key).await?
            && written_at == known.written_at
        {
            return Ok(Some(Published { read_at, ..known }));
        }
        let (entry, read_at) = self.etcd.get(&key, NOW).await?;
        Ok(entry.map(|entry| Published {
            id: hash(&entry.value),
            bytes: entry.value,
            written_at: entry.mod_revision,
            read_at,
        }))
    }

    /// The revision's policy, with its lists. [`Error::Bad`] blames the revision, and not etcd.
    pub async fn download(
        &self,
        published: &Published,
        known: &mut Lists,
    ) -> Result<Policy, Error> {
        let (manifest, mut room) = (published.manifest()?, MAX_REVISION_BYTES);
        let text = self.join(&manifest.policy, published, &mut room).await?;
        let mut policy = aside(move || Ok(json::read_file(&text[..])?)).await?;
        let has_files = |name| policy.sets.get(name).is_some_and(|set| !set.files.is_empty());
        let mut names = policy.sets.keys().chain(manifest.lists.keys());
        if let Some(name) = names.find(|&name| has_files(name) != manifest.lists.contains_key(name))
        {
            return Err(BadRevision::Unpaired(name.clone()).into());
        }

        let (mut lists, mut entries) = (Lists::default(), 0);
        for (name, set) in &mut policy.sets {
            let Some(hashes) = manifest.lists.get(name) else { continue };
            let list = match known.0.get(hashes) {
                Some(list) => list.clone(),
                None => Arc::new(self.list(name, hashes, published, &mut room).await?),
            };
            entries += list.len();
            if entries > MAX_LISTED_ENTRIES {
                return Err(BadRevision::TooManyEntries.into());
            }
            lists.0.insert(hashes.clone(), list.clone());
            Arc::make_mut(set).filed =
                Some(Filed { digest: list.digest(), list: Some(list), cut_off: None });
        }
        *known = lists;
        Ok(policy)
    }

    pub(crate) async fn list(
        &self,
        set: &str,
        hashes: &[String],
        published: &Published,
        room: &mut usize,
    ) -> Result<List, Error> {
        let (set, text) = (set.to_owned(), self.join(hashes, published, room).await?);
        aside(move || read_list(&set, &text)).await
    }

    /// Reads the store as it was when the manifest was read, so that the next publisher may delete
    /// these chunks meanwhile.
    async fn join(
        &self,
        hashes: &[String],
        published: &Published,
        room: &mut usize,
    ) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        for wanted in hashes {
            let key = self.address.chunk_key(wanted);
            let (entry, _) = self.etcd.get(&key, published.read_at).await?;
            let chunk = entry.map(|entry| entry.value).filter(|chunk| hash(chunk) == *wanted);
            let chunk = chunk.ok_or_else(|| BadRevision::Chunk(wanted.clone()))?;
            *room = room.checked_sub(chunk.len()).ok_or(BadRevision::TooLarge)?;
            text.extend_from_slice(&chunk);
        }
        Ok(text)
    }
}

/// Runs a parser on a blocking thread, so that it holds up no connection.
async fn aside<T: Send + 'static>(
    parse: impl FnOnce() -> Result<T, BadRevision> + Send + 'static,
) -> Result<T, Error> {
    Ok(tokio::task::spawn_blocking(parse)
        .await
        .map_err(|error| Error::Call(error.to_string()))??)
}
