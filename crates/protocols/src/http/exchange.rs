//! A request and its response, as a transaction.

use std::cell::OnceCell;

use crate::Direction::{self, ToClient, ToServer};

use super::anomalies::{self, Odd};
use super::content::Files;
use super::head::Header;
use super::keywords::*;
use super::message::{Message, Stage};
use super::multipart;
use super::record::ContentRange;
use super::uri::{Target, split_port};
use crate::support::queue::Queued;
use crate::{Anomaly, Buffer, Describe, Needs, Readiness, Transaction, Transfer};

pub(super) struct Exchange {
    pub id: u64,
    pub request: Message,
    pub response: Message,
    target: Target,
    is_checked: bool,
    host: OnceCell<Vec<u8>>,
}

impl Exchange {
    /// One that begins with a response will never have a request.
    pub fn new(id: u64, first: Direction, inline: bool, needs: Needs) -> Self {
        let [mut request, mut response] = [true, false].map(|it| Message::new(it, inline, needs));
        if first == ToClient {
            request.finish();
            response.anomalies.add(Odd::UnableToMatchResponseToRequest);
        }
        let (target, host) = Default::default();
        Self { id, request, response, target, is_checked: needs.anomalies, host }
    }

    pub fn message(&self, direction: Direction) -> &Message {
        if direction == ToServer { &self.request } else { &self.response }
    }

    pub fn message_mut(&mut self, direction: Direction) -> &mut Message {
        if direction == ToServer { &mut self.request } else { &mut self.response }
    }

    pub fn start(&mut self, direction: Direction, line: &[u8]) {
        self.message_mut(direction).start(line);
        let head = &self.request.head;
        if let (ToServer, Some(method), Some(target)) = (direction, head.word(0), head.word(1)) {
            self.target = Target::new(method, target);
        }
        if direction == ToServer && self.is_checked {
            anomalies::check_request_line(head, &mut self.request.anomalies);
        }
    }

    /// Looks for anomalies in a head that has just ended.
    pub fn check_head(&mut self, direction: Direction) {
        if self.is_checked {
            let mut found = std::mem::take(&mut self.message_mut(direction).anomalies);
            anomalies::check(&self.message(direction).head, self.authority_in_target(), &mut found);
            self.message_mut(direction).anomalies = found;
        }
    }

    pub fn start_without_head(&mut self, direction: Direction) {
        self.message_mut(direction).stage = Stage::Unframed;
        if direction == ToServer {
            self.request.anomalies.add(Odd::RequestBodyUnexpected);
            // Stray bytes must not take the response to the next request.
            self.response.finish();
        }
    }

    pub fn is_answered(&self) -> bool {
        self.response.stage != Stage::Awaited
    }

    fn authority_in_target(&self) -> Option<&[u8]> {
        self.request.head.word(1)?.get(self.target.authority.clone()?)
    }

    pub fn authority(&self) -> Option<&[u8]> {
        self.authority_in_target().or_else(|| self.request.head.value(Header::Host))
    }

    pub fn host(&self) -> Option<&[u8]> {
        let mut name = split_port(self.authority()?).0;
        if self.target.authority.is_some() {
            name = &name[..name.iter().rposition(|&byte| byte != b'.')? + 1];
        }
        if name.iter().any(u8::is_ascii_uppercase) {
            name = self.host.get_or_init(|| name.to_ascii_lowercase());
        }
        (!name.is_empty()).then_some(name)
    }

    /// What is shown of a file.
    fn file_data(&self, direction: Direction, position: usize) -> Option<&[u8]> {
        self.file(direction, position).and(self.message(direction).body.file_data(position))
    }
}

impl Queued for Exchange {
    fn memory(&self) -> usize {
        let own = self.target.normalized.capacity() + self.host.get().map_or(0, Vec::capacity);
        own + self.request.memory() + self.response.memory()
    }
}

