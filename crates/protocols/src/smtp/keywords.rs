//! SMTP's buffers, states and anomalies, with those of the mail that it carries.

use crate::Buffer;
use crate::Direction::ToServer;
use crate::anomaly::anomalies;

pub const HELO: Buffer = Buffer::new("smtp.helo").only(ToServer).repeated();
pub const MAIL_FROM: Buffer = Buffer::new("smtp.mail_from").only(ToServer).repeated();
pub const RCPT_TO: Buffer = Buffer::new("smtp.rcpt_to").only(ToServer).repeated();
pub const FROM: Buffer = Buffer::new("email.from").only(ToServer);
pub const TO: Buffer = Buffer::new("email.to").only(ToServer);
pub const CC: Buffer = Buffer::new("email.cc").only(ToServer);
pub const SUBJECT: Buffer = Buffer::new("email.subject").only(ToServer);
pub const DATE: Buffer = Buffer::new("email.date").only(ToServer);
pub const MESSAGE_ID: Buffer = Buffer::new("email.message_id").only(ToServer);
pub const X_MAILER: Buffer = Buffer::new("email.x_mailer").only(ToServer);
pub const RECEIVED: Buffer = Buffer::new("email.received").only(ToServer).repeated();
pub const URL: Buffer = Buffer::new("email.url").only(ToServer).repeated();

pub(super) const BUFFERS: &[Buffer] = &[
    HELO,
    MAIL_FROM,
    RCPT_TO,
    FROM,
    TO,
    CC,
    SUBJECT,
    DATE,
    MESSAGE_ID,
    X_MAILER,
    RECEIVED,
    URL,
    Buffer::FILE_DATA,
    Buffer::FILE_NAME,
    Buffer::FILE_MD5,
    Buffer::FILE_SHA1,
    Buffer::FILE_SHA256,
];

pub(super) const STATES: [&[&str]; 2] = [
    &["request_started", "request_data", "request_complete"],
    &["response_started", "response_data", "response_complete"],
];

anomalies! {
    "SCREAMING_SNAKE_CASE";
    InvalidReply,
    InvalidPipelinedSequence,
    InvalidBdat,
    NoServerWelcomeMessage,
    TlsRejected,
    DataCommandRejected,
    DuplicateFields,
    UnparsableContent,
    TruncatedLine,
    MaxRcptSizeExceeded,
    TooManyRecipients,
    MimeInvalidBase64,
    MimeInvalidQp,
    MimeLongLine,
    MimeLongEncLine,
    MimeLongHeaderName,
    MimeLongHeaderValue,
    MimeLongBoundary,
    MimeLongFilename,
    MimeMaxHeaders,
    MimeMaxUrls,
    MimeMaxBoundaries,
    MimeMaxAttachments,
    MimeTruncatedHeaderValue,
}

pub(super) const FOREIGN_ANOMALIES: &[&str] = &[
    "UNABLE_TO_MATCH_REPLY_WITH_REQUEST",
    "MAX_COMMAND_LINE_LEN_EXCEEDED",
    "MAX_REPLY_LINE_LEN_EXCEEDED",
    "BDAT_CHUNK_LEN_EXCEEDED",
    "FAILED_PROTOCOL_CHANGE",
    "MIME_PARSE_FAILED",
];
