//! The files of one source: a `--signatures` path, or an upload.

use std::time::SystemTime;

use sanitizer_api::etag::etag_of_bytes;
use sanitizer_signatures::Source;

pub struct Bundle {
    pub name: String,
    /// Who uploaded it. `None` for a path.
    pub uploader: Option<String>,
    pub update_time: SystemTime,
    pub files: Vec<Source>,
    /// Of the files' names and texts.
    pub checksum: String,
}

impl Bundle {
    pub fn new(name: String, uploader: Option<String>, files: Vec<Source>) -> Self {
        let parts = files.iter().flat_map(|file| [&file.name, &*file.text]);
        let hashes: String = parts.map(|part| etag_of_bytes(part.as_bytes())).collect();
        let checksum = etag_of_bytes(hashes.as_bytes());
        Self { name, uploader, update_time: SystemTime::now(), files, checksum }
    }

    pub fn size_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.text.len() as u64).sum()
    }
}
