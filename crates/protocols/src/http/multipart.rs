//! Finds the files in a `multipart/form-data` body.

use std::ops::Range;

use memchr::memmem;

use crate::probe::starts_with;

/// Ranges of the body.
pub(super) struct File {
    pub name: Range<usize>,
    pub data: Range<usize>,
}

/// The files of a body that may be unfinished, or `None` if its type names no boundary.
pub(super) fn files(content_type: &[u8], body: &[u8]) -> Option<Vec<File>> {
    let boundary = &content_type[parameter(content_type, b"boundary=")?];
    let delimiter = [b"\r\n--", boundary].concat();
    let next_delimiter = memmem::Finder::new(&delimiter);
    let mut files = Vec::new();
    let mut next = memmem::find(body, &delimiter[2..]).map(|found| found + delimiter.len() - 2);
    while let Some(start) = next {
        let end = next_delimiter.find(&body[start..]).map(|length| start + length);
        next = end.map(|end| end + delimiter.len());
        files.extend(file(body, start..end.unwrap_or(body.len())));
    }
    Some(files)
}

fn file(body: &[u8], part: Range<usize>) -> Option<File> {
    let head_length = memmem::find(&body[part.clone()], b"\r\n\r\n")?;
    let mut start = part.start;
    for line in body[part.start..][..head_length].split(|&byte| byte == b'\n') {
        if starts_with(line, b"content-disposition:") {
            let name = parameter(line, b"filename=")?;
            let data = part.start + head_length + 4..part.end;
            return Some(File { name: start + name.start..start + name.end, data });
        }
        start += line.len() + 1;
    }
    None
}

/// Where a header's parameter has its value, without quotes. `key` ends in `=`.
pub(super) fn parameter(header: &[u8], key: &[u8]) -> Option<Range<usize>> {
    let (mut start, mut is_quoted, mut is_escaped) = (0, false, false);
    for (end, &byte) in header.iter().chain(b";").enumerate() {
        if byte == b';' && (!is_quoted || end == header.len()) {
            let piece = header[start..end].trim_ascii_start();
            if starts_with(piece, key) {
                let start = end - piece.len() + key.len();
                let value = header[start..end].trim_ascii_end();
                let opening = usize::from(value.starts_with(b"\""));
                let closing = usize::from(opening == 1 && value[1..].ends_with(b"\""));
                return Some(start + opening..start + value.len() - closing);
            }
            start = end + 1;
        }
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    None
}
