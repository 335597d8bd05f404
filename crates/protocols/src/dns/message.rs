//! A DNS message as a transaction.

use super::wire::{Contents, Data, Header, Section, Span};
use super::*;
use crate::{Anomaly, Describe, Readiness};

const NAME_BUFFERS: [Buffer; 5] =
    [QUESTION_NAMES, ANSWER_NAMES, AUTHORITY_NAMES, ADDITIONAL_NAMES, RESPONSE_NAMES];

pub(crate) struct Message {
    pub id: u64,
    service: Service,
    pub direction: Direction,
    pub(super) header: Header,
    pub(super) contents: Contents,
    /// Of the message as sent.
    pub length: usize,
    /// The values of each of [`NAME_BUFFERS`] in turn, and where each one's end.
    names: Vec<Span>,
    ends: [usize; NAME_BUFFERS.len()],
}

impl Message {
    /// Nothing after the first question has to be sound, as a server may not mind either.
    pub fn parse(id: u64, service: Service, direction: Direction, bytes: &[u8]) -> Option<Self> {
        /// The first that IANA has not assigned.
        const UNKNOWN_OPCODE: u16 = 7;
        let header = Header::read(bytes)?;
        let mut contents = Contents::read(header, bytes);
        let is_answer = match service {
            Service::Unicast => direction == ToClient,
            Service::Multicast => header.is_response(),
        };
        let anomalies = &mut contents.anomalies;
        anomalies.add_if(!is_answer && header.is_response(), Odd::NotRequest);
        anomalies.add_if(is_answer && !header.is_response(), Odd::NotResponse);
        anomalies.add_if(header.flags & 0x40 != 0, Odd::ZFlagSet);
        anomalies.add_if(header.opcode() >= UNKNOWN_OPCODE, Odd::InvalidOpcode);
        let entries = contents.entries().iter().filter(|_| is_answer);
        let of_response = entries.flat_map(|entry| match &entry.data {
            Data::Name(name) | Data::Authority { server: name, .. } => {
                [entry.name.clone(), name.clone()]
            }
            _ => [entry.name.clone(), 0..0],
        });
        let mut names = Vec::with_capacity(contents.entries().len());
        let mut add = |more: &mut dyn Iterator<Item = Span>| {
            names.extend(more.filter(|name| !name.is_empty()));
            names.len()
        };
        let [questions, answers, authorities, additionals] =
            [Section::Questions, Section::Answers, Section::Authorities, Section::Additionals].map(
                |section| add(&mut contents.section(section).iter().map(|it| it.name.clone())),
            );
        let ends = [questions, answers, authorities, additionals, add(&mut { of_response })];
        Some(Self { id, service, direction, header, contents, length: bytes.len(), names, ends })
    }

    /// Whether not even its first question can be read.
    pub fn is_broken(&self) -> bool {
        self.header.questions() > 0 && self.contents.entries().is_empty()
    }

    /// Whether it asks something, and has room for what its header claims.
    pub fn is_query(&self) -> bool {
        self.header.questions() > 0 && !self.header.is_response() && self.header.fits(self.length)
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
        if direction != self.direction || !buffer.may_have(direction, position) {
            return None;
        }
        let buffer = if buffer == QUERY { QUESTION_NAMES } else { buffer };
        let own =
            if self.service == Service::Unicast { &NAME_BUFFERS } else { &multicast::BUFFERS };
        let place = own.iter().position(|&known| known == buffer)?;
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before]);
        Some(self.contents.at(self.names[start..self.ends[place]].get(position)?))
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
        match self.service {
            Service::Unicast => add("dns", self),
            Service::Multicast => add("mdns", &multicast::Record(self)),
        }
    }
}
