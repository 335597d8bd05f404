//! A request and its answer, put together from their fragments.

use super::pdu::{self, Body, Callee, Context, Key, Pdu};
use super::{Channel, INTERFACE, OPERATION, STUB_DATA};
use crate::Direction::{self, ToClient, ToServer};
use crate::{Buffer, Counters, Field, Readiness};

/// The most stub data that is kept of each direction. It is Suricata's default.
const STUB_LIMIT: usize = 1 << 20;

/// The most operations, and interfaces, that are kept of a request. A further one replaces the last.
const CALLEE_LIMIT: usize = 8;

pub(crate) struct Call {
    pub(super) key: Key,
    pub(super) minor_version: u8,
    /// Servers differ on which counts if the fragments of a request disagree.
    pub(super) operations: Vec<u16>,
    /// Those that a bind offers, or that a request calls.
    pub(super) contexts: Vec<Context>,
    sides: [Side; 2],
}

#[derive(Default)]
pub(crate) struct Side {
    /// `None` until a PDU is seen.
    pub kind: Option<u8>,
    pub fragments: u32,
    pub stub: Vec<u8>,
    pub is_little_endian: bool,
    pub is_complete: bool,
    pub revision: u32,
}

impl Side {
    fn add_stub(&mut self, stub: &[u8], counters: &mut Counters) {
        let room = STUB_LIMIT - self.stub.len();
        counters.app_limit_hits += u64::from(stub.len() > room && room > 0);
        self.stub.extend_from_slice(&stub[..stub.len().min(room)]);
    }

    fn end(&mut self) {
        if !std::mem::replace(&mut self.is_complete, true) {
            self.revision += 1;
        }
    }
}

fn note<T>(values: &mut Vec<T>, new: Option<T>) {
    values.truncate(CALLEE_LIMIT - usize::from(new.is_some()));
    values.extend(new);
}

impl Call {
    pub fn new(first: &Pdu<'_>) -> Self {
        let (operations, contexts, sides) = Default::default();
        Self { key: first.key, minor_version: first.minor_version, operations, contexts, sides }
    }

    pub fn side(&self, direction: Direction) -> &Side {
        &self.sides[direction.index()]
    }

    pub fn awaits(&self, pdu: &Pdu<'_>) -> bool {
        let (request, sender) = (self.side(ToServer).kind, pdu::sender(pdu.kind));
        self.key == pdu.key
            && !self.side(sender).is_complete
            && match sender {
                ToServer => request == Some(pdu.kind),
                ToClient => pdu::answers(pdu.kind, request.unwrap_or(pdu::REQUEST)),
            }
    }

    /// Whether a PDU begins its request anew, so that the server forgets the earlier fragments.
    pub fn is_displaced_by(&self, pdu: &Pdu<'_>) -> bool {
        pdu.kind == pdu::REQUEST && pdu.is_first_fragment && self.awaits(pdu)
    }

    pub fn add(&mut self, pdu: Pdu<'_>, channel: &mut Channel, counters: &mut Counters) {
        let (sender, expects_answer) = (pdu::sender(pdu.kind), !pdu.ends_authentication());
        let side = &mut self.sides[sender.index()];
        let (is_first, known) = (side.kind.replace(pdu.kind).is_none(), side.stub.len());
        side.fragments = side.fragments.saturating_add(1);
        if is_first {
            side.is_little_endian = pdu.is_little_endian;
        }
        match pdu.body {
            Body::Request { operation, callee, stub } => {
                side.add_stub(stub, counters);
                let context = match callee {
                    Callee::Context(id) => channel.context(id),
                    Callee::Interface(interface) => {
                        Some(Context { id: 0, interface, result: None })
                    }
                };
                let is_other = |it: &Context| self.contexts.iter().all(|known| known.id != it.id);
                let context = context.filter(is_other);
                let operation = Some(operation).filter(|it| !self.operations.contains(it));
                side.revision += u32::from(context.is_some() || operation.is_some());
                note(&mut self.contexts, context);
                note(&mut self.operations, operation);
            }
            Body::Response(stub) => side.add_stub(stub, counters),
            Body::Offer(contexts) => {
                contexts.iter().for_each(|&context| channel.bind(context, counters));
                self.contexts = contexts;
            }
            Body::Results(results) => {
                for (context, result) in self.contexts.iter_mut().zip(results) {
                    context.result = Some(result);
                    channel.bind(*context, counters);
                }
            }
            Body::Other => {}
        }
        side.revision += u32::from(is_first || side.stub.len() > known);
        if pdu.is_last_fragment {
            side.end();
        }
        if sender == ToClient {
            self.sides[ToServer.index()].end();
        } else if !expects_answer {
            self.abandon();
        }
    }

    pub fn abandon(&mut self) {
        self.sides.iter_mut().for_each(Side::end);
    }

    pub fn readiness(&self, direction: Direction) -> Readiness {
        match self.side(direction) {
            Side { is_complete: true, .. } => Readiness::Final,
            Side { kind: None, .. } => Readiness::Pending,
            _ => Readiness::Growing,
        }
    }

    pub fn buffer(&self, buffer: Buffer, direction: Direction) -> Option<&[u8]> {
        Some(&self.side(direction).stub[..]).filter(|stub| buffer == STUB_DATA && !stub.is_empty())
    }

    /// A request has its fields in both directions. An interface counts unless the server has
    /// refused it, since a client need not wait for the answer to its bind.
    pub fn number(&self, field: Field, position: usize) -> Option<u64> {
        if field == OPERATION || self.operations.is_empty() {
            return self.operations.get(position).copied().map(u64::from);
        }
        let called =
            self.contexts.iter().filter(|it| it.result.unwrap_or(0) == 0).nth(position)?.interface;
        let values = [(called.uuid >> 64) as u64, called.uuid as u64, called.major.into()];
        Some(values[INTERFACE.iter().position(|&it| it == field)?])
    }

    pub fn memory(&self) -> usize {
        self.sides.iter().map(|side| side.stub.capacity()).sum::<usize>()
            + self.contexts.capacity() * size_of::<Context>()
    }
}
