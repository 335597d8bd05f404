//! HTTP's buffers, and their names in rules.

use crate::Direction::{ToClient, ToServer};
use crate::Keyword::{self, Content, Length, Modifier, Sticky};
use crate::{Buffer, Case};

pub const METHOD: Buffer = Buffer::new("http.method").only(ToServer).uniform();
pub const URI: Buffer = Buffer::new("http.uri").only(ToServer);
pub const URI_RAW: Buffer = Buffer::new("http.uri.raw").only(ToServer);
pub const REQUEST_LINE: Buffer = Buffer::new("http.request_line").only(ToServer);
/// In lower case, without the port.
pub const HOST: Buffer = Buffer::new("http.host").only(ToServer).in_case(Case::Lower);
pub const HOST_RAW: Buffer = Buffer::new("http.host.raw").only(ToServer);
pub const USER_AGENT: Buffer = Buffer::new("http.user_agent").only(ToServer);
pub const ACCEPT: Buffer = Buffer::new("http.accept").only(ToServer);
pub const ACCEPT_ENCODING: Buffer = Buffer::new("http.accept_enc").only(ToServer);
pub const ACCEPT_LANGUAGE: Buffer = Buffer::new("http.accept_lang").only(ToServer);
pub const REFERER: Buffer = Buffer::new("http.referer").only(ToServer);
/// One `Name: value` for each header.
pub const REQUEST_HEADER: Buffer = Buffer::new("http.request_header").only(ToServer).repeated();
pub const REQUEST_BODY: Buffer = Buffer::new("http.request_body").only(ToServer);
pub const STATUS_CODE: Buffer = Buffer::new("http.stat_code").only(ToClient).uniform();
pub const STATUS_MESSAGE: Buffer = Buffer::new("http.stat_msg").only(ToClient).uniform();
pub const RESPONSE_LINE: Buffer = Buffer::new("http.response_line").only(ToClient);
pub const SERVER: Buffer = Buffer::new("http.server").only(ToClient);
pub const LOCATION: Buffer = Buffer::new("http.location").only(ToClient);
/// One `Name: value` for each header.
pub const RESPONSE_HEADER: Buffer = Buffer::new("http.response_header").only(ToClient).repeated();
pub const RESPONSE_BODY: Buffer = Buffer::new("http.response_body").only(ToClient);
pub const PROTOCOL: Buffer = Buffer::new("http.protocol").uniform();
/// The first line and the normalized headers.
pub const START: Buffer = Buffer::new("http.start");
/// Without `Cookie` and `Set-Cookie`.
pub const HEADER: Buffer = Buffer::new("http.header");
pub const HEADER_RAW: Buffer = Buffer::new("http.header.raw");
pub const HEADER_NAMES: Buffer = Buffer::new("http.header_names");
pub const COOKIE: Buffer = Buffer::new("http.cookie");
pub const CONNECTION: Buffer = Buffer::new("http.connection").uniform();
pub const CONTENT_TYPE: Buffer = Buffer::new("http.content_type");
pub const CONTENT_LENGTH: Buffer = Buffer::new("http.content_len");

pub(crate) const BUFFERS: &[Buffer] = &[
    METHOD,
    URI,
    URI_RAW,
    REQUEST_LINE,
    HOST,
    HOST_RAW,
    USER_AGENT,
    ACCEPT,
    ACCEPT_ENCODING,
    ACCEPT_LANGUAGE,
    REFERER,
    REQUEST_HEADER,
    REQUEST_BODY,
    STATUS_CODE,
    STATUS_MESSAGE,
    RESPONSE_LINE,
    SERVER,
    LOCATION,
    RESPONSE_HEADER,
    RESPONSE_BODY,
    PROTOCOL,
    START,
    HEADER,
    HEADER_RAW,
    HEADER_NAMES,
    COOKIE,
    CONNECTION,
    CONTENT_TYPE,
    CONTENT_LENGTH,
    Buffer::FILE_DATA,
    Buffer::FILE_NAME,
    Buffer::FILE_MD5,
    Buffer::FILE_SHA1,
    Buffer::FILE_SHA256,
];

