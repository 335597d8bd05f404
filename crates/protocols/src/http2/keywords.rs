//! HTTP/2's own buffer, fields and anomalies, and their names in rules.

use super::frames::*;
use crate::Keyword::{self, Keyed, Named, Number};
use crate::anomaly::anomalies;
use crate::{Buffer, Field, http};

pub const HEADER_NAME: Buffer = Buffer::new("http2.header_name").repeated();

pub const FRAME_TYPE: Field = Field("http2.frametype");
/// Of a `GOAWAY` or `RST_STREAM` frame.
pub const ERROR_CODE: Field = Field("http2.errorcode");
/// The weight as sent, which is one less than it means.
pub const WEIGHT: Field = Field("http2.priority");
pub const WINDOW_INCREMENT: Field = Field("http2.window");
pub const TABLE_SIZE: Field = Field("http2.size_update");
/// Each value, [under its identifier](Field::keyed).
pub const SETTING: Field = Field("http2.settings");

pub(super) const BUFFERS: [Buffer; http::BUFFERS.len() + 1] = joined(http::BUFFERS, &[HEADER_NAME]);

pub(super) const KEYWORDS: [(&str, Keyword); 6] = [
    (FRAME_TYPE.0, Named(FRAME_TYPE, u8::MAX as u64, FRAME_TYPES)),
    (ERROR_CODE.0, Named(ERROR_CODE, u32::MAX as u64, ERROR_CODES)),
    (WEIGHT.0, Number(WEIGHT, u8::MAX as u64)),
    (WINDOW_INCREMENT.0, Number(WINDOW_INCREMENT, u32::MAX as u64)),
    (TABLE_SIZE.0, Number(TABLE_SIZE, u64::MAX)),
    (SETTING.0, Keyed(SETTING, SETTING_NAMES)),
];

const FRAME_TYPES: &[(&str, u16)] = &[
    ("DATA", DATA as u16),
    ("HEADERS", HEADERS as u16),
    ("PRIORITY", PRIORITY as u16),
    ("RSTSTREAM", RST_STREAM as u16),
    ("SETTINGS", SETTINGS as u16),
    ("PUSHPROMISE", PUSH_PROMISE as u16),
    ("PING", PING as u16),
    ("GOAWAY", GOAWAY as u16),
    ("WINDOWUPDATE", WINDOW_UPDATE as u16),
    ("CONTINUATION", CONTINUATION as u16),
];

pub(super) const ERROR_CODES: &[(&str, u16)] = &[
    ("NO_ERROR", 0),
    ("PROTOCOL_ERROR", 1),
    ("INTERNAL_ERROR", 2),
    ("FLOW_CONTROL_ERROR", 3),
    ("SETTINGS_TIMEOUT", 4),
    ("STREAM_CLOSED", 5),
    ("FRAME_SIZE_ERROR", 6),
    ("REFUSED_STREAM", 7),
    ("CANCEL", 8),
    ("COMPRESSION_ERROR", 9),
    ("CONNECT_ERROR", 10),
    ("ENHANCE_YOUR_CALM", 11),
    ("INADEQUATE_SECURITY", 12),
    ("HTTP_1_1_REQUIRED", 13),
];

pub(super) const HEADER_TABLE_SIZE: u16 = 1;

pub(super) const SETTING_NAMES: &[(&str, u16)] = &[
    ("SETTINGS_HEADER_TABLE_SIZE", HEADER_TABLE_SIZE),
    ("SETTINGS_ENABLE_PUSH", 2),
    ("SETTINGS_MAX_CONCURRENT_STREAMS", 3),
    ("SETTINGS_INITIAL_WINDOW_SIZE", 4),
    ("SETTINGS_MAX_FRAME_SIZE", 5),
    ("SETTINGS_MAX_HEADER_LIST_SIZE", 6),
    ("SETTINGS_ENABLE_CONNECT_PROTOCOL", 8),
    ("SETTINGS_NO_RFC7540_PRIORITIES", 9),
];

anomalies! {
    "snake_case";
    InvalidClientMagic,
    InvalidFrameData,
    InvalidFrameLength,
    LongFrameData,
    DataStreamZero,
    StreamIdReuse,
    TooManyStreams,
    #[strum(serialize = "invalid_http1_settings")]
    InvalidHttp1Settings,
    InvalidHeader,
    HeaderIntegerOverflow,
    HeaderTableOverflow,
    ContinuationWithoutHeaders,
    ReassemblyLimitReached,
    TooManyHeaders,
    TooLongRepeatedHeaders,
    AuthorityHostMismatch,
    UserinfoInUri,
    InvalidRange,
    FailedDecompression,
    CompressionBomb,
    DnsRequestTooLong,
    DnsResponseTooLong,
}

pub(super) const FOREIGN_ANOMALIES: &[&str] =
    &["invalid_frame_header", "extra_header_data", "too_many_frames"];

/// `LENGTH` is that of both lists.
pub(super) const fn joined<T: Copy, const LENGTH: usize>(first: &[T], second: &[T]) -> [T; LENGTH] {
    let mut all = [first[0]; LENGTH];
    let (start, rest) = all.split_at_mut(first.len());
    start.copy_from_slice(first);
    rest.copy_from_slice(second);
    all
}
