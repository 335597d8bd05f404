//! The buffers, keywords and anomalies of FTP's control connection.

use crate::Direction::{ToClient, ToServer};
use crate::anomaly::anomalies;
use crate::{Buffer, Field, Keyword};

pub const COMMAND: Buffer = Buffer::new("ftp.command").only(ToServer).uniform();
pub const COMMAND_DATA: Buffer = Buffer::new("ftp.command_data").only(ToServer);
pub const COMPLETION_CODE: Buffer =
    Buffer::new("ftp.completion_code").only(ToClient).repeated().uniform();
pub const REPLY: Buffer = Buffer::new("ftp.reply").only(ToClient).repeated();

pub(super) const BUFFERS: &[Buffer] = &[COMMAND, COMMAND_DATA, COMPLETION_CODE, REPLY];

pub(super) const DYNAMIC_PORT: Field = Field("ftp.dynamic_port");
pub(super) const IS_ACTIVE: Field = Field("ftp.mode");
pub(super) const IS_ANSWERED: Field = Field("ftp.reply_received");

const TRUTHS: &[(&str, u16)] =
    &[("yes", 1), ("on", 1), ("true", 1), ("1", 1), ("no", 0), ("off", 0), ("false", 0), ("0", 0)];

pub(super) const KEYWORDS: &[(&str, Keyword)] = &[
    ("ftp.dynamic_port", Keyword::Number(DYNAMIC_PORT, u16::MAX as u64)),
    ("ftp.mode", Keyword::Word(IS_ACTIVE, &[("active", 1), ("passive", 0)])),
    ("ftp.reply_received", Keyword::Word(IS_ANSWERED, TRUTHS)),
];

anomalies! {
    "snake_case";
    RequestCommandTooLong,
    ResponseCommandTooLong,
    TooManyTransactions,
    FileBeforePort,
    FileWithoutName,
    TooManyPreliminaryResponses,
}
