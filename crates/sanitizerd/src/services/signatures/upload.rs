//! Joins the messages of an upload of signatures.

use std::collections::HashSet;

use sanitizer_api::v1::upload_signature_source_request::Start;
use sanitizer_api::v1::{SignatureFile, UploadSignatureSourceRequest};
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_signatures::files;
use sanitizer_signatures::limits::FILE_BYTES;
use sanitizer_text::is_unprintable;
use tonic::{Status, Streaming};

use crate::model::Bundle;
use crate::services::MAX_UPLOAD_BYTES;
use crate::services::streams::{next_of_upload, start_of_upload};

const MAX_NAME_BYTES: usize = 64;
const MAX_FILE_NAME_BYTES: usize = 255;
const MAX_FILES: usize = 4096;

/// A client that dies can look like one that has finished, so the bytes are counted.
pub async fn receive(
    mut messages: Streaming<UploadSignatureSourceRequest>,
) -> Result<(Start, Vec<u8>), Status> {
    let UploadSignatureSourceRequest { start, mut content } =
        next_of_upload(&mut messages).await?.unwrap_or_default();
    let start = start_of_upload(start)?;
    let expected = check(&start).map_err(|failure| failure.within("start"))?;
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

/// Cuts what [`receive`] has returned into its files, and unpacks the archives among them.
pub fn bundle(start: &Start, mut content: &[u8], author: String) -> Result<Bundle, Failure> {
    let (mut sources, mut room) = (Vec::new(), FILE_BYTES);
    for (index, file) in start.files.iter().enumerate() {
        let bytes = content.split_off(..file.size_bytes as usize).unwrap_or_default();
        let unpacked =
            files::unpack(format!("upload:{}/{}", start.name, file.name), bytes, &mut room);
        sources.extend(unpacked.map_err(|problem| {
            Failure::invalid(format!("start.files[{index}]"), problem.to_string())
        })?);
    }
    Ok(Bundle::new(start.name.clone(), Some(author), sources))
}

/// Checks what an upload says of itself, and returns the size of its content.
fn check(start: &Start) -> Result<usize, Failure> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&start.name.len()) || !start.name.bytes().all(is_allowed) {
        let cause = format!(
            "it must be 1 to {MAX_NAME_BYTES} ASCII letters, digits, dots, hyphens and underscores"
        );
        return Err(Failure::invalid("name", cause));
    }
    if !(1..=MAX_FILES).contains(&start.files.len()) {
        return Err(Failure::invalid("files", format!("there must be 1 to {MAX_FILES}")));
    }
    let mut seen = HashSet::new();
    for (index, SignatureFile { name, .. }) in start.files.iter().enumerate() {
        let cause =
            if !(1..=MAX_FILE_NAME_BYTES).contains(&name.len()) || name.contains(is_unprintable) {
                format!("it must be 1 to {MAX_FILE_NAME_BYTES} bytes of printable text")
            } else if !seen.insert(name) {
                format!("two files are named {name:?}")
            } else {
                continue;
            };
        return Err(Failure::invalid(format!("files[{index}].name"), cause));
    }
    let bytes: u128 = start.files.iter().map(|file| u128::from(file.size_bytes)).sum();
    if bytes > MAX_UPLOAD_BYTES as u128 {
        let cause = format!("{bytes} bytes are more than the limit of {MAX_UPLOAD_BYTES}");
        return Err(Failure::of_field(ErrorReason::LimitExceeded, "files", cause));
    }
    Ok(bytes as usize)
}
