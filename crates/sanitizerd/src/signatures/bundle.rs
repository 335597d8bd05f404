//! The files of one source: a `--signatures` path, or an upload.

use std::collections::HashSet;
use std::path::Path;
use std::time::SystemTime;

use sanitizer_api::Failure;
use sanitizer_api::etag::etag_of_bytes;
use sanitizer_api::v1::upload_signature_source_request::Start;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_signatures::{Source, files};
use sanitizer_text::is_unprintable;

const MAX_NAME_BYTES: usize = 64;
const MAX_FILE_NAME_BYTES: usize = 255;
const MAX_FILES: usize = 4096;

pub struct Bundle {
    /// All but the counts, which depend on the other sources and on the overrides.
    pub summary: v1::SignatureSource,
    pub files: Vec<Source>,
    /// Of the files' names and texts.
    pub checksum: String,
}

impl Bundle {
    pub fn new(summary: v1::SignatureSource, files: Vec<Source>) -> Self {
        let parts = files.iter().flat_map(|file| [&file.name, &file.text]);
        let hashes: String = parts.map(|part| etag_of_bytes(part.as_bytes())).collect();
        let summary = v1::SignatureSource {
            file_count: files.len() as u32,
            size_bytes: files.iter().map(|file| file.text.len() as u64).sum(),
            ..summary
        };
        Self { summary, files, checksum: etag_of_bytes(hashes.as_bytes()) }
    }

    pub fn of_path(path: &Path, files: Vec<Source>) -> Self {
        Self::new(dated(path.display().to_string()), files)
    }

    /// `content` has as many bytes as [`check_upload`] said.
    pub fn of_upload(start: &Start, mut content: &[u8], author: String) -> Result<Self, Failure> {
        let files = start.files.iter().enumerate().map(|(index, file)| {
            let bytes = content.split_off(..file.size_bytes as usize).unwrap_or_default();
            let text = files::decode(bytes).map_err(|problem| {
                Failure::invalid(format!("start.files[{index}]"), problem.to_string())
            })?;
            Ok(Source { name: format!("upload:{}/{}", start.name, file.name), text })
        });
        let summary = v1::SignatureSource { uploaded: true, author, ..dated(start.name.clone()) };
        Ok(Self::new(summary, files.collect::<Result<_, Failure>>()?))
    }

    pub fn name(&self) -> &str {
        &self.summary.name
    }
}

fn dated(name: String) -> v1::SignatureSource {
    v1::SignatureSource { name, update_time: Some(SystemTime::now().into()), ..Default::default() }
}

/// Checks what an upload says of itself, and returns the size of its content.
pub fn check_upload(start: &Start, max_bytes: usize) -> Result<usize, Failure> {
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
    for (index, v1::SignatureFile { name, .. }) in start.files.iter().enumerate() {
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
    if bytes > max_bytes as u128 {
        let cause = format!("{bytes} bytes are more than the limit of {max_bytes}");
        return Err(Failure::of_field(ErrorReason::LimitExceeded, "files", cause));
    }
    Ok(bytes as usize)
}
