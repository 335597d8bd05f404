//! DCE/RPC (The Open Group's C706, and MS-RPCE) over TCP and UDP. A call with its answer is a
//! transaction, and so is a bind. SMB's pipes carry the same [`Call`]s.

mod call;
mod channel;
mod pdu;
mod record;

use std::ops::Range;

use crate::Direction::{self, ToServer};

pub(crate) use self::call::Call;
pub(crate) use self::channel::{Channel, Cutter};
pub(crate) use self::pdu::{Pdu, starts_pdu};
pub(crate) use self::record::{Record, hyphenated};
use crate::probe::Probe;
use crate::support::outstanding::{Entry, Outstanding};
use crate::{
    Batch, Buffer, Counters, Describe, Descriptor, Endpoints, Field, Keyword, List, Parser,
    Readiness, Status, Transaction, Transport,
};

/// The arguments of a request, or the results in a response, from all its fragments.
pub const STUB_DATA: Buffer = Buffer::new("dcerpc.stub_data");
pub const OPERATION: Field = Field("dcerpc.opnum");
/// The two halves of the UUID of the interface that is called, and its major version.
pub const INTERFACE: [Field; 3] =
    [Field("dcerpc.iface"), Field("dcerpc.iface's end"), Field("dcerpc.iface's version")];

pub(crate) const OPERATIONS: Keyword =
    Keyword::List(OPERATION, "numbers and ranges such as 15,18-24", operations);

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    transports: &[Transport::Tcp, Transport::Udp],
    may_follow: |data| data.starts_with(&[5]),
    parser: Some(parser),
    resumes: true,
    buffers: &[STUB_DATA],
    keywords: &[
        ("dcerpc.iface", Keyword::Interface(&INTERFACE)),
        ("dce_iface", Keyword::Interface(&INTERFACE)),
        ("dcerpc.opnum", OPERATIONS),
        ("dce_opnum", OPERATIONS),
        ("dce_stub_data", Keyword::Sticky(STUB_DATA)),
    ],
    is_two_way: true,
    ..Descriptor::new("dcerpc", probe)
};

/// Snort 3 writes blanks for the commas.
fn operations(text: &str) -> Option<List> {
    let ranges = text.split([',', ' ']).filter(|word| !word.is_empty()).map(|word| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last).then(|| first.into()..=last.into())
    });
    Some(List { ranges: ranges.collect::<Option<_>>()?, negated: false })
}

fn probe(endpoints: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    /// One query in 65,536 has an id that reads as the version.
    const DNS_PORT: u16 = 53;
    match (endpoints.transport, data) {
        _ if [endpoints.client.port(), endpoints.server.port()].contains(&DNS_PORT) => Probe::No,
        (Transport::Tcp, [5] | [5, 0] | [5, 0, 0 | 2 | 3 | 11..=20, ..])
            if data.len() < pdu::HEADER_BYTES =>
        {
            Probe::TooShort
        }
        (Transport::Tcp, &[5, 0, kind, ..]) if starts_pdu(data) => Probe::Sent(pdu::sender(kind)),
        (Transport::Udp, [4, pdu::REQUEST, _, 0..4, 0 | 1 | 0x10 | 0x11, 0..4, ..])
            if Pdu::of_datagram(data).is_some() =>
        {
            Probe::Sent(ToServer)
        }
        _ => Probe::No,
    }
}

fn parser(endpoints: &Endpoints, _: bool) -> Box<dyn Parser> {
    let (channel, calls, is_closed) = Default::default();
    Box::new(DceRpc { transport: endpoints.transport, channel, calls, is_closed })
}

struct DceRpc {
    transport: Transport,
    channel: Channel,
    calls: Outstanding<NumberedCall>,
    /// By direction.
    is_closed: [bool; 2],
}

impl DceRpc {
    fn take(&mut self, pdu: Option<Pdu<'_>>, counters: &mut Counters) {
        counters.app_errors += u64::from(pdu.is_none());
        let Some(pdu) = pdu else { return };
        self.calls.abandon(|it| it.call.is_displaced_by(&pdu));
        let position = match self.calls.oldest_open(|it| it.call.awaits(&pdu)) {
            Some(position) => position,
            None if pdu.is_part_of_call() => {
                counters.app_transactions += 1;
                self.calls.begin(|id| NumberedCall { id, call: Call::new(&pdu) })
            }
            None => return,
        };
        self.calls.edit(position, |it| it.call.add(pdu, &mut self.channel, counters));
        self.calls.trim(counters);
    }
}

impl Parser for DceRpc {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        if self.transport == Transport::Udp {
            self.take(Pdu::of_datagram(data), counters);
            return 0;
        }
        let batch = Batch::new(counters);
        while batch.takes(data, counters)
            && let Some(bytes) = self.channel.cutter(direction).next_pdu(&mut data)
        {
            self.take(Pdu::of_connection(&bytes), counters);
        }
        data.len()
    }

    fn gap(&mut self, direction: Direction, _: u64, _: &mut Counters) {
        self.channel.cutter(direction).lose();
    }

    fn close(&mut self, direction: Direction, _: &mut Counters) {
        self.is_closed[direction.index()] = true;
        if self.is_closed == [true; 2] {
            self.calls.abandon(|_| true);
        }
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.calls.get(position)?)
    }

    fn take_changed(&mut self) -> Range<usize> {
        self.calls.take_changed()
    }

    fn release(&mut self, id: u64) {
        self.calls.release(id);
    }

    fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.channel.is_unused()
    }

    fn status(&self) -> Status {
        Status::Parsing
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.channel.memory() + self.calls.memory()
    }
}

struct NumberedCall {
    id: u64,
    call: Call,
}

impl Entry for NumberedCall {
    const BYTE_LIMIT: usize = 16 << 20;

    fn memory(&self) -> usize {
        self.call.memory()
    }

    fn abandon(&mut self) {
        self.call.abandon();
    }
}

impl Transaction for NumberedCall {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        self.call.side(direction).revision
    }

    fn is_complete(&self, direction: Direction) -> bool {
        self.call.side(direction).is_complete
    }

    fn readiness(&self, _: Buffer, direction: Direction) -> Readiness {
        self.call.readiness(direction)
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        self.call.buffer(buffer, direction).filter(|_| position == 0)
    }

    fn number(&self, field: Field, _: Direction, position: usize) -> Option<u64> {
        self.call.number(field, position)
    }

    fn is_little_endian(&self, direction: Direction) -> bool {
        self.call.side(direction).is_little_endian
    }

    fn describe(&self, add: Describe<'_>) {
        add("dcerpc", &Record { call: &self.call, is_in_pipe: false });
    }
}
