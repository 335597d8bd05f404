//! SMB 1, 2 and 3 (MS-CIFS and MS-SMB2). A transaction is a command with its response, a file that
//! is read or written, or a DCE/RPC call in a pipe.
//!
//! [`frames`] cuts the streams into messages, [`v1`] and [`v2`] read them, and [`session`] keeps
//! what both versions have in common.

mod content;
mod exchange;
mod frames;
mod header;
mod login;
mod names;
mod pipes;
mod record;
mod session;
mod transfers;
mod v1;
mod v2;

use std::ops::Range;

use crate::Direction::{self, ToClient, ToServer};

use self::frames::Frames;
use self::session::Session;
use crate::anomaly::anomalies;
use crate::probe::Probe;
use crate::{
    AppProtocol, Buffer, Counters, Descriptor, Endpoints, Field, Keyword, Needs, Parser, Status,
    Transaction, dcerpc,
};

/// The path of a tree that is connected to, unless that is `IPC$`.
pub const SHARE: Buffer = Buffer::new("smb.share").only(ToServer);
/// The path of `IPC$`.
pub const NAMED_PIPE: Buffer = Buffer::new("smb.named_pipe").only(ToServer);
pub const NTLM_USER: Buffer = Buffer::new("smb.ntlmssp_user").only(ToServer);
pub const NTLM_DOMAIN: Buffer = Buffer::new("smb.ntlmssp_domain").only(ToServer);
/// SMB 3 counts as 2.
pub const VERSION: Field = Field("smb.version");

anomalies! {
    "snake_case";
    MalformedData,
    MalformedNtlmsspRequest,
    UnusualNtlmsspOrder,
    DuplicateNegotiate,
    NegotiateMalformedDialects,
    NegotiateMaxReadSizeTooLarge,
    NegotiateMaxWriteSizeTooLarge,
    RequestToClient,
    ResponseToServer,
    ReadResponseTooLarge,
    WriteRequestTooLarge,
    ReadQueueCntExceeded,
    WriteQueueCntExceeded,
    FileOverlap,
    TooManyTransactions,
}

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    stands_for: &["dcerpc"],
    aliases: &["netbios-ssn"],
    may_follow: |data| data.first().is_some_and(|kind| frames::NETBIOS_KINDS.contains(kind)),
    seeker: Some(frames::SEEKER),
    parser: Some(|_, is_inline| Box::new(Smb::new(is_inline))),
    resumes: true,
    buffers: &[
        SHARE,
        NAMED_PIPE,
        NTLM_USER,
        NTLM_DOMAIN,
        dcerpc::STUB_DATA,
        Buffer::FILE_DATA,
        Buffer::FILE_NAME,
        Buffer::FILE_MD5,
        Buffer::FILE_SHA1,
        Buffer::FILE_SHA256,
    ],
    keywords: &[
        ("smb_share", Keyword::Sticky(SHARE)),
        ("smb_named_pipe", Keyword::Sticky(NAMED_PIPE)),
        ("smb.version", Keyword::Number(VERSION, 2)),
        ("dcerpc.iface", Keyword::Interface(&dcerpc::INTERFACE)),
        ("dcerpc.opnum", dcerpc::OPERATIONS),
    ],
    anomalies: ANOMALIES,
    foreign_anomalies: &[
        "internal_error",
        "record_overflow",
        "read_request_too_large",
        "malformed_ntlmssp_response",
        "read_queue_size_exceeded",
        "write_queue_size_exceeded",
        "truncated_file_data",
    ],
    is_two_way: true,
    ..Descriptor::new("smb", probe)
};

fn probe(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    const PORTS: [u16; 2] = [139, 445];
    const KEEPALIVE: [u8; 4] = [0x85, 0, 0, 0];
    /// The frame's length, and the shortest header of any version.
    const HEADER_BYTES: usize = 4 + 32;
    let is_usual = PORTS.contains(&endpoints.server.port());
    match data {
        [0x81, 0, 0, ..] if is_usual => Probe::Sent(ToServer),
        _ if is_usual && data.starts_with(&KEEPALIVE) => Probe::Sent(direction),
        _ if is_usual && KEEPALIVE.starts_with(data) => Probe::TooShort,
        [0, _, _, _, 0xfc..=0xff, b'S', b'M', b'B', ..] => match data.len() {
            ..HEADER_BYTES => Probe::TooShort,
            _ => Probe::Sent(sender(data).unwrap_or(direction)),
        },
        [0 | 0x81, ..] if data.len() < 8 => Probe::TooShort,
        _ => Probe::No,
    }
}

/// Which way a frame goes, unless it is encrypted or compressed.
fn sender(frame: &[u8]) -> Option<Direction> {
    let is_response = match frame.get(4)? {
        0xff => frame.get(13)? & 0x80 != 0,
        0xfe => frame.get(20)? & 0x01 != 0,
        _ => return None,
    };
    Some(if is_response { ToClient } else { ToServer })
}

struct Smb {
    /// By direction.
    frames: [Frames; 2],
    is_closed: [bool; 2],
    session: Session,
}

impl Smb {
    fn new(is_inline: bool) -> Self {
        let frames = Direction::BOTH.map(Frames::new);
        Self { frames, is_closed: [false; 2], session: Session::new(is_inline) }
    }
}

impl Parser for Smb {
    fn feed(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) -> usize {
        self.session.make_room();
        self.session.counting(counters, |it| self.frames[direction.index()].feed(data, it))
    }

    fn provide(&mut self, needs: Needs) {
        self.session.handling.provide(needs, const { AppProtocol::named("smb") });
    }

    fn gap(&mut self, direction: Direction, length: u64, counters: &mut Counters) {
        self.session.counting(counters, |it| self.frames[direction.index()].gap(length, it));
    }

    fn close(&mut self, direction: Direction, _: &mut Counters) {
        self.is_closed[direction.index()] = true;
        if self.is_closed == [true; 2] {
            self.session.exchanges.abandon(|_| true);
        }
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.session.exchanges.get(position)?)
    }

    fn take_changed(&mut self) -> Range<usize> {
        self.session.exchanges.take_changed()
    }

    fn release(&mut self, id: u64) {
        self.session.exchanges.release(id);
    }

    fn skippable(&self, direction: Direction) -> u64 {
        match self.session.wants_data(direction) {
            true => 0,
            // The last byte ends the message, and a file's size must count it before the file is closed.
            false => self.frames[direction.index()].unread().saturating_sub(1) as u64,
        }
    }

    fn status(&self) -> Status {
        if self.frames.iter().any(Frames::is_hopeless) { Status::Done } else { Status::Parsing }
    }

    fn memory(&self) -> usize {
        size_of::<Self>()
            + self.frames.iter().map(Frames::memory).sum::<usize>()
            + self.session.memory()
    }
}
