//! DCE/RPC's protocol data units: version 5 in a stream, and version 4 in a datagram.

use crate::Direction::{self, ToClient, ToServer};
use crate::support::fields::Fields;

pub const HEADER_BYTES: usize = 16;
const DATAGRAM_HEADER_BYTES: usize = 80;

pub const REQUEST: u8 = 0;
pub const RESPONSE: u8 = 2;
const FAULT: u8 = 3;
const REJECT: u8 = 6;
pub const BIND: u8 = 11;
const BIND_ACK: u8 = 12;
const BIND_NAK: u8 = 13;
pub const ALTER_CONTEXT: u8 = 14;
const ALTER_CONTEXT_RESPONSE: u8 = 15;
const AUTH3: u8 = 16;
const SHUTDOWN: u8 = 17;
const LAST_KIND: u8 = 20;

pub struct Pdu<'a> {
    pub kind: u8,
    pub key: Key,
    pub minor_version: u8,
    pub is_first_fragment: bool,
    pub is_last_fragment: bool,
    pub is_little_endian: bool,
    pub body: Body<'a>,
}

/// What the PDUs of one call have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Call(u32),
    Activity { uuid: u128, sequence: u32 },
}

pub enum Body<'a> {
    Request {
        operation: u16,
        callee: Callee,
        stub: &'a [u8],
    },
    Response(&'a [u8]),
    Offer(Vec<Context>),
    /// One for each context that was offered.
    Results(Vec<u16>),
    Other,
}

pub enum Callee {
    Context(u16),
    Interface(Interface),
}

#[derive(Clone, Copy)]
pub struct Interface {
    pub uuid: u128,
    pub major: u16,
    pub minor: u16,
}

/// An interface, under the number by which requests name it.
#[derive(Clone, Copy)]
pub struct Context {
    pub id: u16,
    pub interface: Interface,
    /// The server's answer to the offer. 0 accepts it.
    pub result: Option<u16>,
}

pub fn sender(kind: u8) -> Direction {
    match kind {
        RESPONSE | FAULT | REJECT | BIND_ACK | BIND_NAK | ALTER_CONTEXT_RESPONSE | SHUTDOWN => {
            ToClient
        }
        _ => ToServer,
    }
}

pub fn answers(answer: u8, request: u8) -> bool {
    matches!(
        (request, answer),
        (REQUEST, RESPONSE | REJECT)
            | (BIND, BIND_ACK | BIND_NAK)
            | (ALTER_CONTEXT, ALTER_CONTEXT_RESPONSE)
            | (_, FAULT)
    )
}

fn in_own_order(pdu: &[u8]) -> Fields<'_> {
    Fields { bytes: pdu, is_little_endian: pdu.get(4).is_some_and(|format| format & 0x10 != 0) }
}

/// The length of the PDU that begins with a header. A server asks no more of the header than this.
pub fn length(header: &[u8]) -> Option<usize> {
    in_own_order(header).short(8).filter(|&length| header[0] == 5 && length >= HEADER_BYTES)
}

/// Whether bytes begin with a header that can hardly come by chance.
pub fn starts_pdu(bytes: &[u8]) -> bool {
    let [5, 0 | 1, REQUEST | RESPONSE | FAULT | BIND..=LAST_KIND, _, 0 | 1 | 0x10 | 0x11, 0..4, ..] =
        bytes
    else {
        return false;
    };
    let credentials = in_own_order(bytes).short(10);
    bytes.len() >= HEADER_BYTES && length(bytes) > credentials
}

impl<'a> Pdu<'a> {
    /// Here Suricata counts a response's last 8 bytes of header as stub data, and rules are written for that.
    pub fn of_connection(bytes: &'a [u8]) -> Option<Self> {
        let mut pdu = Self::of_pipe(bytes)?;
        if let Body::Response(stub) = &mut pdu.body {
            *stub = &bytes[HEADER_BYTES..];
        }
        Some(pdu)
    }

