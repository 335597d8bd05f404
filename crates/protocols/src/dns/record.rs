//! EVE's `dns` object, in its version 3.

use std::net::Ipv4Addr;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::message::Message;
use super::names::*;
use super::wire::{Contents, Data, Entry, NAME_LIMIT, Section};
use crate::support::reader::Reader;
use crate::support::text::{in_full, with_colons};
use crate::{Direction, Text, members, object};

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { id, direction, header, contents, .. } = self;
        let bit = |place: u16| (header.flags >> place & 1 == 1).then_some(true);
        let mut room = Room::for_message(self.length);
        let queries = contents.section(Section::Questions).iter();
        let queries = queries.take_while(|it| room.takes(it));
        let queries = Vec::from_iter(queries.map(|it| Query(contents.at(&it.name), it.kind)));
        let [answers, authorities, additionals] =
            [Section::Answers, Section::Authorities, Section::Additionals].map(|section| {
                Some(resources(contents, section, &mut room)).filter(|all| !all.is_empty())
            });
        object!(serializer,
            "version": 3,
            "type": if *direction == Direction::ToServer { "request" } else { "response" },
            "tx_id": id,
            "id": header.id,
            "flags": format_args!("{:x}", header.flags),
            "qr"?: bit(15), "aa"?: bit(10), "tc"?: bit(9), "rd"?: bit(8), "ra"?: bit(7), "z"?: bit(6),
            "opcode": header.opcode(),
            "rcode": Named(header.response_code(), CODES),
            "queries"?: Some(queries).filter(|all| !all.is_empty()),
            "answers"?: &answers,
            "grouped"?: answers.as_deref().map(Grouped::of),
            "authorities"?: authorities,
            "additionals"?: additionals,
        )
    }
}

/// For the names in a record. By pointers and `TXT` strings, a packet could repeat megabytes of them.
pub(super) struct Room(usize);

impl Room {
    pub fn for_message(length: usize) -> Self {
        /// An address takes 16 bytes of a message, and its name has 255 at most.
        const EXPANSION: usize = 16;
        Self(EXPANSION * length + 2 * NAME_LIMIT)
    }

    pub fn takes(&mut self, entry: &Entry) -> bool {
        /// For the keys around each.
        const LEAST: usize = 16;
        let in_data = match &entry.data {
            Data::Name(name) | Data::Service { target: name, .. } => name.len(),
            Data::Authority { server, mailbox, .. } => server.len() + mailbox.len(),
            Data::Bytes(_) => 0,
        };
        let left = self.0.checked_sub(LEAST.max(entry.name.len() + in_data));
        self.0 = left.unwrap_or(0);
        left.is_some()
    }
}

/// A name, and a type.
struct Query<'a>(&'a [u8], u16);

impl Serialize for Query<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "rrname": Text(self.0),
            "rrtype": Named(self.1, TYPES),
            "rrname_truncated"?: (self.0.len() == NAME_LIMIT).then_some(true),
        )
    }
}

struct Resource<'a> {
    name: Text<'a>,
    kind: u16,
    ttl: u32,
    value: Option<Value<'a>>,
}

impl Serialize for Resource<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut resource = serializer.serialize_map(None)?;
        members!(resource, "rrname": self.name, "rrtype": Named(self.kind, TYPES), "ttl": self.ttl);
        if let Some(value) = &self.value {
            resource.serialize_entry(value.key(), value)?;
        }
        resource.end()
    }
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Value<'a> {
    Ipv4(Ipv4Addr),
    Spelled(String),
    Text(Text<'a>),
    Service {
        priority: u16,
        weight: u16,
        port: u16,
        name: Text<'a>,
    },
    Authority {
        mname: Text<'a>,
        rname: Text<'a>,
        serial: u32,
        refresh: u32,
        retry: u32,
        expire: u32,
        minimum: u32,
    },
    Fingerprint {
        fingerprint: String,
        algo: u8,
        r#type: u8,
    },
    Options(Vec<Extension>),
}

/// An option of EDNS.
#[derive(Clone, Serialize)]
struct Extension {
    code: u16,
    data: String,
}

