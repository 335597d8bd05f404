//! The log: a line for each event, whatever text the event quotes.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use sanitizer_text::{is_unprintable, printable};
use tracing::field::Field;
use tracing::{Dispatch, Level};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};

use crate::log_queue::Output;

#[derive(clap::Args)]
#[command(next_help_heading = "Log")]
pub struct Logging {
    /// Text for people, or an object of JSON on each line
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The least severe events that are logged
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    #[arg(env = "SANITIZER_LOG", ignore_case = true)]
    log_level: Severity,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Severity {
    Error,
    Warn,
    Info,
    Debug,
}

impl Logging {
    /// Sends this process's events to standard error.
    pub fn start(&self) {
        let dispatch = self.dispatch(|| Output, io::stderr().is_terminal());
        tracing::dispatcher::set_global_default(dispatch).expect("the log is started once");
    }

    /// Says why the program gives up, in a form that whatever reads its log can take.
    pub fn last_words(&self, program: &str, message: &str) {
        match self.log_format {
            Format::Text => {
                _ = Output.write_all(format!("{program}: {}\n", printable(message)).as_bytes());
            }
            Format::Json => tracing::error!("{message}"),
        }
    }

    fn dispatch<W: Write + 'static>(
        &self,
        output: impl Fn() -> W + Send + Sync + 'static,
        has_colours: bool,
    ) -> Dispatch {
        let level = match self.log_level {
            Severity::Error => Level::ERROR,
            Severity::Warn => Level::WARN,
            Severity::Info => Level::INFO,
            Severity::Debug => Level::DEBUG,
        };
        let log = tracing_subscriber::fmt()
            .with_max_level(level)
            .with_ansi(has_colours && self.log_format == Format::Text)
            .with_target(false)
            .log_internal_errors(false);
        match self.log_format {
            Format::Text => {
                log.fmt_fields(debug_fn(text_field).delimited(" ")).with_writer(output).into()
            }
            Format::Json => {
                log.json().flatten_event(true).with_writer(move || EscapedJson(output())).into()
            }
        }
    }
}

fn text_field(writer: &mut Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = printable(&format!("{value:?}"));
    match field.name() {
        "message" => writer.write_str(&value),
        name => write!(writer, "{name}={value}"),
    }
}

/// Escapes the characters that JSON allows but a terminal would act on. Each call of `write` is one
/// event.
struct EscapedJson<W>(W);

impl<W: Write> Write for EscapedJson<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut line = String::with_capacity(event.len());
        for character in String::from_utf8_lossy(event).chars() {
            if is_unprintable(character) && character != '\n' {
                line += &format!("\\u{:04x}", u32::from(character));
            } else {
                line.push(character);
            }
        }
        self.0.write_all(line.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\"\nINFO forged\x1b[2J\u{9b}\u{202e}";

    fn logged(log_format: Format) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let output = file.reopen().unwrap();
        let dispatch = Logging { log_format, log_level: Severity::Warn }
            .dispatch(move || output.try_clone().unwrap(), false);
        tracing::dispatcher::with_default(&dispatch, || {
            tracing::info!("below the level");
            tracing::warn!(name = HOSTILE, shown = %HOSTILE, count = 3, "about {HOSTILE}");
        });
        let log = std::fs::read_to_string(file).unwrap();
        let line = log.strip_suffix('\n').unwrap();
        assert!(!line.contains(is_unprintable), "{line:?}");
        line.to_owned()
    }

    #[test]
    fn text_is_one_escaped_line() {
        let line = logged(Format::Text);
        assert!(line.contains(r#"WARN about a"\nINFO forged\u{1b}[2J\u{9b}\u{202e} name="a\"\n"#));
        assert!(line.ends_with(" count=3"), "{line}");
    }

    #[test]
    fn json_gives_back_what_was_logged() {
        let event: serde_json::Value = serde_json::from_str(&logged(Format::Json)).unwrap();
        assert_eq!(event["level"], "WARN");
        assert_eq!(event["message"], format!("about {HOSTILE}"));
        assert_eq!([&event["name"], &event["shown"]], [HOSTILE; 2]);
        assert_eq!(event["count"], 3);
    }
}
