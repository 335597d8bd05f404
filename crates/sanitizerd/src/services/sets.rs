//! `SetService`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use sanitizer_abi::limits::MAX_LIST_ENTRIES;
use sanitizer_api::v1::set_service_server::SetService;
use sanitizer_api::v1::*;
use sanitizer_api::{Failure, parts};
use sanitizer_dataplane::monotonic_time;
use sanitizer_policy::sets::{BadPacking, Entries, Entry, List, OwnedSet, Packed, SetId, TooMany};
use sanitizer_text::quoted;
use tonic::{Request, Status, Streaming};

use super::streams::{Stream, next_of_upload, start_of_upload};
use super::{Reply, Services, reply, wait_from_api};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::engine::{
    Addition, Deletion, Engine, EngineHandle, Load, LoadOutcome, RollbackOutcome, SetWriter,
};
use crate::failure::kernel_failure;
use crate::model::SetName;
use crate::sets::{EntryKind, SetItem};

const MAX_TESTED: usize = 10_000;
/// The lifted bans that an answer names.
const MAX_NAMED_BANS: usize = 1000;
const MAX_TTL: Duration = Duration::from_secs(3653 * 24 * 60 * 60);

impl Services {
    pub(super) async fn write_set<T: Send + 'static>(
        &self,
        caller: Caller,
        validate_only: bool,
        write: impl FnOnce(&mut Engine, &SetWriter) -> Result<T, Failure> + Send + 'static,
    ) -> Reply<T> {
        let writer = SetWriter {
            author: caller.name().to_owned(),
            address: caller.address(),
            validate_only,
            is_limited: caller.is_limited_to_sets(),
        };
        reply(self.write_as(caller, move |engine, _| write(engine, &writer)).await?)
    }
}

#[tonic::async_trait]
impl SetService for Services {
    type DownloadSetStream = Stream<DownloadSetResponse>;

    async fn list_sets(&self, request: Request<ListSetsRequest>) -> Reply<ListSetsResponse> {
        let (caller, request) = Caller::of(request);
        let is_listed = caller.owners(&request.owner)?;
        let store = self.daemon.store.clone();
        let list = move |handle: &EngineHandle| {
            let (view, state) = (handle.sets(), handle.state.borrow().clone());
            let mut bans = HashMap::<SetId, u32>::new();
            for (set, ..) in view.members.bans(monotonic_time()).map_err(kernel_failure)? {
                *bans.entry(set).or_default() += 1;
            }
            let summary = |set: &OwnedSet| {
                let (name, policy) = (SetName::of(set), &state.owner(&set.owner).policy);
                // The list of the files follows that of the entries which the policy spells out.
                let load_time = set.lists.last().and_then(|it| store.load_time(&name, it.digest()));
                SetSummary {
                    owner: set.owner.to_string(),
                    name: set.name.clone(),
                    from_policy: !set.is_open,
                    listed_count: set.entry_count() as u32,
                    added_count: handle.added.items_of(&name).len() as u32,
                    banned_count: bans.get(&set.id()).copied().unwrap_or(0),
                    rule_count: policy.rules.iter().filter(|rule| rule.uses_set(&set.name)).count()
                        as u32,
                    load_time: load_time.map(Into::into),
                    confirm_deadline: handle.confirm_deadline(&name).map(Into::into),
                }
            };
            let all = view.enforced.ruleset.sets.iter();
            let seen = all.filter(|set| is_listed(&set.owner) && caller.sees_set(&set.name));
            Ok(seen.map(summary).collect())
        };
        reply(ListSetsResponse { sets: self.daemon.read_sets(list).await? })
    }

    async fn download_set(
        &self,
        request: Request<DownloadSetRequest>,
    ) -> Reply<Self::DownloadSetStream> {
        let (caller, request) = Caller::of(request);
        let set = caller.set(&request.owner, &request.name)?;
        let read = move |handle: &EngineHandle| {
            let view = handle.sets();
            let lists = view.set(&set)?.lists.clone();
            let ban = |(prefix, end): (ipnet::IpNet, _)| {
                SetItem::until(prefix.into(), EntryKind::Banned, Some(end))
            };
            let bans = view.bans_in(&set)?.into_iter().map(ban);
            Ok((lists, handle.added.items_of(&set).into_iter().chain(bans).collect::<Vec<_>>()))
        };
        let (lists, others) = self.daemon.read_sets(read).await?;
        let listed = lists.into_iter().flat_map(List::shared_iter).map(SetItem::listed);
        let runs: Box<dyn Iterator<Item = _> + Send> =
            Box::new(parts::runs(listed.chain(others).map(SetEntry::from)));
        self.stream(caller, |outlet| async move {
            for entries in runs {
                outlet.send(DownloadSetResponse { entries }).await?;
            }
            Ok(())
        })
    }