impl<'a> Value<'a> {
    fn of(entry: &Entry, contents: &'a Contents) -> Option<Self> {
        let text = |span| Text(contents.at(span));
        Some(match entry.data {
            Data::Name(ref name) => Self::Text(text(name)),
            Data::Service { numbers: [priority, weight, port], ref target } => {
                Self::Service { priority, weight, port, name: text(target) }
            }
            Data::Authority { ref server, ref mailbox, numbers } => {
                let [serial, refresh, retry, expire, minimum] = numbers;
                let (mname, rname) = (text(server), text(mailbox));
                Self::Authority { mname, rname, serial, refresh, retry, expire, minimum }
            }
            Data::Bytes(ref span) => Self::of_bytes(entry.kind, contents.at(span))?,
        })
    }

    fn of_bytes(kind: u16, bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Some(match (kind, bytes) {
            (A, &[a, b, c, d]) => Self::Ipv4([a, b, c, d].into()),
            (AAAA, _) => Self::Spelled(in_full(<[u8; 16]>::try_from(bytes).ok()?.into())),
            (NULL, _) => Self::Text(Text(bytes)),
            (SSHFP, &[algo, r#type, ref digest @ ..]) => {
                Self::Fingerprint { fingerprint: with_colons(digest), algo, r#type }
            }
            (OPT, _) => {
                let next = || {
                    Some(Extension { code: reader.u16()?, data: hex::encode(reader.vector(2)?.0) })
                };
                let options = Vec::from_iter(std::iter::from_fn(next));
                (!options.is_empty()).then_some(Self::Options(options))?
            }
            _ => return None,
        })
    }

    fn key(&self) -> &'static str {
        match self {
            Self::Ipv4(_) | Self::Spelled(_) | Self::Text(_) => "rdata",
            Self::Service { .. } => "srv",
            Self::Authority { .. } => "soa",
            Self::Fingerprint { .. } => "sshfp",
            Self::Options(_) => "opt",
        }
    }

    /// Whether the schema has a place for it there.
    fn fits(&self, section: Section) -> bool {
        match self {
            Self::Ipv4(_) | Self::Spelled(_) | Self::Text(_) => true,
            Self::Authority { .. } => section != Section::Additionals,
            Self::Service { .. } | Self::Fingerprint { .. } => section == Section::Answers,
            Self::Options(_) => section == Section::Additionals,
        }
    }
}

/// A `TXT` record gives one for each of its strings, and EDNS without options none.
fn resources<'a>(contents: &'a Contents, section: Section, room: &mut Room) -> Vec<Resource<'a>> {
    let mut all = Vec::with_capacity(contents.section(section).len());
    for entry in contents.section(section) {
        let name = Text(contents.at(&entry.name));
        let with = |value| Resource { name, kind: entry.kind, ttl: entry.ttl, value };
        match (&entry.data, Value::of(entry, contents)) {
            (Data::Bytes(span), _) if entry.kind == TXT => {
                let mut reader = Reader(contents.at(span));
                let strings = std::iter::from_fn(|| reader.vector(1));
                let strings = strings.take_while(|_| room.takes(entry));
                all.extend(strings.map(|string| with(Some(Value::Text(Text(string.0))))));
            }
            (_, None) if entry.kind == OPT => {}
            _ if !room.takes(entry) => break,
            (_, value) => all.push(with(value.filter(|it| it.fits(section)))),
        }
    }
    all
}

/// The answers' values, by their type.
struct Grouped<'a>(Vec<(u16, Vec<Value<'a>>)>);

impl<'a> Grouped<'a> {
    fn of(answers: &[Resource<'a>]) -> Self {
        let mut groups: Vec<(_, Vec<_>)> = Vec::new();
        for (kind, value) in answers.iter().filter_map(|it| Some((it.kind, it.value.clone()?))) {
            match groups.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, values)) => values.push(value),
                None => groups.push((kind, vec![value])),
            }
        }
        Self(groups)
    }
}

impl Serialize for Grouped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(kind, values)| (Named(*kind, TYPES), values)))
    }
}