pub(crate) const STATES: [&[&str]; 2] = [
    &[
        "request_started",
        "request_line",
        "request_headers",
        "request_body",
        "request_trailer",
        "request_complete",
    ],
    &[
        "response_started",
        "response_line",
        "response_headers",
        "response_body",
        "response_trailer",
        "response_complete",
    ],
];

pub(super) const KEYWORDS: &[(&str, Keyword)] = &[
    ("http_client_body", Modifier(REQUEST_BODY, &[])),
    ("http_cookie", Modifier(COOKIE, &[])),
    ("http_header", Modifier(HEADER, HEADERS)),
    ("http_host", Modifier(HOST, &[])),
    ("http_method", Modifier(METHOD, &[])),
    ("http_raw_cookie", Modifier(COOKIE, &[])),
    ("http_raw_header", Modifier(HEADER_RAW, HEADERS)),
    ("http_raw_host", Modifier(HOST_RAW, &[])),
    ("http_raw_uri", Modifier(URI_RAW, &[])),
    ("http_server_body", Modifier(RESPONSE_BODY, &[])),
    ("http_stat_code", Modifier(STATUS_CODE, &[])),
    ("http_stat_msg", Modifier(STATUS_MESSAGE, &[])),
    ("http_uri", Modifier(URI, &[])),
    ("http_user_agent", Modifier(USER_AGENT, &[])),
    ("http_accept", Sticky(ACCEPT)),
    ("http_accept_enc", Sticky(ACCEPT_ENCODING)),
    ("http_accept_lang", Sticky(ACCEPT_LANGUAGE)),
    ("http_connection", Sticky(CONNECTION)),
    ("http_content_len", Sticky(CONTENT_LENGTH)),
    ("http_content_type", Sticky(CONTENT_TYPE)),
    ("http_header_names", Sticky(HEADER_NAMES)),
    ("http_protocol", Sticky(PROTOCOL)),
    ("http_raw_request", Sticky(REQUEST_LINE)),
    ("http_raw_status", Sticky(RESPONSE_LINE)),
    ("http_referer", Sticky(REFERER)),
    ("http_request_header", Sticky(REQUEST_HEADER)),
    ("http_request_line", Sticky(REQUEST_LINE)),
    ("http_response_header", Sticky(RESPONSE_HEADER)),
    ("http_response_line", Sticky(RESPONSE_LINE)),
    ("http_start", Sticky(START)),
    ("http_version", Sticky(PROTOCOL)),
    ("uricontent", Content(URI)),
    ("urilen", Length(&[("norm", URI), ("raw", URI_RAW)])),
];

/// The headers that have a buffer, for Snort 3's `http_header: field NAME`.
const HEADERS: &[(&str, Buffer)] = &[
    ("accept", ACCEPT),
    ("accept-encoding", ACCEPT_ENCODING),
    ("accept-language", ACCEPT_LANGUAGE),
    ("connection", CONNECTION),
    ("content-length", CONTENT_LENGTH),
    ("content-type", CONTENT_TYPE),
    ("cookie", COOKIE),
    ("host", HOST_RAW),
    ("location", LOCATION),
    ("referer", REFERER),
    ("server", SERVER),
    ("user-agent", USER_AGENT),
];

pub(super) const REGEX_FLAGS: &[(char, Buffer)] = &[
    ('C', COOKIE),
    ('K', COOKIE),
    ('D', HEADER_RAW),
    ('H', HEADER),
    ('I', URI_RAW),
    ('M', METHOD),
    ('P', REQUEST_BODY),
    ('Q', RESPONSE_BODY),
    ('S', STATUS_CODE),
    ('U', URI),
    ('V', USER_AGENT),
    ('W', HOST),
    ('Y', STATUS_MESSAGE),
    ('Z', HOST_RAW),
];
