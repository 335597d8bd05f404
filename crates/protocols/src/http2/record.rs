//! EVE's `http` object for a stream.

use serde::{Serialize, Serializer};

use super::hpack::{Fault, Item};
use super::keywords::*;
use super::message::decimal;
use super::side::Side;
use super::stream::Stream;
use crate::Direction::{self, ToClient, ToServer};
use crate::support::unless_empty;
use crate::{Text, object};

impl Stream {
    /// The last value of a name in the request. A pushed stream has that among the server's fields.
    fn asked(&self, name: &str) -> Option<Text<'_>> {
        let fields = self.message(ToServer).or(self.message(ToClient))?.fields.since(0);
        fields.filter(|it| it.0.eq_ignore_ascii_case(name.as_bytes())).last().map(|it| Text(it.1))
    }
}

impl Serialize for Stream {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [request, response] =
            Direction::BOTH.map(|it| unless_empty(self.message(it)?.fields.items()));
        let number = |direction, name| decimal(self.message(direction)?.value(name)?);
        object!(serializer,
            "version": "2",
            "request_headers"?: request,
            "response_headers"?: response,
            "hostname"?: self.asked(":authority").or(self.asked("host")),
            "url"?: self.asked(":path"),
            "http_user_agent"?: self.asked("user-agent"),
            "http_method"?: self.asked(":method"),
            "status"?: number(ToClient, ":status"),
            "length"?: number(ToClient, "content-length").or(number(ToServer, "content-length")),
            "http2": Frames {
                stream_id: self.number,
                request: Control::of(self, ToServer),
                response: Control::of(self, ToClient),
            },
        )
    }
}

impl Serialize for Item<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Field(name, value) => {
                object!(serializer, "name": Text(name), "value": Text(value))
            }
            Self::TableSize(size) => object!(serializer, "table_size_update": size),
            Self::Fault(fault) => object!(serializer, "error": match fault {
                Fault::IndexZero => "HTTP2HeaderDecodeIndex0",
                Fault::UnknownIndex => "HTTP2HeaderDecodeNotIndexed",
                Fault::IntegerOverflow => "HTTP2HeaderDecodeIntegerOverflow",
                _ => "HTTP2HeaderDecodeError",
            }),
        }
    }
}

#[derive(Serialize)]
struct Frames {
    stream_id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Control>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<Control>,
}

/// What one side has said besides its message.
struct Control {
    settings: Option<Vec<Setting>>,
    error_code: Option<String>,
    priority: Option<u64>,
    has_multiple: Option<&'static str>,
}

impl Control {
    fn of(stream: &Stream, direction: Direction) -> Option<Self> {
        let side = &stream.sides[direction.index()];
        let settings = unless_empty(side.values(SETTING).filter_map(Setting::of));
        let error_code = side.values(ERROR_CODE).next().map(|code| error_name(code, stream.number));
        // The schema has no place for a server's.
        let priority = side.values(WEIGHT).next().filter(|_| direction == ToServer);
        let is_empty = settings.is_none() && error_code.is_none() && priority.is_none();
        (!is_empty).then(|| Self { settings, error_code, priority, has_multiple: repeated(side) })
    }
}

fn repeated(side: &Side) -> Option<&'static str> {
    let mut keys = [(ERROR_CODE, "error_code"), (WEIGHT, "priority")].into_iter();
    keys.find(|&(field, _)| side.values(field).nth(1).is_some()).map(|(_, key)| key)
}

impl Serialize for Control {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "settings"?: &self.settings,
            "error_code"?: &self.error_code,
            "priority"?: self.priority,
            "has_multiple"?: self.has_multiple,
        )
    }
}

#[derive(Serialize)]
struct Setting {
    settings_id: String,
    settings_value: u32,
}

impl Setting {
    fn of(keyed: u64) -> Option<Self> {
        let name = name_in(SETTING_NAMES, keyed >> u32::BITS)?;
        Some(Self { settings_id: name.replace('_', ""), settings_value: keyed as u32 })
    }
}

/// Suricata writes `NOERROR` for the connection, and `NoError` for a stream.
fn error_name(code: u64, stream: u32) -> String {
    let Some(name) = name_in(ERROR_CODES, code) else { return code.to_string() };
    let spell = |word: &str| match stream {
        0 => word.to_owned(),
        _ => word[..1].to_owned() + &word[1..].to_ascii_lowercase(),
    };
    name.split('_').map(spell).collect()
}

fn name_in(table: &[(&'static str, u16)], number: u64) -> Option<&'static str> {
    table.iter().find(|(_, known)| u64::from(*known) == number).map(|&(name, _)| name)
}
