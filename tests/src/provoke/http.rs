//! An HTTP request and its response.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sanitizer_protocols::{Buffer, http};
use sanitizer_signatures::Direction::{self, ToClient, ToServer};

use super::{Buffers, Messages};

const HEADERS: [(Buffer, &str); 12] = [
    (http::HOST, "Host"),
    (http::HOST_RAW, "Host"),
    (http::USER_AGENT, "User-Agent"),
    (http::ACCEPT, "Accept"),
    (http::ACCEPT_LANGUAGE, "Accept-Language"),
    (http::ACCEPT_ENCODING, "Accept-Encoding"),
    (http::REFERER, "Referer"),
    (http::SERVER, "Server"),
    (http::LOCATION, "Location"),
    (http::CONTENT_TYPE, "Content-Type"),
    (http::CONTENT_LENGTH, "Content-Length"),
    (http::CONNECTION, "Connection"),
];

/// `payload` goes in the body.
pub fn messages(direction: Direction, buffers: Buffers, payload: &[u8], seed: u32) -> Messages {
    let message = |way| match way == direction {
        true => Message { direction, buffers: buffers.clone(), seed }.write(payload),
        false => Message { direction: way, buffers: Buffers::new(), seed }.write(&[]),
    };
    Direction::BOTH.map(|way| (way, message(way))).into()
}

struct Message {
    direction: Direction,
    buffers: Buffers,
    seed: u32,
}

impl Message {
    fn take(&mut self, buffers: &[Buffer]) -> Option<Vec<u8>> {
        buffers.iter().find_map(|buffer| self.buffers.remove(buffer)).filter(|it| !it.is_empty())
    }

    fn write(mut self, payload: &[u8]) -> Vec<u8> {
        let body = self
            .take(&[http::REQUEST_BODY, http::RESPONSE_BODY, Buffer::FILE_DATA])
            .unwrap_or_default();
        let mut body = [&body, payload].concat();
        let start = self.take(&[http::START]).unwrap_or_default();
        let mut start = lines(&start);
        let given = self.take(&[http::REQUEST_LINE, http::RESPONSE_LINE]).or_else(|| start.next());
        let line = self.first_line(given, !body.is_empty());
        let mut headers = self.headers(start.collect());
        let is_free = payload.is_empty() && !body.is_empty() && self.direction == ToClient;
        // Suricata gives up on a message with broken framing, so there would be nothing to compare.
        headers
            .retain(|line| value_of(line, b"Content-Length").is_none_or(|it| number(it).is_some()));
        if value(&headers, b"Transfer-Encoding").is_some() {
            body = chunked(&body);
        } else if let Some(length) = value(&headers, b"Content-Length").and_then(number) {
            body.resize(length.min(20_000), b' ');
        } else if is_free && self.seed.is_multiple_of(2) {
            headers.extend(["Content-Encoding: gzip", "Transfer-Encoding: chunked"].map(Vec::from));
            body = chunked(&gzip(&body));
        } else if !body.is_empty() || self.direction == ToClient {
            headers.push(format!("Content-Length: {}", body.len()).into());
        }
        [vec![line], headers, vec![Vec::new(), body]].concat().join(&b"\r\n"[..])
    }

    fn first_line(&mut self, given: Option<Vec<u8>>, has_body: bool) -> Vec<u8> {
        let protocol = self.take(&[http::PROTOCOL]).unwrap_or("HTTP/1.1".into());
        if self.direction == ToClient {
            let code = self.take(&[http::STATUS_CODE]).unwrap_or("200".into());
            let reason = self.take(&[http::STATUS_MESSAGE]).unwrap_or("OK".into());
            let usual = [protocol, code, reason].join(&b' ');
            return given.filter(|line| line.starts_with(b"HTTP/1.")).unwrap_or(usual);
        }
        let method =
            self.take(&[http::METHOD]).unwrap_or(if has_body { "POST" } else { "GET" }.into());
        let normalized = self.take(&[http::URI]).map(|uri| self.escaped(&uri));
        let target = self.take(&[http::URI_RAW]).or(normalized).unwrap_or_default();
        let mut words = [method, target, protocol];
        for word in given.iter().flat_map(|line| line.split(|&byte| byte == b' ')) {
            match word {
                [] => {}
                b"GET" | b"POST" | b"PUT" | b"HEAD" => words[0] = word.into(),
                b"HTTP/1.0" | b"HTTP/1.1" => words[2] = word.into(),
                _ if word.starts_with(b"HTTP") => {}
                _ => words[1] = word.into(),
            }
        }
        if !words[1].starts_with(b"/") {
            words[1].insert(0, b'/');
        }
        words.join(&b' ')
    }

    /// Escapes what has to be, and in some targets every `e` as well.
    fn escaped(&self, uri: &[u8]) -> Vec<u8> {
        let escape = |&byte: &u8| match byte {
            b'e' if self.seed.is_multiple_of(3) => b"%65".into(),
            b'%' | ..=b' ' | 0x7f.. => format!("%{byte:02X}").into_bytes(),
            _ => vec![byte],
        };
        uri.iter().flat_map(escape).collect()
    }

    fn headers(&mut self, mut headers: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        for buffer in [http::HEADER, http::HEADER_RAW, http::REQUEST_HEADER, http::RESPONSE_HEADER]
        {
            headers.extend(lines(&self.take(&[buffer]).unwrap_or_default()));
        }
        for line in headers.iter_mut().filter(|line| !line.contains(&b':')) {
            line.splice(..0, *b"X-Note: ");
        }
        let cookie =
            (http::COOKIE, if self.direction == ToServer { "Cookie" } else { "Set-Cookie" });
        for (buffer, name) in HEADERS.into_iter().chain([cookie]) {
            headers.extend(self.take(&[buffer]).map(|value| header(name.as_bytes(), &value)));
        }
        let names = self.take(&[http::HEADER_NAMES]).unwrap_or_default();
        let mut ordered = Vec::new();
        for name in lines(&names) {
            match headers.iter().position(|line| value_of(line, &name).is_some()) {
                Some(position) => ordered.push(headers.remove(position)),
                None => ordered.push(header(&name, b"40")),
            }
        }
        ordered.append(&mut headers);
        if self.direction == ToServer && names.is_empty() && value(&ordered, b"Host").is_none() {
            ordered.push("Host: example.org".into());
        }
        ordered
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    text.split(|byte| matches!(byte, b'\r' | b'\n')).filter(|it| !it.is_empty()).map(Vec::from)
}

fn header(name: &[u8], value: &[u8]) -> Vec<u8> {
    [name, b": ", value].concat()
}

fn value_of<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = line.split_at_checked(name.len())?;
    rest.strip_prefix(b":").filter(|_| start.eq_ignore_ascii_case(name))
}

fn number(value: &[u8]) -> Option<usize> {
    str::from_utf8(value).ok()?.trim().parse().ok()
}

fn value<'a>(headers: &'a [Vec<u8>], name: &[u8]) -> Option<&'a [u8]> {
    headers.iter().find_map(|line| value_of(line, name))
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn chunked(data: &[u8]) -> Vec<u8> {
    let chunk = |data: &[u8]| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
    data.chunks(50).chain([&[][..]]).flat_map(chunk).collect()
}
