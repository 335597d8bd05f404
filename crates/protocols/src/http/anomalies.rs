//! What can be odd in HTTP, and the checks of a message's head.

use std::net::Ipv6Addr;

use super::body::LAYER_LIMIT;
use super::decompress::Coding;
use super::framing::leading_number;
use super::head::{Head, Header, split_field};
use super::record::ContentRange;
use super::uri::split_port;
use super::{Probe, probe_request};
use crate::anomaly::anomalies;
use crate::probe::starts_with;
use crate::support::line::chomp;
use crate::{Anomalies, is_space};

anomalies! {
    "SCREAMING_SNAKE_CASE";
    RequestLineLeadingWhitespace,
    MethodDelimNonCompliant,
    UriDelimNonCompliant,
    RequestLineMissingProtocol,
    RequestLineUnknownMethod,
    RequestLineUnknownMethodNoProtocol,
    RequestLineUnknownMethodInvalidProtocol,
    RequestLineInvalid,
    RequestLineIncomplete,
    ResponseLineInvalidProtocol,
    ResponseLineInvalidResponseStatus,

    RequestFieldMissingColon,
    ResponseFieldMissingColon,
    InvalidRequestFieldFolding,
    InvalidResponseFieldFolding,
    RequestInvalidEmptyName,
    ResponseInvalidEmptyName,
    RequestInvalidLwsAfterName,
    ResponseInvalidLwsAfterName,
    RequestHeaderInvalid,
    ResponseHeaderNameNotToken,
    RequestHeaderRepetition,
    ResponseHeaderRepetition,
    RequestFieldTooLong,
    ResponseFieldTooLong,
    RequestTooManyHeaders,
    ResponseTooManyHeaders,

    MissingHostHeader,
    HostHeaderAmbiguous,
    RequestUriHostInvalid,
    RequestHeaderHostInvalid,
    RequestAuthUnrecognized,
    RangeInvalid,

    DuplicateContentLengthFieldInRequest,
    DuplicateContentLengthFieldInResponse,
    InvalidContentLengthFieldInRequest,
    InvalidContentLengthFieldInResponse,
    ContentLengthExtraDataStart,
    ContentLengthExtraDataEnd,
    InvalidTransferEncodingValueInRequest,
    ResponseAbnormalTransferEncoding,
    ResponseChunkedOldProto,
    ResponseMultipartByteranges,
    SwitchingProtoWithContentLength,
    #[strum(serialize = "100_CONTINUE_ALREADY_SEEN")]
    ContinueAlreadySeen,
    UnableToMatchResponseToRequest,
    RequestBodyUnexpected,
    ResponseBodyUnexpected,
    InvalidRequestChunkLen,
    InvalidResponseChunkLen,
    RequestChunkExtension,
    ResponseChunkExtension,
    InvalidGap,

    AbnormalCeHeader,
    TooManyEncodingLayers,
    GzipDecompressionFailed,
    CompressionBomb,
    MultipartInvalidHeader,
    FileNameTooLong,
}

/// Suricata 8 raises few of these itself.
pub(super) const FOREIGN_ANOMALIES: &[&str] = &[
    "unknown_error",
    "invalid_transfer_encoding_value_in_response",
    "invalid_server_port_in_request",
    "invalid_authority_port",
    "request_server_port_tcp_port_mismatch",
    "response_header_invalid",
    "response_invalid_protocol",
    "response_invalid_status",
    "double_encoded_uri",
    "lzma_memlimit_reached",
    "compression_bomb_limit_reached",
    "multipart_generic_error",
    "multipart_no_filedata",
    "too_many_warnings",
    "failed_protocol_change",
];

/// The longest line that Suricata takes.
const LONGEST_FIELD: usize = 18_000;

/// Checks a head that has ended. `authority` is that of a request's target, if it has one.
pub(super) fn check(head: &Head, authority: Option<&[u8]>, found: &mut Anomalies) {
    check_fields(head, found);
    check_length(head, found);
    check_codings(head, found);
    if head.is_request {
        check_request(head, found);
        check_host(head, authority, found);
    } else {
        check_response(head, found);
    }
}

fn is_protocol(word: Option<&[u8]>) -> bool {
    word.is_some_and(|it| starts_with(it, b"HTTP/") && matches!(&it[5..], b"1.1" | b"1.0" | b"0.9"))
}