    pub fn of_pipe(bytes: &'a [u8]) -> Option<Self> {
        let fields = in_own_order(bytes);
        let kind = fields.u8(2).filter(|&kind| kind <= LAST_KIND)?;
        // As in Suricata, the stub data has any object UUID before it and credentials behind it.
        let stub = bytes.get(24..);
        let body = match kind {
            REQUEST => Body::Request {
                operation: fields.u16(22)?,
                callee: Callee::Context(fields.u16(20)?),
                stub: stub?,
            },
            RESPONSE => Body::Response(stub?),
            BIND | ALTER_CONTEXT => Body::Offer(offer(fields)?),
            BIND_ACK | ALTER_CONTEXT_RESPONSE => Body::Results(results(fields)?),
            _ => Body::Other,
        };
        Some(Self {
            kind,
            key: Key::Call(fields.u32(12)?),
            minor_version: fields.u8(1)?,
            is_first_fragment: fields.u8(3)? & 0x01 != 0,
            is_last_fragment: fields.u8(3)? & 0x02 != 0 || !matches!(kind, REQUEST | RESPONSE),
            is_little_endian: fields.is_little_endian,
            body,
        })
    }

    pub fn of_datagram(bytes: &'a [u8]) -> Option<Self> {
        const IS_LAST: u8 = 0x02;
        const IS_FRAGMENT: u8 = 0x04;
        let (&[4, kind, flags, ..], fields) = (bytes, in_own_order(bytes)) else { return None };
        // Suricata takes this UUID for little-endian, whatever the header declares.
        let activity = uuid(Fields::little_endian(bytes), 40)?;
        let stub = fields.slice(DATAGRAM_HEADER_BYTES, fields.short(74)?)?;
        let body = match kind {
            REQUEST => Body::Request {
                operation: fields.u16(68)?,
                callee: Callee::Interface(interface(fields, 24, 60)?),
                stub,
            },
            RESPONSE => Body::Response(stub),
            _ if kind < BIND => Body::Other,
            _ => return None,
        };
        Some(Self {
            kind,
            key: Key::Activity { uuid: activity, sequence: fields.u32(64)? },
            minor_version: 0,
            is_first_fragment: false,
            is_last_fragment: flags & (IS_FRAGMENT | IS_LAST) != IS_FRAGMENT,
            is_little_endian: fields.is_little_endian,
            body,
        })
    }

    /// Whether it asks or answers. The others only keep the association going.
    pub fn is_part_of_call(&self) -> bool {
        !matches!(self.body, Body::Other) || matches!(self.kind, FAULT | REJECT | BIND_NAK)
    }

    pub fn ends_authentication(&self) -> bool {
        self.kind == AUTH3
    }
}

fn uuid(fields: Fields<'_>, at: usize) -> Option<u128> {
    let time = u64::from(fields.u32(at)?) << 32
        | u64::from(fields.u16(at + 4)?) << 16
        | u64::from(fields.u16(at + 6)?);
    Some(u128::from(time) << 64 | u128::from(u64::from_be_bytes(fields.array(at + 8)?)))
}

fn interface(fields: Fields<'_>, uuid_at: usize, version_at: usize) -> Option<Interface> {
    let version = fields.u32(version_at)?;
    let (major, minor) = (version as u16, (version >> 16) as u16);
    Some(Interface { uuid: uuid(fields, uuid_at)?, major, minor })
}

fn offer(pdu: Fields<'_>) -> Option<Vec<Context>> {
    const SYNTAX_BYTES: usize = 20;
    let mut rest = pdu.from(28);
    let contexts = (0..pdu.u8(24)?).map(|_| {
        let context =
            Context { id: rest.u16(0)?, interface: interface(rest, 4, 20)?, result: None };
        rest = rest.from(4 + SYNTAX_BYTES * (1 + usize::from(rest.u8(2)?)));
        Some(context)
    });
    contexts.collect()
}

fn results(pdu: Fields<'_>) -> Option<Vec<u16>> {
    const RESULT_BYTES: usize = 24;
    let list = pdu.from((26 + pdu.short(24)?).next_multiple_of(4));
    (0..usize::from(list.u8(0)?)).map(|place| list.u16(4 + place * RESULT_BYTES)).collect()
}