    async fn test_set(&self, request: Request<TestSetRequest>) -> Reply<TestSetResponse> {
        let (caller, request) = Caller::of(request);
        let set = caller.set(&request.owner, &request.name)?;
        if request.addresses.len() > MAX_TESTED {
            return Err(Failure::invalid(
                "addresses",
                format!("more than the limit of {MAX_TESTED}"),
            )
            .into());
        }
        let view = self.daemon.read_kernel(|kernel| Ok(kernel.sets())).await?;
        let test = move || {
            let set = view.set(&set)?;
            let test = |(index, address): (usize, String)| {
                let bad = |_| {
                    Failure::invalid(
                        format!("addresses[{index}]"),
                        format!("{} is not an address", quoted(&address)),
                    )
                };
                let wanted = address.trim().parse::<IpAddr>().map_err(bad)?;
                let found = view.contents().find(set, wanted.to_canonical());
                Ok(test_set_response::Result {
                    found: found.map_err(kernel_failure)?.map(SetEntry::from),
                    address,
                })
            };
            request.addresses.into_iter().enumerate().map(test).collect()
        };
        reply(TestSetResponse { results: blocking(test).await? })
    }

    async fn load_set(
        &self,
        request: Request<Streaming<LoadSetRequest>>,
    ) -> Reply<LoadSetResponse> {
        let (caller, mut messages) = Caller::of(request);
        let _turn = self.set_uploads.take(caller.has_all_rights()).await;
        let mut first = next_of_upload(&mut messages).await?.unwrap_or_default();
        let start = start_of_upload(first.start.take())?;
        let set =
            caller.set(&start.owner, &start.name).map_err(|failure| failure.within("start"))?;
        let entries = receive_entries(&start, first, messages).await?;
        let list = blocking(|| Ok(entries.finish())).await?;
        // An empty list has come this far only with `allow_empty`, which says that the loss is meant.
        let force = start.force || list.is_empty();
        let load = Load {
            list: list.into(),
            force,
            confirm_within: start.confirm_within.map(wait_from_api),
        };
        self.write_set(caller, start.validate_only, move |engine, writer| {
            engine.load_set(writer, &set, &load).map(Into::into)
        })
        .await
    }

    async fn confirm_set(&self, request: Request<ConfirmSetRequest>) -> Reply<ConfirmSetResponse> {
        let (caller, request) = Caller::of(request);
        let set = caller.set(&request.owner, &request.name)?;
        self.write_set(caller, request.validate_only, move |engine, writer| {
            engine.confirm_set(writer, &set).map(|()| ConfirmSetResponse {})
        })
        .await
    }

    async fn rollback_set(
        &self,
        request: Request<RollbackSetRequest>,
    ) -> Reply<RollbackSetResponse> {
        let (caller, request) = Caller::of(request);
        let set = caller.set(&request.owner, &request.name)?;
        self.write_set(caller, request.validate_only, move |engine, writer| {
            engine.roll_back_set(writer, &set).map(Into::into)
        })
        .await
    }

    async fn add_set_entries(
        &self,
        request: Request<AddSetEntriesRequest>,
    ) -> Reply<AddSetEntriesResponse> {
        let (caller, request) = Caller::of(request);
        let (set, entries) =
            (caller.set(&request.owner, &request.name)?, parse_all("entries", &request.entries)?);
        let ttl = request.ttl.map(ttl_from_api).transpose()?;
        let add = move |engine: &mut Engine, writer: &SetWriter| {
            engine.add_entries(writer, &set, &entries, ttl).map(Into::into)
        };
        self.write_set(caller, request.validate_only, add).await
    }

    async fn delete_set_entries(
        &self,
        request: Request<DeleteSetEntriesRequest>,
    ) -> Reply<DeleteSetEntriesResponse> {
        let (caller, request) = Caller::of(request);
        let (set, entries) =
            (caller.set(&request.owner, &request.name)?, parse_all("entries", &request.entries)?);
        let delete = move |engine: &mut Engine, writer: &SetWriter| {
            engine.delete_entries(writer, &set, &entries).map(Into::into)
        };
        self.write_set(caller, request.validate_only, delete).await
    }

    async fn delete_set(&self, request: Request<DeleteSetRequest>) -> Reply<DeleteSetResponse> {
        let (caller, request) = Caller::of(request);
        let set = caller.set(&request.owner, &request.name)?;
        self.write_set(caller, request.validate_only, move |engine, writer| {
            let commit = engine.delete_set(writer, &set)?;
            Ok(DeleteSetResponse { commit: commit.as_ref().map(Into::into) })
        })
        .await
    }
}