pub(super) fn check_request_line(head: &Head, found: &mut Anomalies) {
    let (line, target) = (head.line().unwrap_or_default(), head.word(1));
    let words = line.trim_ascii_start();
    let delimiter = words[head.word(0).map_or(0, <[u8]>::len).min(words.len())..].iter();
    let is_odd_blank = |byte: &u8| *byte != b' ';
    found.add_if(words.len() < line.len(), Odd::RequestLineLeadingWhitespace);
    found.add_if(
        delimiter.take_while(|&&it| is_space(it)).any(is_odd_blank),
        Odd::MethodDelimNonCompliant,
    );
    found.add_if(
        target.is_some_and(|it| it.iter().filter(|&&it| is_space(it)).any(is_odd_blank)),
        Odd::UriDelimNonCompliant,
    );
    let method = [head.word(0).unwrap_or_default(), b" "].concat();
    let is_known = matches!(probe_request(&method), Probe::Sent(_));
    match (target, head.word(2)) {
        (_, None) if is_known => found.add(Odd::RequestLineMissingProtocol),
        _ if is_known || is_protocol(head.word(2)) => {}
        (_, Some(_)) => found.add(Odd::RequestLineUnknownMethodInvalidProtocol),
        (target, None) => {
            let has_target = target.is_some();
            found.add(if has_target {
                Odd::RequestLineUnknownMethodNoProtocol
            } else {
                Odd::RequestLineUnknownMethod
            });
            found.add(Odd::RequestLineInvalid);
        }
    }
}

fn check_fields(head: &Head, found: &mut Anomalies) {
    let either = |request, response| if head.is_request { request } else { response };
    let is_token = |byte: &u8| byte.is_ascii_graphic() && !br#""(),/:;<=>?@[\]{}"#.contains(byte);
    let mut earlier: Vec<(&[u8], &[u8])> = Vec::new();
    let lines = head.raw().unwrap_or_default().split(|&byte| byte == b'\n').map(chomp);
    for (position, line) in lines.enumerate().filter(|(_, line)| !line.is_empty()) {
        if line.len() > LONGEST_FIELD {
            found.add_once(either(Odd::RequestFieldTooLong, Odd::ResponseFieldTooLong));
        }
        let (colon, (name, value)) = (memchr::memchr(b':', line), split_field(line));
        let odd = match colon {
            _ if matches!(line[0], b' ' | b'\t') && position > 0 => continue,
            _ if matches!(line[0], b' ' | b'\t') => {
                Some(either(Odd::InvalidRequestFieldFolding, Odd::InvalidResponseFieldFolding))
            }
            None => Some(either(Odd::RequestFieldMissingColon, Odd::ResponseFieldMissingColon)),
            Some(0) => Some(either(Odd::RequestInvalidEmptyName, Odd::ResponseInvalidEmptyName)),
            Some(colon) if colon > name.len() => {
                Some(either(Odd::RequestInvalidLwsAfterName, Odd::ResponseInvalidLwsAfterName))
            }
            Some(_) => (!name.iter().all(is_token))
                .then(|| either(Odd::RequestHeaderInvalid, Odd::ResponseHeaderNameNotToken)),
        };
        odd.into_iter().for_each(|odd| found.add_once(odd));

        let mut same = earlier.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        if let Some((_, first)) = same.next() {
            let repetition = either(Odd::RequestHeaderRepetition, Odd::ResponseHeaderRepetition);
            found.add_if(same.next().is_none(), repetition);
            if name.eq_ignore_ascii_case(b"content-length")
                && leading_number(first, 10) != leading_number(value, 10)
            {
                found.add_once(either(
                    Odd::DuplicateContentLengthFieldInRequest,
                    Odd::DuplicateContentLengthFieldInResponse,
                ));
            }
        }
        earlier.push((name, value));
    }
    found.add_if(head.is_cut, either(Odd::RequestTooManyHeaders, Odd::ResponseTooManyHeaders));
}

fn check_length(head: &Head, found: &mut Anomalies) {
    let Some(length) = head.value(Header::ContentLength).filter(|_| !head.is_chunked()) else {
        return;
    };
    let first = length.iter().position(u8::is_ascii_digit);
    match first.filter(|&first| leading_number(&length[first..], 10).is_some()) {
        None if head.is_request => found.add(Odd::InvalidContentLengthFieldInRequest),
        None => found.add(Odd::InvalidContentLengthFieldInResponse),
        Some(first) => {
            found.add_if(first > 0, Odd::ContentLengthExtraDataStart);
            found.add_if(
                !length[first..].iter().all(u8::is_ascii_digit),
                Odd::ContentLengthExtraDataEnd,
            );
        }
    }
}

