//! `IndicatorService`.

use std::sync::Arc;

use sanitizer_api::v1::indicator_service_server::IndicatorService;
use sanitizer_api::v1::replace_indicator_list_request::Start;
use sanitizer_api::v1::*;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_indicators::{Definition, Kind, List, Note, Table, read};
use sanitizer_signatures::files;
use tokio::sync::mpsc;
use tonic::{Request, Status, Streaming};

use super::streams::{Stream, next_of_upload, start_of_upload};
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::indicators::{Indicators, check_loss};

/// Of the text that replaces a list. A million SHA-256 digests with scores take 68 MiB.
const MAX_LIST_BYTES: u64 = 256 << 20;
/// Of the entries in one message of a download.
const PART_BYTES: usize = 1 << 20;

/// Lists concern the whole host.
fn admit<T>(request: Request<T>) -> Result<(Caller, T), Failure> {
    let (caller, request) = Caller::of(request);
    caller.require_unlimited().map(|()| (caller, request))
}

impl Services {
    /// Waits for its turn. From then on it runs to its end, even if the caller has gone.
    async fn write_indicators<T: Send + 'static>(
        &self,
        caller: Caller,
        write: impl FnOnce(&Indicators, &str) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let indicators = self.daemon.indicators.clone();
        let turn = indicators.turn.clone().lock_owned().await;
        caller.check_unchanged()?;
        blocking(move || {
            let _turn = turn;
            write(&indicators, caller.name())
        })
        .await
    }
}

#[tonic::async_trait]
impl IndicatorService for Services {
    type DownloadIndicatorListStream = Stream<DownloadIndicatorListResponse>;

    async fn list_indicator_lists(
        &self,
        request: Request<ListIndicatorListsRequest>,
    ) -> Reply<ListIndicatorListsResponse> {
        admit(request)?;
        let all = self.daemon.indicators.all();
        let lists =
            all.iter().map(|(list, in_use)| IndicatorList { in_use: *in_use, ..describe(list) });
        reply(ListIndicatorListsResponse { lists: lists.collect() })
    }

    async fn download_indicator_list(
        &self,
        request: Request<DownloadIndicatorListRequest>,
    ) -> Reply<Self::DownloadIndicatorListStream> {
        let (caller, DownloadIndicatorListRequest { name, base64 }) = admit(request)?;
        let (list, copies) = (self.daemon.indicators.get(&name)?, self.backups.clone());
        self.stream(caller, |outlet| async move {
            // Like a backup, a download is held in memory until it has been read.
            let _turn = copies.take(true).await;
            let (sender, mut parts) = mpsc::channel(1);
            tokio::task::spawn_blocking(move || send_entries(&list, base64, &sender));
            while let Some(entries) = parts.recv().await {
                outlet.send(DownloadIndicatorListResponse { entries }).await?;
            }
            Ok(())
        })
    }

    async fn test_indicators(
        &self,
        request: Request<TestIndicatorsRequest>,
    ) -> Reply<TestIndicatorsResponse> {
        let (_, TestIndicatorsRequest { name, entries }) = admit(request)?;
        let list = self.daemon.indicators.get(&name)?;
        let test = move |(index, entry): (usize, Indicator)| {
            let keys = keys(&list, index, &entry)?;
            let notes: Option<Vec<_>> = keys.iter().map(|key| list.find_key(key)).collect();
            let note = notes.and_then(|notes| notes.into_iter().next());
            let listed = note.is_some();
            let entry = Some(with_note(entry.value, entry.base64, note.unwrap_or_default()));
            Ok(test_indicators_response::Result { entry, listed })
        };
        let results = blocking(move || entries.into_iter().enumerate().map(test).collect()).await?;
        reply(TestIndicatorsResponse { results })
    }

