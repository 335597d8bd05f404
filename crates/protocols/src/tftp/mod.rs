//! TFTP (RFC 1350). A request is a transaction, and so is the file that follows it. That travels in
//! a flow of its own, unless the server answers from the port that was asked.

mod transfer;

use std::sync::Arc;

use serde::Serialize;

use self::transfer::Blocks;
use crate::Direction::{self, ToServer};
use crate::probe::Probe;
use crate::support::named_file::Handling;
use crate::ticket::{Errand, Ticket};
use crate::{
    Announcement, AppProtocol, Buffer, Counters, Describe, Descriptor, Endpoints, Field, File,
    Keyword, Needs, Parser, Readiness, Status, Text, Transaction, Transport,
};

const PORT: u16 = 69;
const READ: u8 = 1;
const WRITE: u8 = 2;

const OPCODE: Field = Field("tftp.opcode");

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    transports: &[Transport::Udp],
    parser: Some(parser),
    resumes: true,
    buffers: &File::BUFFERS,
    keywords: &[("tftp.opcode", Keyword::Number(OPCODE, u16::MAX as u64))],
    ..Descriptor::new("tftp", probe)
};

fn probe(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    let receiver = if direction == ToServer { endpoints.server } else { endpoints.client };
    let is_request = receiver.port() == PORT && Request::parse(0, data).is_some();
    if is_request { Probe::Sent(ToServer) } else { Probe::No }
}

fn parser(&endpoints: &Endpoints, is_inline: bool) -> Box<dyn Parser> {
    let (requests, transfer, asked, announcement, parent, is_bypassed, next_id) =
        Default::default();
    let handling = Handling::of_unframed(is_inline);
    Box::new(Tftp {
        endpoints,
        handling,
        requests,
        transfer,
        asked,
        announcement,
        parent,
        is_bypassed,
        next_id,
    })
}

struct Tftp {
    endpoints: Endpoints,
    handling: Handling,
    /// They are all later than the transfer.
    requests: Vec<Request>,
    transfer: Option<Blocks>,
    /// What the server's next datagram in this flow begins.
    asked: Option<Errand>,
    announcement: Option<Announcement>,
    /// Present if the flow is a transfer's own: the `flow_id` of its request.
    parent: Option<u64>,
    /// The rest of a long file is of no interest.
    is_bypassed: bool,
    next_id: u64,
}

impl Tftp {
    fn take_id(&mut self, counters: &mut Counters) -> u64 {
        counters.app_transactions += 1;
        self.next_id += 1;
        self.next_id - 1
    }

    fn take_request(&mut self, request: Request) {
        let listener_sends = request.opcode == WRITE;
        let command = if listener_sends { "write" } else { "read" };
        let (ticket, Endpoints { client, server, .. }) = (Arc::<Ticket>::default(), self.endpoints);
        ticket.confirm(
            self.asked.insert(Errand::new(command, Some(&request.file), listener_sends)).clone(),
        );
        let protocol = const { AppProtocol::named("tftp") };
        self.announcement =
            Some(Announcement { protocol, listener: client, caller: server.ip(), ticket });
        self.transfer.iter_mut().for_each(Blocks::break_off);
        self.requests.push(request);
    }
}

struct Request {
    id: u64,
    opcode: u8,
    file: Vec<u8>,
    /// In lower case.
    mode: Vec<u8>,
}

impl Request {
    fn parse(id: u64, data: &[u8]) -> Option<Self> {
        let [0, opcode @ (READ | WRITE), strings @ ..] = data else { return None };
        let mut strings = strings.split(|&byte| byte == 0);
        let (file, mode) = (strings.next()?.to_vec(), strings.next()?.to_ascii_lowercase());
        Some(Self { id, opcode: *opcode, file, mode })
    }
}

impl Parser for Tftp {
    fn feed(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) -> usize {
        let may_ask = direction == ToServer && self.parent.is_none();
        if let Some(request) = Request::parse(self.next_id, data).filter(|_| may_ask) {
            self.take_id(counters);
            self.take_request(request);
            return 0;
        }
        if let Some(errand) = self.asked.take_if(|_| direction != ToServer) {
            let id = self.take_id(counters);
            self.transfer = Some(Blocks::new(id, errand, self.parent, self.handling));
        }
        self.transfer.iter_mut().for_each(|it| it.take(direction, data, counters));
        self.is_bypassed |= self.transfer.as_ref().is_some_and(Blocks::is_unwanted);
        0
    }

    fn provide(&mut self, needs: Needs) {
        self.handling.provide(needs, const { AppProtocol::named("tftp") });
    }

    fn announce(&mut self) -> Option<Announcement> {
        self.announcement.take()
    }

    fn attend(&mut self, ticket: Arc<Ticket>, parent: u64) {
        (self.asked, self.parent) = (ticket.errand(), Some(parent));
    }

    fn close(&mut self, _: Direction, _: &mut Counters) {
        self.transfer.iter_mut().for_each(Blocks::break_off);
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        let transfer = self.transfer.iter().map(|it| it as &dyn Transaction);
        transfer.chain(self.requests.iter().map(|it| it as _)).nth(position)
    }

    fn release(&mut self, id: u64) {
        self.transfer.take_if(|transfer| transfer.id == id);
        self.requests.retain(|request| request.id != id);
    }

    fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.transfer.is_none() && self.asked.is_none()
    }

    fn status(&self) -> Status {
        if self.parent.is_some() && self.is_bypassed { Status::Done } else { Status::Parsing }
    }

    fn memory(&self) -> usize {
        let strings = self.requests.iter().map(|it| it.file.capacity() + it.mode.capacity());
        size_of::<Self>()
            + (self.requests.capacity() * size_of::<Request>() + strings.sum::<usize>())
            + self.asked.iter().filter_map(|it| it.name.as_ref()).map(Vec::len).sum::<usize>()
            + self.transfer.as_ref().map_or(0, Blocks::memory)
    }
}

impl Transaction for Request {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        u32::from(direction == ToServer)
    }

    fn is_complete(&self, _: Direction) -> bool {
        true
    }

    fn readiness(&self, _: Buffer, _: Direction) -> Readiness {
        Readiness::Final
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        ((buffer, direction, position) == (Buffer::FILE_NAME, ToServer, 0)).then_some(&self.file)
    }

    fn number(&self, field: Field, _: Direction, position: usize) -> Option<u64> {
        ((field, position) == (OPCODE, 0)).then_some(self.opcode.into())
    }

    fn describe(&self, add: Describe<'_>) {
        let packet = if self.opcode == READ { "read" } else { "write" };
        add("tftp", &Record { packet, file: Text(&self.file), mode: Text(&self.mode) });
    }
}

#[derive(Serialize)]
struct Record<'a> {
    packet: &'static str,
    file: Text<'a>,
    mode: Text<'a>,
}
