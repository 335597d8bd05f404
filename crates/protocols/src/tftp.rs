//! TFTP's requests (RFC 1350). Each is a transaction. The file itself travels between other ports.

use serde::Serialize;

use crate::Direction::{self, ToServer};
use crate::probe::Probe;
use crate::{
    Buffer, Counters, Describe, Descriptor, Endpoints, Field, Keyword, Parser, Readiness, Status,
    Text, Transaction, Transport,
};

const PORT: u16 = 69;
const READ: u8 = 1;
const WRITE: u8 = 2;

const OPCODE: Field = Field("tftp.opcode");

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    transports: &[Transport::Udp],
    parser: Some(|_, _| Box::<Tftp>::default()),
    resumes: true,
    buffers: &[Buffer::FILE_NAME],
    keywords: &[("tftp.opcode", Keyword::Number(OPCODE, u16::MAX as u64))],
    carries_files: true,
    ..Descriptor::new("tftp", probe)
};

fn probe(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    let receiver = if direction == ToServer { endpoints.server } else { endpoints.client };
    let is_request = receiver.port() == PORT && Request::parse(0, data).is_some();
    if is_request { Probe::Sent(ToServer) } else { Probe::No }
}

#[derive(Default)]
struct Tftp {
    requests: Vec<Request>,
    next_id: u64,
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
    fn feed(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) {
        if let Some(request) = Request::parse(self.next_id, data).filter(|_| direction == ToServer)
        {
            self.requests.push(request);
            self.next_id += 1;
            counters.app_transactions += 1;
        }
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.requests.get(position)?)
    }

    fn release(&mut self, id: u64) {
        self.requests.retain(|request| request.id != id);
    }

    fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    fn status(&self) -> Status {
        Status::Parsing
    }

    fn memory(&self) -> usize {
        let strings = self.requests.iter().map(|it| it.file.capacity() + it.mode.capacity());
        size_of::<Self>() + self.requests.capacity() * size_of::<Request>() + strings.sum::<usize>()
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
