//! An alert as a line of EVE JSON, and as the API's message.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use sanitizer_api::v1;
use sanitizer_ids::Alert;
use sanitizer_text::is_unprintable;

/// TCP, UDP and SCTP.
const PROTOCOLS_WITH_PORTS: [u8; 3] = [6, 17, 132];

pub fn to_api(alert: &Alert) -> v1::Alert {
    let signature = alert.signature;
    let port =
        |end: SocketAddr| PROTOCOLS_WITH_PORTS.contains(&alert.protocol).then(|| end.port().into());
    v1::Alert {
        sequence: 0,
        time: UNIX_EPOCH.checked_add(alert.time).map(Into::into),
        interface: alert.interface.to_owned(),
        protocol: alert.protocol.into(),
        src: alert.source.ip().to_string(),
        src_port: port(alert.source),
        dst: alert.destination.ip().to_string(),
        dst_port: port(alert.destination),
        app_protocol: alert.app_protocol().unwrap_or_default().to_owned(),
        gid: signature.gid,
        sid: signature.sid,
        rev: signature.rev,
        message: signature.message.clone(),
        category: signature
            .class
            .as_ref()
            .map(|class| class.description.clone())
            .unwrap_or_default(),
        severity: signature.priority.into(),
        blocked: alert.blocked,
        eve_json: line(alert),
    }
}

/// JSON may hold some characters raw that a terminal acts on. These are escaped too.
fn line(event: &impl serde::Serialize) -> String {
    const USUAL_BYTES: usize = 1024;
    let mut json = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut json, event).expect("an alert can be written to memory");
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

/// An EVE file that loses nothing, because its caller waits for it.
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

    pub fn write(&mut self, alert: &Alert) -> Result<()> {
        let written = writeln!(self.file, "{}", line(alert));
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
