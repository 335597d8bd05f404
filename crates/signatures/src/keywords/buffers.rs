//! The names of buffers, and their transforms.

use std::sync::LazyLock;

use super::Keyword::{self, Inspect, Modifier, Sticky, Valued};
use super::content::{bare_pattern, hexadecimal, pattern};
use super::{Table, no_value};
use crate::dialect::Dialect;
use crate::draft::Draft;
use crate::values::{Parsed, choice, expected, first_word, unquoted};
use crate::{Buffer, Content, Direction, Operation, Transform};

/// Each buffer is a sticky keyword under its own name.
pub static BY_OWN_NAME: LazyLock<Vec<(&str, Keyword)>> =
    LazyLock::new(|| Buffer::ALL.iter().map(|&buffer| (buffer.name(), Sticky(buffer))).collect());

pub const KEYWORDS: Table = &[
    ("http_client_body", Modifier(Buffer::HttpRequestBody)),
    ("http_cookie", Modifier(Buffer::HttpCookie)),
    ("http_header", Modifier(Buffer::HttpHeader)),
    ("http_host", Modifier(Buffer::HttpHost)),
    ("http_method", Modifier(Buffer::HttpMethod)),
    ("http_raw_cookie", Modifier(Buffer::HttpCookie)),
    ("http_raw_header", Modifier(Buffer::HttpHeaderRaw)),
    ("http_raw_host", Modifier(Buffer::HttpHostRaw)),
    ("http_raw_uri", Modifier(Buffer::HttpUriRaw)),
    ("http_server_body", Modifier(Buffer::HttpResponseBody)),
    ("http_stat_code", Modifier(Buffer::HttpStatusCode)),
    ("http_stat_msg", Modifier(Buffer::HttpStatusMessage)),
    ("http_uri", Modifier(Buffer::HttpUri)),
    ("http_user_agent", Modifier(Buffer::HttpUserAgent)),
    ("dns_query", Sticky(Buffer::DnsQuery)),
    ("file_data", Sticky(Buffer::FileData)),
    ("http_accept", Sticky(Buffer::HttpAccept)),
    ("http_accept_enc", Sticky(Buffer::HttpAcceptEncoding)),
    ("http_accept_lang", Sticky(Buffer::HttpAcceptLanguage)),
    ("http_connection", Sticky(Buffer::HttpConnection)),
    ("http_content_len", Sticky(Buffer::HttpContentLength)),
    ("http_content_type", Sticky(Buffer::HttpContentType)),
    ("http_header_names", Sticky(Buffer::HttpHeaderNames)),
    ("http_protocol", Sticky(Buffer::HttpProtocol)),
    ("http_raw_request", Sticky(Buffer::HttpRequestLine)),
    ("http_raw_status", Sticky(Buffer::HttpResponseLine)),
    ("http_referer", Sticky(Buffer::HttpReferer)),
    ("http_request_header", Sticky(Buffer::HttpRequestHeader)),
    ("http_request_line", Sticky(Buffer::HttpRequestLine)),
    ("http_response_header", Sticky(Buffer::HttpResponseHeader)),
    ("http_response_line", Sticky(Buffer::HttpResponseLine)),
    ("http_start", Sticky(Buffer::HttpStart)),
    ("http_version", Sticky(Buffer::HttpProtocol)),
    ("ja3_hash", Sticky(Buffer::Ja3Hash)),
    ("ja3_string", Sticky(Buffer::Ja3String)),
    ("raw_data", Sticky(Buffer::Payload)),
    ("ssh_proto", Sticky(Buffer::SshProtocol)),
    ("ssh_software", Sticky(Buffer::SshSoftware)),
    ("tls_cert_fingerprint", Sticky(Buffer::TlsCertificateFingerprint)),
    ("tls_cert_issuer", Sticky(Buffer::TlsCertificateIssuer)),
    ("tls_cert_serial", Sticky(Buffer::TlsCertificateSerial)),
    ("tls_cert_subject", Sticky(Buffer::TlsCertificateSubject)),
    ("tls_sni", Sticky(Buffer::TlsSni)),
    ("tls.subject", Inspect(|draft, value| holds(draft, Buffer::TlsCertificateSubject, value))),
    ("tls.issuerdn", Inspect(|draft, value| holds(draft, Buffer::TlsCertificateIssuer, value))),
    ("tls.fingerprint", Inspect(fingerprint)),
    ("filename", Inspect(file_name)),
    ("fileext", Inspect(file_extension)),
    ("compress_whitespace", Keyword::Transform(Transform::CompressWhitespace)),
    ("dotprefix", Keyword::Transform(Transform::DotPrefix)),
    ("header_lowercase", Keyword::Transform(Transform::HeaderLowercase)),
    ("strip_pseudo_headers", Keyword::Transform(Transform::StripPseudoHeaders)),
    ("strip_whitespace", Keyword::Transform(Transform::StripWhitespace)),
    ("to_lowercase", Keyword::Transform(Transform::Lowercase)),
    ("to_md5", Keyword::Transform(Transform::Md5)),
    ("to_sha1", Keyword::Transform(Transform::Sha1)),
    ("to_sha256", Keyword::Transform(Transform::Sha256)),
    ("to_uppercase", Keyword::Transform(Transform::Uppercase)),
    ("url_decode", Keyword::Transform(Transform::UrlDecode)),
    ("xor", Valued(xor)),
];

