//! `PolicyService`.

use std::sync::Arc;

use prost::{Message, Name};
use sanitizer_api::etag::{etag, policy_etag};
use sanitizer_api::v1::policy_service_server::PolicyService;
use sanitizer_api::v1::*;
use sanitizer_api::{Failure, convert};
use tonic::{Request, Streaming};

use super::paging::{Page, bad_token, page, page_of};
use super::streams::Stream;
use super::upload::{self, Files};
use super::{Reply, Services, reply, rule_writes, wait_from_api, watch};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::engine::{self, Change};
use crate::model::Receipt;
use crate::store::messages::rule_record;

/// What tells one request from another under the same id.
fn hash<M: Message + Name>(request: &M) -> String {
    format!("{} {}", M::NAME, etag(request))
}

fn result(receipt: &Receipt) -> Option<WriteResult> {
    Some(receipt.into())
}

fn record(receipt: &Receipt) -> Option<RuleRecord> {
    receipt.rule.as_deref().map(rule_record)
}

impl From<WriteOptions> for engine::WriteOptions {
    fn from(message: WriteOptions) -> Self {
        Self {
            policy_etag: message.policy_etag,
            validate_only: message.validate_only,
            request_id: message.request_id,
            confirm_within: message.confirm_within.map(wait_from_api),
            comment: message.comment,
            force: message.force,
        }
    }
}

impl Services {
    pub(super) fn last_commits(&self, caller: &Caller) -> Vec<Commit> {
        let state = self.daemon.state();
        let seen = state.owners.iter().filter(|(name, _)| caller.sees(name));
        seen.filter_map(|(_, owner)| owner.last_commit().map(Into::into)).collect()
    }

    async fn write(
        &self,
        caller: &Caller,
        owner: &str,
        request_hash: String,
        options: Option<WriteOptions>,
        change: Change,
    ) -> Result<Receipt, Failure> {
        let write = engine::Write::new(&caller.owner(owner)?, caller.name(), change);
        let write = engine::Write {
            options: options.unwrap_or_default().into(),
            request_hash,
            address: caller.address(),
            sees_all: caller.sees_all(),
            ..write
        };
        self.write_as(caller.clone(), move |engine, _| engine.write(write)).await
    }

    async fn replace(
        &self,
        caller: &Caller,
        mut request: ApplyPolicyRequest,
        files: Files,
    ) -> Result<Option<WriteResult>, Failure> {
        let read = move || {
            let lists = files.finish(&mut request);
            let hash = hash(&request);
            let policy =
                request.policy.ok_or_else(|| Failure::invalid("policy", "it is required"))?;
            let mut policy =
                convert::policy_from_api(policy).map_err(|failure| failure.within("policy"))?;
            for (name, filed) in lists {
                policy.sets.entry(name).and_modify(|set| Arc::make_mut(set).filed = Some(filed));
            }
            Ok((hash, request.options, policy))
        };
        let (hash, options, policy) = blocking(read).await?;
        let owner = policy.owner.clone();
        Ok(result(&self.write(caller, &owner, hash, options, Change::Replace(policy)).await?))
    }

    /// A policy and its etag.
    async fn read(
        &self,
        caller: &Caller,
        owner: &str,
        revision: u64,
    ) -> Result<(Arc<sanitizer_policy::Policy>, String), Failure> {
        let name = caller.owner(owner)?;
        if revision == 0 {
            let owner = self.daemon.state().owner(&name);
            return Ok((owner.policy.clone(), owner.etag.clone()));
        }
        let old = move |engine: &mut engine::Engine| {
            let policy = engine.policy_at(&name, revision)?;
            let etag = policy_etag(&policy);
            Ok((Arc::new(policy), etag))
        };
        self.daemon.with_engine_for(caller.has_all_rights(), old).await
    }
}

#[tonic::async_trait]
impl PolicyService for Services {
    type DownloadPolicyStream = Stream<DownloadPolicyResponse>;
    type WatchPolicyStream = Stream<WatchPolicyResponse>;

    async fn list_owners(&self, request: Request<ListOwnersRequest>) -> Reply<ListOwnersResponse> {
        reply(ListOwnersResponse { owners: self.last_commits(&Caller::of(request).0) })
    }

    async fn get_policy(&self, request: Request<GetPolicyRequest>) -> Reply<GetPolicyResponse> {
        let (caller, request) = Caller::of(request);
        let (policy, policy_etag) = self.read(&caller, &request.owner, request.revision).await?;
        let policy = blocking(move || Ok(convert::policy_to_api(&policy))).await?;
        reply(GetPolicyResponse { policy: Some(policy), policy_etag })
    }

    async fn download_policy(
        &self,
        request: Request<DownloadPolicyRequest>,
    ) -> Reply<Self::DownloadPolicyStream> {
        let (caller, request) = Caller::of(request);
        let (policy, etag) = self.read(&caller, &request.owner, request.revision).await?;
        self.stream(caller, |outlet| async move {
            for part in watch::policy_parts(&policy, &etag) {
                outlet.send(DownloadPolicyResponse { part: Some(part) }).await?;
            }
            Ok(())
        })
    }

    async fn apply_policy(
        &self,
        request: Request<ApplyPolicyRequest>,
    ) -> Reply<ApplyPolicyResponse> {
        let (caller, request) = Caller::of(request);
        reply(ApplyPolicyResponse {
            result: self.replace(&caller, request, Files::default()).await?,
        })
    }

    async fn upload_policy(
        &self,
        request: Request<Streaming<UploadPolicyRequest>>,
    ) -> Reply<UploadPolicyResponse> {
        let (caller, messages) = Caller::of(request);
        let _turn = self.uploads.take(caller.has_all_rights()).await;
        let (request, files) = upload::receive(&caller, messages).await?;
        reply(UploadPolicyResponse { result: self.replace(&caller, request, files).await? })
    }

