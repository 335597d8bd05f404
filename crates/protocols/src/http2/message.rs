//! A request or a response: its fields, its body, and the DNS message in either.

use super::fields::Fields;
use super::head::Head;
use super::{Odd, doh};
use crate::Direction::{self, ToClient, ToServer};
use crate::http::{self, Body, BodyOdd, ContentRange, Files};
use crate::{Anomalies, Buffer, Counters, Needs, Readiness, Transaction, Transfer, dns};

pub(super) struct Message {
    direction: Direction,
    pub fields: Fields,
    pub head: Option<Head>,
    pub body: Body,
    pub dns: Option<Box<dns::Message>>,
    pub has_ended: bool,
    /// One of its fields is in a part of the table that was not seen.
    pub has_unknown_field: bool,
}

impl Message {
    pub fn new(direction: Direction, inline: bool, needs: Needs) -> Self {
        let (fields, body) = (Fields::default(), Body::new(inline, needs));
        Self {
            direction,
            fields,
            head: None,
            body,
            dns: None,
            has_ended: false,
            has_unknown_field: false,
        }
    }

    /// Takes the fields from `first` on for its head, unless they are trailers or an interim response.
    pub fn take_head(&mut self, first: usize, path: Option<&[u8]>, anomalies: &mut Anomalies) {
        let Self { fields, direction, body, .. } = self;
        let find = |name| fields.find(first, name);
        let is_interim = *direction == ToClient && matches!(find(":status"), Some([b'1', _, _]));
        if self.head.is_some() || body.length > 0 || is_interim {
            return;
        }
        if let Some(authority) = find(":authority") {
            let differs = find("host").is_some_and(|host| !host.eq_ignore_ascii_case(authority));
            anomalies.add_if(authority.contains(&b'@'), Odd::UserinfoInUri);
            anomalies.add_if(differs, Odd::AuthorityHostMismatch);
        }
        let range =
            find("content-range").filter(|_| find(":status").is_some_and(|it| it != b"416"));
        let is_impossible = range.is_some_and(|it| ContentRange::parse(it).span().is_none());
        anomalies.add_if(is_impossible, Odd::InvalidRange);

        let codings = fields.since(first).filter(|(name, _)| *name == b"content-encoding");
        let codings = codings.flat_map(|(_, value)| value.split(|byte| b", ".contains(byte)));
        body.expect_codings(codings, find("content-length").and_then(decimal).unwrap_or(0));
        body.expect_type(find("content-type").filter(|_| *direction == ToServer));
        let path_as_sent = find(":path").filter(|_| *direction == ToServer);
        self.dns = path_as_sent.and_then(doh::in_path);
        self.head = Some(Head::new(fields, first, *direction, path));
    }

    pub fn add_data(&mut self, data: &[u8], anomalies: &mut Anomalies, counters: &mut Counters) {
        let mut of_body = Anomalies::default();
        self.body.add(data, &mut of_body, counters);
        for (found, own) in [
            (BodyOdd::GzipDecompressionFailed, Odd::FailedDecompression),
            (BodyOdd::CompressionBomb, Odd::CompressionBomb),
        ] {
            anomalies.add_if(of_body.contains(&found.into()), own);
        }
        if self.body.content.size > doh::LONGEST_MESSAGE && self.holds_dns() {
            anomalies.add_once(match self.direction {
                ToServer => Odd::DnsRequestTooLong,
                ToClient => Odd::DnsResponseTooLong,
            });
        }
    }

    fn holds_dns(&self) -> bool {
        self.head.as_ref().and_then(|head| head.get(http::CONTENT_TYPE)).is_some_and(doh::is_type)
    }

    pub fn end(&mut self, is_whole: bool) {
        self.has_ended = true;
        self.body.end(is_whole);
        self.body.show();
        if self.holds_dns() && self.body.content.size <= doh::LONGEST_MESSAGE {
            let in_body = doh::in_body(self.direction, self.body.shown());
            self.dns = in_body.or(self.dns.take());
        }
    }

    /// The DNS message that signatures see. One in a body takes the place of one in the path.
    pub fn settled_dns(&self) -> Option<&dns::Message> {
        self.dns.as_deref().filter(|_| self.has_ended || !self.holds_dns())
    }

    pub fn readiness(&self, buffer: Buffer) -> Readiness {
        let is_known = match buffer {
            _ if doh::is_buffer(buffer) => self.settled_dns().is_some(),
            _ if self.has_unknown_field && self.buffer(buffer, 0).is_none() => false,
            _ if self.has_ended => true,
            http::REQUEST_BODY | http::RESPONSE_BODY | Buffer::FILE_DATA | Buffer::FILE_NAME => {
                return self.body.readiness();
            }
            Buffer::FILE_MD5 | Buffer::FILE_SHA1 | Buffer::FILE_SHA256 => false,
            _ if Fields::fills(buffer) && !self.fields.is_empty() => return Readiness::Growing,
            _ => self.head.is_some(),
        };
        if is_known { Readiness::Final } else { Readiness::Pending }
    }

    pub fn buffer(&self, buffer: Buffer, position: usize) -> Option<&[u8]> {
        match buffer {
            http::REQUEST_BODY | http::RESPONSE_BODY => {
                Some(self.body.shown()).filter(|shown| !shown.is_empty())
            }
            Buffer::FILE_DATA => self.body.file_data(position),
            Buffer::FILE_NAME => self.body.file_data(position).and(Some(self.file(position)?.name)),
            Buffer::FILE_MD5 | Buffer::FILE_SHA1 | Buffer::FILE_SHA256 => {
                self.file(position)?.file.digest(buffer)
            }
            _ if Fields::fills(buffer) => self.fields.buffer(buffer, position),
            _ if doh::is_buffer(buffer) => {
                self.settled_dns()?.buffer(buffer, self.direction, position)
            }
            _ => self.head.as_ref()?.get(buffer),
        }
    }

    pub fn file(&self, position: usize) -> Option<Transfer<'_>> {
        match &self.body.content.files {
            Files::Parts(parts) => {
                let upload = parts.uploads.get(position)?;
                Some(Transfer { name: &upload.name, file: &upload.file, range: None })
            }
            Files::Whole(file) if position == 0 => {
                let name = self.head.as_ref().and_then(|head| head.get(Buffer::FILE_NAME));
                let range = self.value("content-range").filter(|_| self.direction == ToClient);
                let range = range.and_then(|it| ContentRange::parse(it).span());
                Some(Transfer { name: name.unwrap_or_default(), file, range })
            }
            _ => None,
        }
    }

    /// The first value of a name, from its head on.
    pub fn value(&self, name: &str) -> Option<&[u8]> {
        self.fields.find(self.head.as_ref()?.first, name)
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>()
            + self.fields.memory()
            + self.head.as_ref().map_or(0, Head::memory)
            + self.body.memory()
            + self.dns.as_ref().map_or(0, |dns| size_of_val(&**dns) + dns.memory())
    }
}

pub(super) fn decimal(digits: &[u8]) -> Option<u64> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}
