//! Multicast DNS (RFC 6762). Anyone may answer, so a message's header alone says what it is.

use serde::{Serialize, Serializer};

use super::names::{Named, OPT, PTR, TXT, TYPES};
use super::record::Room;
use super::wire::{Contents, Data, Entry, Header, NAME_LIMIT, Section};
use super::{ANOMALIES, Dns, Message, Service};
use crate::probe::Probe;
use crate::support::reader::Reader;
use crate::support::unless_empty;
use crate::{Buffer, Descriptor, Direction, Endpoints, Text, Transport, object};

const PORT: u16 = 5353;

pub const QUESTION_NAMES: Buffer = Buffer::new("mdns.queries.rrname").repeated();
pub const ANSWER_NAMES: Buffer = Buffer::new("mdns.answers.rrname").repeated();
pub const AUTHORITY_NAMES: Buffer = Buffer::new("mdns.authorities.rrname").repeated();
pub const ADDITIONAL_NAMES: Buffer = Buffer::new("mdns.additionals.rrname").repeated();
/// Each name in a response, also those in its records' data.
pub const RESPONSE_NAMES: Buffer = Buffer::new("mdns.response.rrname").repeated();

pub(super) const BUFFERS: [Buffer; 5] =
    [QUESTION_NAMES, ANSWER_NAMES, AUTHORITY_NAMES, ADDITIONAL_NAMES, RESPONSE_NAMES];

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    transports: &[Transport::Udp],
    parser: Some(|endpoints, _| Dns::parser(Service::Multicast, endpoints)),
    resumes: true,
    buffers: &BUFFERS,
    anomalies: ANOMALIES,
    ..Descriptor::new("mdns", probe)
};

fn probe(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    let is_on_port = [endpoints.client.port(), endpoints.server.port()].contains(&PORT);
    let is_plausible = is_on_port && Header::read(data).is_some_and(|it| it.fits(data.len()));
    if is_plausible { Probe::Sent(direction) } else { Probe::No }
}

/// EVE's `mdns` object.
pub(super) struct Record<'a>(pub &'a Message);

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use Section::*;
        let Message { header, contents, length, .. } = self.0;
        let flags = ["aa", "tc", "rd", "ra", "z", "ad", "cd"].into_iter().zip((4..=10).rev());
        let flags = flags.filter(|(_, place)| header.flags >> place & 1 == 1).map(|it| it.0);
        let mut room = Room::for_message(*length);
        let [queries, answers, authorities, additionals] =
            [Questions, Answers, Authorities, Additionals].map(|section| {
                let entries = contents.section(section).iter().filter(|it| it.kind != OPT);
                let entries = entries.take_while(|it| room.takes(it));
                unless_empty(entries.map(|entry| Item { contents, section, entry }))
            });
        object!(serializer,
            "type": if header.is_response() { "response" } else { "request" },
            "id": header.id,
            "flags"?: unless_empty(flags),
            "opcode": header.opcode(),
            "rcode": header.response_code(),
            "queries"?: queries,
            "answers"?: answers,
            "authorities"?: authorities,
            "additionals"?: additionals,
        )
    }
}

/// A question or a resource record, with as much of its data as the schema has a place for.
struct Item<'a> {
    contents: &'a Contents,
    section: Section,
    entry: &'a Entry,
}

impl Serialize for Item<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self { contents, section, entry } = self;
        let has_data = matches!(section, Section::Answers | Section::Additionals);
        let (pointer, strings) = match (entry.kind, &entry.data) {
            (PTR, Data::Name(name)) if has_data => (Some(Text(contents.at(name))), None),
            (TXT, Data::Bytes(span)) if has_data => {
                let mut reader = Reader(contents.at(span));
                (None, unless_empty(std::iter::from_fn(|| Some(Text(reader.vector(1)?.0)))))
            }
            _ => (None, None),
        };
        let kind = || Named(entry.kind, TYPES).to_string().to_ascii_lowercase();
        object!(serializer,
            "rrname": Text(contents.at(&entry.name)),
            "rrtype"?: (section == Section::Questions).then(kind),
            "rrname_truncated"?: (entry.name.len() == NAME_LIMIT).then_some(true),
            "ptr"?: pointer,
            "txt"?: strings,
        )
    }
}