/// The headers that have a buffer, for Snort 3's `http_header: field NAME`.
const FIELDS: &[(&str, Buffer)] = &[
    ("accept", Buffer::HttpAccept),
    ("accept-encoding", Buffer::HttpAcceptEncoding),
    ("accept-language", Buffer::HttpAcceptLanguage),
    ("connection", Buffer::HttpConnection),
    ("content-length", Buffer::HttpContentLength),
    ("content-type", Buffer::HttpContentType),
    ("cookie", Buffer::HttpCookie),
    ("host", Buffer::HttpHostRaw),
    ("location", Buffer::HttpLocation),
    ("referer", Buffer::HttpReferer),
    ("server", Buffer::HttpServer),
    ("user-agent", Buffer::HttpUserAgent),
];

/// A direction after the buffer's name is one for the whole rule.
pub fn sticky(draft: &mut Draft, buffer: Buffer, value: &str) -> Parsed {
    if !value.is_empty() {
        let directions = [("to_server", Direction::ToServer), ("to_client", Direction::ToClient)];
        let direction = choice(value, &directions)?;
        if *draft.signature.flow.direction.get_or_insert(direction) != direction {
            return Err(format!("{value} contradicts what the rule says before it"));
        }
    }
    draft.inspections.select(buffer);
    Ok(())
}

pub fn modifier(draft: &mut Draft, buffer: Buffer, value: &str) -> Parsed {
    if draft.dialect == Dialect::Suricata {
        return no_value(value).and_then(|()| draft.inspections.move_last_content(buffer));
    }
    draft.inspections.select(match (buffer, first_word(value)) {
        (Buffer::HttpHeader | Buffer::HttpHeaderRaw, ("field", name)) => choice(name, FIELDS)?,
        _ => no_value(value).map(|()| buffer)?,
    });
    Ok(())
}

/// For the older keywords that are a buffer and a content in one.
fn holds(draft: &mut Draft, buffer: Buffer, value: &str) -> Parsed {
    draft.inspections.push_aside(buffer, Operation::Content(pattern(value)?));
    Ok(())
}

fn fingerprint(draft: &mut Draft, value: &str) -> Parsed {
    holds(draft, Buffer::TlsCertificateFingerprint, value)
}

fn file_name(draft: &mut Draft, value: &str) -> Parsed {
    let content = Content { nocase: true, ..bare_pattern(value)? };
    draft.inspections.push_aside(Buffer::FileName, Operation::Content(content));
    Ok(())
}

fn file_extension(draft: &mut Draft, value: &str) -> Parsed {
    let mut content = Content { nocase: true, ends_with: true, ..bare_pattern(value)? };
    content.bytes.insert(0, b'.');
    draft.inspections.push_aside(Buffer::FileName, Operation::Content(content));
    Ok(())
}

fn xor(draft: &mut Draft, value: &str) -> Parsed {
    let mut key = Vec::new();
    hexadecimal(unquoted(value), &mut key)?;
    if key.is_empty() {
        return Err(expected("a key in hexadecimal", value));
    }
    draft.inspections.transform(Transform::Xor(key))
}