    async fn add_indicators(
        &self,
        request: Request<AddIndicatorsRequest>,
    ) -> Reply<AddIndicatorsResponse> {
        let (caller, AddIndicatorsRequest { name, entries }) = admit(request)?;
        let add = move |indicators: &Indicators, author: &str| {
            let (list, mut all) = (indicators.get(&name)?, Vec::new());
            for (index, entry) in entries.iter().enumerate() {
                let note = note(entry).map_err(|it| it.within(&format!("entries[{index}]")))?;
                all.extend(keys(&list, index, entry)?.into_iter().map(|key| (key, note.clone())));
                check_count(all.len())?;
            }
            let edits = list.plan_additions(all);
            let changed = edits.len() as u64;
            indicators.edit(author, &list, edits)?;
            Ok(AddIndicatorsResponse { list: Some(describe(&list)), changed })
        };
        reply(self.write_indicators(caller, add).await?)
    }

    async fn delete_indicators(
        &self,
        request: Request<DeleteIndicatorsRequest>,
    ) -> Reply<DeleteIndicatorsResponse> {
        let (caller, DeleteIndicatorsRequest { name, entries }) = admit(request)?;
        let delete = move |indicators: &Indicators, author: &str| {
            let (list, mut all) = (indicators.get(&name)?, Vec::new());
            for (index, entry) in entries.iter().enumerate() {
                all.extend(keys(&list, index, entry)?);
                check_count(all.len())?;
            }
            let edits = list.plan_removals(all);
            let changed = edits.len() as u64;
            indicators.edit(author, &list, edits)?;
            Ok(DeleteIndicatorsResponse { list: Some(describe(&list)), changed })
        };
        reply(self.write_indicators(caller, delete).await?)
    }

    async fn replace_indicator_list(
        &self,
        request: Request<Streaming<ReplaceIndicatorListRequest>>,
    ) -> Reply<ReplaceIndicatorListResponse> {
        let (caller, messages) = admit(request)?;
        let _turn = self.signature_uploads.take(caller.has_all_rights()).await;
        let (start, content) = receive(messages, &self.daemon.indicators).await?;
        let replace = move |indicators: &Indicators, author: &str| {
            let list = indicators.get(&start.name).map_err(|it| it.within("start"))?;
            let table = {
                let text = files::text_of(&content, &mut { MAX_LIST_BYTES });
                let text = text.map_err(|it| Failure::invalid("content", it.to_string()))?;
                drop(content);
                indicators.read(&list, &text, start.base64)?
            };
            if !start.force {
                check_successor(&list, &table)?;
            }
            let entry_count = table.len() as u64;
            if !start.validate_only {
                indicators.replace(author, &list, Some(table))?;
            }
            Ok(ReplaceIndicatorListResponse { list: Some(describe(&list)), entry_count })
        };
        reply(self.write_indicators(caller, replace).await?)
    }

    async fn reset_indicator_list(
        &self,
        request: Request<ResetIndicatorListRequest>,
    ) -> Reply<ResetIndicatorListResponse> {
        let (caller, ResetIndicatorListRequest { name }) = admit(request)?;
        let reset = move |indicators: &Indicators, author: &str| {
            let mut named = indicators.all();
            named.retain(|(list, _)| list.definition.name == name);
            // What is left of a list of another type goes first, and by itself.
            let unused = named.into_iter().find(|(_, in_use)| !in_use).map(|(list, _)| list);
            let list: Arc<List> = unused.map_or_else(|| indicators.get(&name), Ok)?;
            indicators.replace(author, &list, None)
        };
        self.write_indicators(caller, reset).await?;
        reply(ResetIndicatorListResponse {})
    }
}