impl From<SetItem> for SetEntry {
    fn from(SetItem { entry, kind, expires }: SetItem) -> Self {
        let kind = match kind {
            EntryKind::Listed => SetEntryKind::Listed,
            EntryKind::Added => SetEntryKind::Added,
            EntryKind::Banned => SetEntryKind::Banned,
        };
        Self { entry: entry.to_string(), kind: kind.into(), expire_time: expires.map(Into::into) }
    }
}

impl From<LoadOutcome> for LoadSetResponse {
    fn from(outcome: LoadOutcome) -> Self {
        Self {
            listed_count: outcome.listed_count as u32,
            commit: outcome.commit.as_ref().map(Into::into),
            warnings: outcome.warnings,
            confirm_deadline: outcome.confirm_deadline.map(Into::into),
            unchanged: outcome.unchanged,
        }
    }
}

impl From<RollbackOutcome> for RollbackSetResponse {
    fn from(RollbackOutcome { listed_count, commit, warnings }: RollbackOutcome) -> Self {
        Self {
            listed_count: listed_count as u32,
            commit: commit.as_ref().map(Into::into),
            warnings,
        }
    }
}

impl From<Addition> for AddSetEntriesResponse {
    fn from(Addition { added_count, expires, warnings }: Addition) -> Self {
        Self { added_count: added_count as u32, expire_time: expires.map(Into::into), warnings }
    }
}

impl From<Deletion> for DeleteSetEntriesResponse {
    fn from(Deletion { deleted_count, lifted_bans, warnings }: Deletion) -> Self {
        Self {
            deleted_count,
            warnings,
            lifted_ban_count: lifted_bans.len() as u32,
            lifted_bans: lifted_bans.iter().take(MAX_NAMED_BANS).map(Entry::to_string).collect(),
        }
    }
}

pub(super) fn ttl_from_api(ttl: prost_types::Duration) -> Result<Duration, Failure> {
    let sound = Duration::try_from(ttl).ok().filter(|ttl| !ttl.is_zero() && *ttl <= MAX_TTL);
    sound.ok_or_else(|| Failure::invalid("ttl", "it must be above zero, and at most ten years"))
}

fn parse(field: &str, index: usize, text: &str) -> Result<Entry, Failure> {
    text.parse().map_err(|cause: String| Failure::invalid(format!("{field}[{index}]"), cause))
}

pub(super) fn parse_all(field: &str, texts: &[String]) -> Result<Vec<Entry>, Failure> {
    if texts.is_empty() {
        return Err(Failure::invalid(field, "the list is empty"));
    }
    texts.iter().enumerate().map(|(index, text)| parse(field, index, text)).collect()
}

/// Takes the entries of one message of an upload. An error counts from the upload's start.
pub(super) fn append(
    entries: &mut Entries,
    texts: &[String],
    packed: Option<PackedEntries>,
) -> Result<(), Failure> {
    let too_many = |error: TooMany| Failure::new(ErrorReason::LimitExceeded, error.to_string());
    for text in texts {
        entries.push(parse("entries", entries.len(), text)?).map_err(too_many)?;
    }
    let PackedEntries { ipv4, ipv6 } = packed.unwrap_or_default();
    entries.unpack(&Packed { ipv4, ipv6 }).map_err(|error| match error {
        BadPacking::TooMany(error) => too_many(error),
        _ => Failure::invalid("packed_entries", error.to_string()),
    })
}

/// A client that dies can look like one that has finished, so the entries are counted.
async fn receive_entries(
    start: &load_set_request::Start,
    first: LoadSetRequest,
    mut messages: Streaming<LoadSetRequest>,
) -> Result<Entries, Status> {
    let (expected, mut entries) = (start.entry_count as usize, Entries::default());
    let wrong =
        |reason, cause: String| Status::from(Failure::of_field(reason, "start.entry_count", cause));
    if expected > MAX_LIST_ENTRIES {
        return Err(wrong(
            ErrorReason::LimitExceeded,
            format!("more than the limit of {MAX_LIST_ENTRIES}"),
        ));
    }
    if expected == 0 && !start.allow_empty {
        return Err(wrong(ErrorReason::InvalidField, "to empty a set, say allow_empty".into()));
    }
    append(&mut entries, &first.entries, first.packed_entries)?;
    while entries.len() <= expected
        && let Some(message) = next_of_upload(&mut messages).await?
    {
        let before = entries.len();
        append(&mut entries, &message.entries, message.packed_entries)?;
        if message.start.is_some() || entries.len() == before {
            return Err(
                Failure::invalid("entries", "later messages must have them, and no start").into()
            );
        }
    }
    if entries.len() != expected {
        return Err(wrong(
            ErrorReason::InvalidField,
            format!("it says {expected}, but {} entries came", entries.len()),
        ));
    }
    Ok(entries)
}
