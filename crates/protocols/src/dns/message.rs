//! A DNS message as a transaction.

use super::wire::{Contents, Data, Header, Section, Span};
use super::*;
use crate::{Anomaly, Describe, Readiness};

pub(super) struct Message {
    pub id: u64,
    pub direction: Direction,
    pub header: Header,
    pub contents: Contents,
    /// The values of [`RESPONSE_NAMES`].
    names: Vec<Span>,
}

impl Message {
    /// Nothing after the first question has to be sound, as a server may not mind either.
    pub fn parse(id: u64, direction: Direction, header: Header, bytes: &[u8]) -> Self {
        /// The first that IANA has not assigned.
        const UNKNOWN_OPCODE: u16 = 7;
        let mut contents = Contents::read(header, bytes);
        let anomalies = &mut contents.anomalies;
        anomalies.add_if(direction == ToServer && header.is_response(), Odd::NotRequest);
        anomalies.add_if(direction == ToClient && !header.is_response(), Odd::NotResponse);
        anomalies.add_if(header.flags & 0x40 != 0, Odd::ZFlagSet);
        anomalies.add_if(header.opcode() >= UNKNOWN_OPCODE, Odd::InvalidOpcode);
        let entries = contents.entries().iter().filter(|_| direction == ToClient);
        let names = entries.flat_map(|entry| match &entry.data {
            Data::Name(name) | Data::Authority { server: name, .. } => {
                [entry.name.clone(), name.clone()]
            }
            _ => [entry.name.clone(), 0..0],
        });
        let names = names.filter(|name| !name.is_empty()).collect();
        Self { id, direction, header, contents, names }
    }

    /// Whether not even its first question can be read.
    pub fn is_broken(&self) -> bool {
        self.header.questions() > 0 && self.contents.entries().is_empty()
    }

    pub fn memory(&self) -> usize {
        self.contents.memory() + self.names.capacity() * size_of::<Span>()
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
        if self.is_broken() { Readiness::Pending } else { Readiness::Final }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        let name_in = |section| Some(&self.contents.section(section).get(position)?.name);
        let name = match buffer {
            _ if direction != self.direction || !buffer.may_have(direction, position) => None,
            QUERY | QUESTION_NAMES => name_in(Section::Questions),
            ANSWER_NAMES => name_in(Section::Answers),
            AUTHORITY_NAMES => name_in(Section::Authorities),
            ADDITIONAL_NAMES => name_in(Section::Additionals),
            RESPONSE_NAMES => self.names.get(position),
            _ => None,
        };
        Some(self.contents.at(name?))
    }

    fn number(&self, field: Field, direction: Direction, position: usize) -> Option<u64> {
        let typed = if direction == ToServer { Section::Questions } else { Section::Answers };
        Some(u64::from(match (field, position) {
            _ if direction != self.direction || self.is_broken() => return None,
            (OPCODE, 0) => self.header.opcode(),
            (RESPONSE_CODE, 0) => self.header.response_code(),
            (RECORD_TYPE, _) => self.contents.section(typed).get(position)?.kind,
            _ => return None,
        }))
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        if direction == self.direction { &self.contents.anomalies } else { &[] }
    }

    fn has_record(&self) -> bool {
        !self.is_broken()
    }

    fn describe(&self, add: Describe<'_>) {
        add("dns", self);
    }
}