fn check_codings(head: &Head, found: &mut Anomalies) {
    let is_none = |name: &[u8]| {
        [&b"identity"[..], b"none", b"inflate"].iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    let codings = || head.codings().filter(|name| !is_none(name));
    found.add_if(codings().any(|name| Coding::named(name).is_none()), Odd::AbnormalCeHeader);
    found.add_if(codings().count() > LAYER_LIMIT, Odd::TooManyEncodingLayers);
}

fn check_request(head: &Head, found: &mut Anomalies) {
    let has_coding = head.value(Header::TransferEncoding).is_some();
    found.add_if(has_coding && !head.is_chunked(), Odd::InvalidTransferEncodingValueInRequest);
    let is_known = |value: &[u8]| {
        [&b"basic"[..], b"digest", b"bearer"].iter().any(|it| starts_with(value, it))
    };
    found.add_if(
        head.value(Header::Authorization).is_some_and(|it| !is_known(it)),
        Odd::RequestAuthUnrecognized,
    );
}

fn check_host(head: &Head, authority: Option<&[u8]>, found: &mut Anomalies) {
    let header = head.value(Header::Host);
    let is_due = head.word(2) == Some(b"HTTP/1.1") && head.word(0) != Some(b"CONNECT");
    found.add_if(header.is_none() && is_due, Odd::MissingHostHeader);
    found.add_if(authority.is_some_and(|it| !is_authority(it)), Odd::RequestUriHostInvalid);
    found.add_if(header.is_some_and(|it| !is_authority(it)), Odd::RequestHeaderHostInvalid);
    if let Some(((name, port), (other_name, other_port))) =
        authority.map(split_port).zip(header.map(split_port))
    {
        let differ = !name.eq_ignore_ascii_case(other_name)
            || port.zip(other_port).is_some_and(|(a, b)| a != b);
        found.add_if(differ, Odd::HostHeaderAmbiguous);
    }
}

fn is_authority(authority: &[u8]) -> bool {
    let (name, port) = split_port(authority);
    let is_label = |label: &[u8]| {
        (1..64).contains(&label.len())
            && label.iter().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(it))
    };
    let is_name = match name {
        [b'[', address @ .., b']'] => {
            str::from_utf8(address).is_ok_and(|it| it.parse::<Ipv6Addr>().is_ok())
        }
        _ => {
            name.len() < 256
                && name.strip_suffix(b".").unwrap_or(name).split(|&it| it == b'.').all(is_label)
        }
    };
    is_name
        && (name.len() == authority.len() || port.is_some_and(|port| (1..65_536).contains(&port)))
}

fn check_response(head: &Head, found: &mut Anomalies) {
    let status = head.status().filter(|status| (100..1_000).contains(status));
    found.add_if(!is_protocol(head.word(0)), Odd::ResponseLineInvalidProtocol);
    found.add_if(status.is_none(), Odd::ResponseLineInvalidResponseStatus);

    let coding = head.value(Header::TransferEncoding);
    let has_length = head.value(Header::ContentLength).is_some();
    if head.is_chunked() {
        let is_plain = coding.is_some_and(|it| it.eq_ignore_ascii_case(b"chunked"));
        found.add_if(!is_plain, Odd::ResponseAbnormalTransferEncoding);
        found.add_if(
            matches!(head.word(0), Some(b"HTTP/1.0" | b"HTTP/0.9")),
            Odd::ResponseChunkedOldProto,
        );
    }
    match status {
        Some(101) => found.add_if(has_length, Odd::SwitchingProtoWithContentLength),
        Some(100..200 | 204 | 304) => {
            found.add_if(has_length || coding.is_some(), Odd::ResponseBodyUnexpected)
        }
        _ => {}
    }
    let is_unframed = coding.is_none() && head.value(Header::ContentLength).is_none();
    let has_ranges =
        head.value(Header::ContentType).is_some_and(|it| starts_with(it, b"multipart/byteranges"));
    found.add_if(is_unframed && has_ranges, Odd::ResponseMultipartByteranges);
    let range = head.value(Header::ContentRange).filter(|_| status == Some(206));
    found.add_if(
        range.is_some_and(|it| ContentRange::parse(it).span().is_none()),
        Odd::RangeInvalid,
    );
}
