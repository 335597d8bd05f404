//! `SignatureService`.

mod upload;

use std::sync::Arc;

use sanitizer_api::Failure;
use sanitizer_api::v1::signature_service_server::SignatureService;
use sanitizer_api::v1::*;
use sanitizer_signatures::Action;
use tonic::{Request, Streaming};

use super::paging::{Page, page_of};
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::model::Bundle;
use crate::signatures::{
    Change, Counts, Filter, Findings, Listed, Listing, Refusal, Write, WriteOptions, WriteOutcome,
};
use crate::store::messages::{effect_from_api, id_from_api, override_to_api, selector_from_api};

/// Signatures concern the whole host.
fn admit<T>(request: Request<T>) -> Result<(Caller, T), Failure> {
    let (caller, request) = Caller::of(request);
    caller.require_unlimited().map(|()| (caller, request))
}

impl Services {
    async fn write_signatures(
        &self,
        caller: Caller,
        options: Option<SignatureWriteOptions>,
        change: Change,
    ) -> Result<Option<SignatureWriteResult>, Failure> {
        if !matches!(change, Change::Reload) {
            self.daemon.store.check_usable()?;
        }
        let SignatureWriteOptions { etag, validate_only, force } = options.unwrap_or_default();
        let (author, options) =
            (caller.name().to_owned(), WriteOptions { etag, validate_only, force });
        let surroundings = self.daemon.ids.surroundings();
        let write = Write { author, options, change, surroundings };
        let outcome = self.daemon.catalog.write(write, move || caller.check_unchanged()).await?;
        Ok(Some(outcome.into()))
    }
}

#[tonic::async_trait]
impl SignatureService for Services {
    async fn get_signature_summary(
        &self,
        request: Request<GetSignatureSummaryRequest>,
    ) -> Reply<GetSignatureSummaryResponse> {
        admit(request)?;
        let listing = self.daemon.catalog.listing();
        let Findings { problems, warnings } =
            listing.needs.findings(&self.daemon.ids.surroundings());
        let source = |(bundle, counts): &(Arc<Bundle>, Counts)| SignatureSource {
            counts: Some((*counts).into()),
            ..bundle.as_ref().into()
        };
        let summary = SignatureSummary {
            counts: Some(listing.counts.into()),
            sources: listing.sources.iter().map(source).collect(),
            override_count: listing.inputs.overrides.0.len() as u32,
            home_net: listing.inputs.home_net(),
            load_time: Some(listing.load_time.into()),
            etag: listing.etag.clone(),
            problems,
            warnings,
        };
        reply(GetSignatureSummaryResponse { summary: Some(summary) })
    }

    async fn get_signature(
        &self,
        request: Request<GetSignatureRequest>,
    ) -> Reply<GetSignatureResponse> {
        let (_, request) = admit(request)?;
        let id = request.id.ok_or_else(|| Failure::invalid("id", "it is required"))?;
        let listing = self.daemon.catalog.listing();
        let signature = describe(&listing, listing.get(id_from_api(id))?);
        reply(GetSignatureResponse { signature: Some(signature) })
    }

    async fn list_signatures(
        &self,
        request: Request<ListSignaturesRequest>,
    ) -> Reply<ListSignaturesResponse> {
        let ((_, request), listing) = (admit(request)?, self.daemon.catalog.listing());
        let list = move || {
            let asked = (request.page_token.as_str(), request.page_size);
            let found = listing.find(Filter {
                enabled: request.enabled,
                source: &request.source,
                classtype: &request.classtype,
                message_contains: &request.message_contains,
            })?;
            page_of(&found, &listing.etag, asked, |listed| describe(&listing, listed))
        };
        let Page { items: signatures, next_page_token, total_size } = blocking(list).await?;
        reply(ListSignaturesResponse { signatures, next_page_token, total_size })
    }

    async fn list_signature_refusals(
        &self,
        request: Request<ListSignatureRefusalsRequest>,
    ) -> Reply<ListSignatureRefusalsResponse> {
        let ((_, request), listing) = (admit(request)?, self.daemon.catalog.listing());
        let asked = (request.page_token.as_str(), request.page_size);
        let Page { items: refusals, next_page_token, total_size } =
            page_of(&listing.refusals, &listing.etag, asked, |refusal| refusal.clone().into())?;
        reply(ListSignatureRefusalsResponse { refusals, next_page_token, total_size })
    }