impl Transaction for Exchange {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        let message = self.message(direction);
        message.revision + message.anomalies.len() as u32
    }

    fn is_complete(&self, direction: Direction) -> bool {
        self.message(direction).stage == Stage::Complete
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness {
        let message = self.message(direction);
        match buffer {
            METHOD | URI | URI_RAW | REQUEST_LINE | PROTOCOL => message.line_readiness(),
            HEADER | HEADER_RAW => message.trailer_readiness(),
            REQUEST_BODY | RESPONSE_BODY | Buffer::FILE_DATA | Buffer::FILE_NAME => {
                message.body_readiness()
            }
            Buffer::FILE_MD5 | Buffer::FILE_SHA1 | Buffer::FILE_SHA256 => match message.stage {
                Stage::Complete => Readiness::Final,
                _ => Readiness::Pending,
            },
            _ => message.head_readiness(),
        }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        if !buffer.may_have(direction, position) {
            return None;
        }
        let Message { head, body, .. } = self.message(direction);
        match buffer {
            REQUEST_LINE | RESPONSE_LINE => head.line(),
            METHOD => head.word(0),
            URI_RAW | STATUS_CODE => head.word(1),
            STATUS_MESSAGE => head.word(2),
            PROTOCOL => head.word(if direction == ToServer { 2 } else { 0 }),
            URI => Some(&self.target.normalized[..]).filter(|uri| !uri.is_empty()),
            HOST => self.host(),
            HOST_RAW if self.target.authority.is_some() => self.host(),
            HOST_RAW => head.value(Header::Host),
            START => head.start(),
            HEADER => head.without_cookies(),
            HEADER_RAW => head.raw(),
            HEADER_NAMES => head.names(),
            REQUEST_HEADER | RESPONSE_HEADER => head.nth_field(position),
            USER_AGENT => head.value(Header::UserAgent),
            ACCEPT => head.value(Header::Accept),
            ACCEPT_ENCODING => head.value(Header::AcceptEncoding),
            ACCEPT_LANGUAGE => head.value(Header::AcceptLanguage),
            REFERER => head.value(Header::Referer),
            SERVER => head.value(Header::Server),
            LOCATION => head.value(Header::Location),
            COOKIE if direction == ToServer => head.value(Header::Cookie),
            COOKIE => head.value(Header::SetCookie),
            CONNECTION => head.value(Header::Connection),
            CONTENT_TYPE => head.value(Header::ContentType),
            CONTENT_LENGTH => head.value(Header::ContentLength),
            REQUEST_BODY | RESPONSE_BODY => Some(body.shown()).filter(|it| !it.is_empty()),
            Buffer::FILE_NAME => {
                self.file_data(direction, position).and(Some(self.file(direction, position)?.name))
            }
            Buffer::FILE_DATA => self.file_data(direction, position),
            // Only the last file can be without.
            Buffer::FILE_MD5 | Buffer::FILE_SHA1 | Buffer::FILE_SHA256 => {
                self.file(direction, position)?.file.digest(buffer)
            }
            _ => None,
        }
    }

    fn progress(&self, direction: Direction) -> Option<usize> {
        Some(match self.message(direction).stage {
            Stage::Awaited => 0,
            Stage::Head | Stage::HeadEnded => 1,
            Stage::Body(_) | Stage::Unframed => 3,
            Stage::Trailers => 4,
            Stage::Complete => 5,
        })
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        &self.message(direction).anomalies
    }

    /// As in Suricata, a response has those of its request too.
    fn has_anomaly(&self, anomaly: Anomaly, direction: Direction) -> bool {
        [ToServer, direction].iter().any(|&it| self.anomalies(it).contains(&anomaly))
    }

    fn file(&self, direction: Direction, position: usize) -> Option<Transfer<'_>> {
        let Message { head, body, .. } = self.message(direction);
        let file = match &body.content.files {
            Files::Parts(parts) => {
                let upload = parts.uploads.get(position)?;
                return Some(Transfer { name: &upload.name, file: &upload.file, range: None });
            }
            Files::Whole(file) if position == 0 && (direction == ToClient || head.is_upload()) => {
                file
            }
            _ => return None,
        };
        let of_response = |header| head.value(header).filter(|_| direction == ToClient);
        let given = of_response(Header::ContentDisposition)
            .and_then(|header| header.get(multipart::parameter(header, b"filename=")?));
        let range = of_response(Header::ContentRange).and_then(|it| ContentRange::parse(it).span());
        Some(Transfer { name: given.unwrap_or(self.target.path()), file, range })
    }

    /// Stray bytes are none.
    fn has_record(&self) -> bool {
        self.request.head.has_line() || self.response.head.has_line()
    }

    fn describe(&self, add: Describe<'_>) {
        add("http", self);
    }
}
