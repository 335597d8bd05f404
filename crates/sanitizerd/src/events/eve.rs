//! Events as lines of EVE JSON.

use std::borrow::Cow;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sanitizer_text::is_unprintable;
use serde::Serialize;
use serde_json::{Map, Value};

/// The members that `--eve-payload` adds to a line.
const PAYLOAD_KEYS: [&str; 5] =
    ["payload", "payload_printable", "payload_length", "packet", "packet_info"];
/// How much of a replay's lines share one write.
const WRITE_BYTES: usize = 128 << 10;

/// Appends a line with its line feed. JSON may hold some characters raw that a terminal acts on.
/// These are escaped too.
pub fn append_line(buffer: &mut Vec<u8>, event: &impl Serialize) {
    const DELETE: u8 = 0x7f;
    let start = buffer.len();
    serde_json::to_writer(&mut *buffer, event).expect("an event can be written to memory");
    // Unlike a search, this has no early exit, so it is vectorized.
    if buffer[start..].iter().fold(0, |highest, &byte| byte.max(highest)) >= DELETE {
        let json = String::from_utf8(buffer.split_off(start)).expect("JSON is UTF-8");
        let mut copied = 0;
        for (at, character) in json.char_indices().filter(|(_, it)| is_unprintable(*it)) {
            _ = write!(buffer, "{}\\u{:04x}", &json[copied..at], u32::from(character));
            copied = at + character.len_utf8();
        }
        buffer.extend_from_slice(&json.as_bytes()[copied..]);
    }
    buffer.push(b'\n');
}

/// The line for a client that may not capture. One that cannot be parsed shows nothing.
pub fn without_payloads(line: Cow<str>) -> Cow<str> {
    // Each of the keys begins with one of these.
    if !line.contains("\"payload") && !line.contains("\"packet") {
        return line;
    }
    let mut event: Map<String, Value> = serde_json::from_str(&line).unwrap_or_default();
    event.retain(|key, _| !PAYLOAD_KEYS.contains(&key.as_str()));
    let mut stripped = Vec::new();
    append_line(&mut stripped, &event);
    stripped.pop();
    String::from_utf8(stripped).expect("JSON is UTF-8").into()
}

/// A replay's EVE file. It loses nothing, because its caller waits for it.
pub struct EveFile {
    file: File,
    path: PathBuf,
    unwritten: Vec<u8>,
}

impl EveFile {
    /// Replaces what the file held.
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| path.display().to_string())?;
        Ok(Self { file, path: path.to_owned(), unwritten: Vec::new() })
    }

    pub fn write(&mut self, event: &impl Serialize) -> Result<()> {
        append_line(&mut self.unwritten, event);
        if self.unwritten.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let written = self.file.write_all(&self.unwritten);
        self.unwritten.clear();
        written.with_context(|| self.path.display().to_string())
    }
}

/// A replay that fails part-way keeps the events up to there.
impl Drop for EveFile {
    fn drop(&mut self) {
        _ = self.flush();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_a_terminal_would_act_on_is_escaped_and_reads_back() {
        let event = serde_json::json!({"url": "é\"\n\x1b\x7f\u{9b}\u{2028}\u{202e}."});
        let mut lines = "é\n".as_bytes().to_vec();
        append_line(&mut lines, &event);
        let line = str::from_utf8(&lines).unwrap().strip_prefix("é\n").unwrap();
        assert_eq!(line, concat!(r#"{"url":"é\"\n\u001b\u007f\u009b\u2028\u202e."}"#, "\n"));
        assert_eq!(line.parse::<Value>().unwrap(), event);
    }

    #[test]
    fn only_the_payloads_are_taken_out_of_a_line() {
        let rest = r#""z":"\u009b\"payload\":","a":{"packet":18446744073709551615}"#;
        for key in PAYLOAD_KEYS {
            let line = format!(r#"{{"{key}":"secret",{rest}}}"#);
            assert_eq!(without_payloads(line.into()), format!("{{{rest}}}"));
        }
        assert_eq!(without_payloads(r#"{"payload":"secret"#.into()), "{}");
    }
}
