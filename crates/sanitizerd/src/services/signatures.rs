//! `SignatureService`.

use sanitizer_api::Failure;
use sanitizer_api::v1::signature_service_server::SignatureService;
use sanitizer_api::v1::*;
use tonic::{Request, Status, Streaming};

use super::paging::{Page, page_of};
use super::streams::{next_of_upload, start_of_upload};
use super::{MAX_UPLOAD_BYTES, Reply, Services, reply};
use crate::access::Caller;
use crate::daemon::blocking;
use crate::signatures::{
    Bundle, Change, Findings, Selector, Write, check_upload, read_effect, read_id,
};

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
        let (author, options) = (caller.name().to_owned(), options.unwrap_or_default());
        let surroundings = self.daemon.inspection.surroundings.borrow().clone();
        let write = Write { author, options, change, surroundings };
        self.daemon.catalog.write(write, move || caller.check_unchanged()).await.map(Some)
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
            listing.needs.findings(&self.daemon.inspection.surroundings.borrow());
        let summary = SignatureSummary { problems, warnings, ..listing.summary.clone() };
        reply(GetSignatureSummaryResponse { summary: Some(summary) })
    }

    async fn get_signature(
        &self,
        request: Request<GetSignatureRequest>,
    ) -> Reply<GetSignatureResponse> {
        let (_, request) = admit(request)?;
        let id = request.id.ok_or_else(|| Failure::invalid("id", "it is required"))?;
        let signature = self.daemon.catalog.listing().get(read_id(id))?;
        reply(GetSignatureResponse { signature: Some(signature) })
    }

    async fn list_signatures(
        &self,
        request: Request<ListSignaturesRequest>,
    ) -> Reply<ListSignaturesResponse> {
        let ((_, request), listing) = (admit(request)?, self.daemon.catalog.listing());
        let list = move || {
            let asked = (request.page_token.as_str(), request.page_size);
            page_of(&listing.find(&request)?, listing.etag(), asked, |one| listing.describe(one))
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
            page_of(&listing.refusals, listing.etag(), asked, Clone::clone)?;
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
        let (start, content) = receive_upload(messages).await?;
        let (options, author) = (start.options.clone(), caller.name().to_owned());
        let bundle = blocking(move || Bundle::of_upload(&start, &content, author)).await?;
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
        let Page { items: overrides, next_page_token, total_size } =
            page_of(&listing.inputs.overrides.to_api(), listing.etag(), asked, Clone::clone)?;
        reply(ListSignatureOverridesResponse { overrides, next_page_token, total_size })
    }

    async fn write_signature_overrides(
        &self,
        request: Request<WriteSignatureOverridesRequest>,
    ) -> Reply<WriteSignatureOverridesResponse> {
        let (caller, request) = admit(request)?;
        let mut edits = Vec::new();
        for (index, selector) in request.remove.into_iter().enumerate() {
            edits.push((Selector::read(Some(selector), &format!("remove[{index}]"))?, None));
        }
        for (index, set) in request.set.into_iter().enumerate() {
            let effect = read_effect(set.effect, &format!("set[{index}].effect"))?;
            let selector = Selector::read(set.selector, &format!("set[{index}].selector"))?;
            edits.push((selector, Some(effect)));
        }
        let result =
            self.write_signatures(caller, request.options, Change::Override(edits)).await?;
        reply(WriteSignatureOverridesResponse { result })
    }
}

/// Joins the messages of an upload. A client that dies can look like one that has finished, so the
/// bytes are counted.
async fn receive_upload(
    mut messages: Streaming<UploadSignatureSourceRequest>,
) -> Result<(upload_signature_source_request::Start, Vec<u8>), Status> {
    let UploadSignatureSourceRequest { start, mut content } =
        next_of_upload(&mut messages).await?.unwrap_or_default();
    let start = start_of_upload(start)?;
    let expected =
        check_upload(&start, MAX_UPLOAD_BYTES).map_err(|failure| failure.within("start"))?;
    while content.len() <= expected
        && let Some(message) = next_of_upload(&mut messages).await?
    {
        if message.start.is_some() {
            return Err(Failure::invalid("start", "only the first message may have it").into());
        }
        content.extend(message.content);
    }
    if content.len() != expected {
        let cause = format!("their sizes add up to {expected} bytes, but {} came", content.len());
        return Err(Failure::invalid("start.files", cause).into());
    }
    Ok((start, content))
}