    async fn watch_policy(
        &self,
        request: Request<WatchPolicyRequest>,
    ) -> Reply<Self::WatchPolicyStream> {
        let (caller, request) = Caller::of(request);
        let (is_watched, states) = (caller.owners(&request.owner)?, self.daemon.watch());
        self.stream(caller, |outlet| watch::feed(states, is_watched, outlet))
    }

    async fn get_rule(&self, request: Request<GetRuleRequest>) -> Reply<GetRuleResponse> {
        let (caller, request) = Caller::of(request);
        let (policy, _) = self.read(&caller, &request.owner, 0).await?;
        let rule = policy.rules.iter().find(|rule| rule.name == request.name);
        let rule =
            rule.ok_or_else(|| engine::no_such_rule("name", &policy.owner, &request.name))?;
        reply(GetRuleResponse { record: Some(rule_record(rule)) })
    }

    async fn list_rules(&self, request: Request<ListRulesRequest>) -> Reply<ListRulesResponse> {
        let (caller, request) = Caller::of(request);
        let (policy, policy_etag) = self.read(&caller, &request.owner, 0).await?;
        let asked = (request.page_token.as_str(), request.page_size);
        let Page { items: records, next_page_token, total_size } =
            page_of(&policy.rules, &policy_etag, asked, |rule| rule_record(rule))?;
        reply(ListRulesResponse { records, next_page_token, policy_etag, total_size })
    }

    async fn create_rule(&self, request: Request<CreateRuleRequest>) -> Reply<CreateRuleResponse> {
        let (caller, request) = Caller::of(request);
        let (hash, CreateRuleRequest { owner, rule, options, place }) = (hash(&request), request);
        let change = Change::Rule(rule_writes::create(rule_write::Create { rule, place }));
        let receipt = self.write(&caller, &owner, hash, options, change).await?;
        reply(CreateRuleResponse { result: result(&receipt), record: record(&receipt) })
    }

    async fn update_rule(&self, request: Request<UpdateRuleRequest>) -> Reply<UpdateRuleResponse> {
        let (caller, request) = Caller::of(request);
        // A retry may have read the rule again, and so have another etag.
        let hash = hash(&UpdateRuleRequest { etag: String::new(), ..request.clone() });
        let UpdateRuleRequest { owner, rule, update_mask, etag, options } = request;
        let change =
            Change::Rule(rule_writes::update(rule_write::Update { rule, update_mask, etag }));
        let receipt = self.write(&caller, &owner, hash, options, change).await?;
        reply(UpdateRuleResponse { result: result(&receipt), record: record(&receipt) })
    }

    async fn delete_rule(&self, request: Request<DeleteRuleRequest>) -> Reply<DeleteRuleResponse> {
        let (caller, request) = Caller::of(request);
        let (hash, DeleteRuleRequest { owner, name, etag, options }) = (hash(&request), request);
        let change = Change::Rule(engine::RuleWrite::Delete { name, etag });
        let receipt = self.write(&caller, &owner, hash, options, change).await?;
        reply(DeleteRuleResponse { result: result(&receipt) })
    }

    async fn batch_write_rules(
        &self,
        request: Request<BatchWriteRulesRequest>,
    ) -> Reply<BatchWriteRulesResponse> {
        let (caller, request) = Caller::of(request);
        let (hash, BatchWriteRulesRequest { owner, writes, options }) = (hash(&request), request);
        let change = Change::Batch(rule_writes::batch(writes));
        let receipt = self.write(&caller, &owner, hash, options, change).await?;
        reply(BatchWriteRulesResponse { result: result(&receipt) })
    }

    async fn list_commits(
        &self,
        request: Request<ListCommitsRequest>,
    ) -> Reply<ListCommitsResponse> {
        let (caller, request) = Caller::of(request);
        let (is_listed, state) = (caller.owners(&request.owner)?, self.daemon.state());
        let before = if request.page_token.is_empty() {
            u64::MAX
        } else {
            request.page_token.parse().map_err(|_| bad_token())?
        };
        let mut all = state.commits(is_listed);
        all.retain(|commit| commit.revision < before);
        let commits = page(all.iter().rev().map(|&commit| Commit::from(commit)), request.page_size);
        let last = commits.last().filter(|_| commits.len() < all.len());
        reply(ListCommitsResponse {
            next_page_token: last.map(|commit| commit.revision.to_string()).unwrap_or_default(),
            commits,
        })
    }

    async fn confirm_commit(
        &self,
        request: Request<ConfirmCommitRequest>,
    ) -> Reply<ConfirmCommitResponse> {
        let (caller, request) = Caller::of(request);
        let owner = caller.owner(&request.owner)?;
        let confirm = move |engine: &mut engine::Engine, caller: &Caller| {
            engine.confirm_all(caller.name(), &owner, request.revision, request.validate_only)
        };
        let (commit, sets) = self.write_as(caller, confirm).await?;
        reply(ConfirmCommitResponse {
            commit: commit.as_ref().map(Into::into),
            sets: sets.into_iter().map(|set| set.name).collect(),
        })
    }

    async fn rollback_policy(
        &self,
        request: Request<RollbackPolicyRequest>,
    ) -> Reply<RollbackPolicyResponse> {
        let (caller, request) = Caller::of(request);
        let (hash, RollbackPolicyRequest { owner, revision, options }) = (hash(&request), request);
        let change = Change::Rollback(revision);
        let receipt = self.write(&caller, &owner, hash, options, change).await?;
        reply(RollbackPolicyResponse { result: result(&receipt) })
    }
}
