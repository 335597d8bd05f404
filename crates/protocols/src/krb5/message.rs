//! One message of Kerberos: what it says in the clear, and its record.

use kerberos_parser::krb5::{ErrorCode, MessageType};
use serde::{Serialize, Serializer};

use super::{CLIENT_NAME, ERROR_CODE, MESSAGE_TYPE, Odd, SERVICE_NAME, TICKET_CIPHER, ciphers};
use crate::Direction::{self, ToClient};
use crate::support::ber::Element;
use crate::{Anomalies, Anomaly, Buffer, Describe, Field, Readiness, Text, Transaction, object};

pub const AS_REQ: u32 = 10;
const AS_REP: u32 = 11;
pub const TGS_REQ: u32 = 12;
const TGS_REP: u32 = 13;
pub const AP_REQ: u32 = 14;
const ERROR: u32 = 30;

/// The most parts of a name that are kept.
const PART_LIMIT: usize = 64;

type Principal = Vec<Vec<u8>>;

fn principal(name: Element<'_>) -> Option<Principal> {
    Some(name.member(1)?.children().take(PART_LIMIT).map(|it| it.contents.to_vec()).collect())
}

fn memory(name: &Principal) -> usize {
    name.capacity() * size_of::<Vec<u8>>() + name.iter().map(Vec::capacity).sum::<usize>()
}

pub(crate) struct Ticket {
    pub realm: Vec<u8>,
    pub service: Principal,
    cipher: i32,
}

impl Ticket {
    fn parse(ticket: Element<'_>) -> Option<Self> {
        let ticket = ticket.inner()?;
        Some(Self {
            realm: ticket.member(1)?.contents.to_vec(),
            service: principal(ticket.member(2)?)?,
            cipher: ticket.member(3)?.member(0)?.integer()?,
        })
    }

    /// The ticket that a client shows to a service.
    pub fn shown_in(request: &[u8]) -> Option<Self> {
        let request = Element::first_of(request).filter(|it| it.application_tag() == Some(AP_REQ));
        Self::parse(request?.inner()?.member(3)?)
    }

    pub fn memory(&self) -> usize {
        self.realm.capacity() + memory(&self.service)
    }
}

#[derive(Default)]
struct Contents {
    client: Option<Principal>,
    realm: Option<Vec<u8>>,
    service: Option<Principal>,
    /// Of the part that is for the client.
    cipher: Option<i32>,
    ticket_cipher: Option<i32>,
    error: Option<i32>,
}

impl Contents {
    fn of_request(request: Element<'_>) -> Option<Self> {
        let body = request.member(4)?;
        Some(Self {
            client: body.member(1).and_then(principal),
            realm: Some(body.member(2)?.contents.to_vec()),
            service: body.member(3).and_then(principal),
            ..Self::default()
        })
    }

    fn of_reply(reply: Element<'_>) -> Option<Self> {
        let ticket = Ticket::parse(reply.member(5)?)?;
        Some(Self {
            client: reply.member(4).and_then(principal),
            realm: Some(reply.member(3)?.contents.to_vec()),
            service: Some(ticket.service),
            cipher: Some(reply.member(6)?.member(0)?.integer()?),
            ticket_cipher: Some(ticket.cipher),
            error: None,
        })
    }

    fn of_error(error: Element<'_>) -> Option<Self> {
        Some(Self {
            client: error.member(8).and_then(principal),
            realm: error.member(7).map(|realm| realm.contents.to_vec()),
            service: error.member(10).and_then(principal),
            error: Some(error.member(6)?.integer()?),
            ..Self::default()
        })
    }
}

pub struct Message {
    id: u64,
    direction: Direction,
    /// `None` if it is too broken to read.
    kind: Option<u32>,
    /// The type of the request that it answers.
    request: Option<u32>,
    contents: Contents,
    anomalies: Anomalies,
}

impl Message {
    /// `None` for a message that is not between a client and its KDC, or lacks its fields. `unanswered` has the type of
    /// the last request.
    pub fn parse(
        id: u64,
        direction: Direction,
        bytes: &[u8],
        unanswered: &mut Option<u32>,
    ) -> Option<Self> {
        let (mut request, mut anomalies, mut read) = (None, Anomalies::default(), None);
        if let Some(message) = Element::first_of(bytes) {
            let kind = message.application_tag()?;
            let is_request = matches!(kind, AS_REQ | TGS_REQ | AP_REQ);
            request = std::mem::replace(unanswered, is_request.then_some(kind));
            let contents = match kind {
                AS_REQ | TGS_REQ => Contents::of_request,
                AS_REP | TGS_REP => Contents::of_reply,
                ERROR => Contents::of_error,
                _ => return None,
            };
            read = Some((kind, message.inner().and_then(contents)?));
        }
        let (kind, contents) = read.unzip();
        let contents = contents.unwrap_or_default();
        anomalies.add_if(kind.is_none(), Odd::MalformedData);
        anomalies.add_if(contents.cipher.is_some_and(ciphers::is_weak), Odd::WeakEncryption);
        Some(Self { id, direction, kind, request, contents, anomalies })
    }

    pub fn memory(&self) -> usize {
        let Contents { client, realm, service, .. } = &self.contents;
        client.iter().chain(service).map(memory).sum::<usize>()
            + realm.as_ref().map_or(0, Vec::capacity)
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
        if self.has_record() { Readiness::Final } else { Readiness::Pending }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        let name = match (buffer, direction) {
            (CLIENT_NAME, ToClient) => &self.contents.client,
            (SERVICE_NAME, ToClient) => &self.contents.service,
            _ => return None,
        };
        Some(name.as_ref()?.get(position)?)
    }

    fn number(&self, field: Field, _: Direction, position: usize) -> Option<u64> {
        match (field, position) {
            (MESSAGE_TYPE, 0) => self.kind.map(u64::from),
            (ERROR_CODE, 0) => self.contents.error.map(|code| code.cast_unsigned().into()),
            (TICKET_CIPHER, 0) => self.contents.ticket_cipher.map(ciphers::value),
            _ => None,
        }
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        if direction == self.direction { &self.anomalies } else { &[] }
    }

    fn has_record(&self) -> bool {
        self.kind.is_some()
    }

    fn describe(&self, add: Describe<'_>) {
        if self.has_record() {
            add("krb5", self);
        }
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const ABSENT: &[u8] = b"<empty>";
        let Contents { client, realm, service, cipher, ticket_cipher, error } = &self.contents;
        let kind = |kind| format!("{:?}", MessageType(kind));
        let [client, service] = [client, service]
            .map(|name| name.as_ref().map_or_else(|| ABSENT.to_vec(), |parts| parts.join(&b'/')));
        object!(serializer,
            "msg_type"?: self.kind.map(kind),
            "failed_request"?: error.map(|_| self.request.map_or_else(|| "UNKNOWN".into(), kind)),
            "error_code"?: error.map(|code| format!("{:?}", ErrorCode(code))),
            "cname": Text(&client),
            "realm": Text(realm.as_deref().unwrap_or(ABSENT)),
            "sname": Text(&service),
            "encryption": cipher.map_or_else(|| "<none>".into(), ciphers::name),
            "weak_encryption": cipher.is_some_and(ciphers::is_weak),
            "ticket_encryption"?: ticket_cipher.map(ciphers::name),
            "ticket_weak_encryption"?: ticket_cipher.map(ciphers::is_weak),
        )
    }
}
