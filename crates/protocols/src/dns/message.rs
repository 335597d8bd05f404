//! The header and questions of a DNS message, and EVE's `dns` object.

use crate::Direction::{self, ToServer};
use serde_json::{Map, Value, json};

use super::{OPCODE, QUERY};
use crate::support::insert_text;
use crate::support::reader::Reader;
use crate::{Buffer, Counters, Field, Readiness, Transaction};

pub(super) const HEADER_BYTES: usize = 12;

/// Real messages have one question. Compression lets a false one ask thousands of long ones.
const QUESTION_LIMIT: u16 = 32;

/// The most bytes of a name that are kept. A valid one has at most 255.
const NAME_LIMIT: usize = 1024;

/// The most compression pointers followed in one name, which ends any loop.
const POINTER_LIMIT: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Header {
    id: u16,
    flags: u16,
    /// Questions, answers, authorities and additional records.
    counts: [u16; 4],
}

impl Header {
    pub fn read(message: &[u8]) -> Option<Self> {
        let mut reader = Reader(message);
        let mut next = || reader.u16();
        Some(Self { id: next()?, flags: next()?, counts: [next()?, next()?, next()?, next()?] })
    }

    pub fn is_response(self) -> bool {
        self.flags & 0x8000 != 0
    }

    /// One question, perhaps with EDNS, and no flags but RD, AD and CD.
    pub fn is_ordinary_query(self) -> bool {
        self.flags & !0x0130 == 0 && matches!(self.counts, [1, 0, 0, 0 | 1])
    }

    pub fn questions(self) -> u16 {
        self.counts[0]
    }

    pub fn record_count(self) -> usize {
        self.counts.into_iter().map(usize::from).sum()
    }

    fn opcode(self) -> u16 {
        self.flags >> 11 & 0xf
    }
}

struct Question {
    name: Vec<u8>,
    record_type: u16,
    class: u16,
}

impl Question {
    fn read(reader: &mut Reader, message: &[u8]) -> Option<Self> {
        let name = read_name(reader, message)?;
        Some(Self { name, record_type: reader.u16()?, class: reader.u16()? })
    }
}

/// Whether the first question is whole, and of class IN.
pub(super) fn asks_about_the_internet(message: &[u8]) -> bool {
    let body = message.get(HEADER_BYTES..).unwrap_or_default();
    Question::read(&mut Reader(body), message).is_some_and(|question| question.class == 1)
}

/// The labels, with dots between them.
fn read_name(reader: &mut Reader, message: &[u8]) -> Option<Vec<u8>> {
    let mut name = Vec::with_capacity(64);
    let mut pointer = read_labels(reader, &mut name)?;
    for _ in 0..POINTER_LIMIT {
        let Some(offset) = pointer.filter(|_| name.len() < NAME_LIMIT) else { return Some(name) };
        pointer = read_labels(&mut Reader(message.get(offset..)?), &mut name)?;
    }
    None
}

/// Reads to the end of a name, or to a pointer, which it gives.
fn read_labels(reader: &mut Reader, name: &mut Vec<u8>) -> Option<Option<usize>> {
    loop {
        match usize::from(reader.u8()?) {
            0 => return Some(None),
            high @ 0xc0.. => return Some(Some((high & 0x3f) << 8 | usize::from(reader.u8()?))),
            length => {
                if !name.is_empty() {
                    name.push(b'.');
                }
                name.extend_from_slice(reader.bytes(length)?);
                name.truncate(NAME_LIMIT);
            }
        }
    }
}

pub(super) struct Message {
    id: u64,
    direction: Direction,
    header: Header,
    questions: Vec<Question>,
}