    async fn reload_signatures(
        &self,
        request: Request<ReloadSignaturesRequest>,
    ) -> Reply<ReloadSignaturesResponse> {
        let (caller, request) = admit(request)?;
        let result = self.write_signatures(caller, request.options, Change::Reload).await?;
        reply(ReloadSignaturesResponse { result })
    }

    async fn upload_signature_source(
        &self,
        request: Request<Streaming<UploadSignatureSourceRequest>>,
    ) -> Reply<UploadSignatureSourceResponse> {
        let (caller, messages) = admit(request)?;
        let _turn = self.signature_uploads.take(caller.has_all_rights()).await;
        let (start, content) = upload::receive(messages).await?;
        let (options, author) = (start.options.clone(), caller.name().to_owned());
        let bundle = blocking(move || upload::bundle(&start, &content, author)).await?;
        let result = self.write_signatures(caller, options, Change::Upload(bundle.into())).await?;
        reply(UploadSignatureSourceResponse { result })
    }

    async fn delete_signature_source(
        &self,
        request: Request<DeleteSignatureSourceRequest>,
    ) -> Reply<DeleteSignatureSourceResponse> {
        let (caller, DeleteSignatureSourceRequest { name, options }) = admit(request)?;
        let result = self.write_signatures(caller, options, Change::Delete(name)).await?;
        reply(DeleteSignatureSourceResponse { result })
    }

    async fn list_signature_overrides(
        &self,
        request: Request<ListSignatureOverridesRequest>,
    ) -> Reply<ListSignatureOverridesResponse> {
        let ((_, request), listing) = (admit(request)?, self.daemon.catalog.listing());
        let asked = (request.page_token.as_str(), request.page_size);
        let all = Vec::from_iter(&listing.inputs.overrides.0);
        let Page { items: overrides, next_page_token, total_size } =
            page_of(&all, &listing.etag, asked, |&entry| override_to_api(entry))?;
        reply(ListSignatureOverridesResponse { overrides, next_page_token, total_size })
    }

    async fn write_signature_overrides(
        &self,
        request: Request<WriteSignatureOverridesRequest>,
    ) -> Reply<WriteSignatureOverridesResponse> {
        let (caller, request) = admit(request)?;
        let mut edits = Vec::new();
        for (index, selector) in request.remove.into_iter().enumerate() {
            edits.push((selector_from_api(Some(selector), &format!("remove[{index}]"))?, None));
        }
        for (index, set) in request.set.into_iter().enumerate() {
            let effect = effect_from_api(set.effect, &format!("set[{index}].effect"))?;
            let selector = selector_from_api(set.selector, &format!("set[{index}].selector"))?;
            edits.push((selector, Some(effect)));
        }
        let result =
            self.write_signatures(caller, request.options, Change::Override(edits)).await?;
        reply(WriteSignatureOverridesResponse { result })
    }
}

fn describe(listing: &Listing, listed: &Listed) -> Signature {
    let (entry, (bundle, file)) = (&listed.entry, listing.file_of(listed));
    let action = match listed.in_force.unwrap_or(entry.action) {
        Action::Alert => SignatureAction::Alert,
        Action::Log => SignatureAction::Log,
        Action::Pass => SignatureAction::Pass,
        Action::Drop => SignatureAction::Drop,
    };
    Signature {
        gid: entry.gid,
        sid: entry.sid,
        rev: entry.rev,
        enabled: listed.in_force.is_some(),
        action: action.into(),
        message: entry.message.clone(),
        classtype: entry.classtype.clone().unwrap_or_default(),
        applied_override: listing.inputs.overrides.of(entry).map(override_to_api),
        source: bundle.name.clone(),
        file: file.name.clone(),
        line: entry.line as u32,
        text: entry.text(file).into_owned(),
    }
}

impl From<Counts> for SignatureCounts {
    fn from(Counts { loaded, disabled, refused }: Counts) -> Self {
        Self { loaded, disabled, refused }
    }
}

impl From<Refusal> for SignatureRefusal {
    fn from(Refusal { file, line, sid, reason, .. }: Refusal) -> Self {
        Self { file, line: line as u32, sid, reason }
    }
}

impl From<WriteOutcome> for SignatureWriteResult {
    fn from(outcome: WriteOutcome) -> Self {
        Self {
            changed: outcome.changed,
            before: Some(outcome.before.into()),
            after: Some(outcome.after.into()),
            etag: outcome.etag,
            new_refusals: outcome.new_refusals.into_iter().map(Into::into).collect(),
            warnings: outcome.warnings,
        }
    }
}
