//! `events`.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use sanitizer_api::v1;
use sanitizer_text::printable;
use serde_json::Value;

use crate::Context;
use crate::output::{Format, end, print, protocol, time};

/// The events that a table shows unless more are asked for.
const EVENTS_IN_A_TABLE: u32 = 50;
/// Of the summary of a type that `SUMMARIES` lacks.
const SUMMARY_CHARACTERS: usize = 100;

/// For each type, the members of its object that sum an event up.
const SUMMARIES: [(&str, &[&str]); 10] = [
    ("alert", &["/action", "/signature_id", "/signature"]),
    ("anomaly", &["/type", "/event"]),
    (
        "ban",
        &["/action", "/source", "/reason", "/lifted_by", "/author", "/rule", "/sid", "/comment"],
    ),
    ("drop", &["/reason", "/rule"]),
    ("dns", &["/type", "/queries/0/rrtype", "/queries/0/rrname", "/rcode"]),
    ("fileinfo", &["/filename", "/size", "/sha256"]),
    ("flow", &["/state", "/reason"]),
    ("http", &["/http_method", "/hostname", "/url", "/status"]),
    ("ssh", &["/client/software_version", "/server/software_version"]),
    ("tls", &["/version", "/sni", "/ja4"]),
];

#[derive(clap::Args)]
pub struct Events {
    /// Only events of this type, such as alert, drop, ban, flow or dns; may be repeated
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    types: Vec<String>,
    /// Only events from or to this address or prefix; may be repeated
    #[arg(long = "address", value_name = "ADDRESS", value_delimiter = ',')]
    addresses: Vec<String>,
    /// Only alerts of this signature; may be repeated
    #[arg(long = "sid", value_name = "SID", value_delimiter = ',')]
    sids: Vec<u32>,
    /// Only events on this interface; may be repeated
    #[arg(long = "interface", value_name = "IF")]
    interfaces: Vec<String>,
    /// Go on printing events as they come
    #[arg(short, long)]
    follow: bool,
    /// Start with this many of the latest [default: 50 in a table, all in JSON, 0 with --follow]
    #[arg(long, value_name = "COUNT")]
    last: Option<u32>,
    /// Go on where this file says, if it exists, and note in it how far the output has come
    #[arg(long, value_name = "FILE")]
    cursor_file: Option<PathBuf>,
    /// Print lines of EVE, as -o json does
    #[arg(long)]
    json: bool,
}

impl Events {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Self { types, addresses, sids, interfaces, follow, last, cursor_file, json } = self;
        let format = if json { Format::Json } else { context.output };
        let last = last.unwrap_or(match format {
            _ if follow => 0,
            Format::Table => EVENTS_IN_A_TABLE,
            Format::Json => u32::MAX,
        });
        let filter = Some(v1::EventFilter { types, addresses, sids, interfaces });
        let cursor = cursor_file.as_deref().map(read_cursor).transpose()?.unwrap_or_default();
        let request = v1::WatchEventsRequest { filter, last, follow, cursor };
        let mut service = context.connection.open().await?.events();
        let mut stream = service.watch_events(request).await?.into_inner();
        if format == Format::Table {
            print(&row(["TIME", "TYPE", "PROTO", "SOURCE", "DESTINATION", "SUMMARY"]))?;
        }
        while let Some(message) = stream.message().await? {
            warn_of_losses(&message);
            let lines = message.events.iter().map(|event| match format {
                Format::Table => for_people(event),
                Format::Json => printable(&event.eve_json),
            });
            print(&Vec::from_iter(lines).join("\n"))?;
            if let Some(path) = &cursor_file {
                write_cursor(path, &message.cursor).with_context(|| path.display().to_string())?;
            }
        }
        Ok(())
    }
}

fn read_cursor(path: &Path) -> Result<String> {
    if std::fs::metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(String::new());
    }
    let text = sanitizer_files::read_text(path).with_context(|| path.display().to_string())?;
    Ok(text.trim().to_owned())
}

/// Replaces the file whole, so that a `sanctl` that is killed leaves a cursor.
fn write_cursor(path: &Path, cursor: &str) -> Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    anyhow::ensure!(path.is_file() || !path.exists(), "it is not a regular file");
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    writeln!(draft, "{cursor}")?;
    draft.persist(path)?;
    Ok(())
}

fn warn_of_losses(message: &v1::WatchEventsResponse) {
    for (count, what) in [(message.alerts_lost, "alerts"), (message.records_lost, "records")] {
        if count > 0 {
            eprintln!("warning: {count} {what} are missing here, which the daemon does not have");
        }
    }
    if message.gap {
        eprintln!(
            "warning: events may be missing here: the daemon did not stop in order, or does not \
             know the cursor"
        );
    }
}

/// The widths are fixed, since rows are printed as they come.
fn row([time, kind, protocol, from, to, summary]: [&str; 6]) -> String {
    printable(
        format!("{time:20}  {kind:8}  {protocol:6}  {from:21}  {to:21}  {summary}").trim_end(),
    )
}

fn for_people(event: &v1::Event) -> String {
    let has_ends = !event.dst.is_empty();
    row([
        &time(event.time),
        &event.r#type,
        &if has_ends { protocol(event.protocol) } else { String::new() },
        &end(&event.src, event.src_port),
        &end(&event.dst, event.dst_port),
        &summary(&event.r#type, &event.eve_json.parse().unwrap_or_default()),
    ])
}

fn summary(kind: &str, line: &Value) -> String {
    let Some(object) = line.get(kind) else { return String::new() };
    let pointers = SUMMARIES.iter().filter(|(known, _)| *known == kind).flat_map(|(_, it)| *it);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut words = Vec::from_iter(pointers.filter_map(|it| object.pointer(it)).map(text));
    if kind == "flow" {
        let both =
            |name| ["toserver", "toclient"].map(|way| text(&object[format!("{name}_{way}")]));
        words.push(format!(
            "{} packets, {} bytes",
            both("pkts").join("+"),
            both("bytes").join("+")
        ));
    }
    words.extend(
        object["left_out"].as_u64().filter(|&it| it > 0).map(|it| format!("({it} left out)")),
    );
    match words.is_empty() {
        true => object.to_string().chars().take(SUMMARY_CHARACTERS).collect(),
        false => words.join(" "),
    }
}

#[test]
fn each_type_is_summed_up_in_printable_text() {
    let shown = |kind: &str, object: &str| {
        let eve_json = format!(r#"{{"{kind}": {object}}}"#);
        let row = for_people(&v1::Event { r#type: kind.into(), eve_json, ..Default::default() });
        Vec::from_iter(row.split_whitespace()).join(" ")
    };
    let http = r#"{"url": "/\u001b[2J", "http_method": "GET", "status": 200}"#;
    assert_eq!(shown("http", http), r"http GET /\u{1b}[2J 200");
    let flow =
        r#"{"pkts_toserver": 1, "pkts_toclient": 2, "bytes_toserver": 60, "bytes_toclient": 99}"#;
    assert_eq!(shown("flow", flow), "flow 1+2 packets, 60+99 bytes");
    assert_eq!(shown("stats", r#"{"uptime": 8}"#), r#"stats {"uptime":8}"#);
}