impl Message {
    /// Nothing after the first question has to be sound, as a server may not mind either.
    pub fn parse(
        id: u64,
        direction: Direction,
        bytes: &[u8],
        counters: &mut Counters,
    ) -> Option<Self> {
        let header = Header::read(bytes)?;
        let mut reader = Reader(&bytes[HEADER_BYTES..]);
        let wanted = header.questions().min(QUESTION_LIMIT);
        let questions: Vec<_> =
            (0..wanted).map_while(|_| Question::read(&mut reader, bytes)).collect();
        if questions.is_empty() && wanted > 0 {
            return None;
        }
        if header.questions() > wanted || questions.iter().any(|it| it.name.len() == NAME_LIMIT) {
            counters.app_limit_hits += 1;
        }
        Some(Self { id, direction, header, questions })
    }

    pub fn memory(&self) -> usize {
        let names: usize = self.questions.iter().map(|question| question.name.capacity()).sum();
        names + self.questions.capacity() * size_of::<Question>()
    }

    fn describe_query(&self, question: &Question) -> Value {
        json!({
            "type": "query",
            "id": self.header.id,
            "rrname": String::from_utf8_lossy(&question.name),
            "rrtype": type_name(question.record_type),
            "tx_id": self.id,
            "opcode": self.header.opcode(),
        })
    }

    fn describe_answer(&self) -> Value {
        let Header { id, flags, .. } = self.header;
        let mut answer = Map::new();
        answer.insert("version".into(), 2.into());
        answer.insert("type".into(), "answer".into());
        answer.insert("id".into(), id.into());
        answer.insert("flags".into(), format!("{flags:x}").into());
        let bits = [("qr", 15), ("aa", 10), ("tc", 9), ("rd", 8), ("ra", 7), ("z", 6)];
        for (name, _) in bits.into_iter().filter(|(_, bit)| flags >> bit & 1 == 1) {
            answer.insert(name.into(), true.into());
        }
        answer.insert("opcode".into(), self.header.opcode().into());
        if let Some(question) = self.questions.first() {
            insert_text(&mut answer, "rrname", Some(&question.name));
            answer.insert("rrtype".into(), type_name(question.record_type).into());
        }
        answer.insert("rcode".into(), code_name(flags & 0xf).into());
        answer.into()
    }
}

impl Transaction for Message {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        u32::from(direction == self.direction)
    }

    fn is_complete(&self, _: Direction) -> bool {
        true
    }

    fn readiness(&self, _: Buffer, _: Direction) -> Readiness {
        Readiness::Final
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        let is_query = (buffer, direction, self.direction) == (QUERY, ToServer, ToServer);
        Some(&self.questions.get(position).filter(|_| is_query)?.name)
    }

    fn number(&self, field: Field, direction: Direction) -> Option<u64> {
        ((field, direction) == (OPCODE, self.direction)).then(|| self.header.opcode().into())
    }

    fn describe(&self, event: &mut Map<String, Value>) {
        let dns = if self.direction == ToServer {
            let queries = self.questions.iter().map(|question| self.describe_query(question));
            json!({"query": queries.collect::<Value>()})
        } else {
            json!({"answer": self.describe_answer()})
        };
        event.insert("dns".into(), dns);
    }
}

fn type_name(record_type: u16) -> String {
    let name = match record_type {
        1 => "A",
        2 => "NS",
        5 => "CNAME",
        6 => "SOA",
        10 => "NULL",
        12 => "PTR",
        13 => "HINFO",
        15 => "MX",
        16 => "TXT",
        25 => "KEY",
        28 => "AAAA",
        33 => "SRV",
        35 => "NAPTR",
        39 => "DNAME",
        41 => "OPT",
        43 => "DS",
        44 => "SSHFP",
        46 => "RRSIG",
        47 => "NSEC",
        48 => "DNSKEY",
        50 => "NSEC3",
        52 => "TLSA",
        65 => "HTTPS",
        99 => "SPF",
        249 => "TKEY",
        250 => "TSIG",
        255 => "ANY",
        256 => "URI",
        _ => return record_type.to_string(),
    };
    name.into()
}

fn code_name(code: u16) -> String {
    const NAMES: [&str; 11] = [
        "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET",
        "NXRRSET", "NOTAUTH", "NOTZONE",
    ];
    NAMES.get(usize::from(code)).map_or_else(|| code.to_string(), |&name| name.into())
}