/// A client that dies can look like one that has finished, so the bytes are counted.
async fn receive(
    mut messages: Streaming<ReplaceIndicatorListRequest>,
    indicators: &Indicators,
) -> Result<(Start, Vec<u8>), Status> {
    let ReplaceIndicatorListRequest { start, mut content } =
        next_of_upload(&mut messages).await?.unwrap_or_default();
    let start = start_of_upload(start)?;
    let (expected, field) = (start.size_bytes, "start.size_bytes");
    indicators.get(&start.name).map_err(|it| it.within("start"))?;
    if expected > MAX_LIST_BYTES {
        let cause = format!("{expected} bytes are more than the limit of {MAX_LIST_BYTES}");
        return Err(Failure::of_field(ErrorReason::LimitExceeded, field, cause).into());
    }
    while content.len() as u64 <= expected
        && let Some(message) = next_of_upload(&mut messages).await?
    {
        if message.start.is_some() {
            return Err(Failure::invalid("start", "only the first message may have it").into());
        }
        content.extend(message.content);
    }
    if content.len() as u64 != expected {
        let cause = format!("it is {expected}, but {} bytes came", content.len());
        return Err(Failure::invalid(field, cause).into());
    }
    Ok((start, content))
}

fn check_successor(list: &List, table: &Table) -> Result<(), Failure> {
    if table.is_empty() {
        let cause = "the list has no entries; if that is meant, use sanctl's --force";
        return Err(Failure::new(ErrorReason::SuspectList, cause));
    }
    let counts = list.counts();
    check_loss(&list.definition.name, counts.listed + counts.added, table.len())
}

/// A short message can hold ranges that make many prefixes.
fn check_count(count: usize) -> Result<(), Failure> {
    let limit = sanitizer_indicators::limits::CHANGES;
    let cause = || format!("they make more entries than the limit of {limit}");
    (count <= limit)
        .then_some(())
        .ok_or_else(|| Failure::of_field(ErrorReason::LimitExceeded, "entries", cause()))
}

/// Stops when the reader has gone.
fn send_entries(list: &List, in_base64: bool, parts: &mpsc::Sender<Vec<Indicator>>) {
    let (kind, table) = (list.definition.kind, list.entries());
    let (mut part, mut bytes) = (Vec::new(), 0);
    for (key, note) in table.entries() {
        let entry = match kind.show(key).filter(|_| !in_base64 || kind != Kind::String) {
            Some(plain) => with_note(plain, false, note),
            None => with_note(kind.encode(key), true, note),
        };
        bytes += prost::Message::encoded_len(&entry);
        part.push(entry);
        if bytes >= PART_BYTES {
            bytes = 0;
            if parts.blocking_send(std::mem::take(&mut part)).is_err() {
                return;
            }
        }
    }
    _ = parts.blocking_send(part);
}

fn keys(list: &List, index: usize, entry: &Indicator) -> Result<Vec<Vec<u8>>, Failure> {
    let kind = list.definition.kind;
    let keys =
        if entry.base64 { kind.keys_of_encoded(&entry.value) } else { kind.keys(&entry.value) };
    keys.map_err(|cause| Failure::invalid(format!("entries[{index}].value"), cause))
}

fn note(entry: &Indicator) -> Result<Note, Failure> {
    let score = entry.score.map(u16::try_from).transpose();
    let context = (!entry.context.is_empty()).then(|| read::context(&entry.context)).transpose();
    Ok(Note {
        score: score.map_err(|_| Failure::invalid("score", "it must be from 0 to 65535"))?,
        context: context.map_err(|cause| Failure::invalid("context", cause))?,
    })
}

fn with_note(value: String, base64: bool, Note { score, context }: Note) -> Indicator {
    Indicator { value, base64, score: score.map(u32::from), context: context.unwrap_or_default() }
}

fn describe(list: &List) -> IndicatorList {
    let (Definition { name, kind, file, memcap, .. }, counts) = (&list.definition, list.counts());
    IndicatorList {
        name: name.clone(),
        r#type: kind.name().into(),
        file: file.clone(),
        in_use: true,
        listed: counts.listed as u64,
        replaced: counts.is_replaced,
        added: counts.added as u64,
        removed: counts.removed as u64,
        learned: counts.learned as u64,
        evicted: counts.evicted,
        memcap_bytes: *memcap as u64,
        memory_bytes: counts.bytes as u64,
    }
}
