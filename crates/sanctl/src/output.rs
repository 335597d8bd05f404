//! Standard output. Whatever text users or the daemon supplied is escaped on its way there.

use std::io::{ErrorKind, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use anyhow::Result;
use prost::{Message, Name};
use prost_reflect::{DynamicMessage, Kind, ReflectMessage};
use sanitizer_api::schema;
use sanitizer_policy::json;
pub use sanitizer_policy::names::protocol_name as protocol;
use sanitizer_text::printable;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Standard output's reader has gone.
#[derive(Debug)]
pub struct Closed;

impl std::fmt::Display for Closed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl Format {
    /// Prints a message as one line of JSON, or else what `for_people` makes of it.
    pub fn show<M: Message + Name>(
        self,
        message: &M,
        for_people: impl FnOnce(&M) -> String,
    ) -> Result<()> {
        self.show_value(|| to_json(message), || for_people(message))
    }

    pub fn show_value(
        self,
        value: impl FnOnce() -> Value,
        for_people: impl FnOnce() -> String,
    ) -> Result<()> {
        print(&match self {
            Self::Json => json::one_line(&value()),
            Self::Table => for_people(),
        })
    }
}

/// Prints lines that are already safe to show.
pub fn print(text: &str) -> Result<()> {
    let text = text.trim_end_matches('\n');
    match if text.is_empty() { Ok(()) } else { writeln!(std::io::stdout(), "{text}") } {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(anyhow::Error::msg(Closed)),
        other => Ok(other?),
    }
}

/// Columns under a header; nothing at all if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table_of_any_width(header.map(String::from).into(), rows.into_iter().map(Vec::from))
}

pub fn table_of_any_width(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell)))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { String::new() } else { table.trim_fmt() }
}

/// The sections that are not empty, with a blank line between them.
pub fn sections(sections: impl IntoIterator<Item = String>) -> String {
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// One end of a packet or a connection.
pub fn end(address: &str, port: Option<u32>) -> String {
    match (address.parse::<IpAddr>(), port) {
        (Ok(address), Some(port)) => SocketAddr::new(address, port as u16).to_string(),
        _ => address.to_owned(),
    }
}

pub fn time(time: Option<prost_types::Timestamp>) -> String {
    let time = time.and_then(|time| SystemTime::try_from(time).ok());
    time.map(|time| humantime::format_rfc3339_seconds(time).to_string()).unwrap_or_default()
}

/// Every field under its name in the protos, with numbers as numbers and unset ones as null.
pub fn to_json<M: Message + Name>(message: &M) -> Value {
    message_json(&schema::reflect(message))
}

fn message_json(message: &DynamicMessage) -> Value {
    let descriptor = message.descriptor();
    if descriptor.full_name() == prost_types::Timestamp::full_name() {
        return message
            .transcode_to::<prost_types::Timestamp>()
            .map_or(Value::Null, |time| time.to_string().into());
    }
    let fields = descriptor.fields().map(|field| {
        let is_unset = field.supports_presence() && !message.has_field(&field);
        let value = if is_unset {
            Value::Null
        } else {
            value_json(&message.get_field(&field), &field.kind())
        };
        (field.name().to_owned(), value)
    });
    Value::Object(fields.collect())
}

fn value_json(value: &prost_reflect::Value, kind: &Kind) -> Value {
    use prost_reflect::Value::*;
    match value {
        Bool(flag) => (*flag).into(),
        I32(number) => (*number).into(),
        I64(number) => (*number).into(),
        U32(number) => (*number).into(),
        U64(number) => (*number).into(),
        F32(number) => (*number).into(),
        F64(number) => (*number).into(),
        String(text) => text.as_str().into(),
        Bytes(bytes) => hex::encode(bytes).into(),
        EnumNumber(number) => kind.as_enum().map_or(Value::Null, |names| enum_json(names, *number)),
        Message(message) => message_json(message),
        List(items) => items.iter().map(|item| value_json(item, kind)).collect(),
        Map(entries) => {
            let sorted: std::collections::BTreeMap<_, _> = entries.iter().collect();
            sorted
                .into_iter()
                .map(|(key, value)| (key_json(key), value_json(value, kind)))
                .collect()
        }
    }
}

/// JSON has only text for keys.
fn key_json(key: &prost_reflect::MapKey) -> String {
    use prost_reflect::MapKey::*;
    match key {
        Bool(flag) => flag.to_string(),
        I32(number) => number.to_string(),
        I64(number) => number.to_string(),
        U32(number) => number.to_string(),
        U64(number) => number.to_string(),
        String(text) => text.clone(),
    }
}

/// `XDP_MODE_NATIVE` is "native". Unspecified is null, and a value that this version does not know its number.
fn enum_json(names: &prost_reflect::EnumDescriptor, number: i32) -> Value {
    let zero = names.default_value();
    let prefix = zero.name().trim_end_matches("UNSPECIFIED");
    match names.get_value(number) {
        _ if number == 0 => Value::Null,
        Some(value) => value.name().trim_start_matches(prefix).to_lowercase().into(),
        None => number.into(),
    }
}
