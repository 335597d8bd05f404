//! A request and its response, as buffers and as EVE's `http` object.

use std::cell::OnceCell;

use crate::Direction::{self, ToClient, ToServer};
use serde_json::{Map, Value};

use super::head::Header;
use super::keywords::*;
use super::message::{Message, Stage};
use super::multipart;
use super::uri::{Target, split_port};
use crate::support::insert_text;
use crate::{Buffer, Readiness, Transaction};

pub(super) struct Exchange {
    pub id: u64,
    pub request: Message,
    pub response: Message,
    target: Target,
    host: OnceCell<Vec<u8>>,
}

impl Exchange {
    /// One that begins with a response will never have a request.
    pub fn new(id: u64, first: Direction, inline: bool) -> Self {
        let (mut request, response) = (Message::new(true, inline), Message::new(false, inline));
        if first == ToClient {
            request.finish();
        }
        Self { id, request, response, target: Target::default(), host: OnceCell::new() }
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
    }

    pub fn start_without_head(&mut self, direction: Direction) {
        self.message_mut(direction).stage = Stage::Unframed;
        if direction == ToServer {
            // Stray bytes must not take the response to the next request.
            self.response.finish();
        }
    }

    pub fn is_answered(&self) -> bool {
        self.response.stage != Stage::Awaited
    }

    pub fn memory(&self) -> usize {
        let own = self.target.normalized.capacity() + self.host.get().map_or(0, Vec::capacity);
        own + self.request.memory() + self.response.memory()
    }

    fn authority_in_target(&self) -> Option<&[u8]> {
        self.request.head.word(1)?.get(self.target.authority.clone()?)
    }

    fn authority(&self) -> Option<&[u8]> {
        self.authority_in_target().or_else(|| self.request.head.value(Header::Host))
    }

    fn host(&self) -> Option<&[u8]> {
        let mut name = split_port(self.authority()?).0;
        if self.target.authority.is_some() {
            name = &name[..name.iter().rposition(|&byte| byte != b'.')? + 1];
        }
        if name.iter().any(u8::is_ascii_uppercase) {
            name = self.host.get_or_init(|| name.to_ascii_lowercase());
        }
        (!name.is_empty()).then_some(name)
    }

    /// The name and the data of a file.
    fn file(&self, direction: Direction, position: usize) -> Option<(&[u8], &[u8])> {
        let message = self.message(direction);
        let body = message.body.shown();
        if let Some(files) = &message.files {
            let file = files.get(position)?;
            return Some((body.get(file.name.clone())?, body.get(file.data.clone())?));
        }
        if position > 0 || body.is_empty() || (direction == ToServer && !message.head.is_upload()) {
            return None;
        }
        let disposition = message.head.value(Header::ContentDisposition);
        let given = disposition
            .filter(|_| direction == ToClient)
            .and_then(|header| header.get(multipart::parameter(header, b"filename=")?));
        Some((given.unwrap_or(self.target.path()), body))
    }
}

impl Transaction for Exchange {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        self.message(direction).revision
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
            URI => head.word(1).and(Some(&self.target.normalized)),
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
            Buffer::FILE_NAME => Some(self.file(direction, position)?.0),
            Buffer::FILE_DATA => Some(self.file(direction, position)?.1),
            _ => None,
        }
    }

    fn describe(&self, event: &mut Map<String, Value>) {
        let (request, response) = (&self.request.head, &self.response.head);
        let content_type = response.value(Header::ContentType);
        let media_type = content_type.and_then(|it| it.split(|&byte| byte == b';').next());
        let mut http = Map::new();
        insert_text(&mut http, "hostname", self.host());
        if let Some(port) = self.authority().and_then(|authority| split_port(authority).1) {
            http.insert("http_port".into(), port.into());
        }
        insert_text(&mut http, "url", request.word(1));
        insert_text(&mut http, "http_user_agent", request.value(Header::UserAgent));
        insert_text(&mut http, "xff", request.value(Header::ForwardedFor));
        insert_text(&mut http, "http_content_type", media_type);
        insert_text(&mut http, "http_refer", request.value(Header::Referer));
        insert_text(&mut http, "http_method", request.word(0));
        insert_text(&mut http, "protocol", request.word(2));
        if let Some(status) = response.status() {
            http.insert("status".into(), status.into());
        }
        insert_text(&mut http, "redirect", response.value(Header::Location));
        http.insert("length".into(), self.response.body.length.into());
        event.insert("http".into(), http.into());
    }
}
