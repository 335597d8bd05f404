//! Joins the messages of a policy's upload.

use std::collections::BTreeMap;

use prost::Message;
use sanitizer_abi::limits::{MAX_LISTED_ENTRIES, MAX_RULES};
use sanitizer_api::v1::upload_policy_request::FileEntries;
use sanitizer_api::v1::{ApplyPolicyRequest, Policy, UploadPolicyRequest};
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_policy::sets::{Entries, Filed};
use tonic::{Status, Streaming};

use super::MAX_UPLOAD_BYTES;
use super::streams::{next_of_upload, start_of_upload};
use crate::access::Caller;

/// The entries of sets' files, by the name of the set.
#[derive(Default)]
pub struct Files(BTreeMap<String, Entries>);

impl Files {
    /// Makes their lists, and names those in the request.
    pub fn finish(self, request: &mut ApplyPolicyRequest) -> Vec<(String, Filed)> {
        let finish = |(name, entries): (String, Entries)| {
            let filed = Filed::from(entries.finish());
            request.policy.as_mut()?.sets.get_mut(&name)?.files_digest = filed.digest.to_string();
            Some((name, filed))
        };
        self.0.into_iter().filter_map(finish).collect()
    }

    fn len(&self) -> usize {
        self.0.values().map(Entries::len).sum()
    }

    fn take(&mut self, policy: &Policy, part: FileEntries) -> Result<(), Failure> {
        if !policy.sets.contains_key(&part.set) {
            return Err(Failure::invalid("set", "the policy has no such set"));
        }
        super::sets::append(self.0.entry(part.set).or_default(), &part.entries, part.packed_entries)
    }
}

/// A client that dies can look like one that has finished, so rules and entries are counted.
pub async fn receive(
    caller: &Caller,
    mut messages: Streaming<UploadPolicyRequest>,
) -> Result<(ApplyPolicyRequest, Files), Status> {
    let mut first = next_of_upload(&mut messages).await?.unwrap_or_default();
    let start = start_of_upload(first.start.take())?;
    let mut bytes = start.encoded_len();
    let mut policy =
        start.policy.ok_or_else(|| Failure::invalid("start.policy", "it is required"))?;
    caller.owner(&policy.owner)?;
    let rules = Count::new("start.rule_count", "rules", start.rule_count, MAX_RULES)?;
    let entries = Count::new(
        "start.file_entry_count",
        "entries",
        start.file_entry_count,
        MAX_LISTED_ENTRIES,
    )?;

    let (mut files, mut next) = (Files::default(), Some(first));
    while let Some(mut message) = next {
        if let Some(part) = message.file_entries.take() {
            files.take(&policy, part).map_err(|failure| failure.within("file_entries"))?;
        }
        bytes += message.encoded_len();
        if bytes > MAX_UPLOAD_BYTES {
            let cause = format!("the upload is larger than the limit of {MAX_UPLOAD_BYTES} bytes");
            return Err(Failure::new(ErrorReason::LimitExceeded, cause).into());
        }
        if message.start.is_some() {
            return Err(Failure::invalid("start", "only the first message may have it").into());
        }
        policy.rules.extend(message.rules);
        if policy.rules.len() > rules.expected || files.len() > entries.expected {
            break;
        }
        next = next_of_upload(&mut messages).await?;
    }
    rules.check(policy.rules.len())?;
    entries.check(files.len())?;
    Ok((ApplyPolicyRequest { policy: Some(policy), options: start.options }, files))
}

/// How many of something the first message announces.
struct Count {
    field: &'static str,
    what: &'static str,
    expected: usize,
}

impl Count {
    fn new(
        field: &'static str,
        what: &'static str,
        expected: u32,
        limit: usize,
    ) -> Result<Self, Failure> {
        if expected as usize > limit {
            let cause = format!("{expected} {what} are more than the limit of {limit}");
            return Err(Failure::of_field(ErrorReason::LimitExceeded, field, cause));
        }
        Ok(Self { field, what, expected: expected as usize })
    }

    fn check(&self, came: usize) -> Result<(), Failure> {
        let Self { field, what, expected } = *self;
        if came != expected {
            return Err(Failure::invalid(
                field,
                format!("it says {expected}, but {came} {what} came"),
            ));
        }
        Ok(())
    }
}
