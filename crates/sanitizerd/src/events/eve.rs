//! Events as lines of EVE JSON.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sanitizer_ids::Event;
use sanitizer_text::is_unprintable;

/// JSON may hold some characters raw that a terminal acts on. These are escaped too.
pub fn line(event: &impl serde::Serialize) -> String {
    const USUAL_BYTES: usize = 1024;
    let mut json = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut json, event).expect("an event can be written to memory");
    json.shrink_to_fit();
    let json = String::from_utf8(json).expect("JSON is UTF-8");
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    json.chars().fold(String::new(), |mut line, character| {
        if is_unprintable(character) {
            _ = write!(line, "\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
        line
    })
}

/// A replay's EVE file. It loses nothing, because its caller waits for it.
pub struct EveFile {
    file: BufWriter<File>,
    path: PathBuf,
}

impl EveFile {
    /// Replaces what the file held.
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| path.display().to_string())?;
        Ok(Self { file: BufWriter::new(file), path: path.to_owned() })
    }

    pub fn write(&mut self, event: &Event) -> Result<()> {
        let written = writeln!(self.file, "{}", line(event));
        written.with_context(|| self.path.display().to_string())
    }

    pub fn finish(mut self) -> Result<()> {
        self.file.flush().with_context(|| self.path.display().to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_a_terminal_would_act_on_is_escaped_and_reads_back() {
        let event = serde_json::json!({"url": "é\"\n\x1b\x7f\u{9b}\u{2028}\u{202e}"});
        assert_eq!(line(&event), r#"{"url":"é\"\n\u001b\u007f\u009b\u2028\u202e"}"#);
        assert_eq!(line(&event).parse::<serde_json::Value>().unwrap(), event);
    }
}
