//! TLS's buffers and fields, and their names in rules.

use crate::Direction::{ToClient, ToServer};
use crate::Keyword::{self, AnyBit, AnyWord, Date, Holds, Number, Passed, Sticky, Store, Word};
use crate::anomaly::anomalies;
use crate::{Buffer, Case, Field};

pub const SNI: Buffer = Buffer::new("tls.sni").only(ToServer);
/// Each certificate of the chain, in DER.
pub const CERTIFICATES: Buffer = Buffer::new("tls.certs").repeated();
pub const CERTIFICATE_SUBJECT: Buffer = Buffer::new("tls.cert_subject");
pub const CERTIFICATE_ISSUER: Buffer = Buffer::new("tls.cert_issuer");
pub const CERTIFICATE_SERIAL: Buffer = Buffer::new("tls.cert_serial").in_case(Case::Hexadecimal);
pub const CERTIFICATE_FINGERPRINT: Buffer =
    Buffer::new("tls.cert_fingerprint").in_case(Case::Hexadecimal);
/// Each of the first certificate's alternative names.
pub const ALTERNATIVE_NAMES: Buffer = Buffer::new("tls.subjectaltname").only(ToClient).repeated();
/// Each protocol that the client offers, or the one that the server chooses.
pub const ALPN: Buffer = Buffer::new("tls.alpn").repeated().uniform();
/// The 32 random bytes of a hello.
pub const RANDOM: Buffer = Buffer::new("tls.random");
/// Their first 4.
pub const RANDOM_TIME: Buffer = Buffer::new("tls.random_time");
/// Their last 28.
pub const RANDOM_BYTES: Buffer = Buffer::new("tls.random_bytes");
pub const JA3_HASH: Buffer = Buffer::new("ja3.hash").only(ToServer).in_case(Case::Hexadecimal);
pub const JA3_STRING: Buffer = Buffer::new("ja3.string").only(ToServer);
pub const JA3S_HASH: Buffer = Buffer::new("ja3s.hash").only(ToClient).in_case(Case::Hexadecimal);
pub const JA3S_STRING: Buffer = Buffer::new("ja3s.string").only(ToClient);
pub const JA4_HASH: Buffer = Buffer::new("ja4.hash").only(ToServer);

/// As on the wire: that of a side's hello, and until then that of its first record.
pub const VERSION: Field = Field("tls.version");
/// A bit for each [`State`] that the latest piece with a handshake message went through.
pub const STATES: Field = Field("ssl_state");
pub const CHAIN_LENGTH: Field = Field("tls.cert_chain_len");
pub const NOT_BEFORE: Field = Field("tls_cert_notbefore");
pub const NOT_AFTER: Field = Field("tls_cert_notafter");

pub(super) const PROGRESS: [&[&str]; 2] = [
    &[
        "client_in_progress",
        "client_hello_done",
        "client_cert_done",
        "client_handshake_done",
        "client_finished",
    ],
    &[
        "server_in_progress",
        "server_hello",
        "server_cert_done",
        "server_hello_done",
        "server_handshake_done",
        "server_finished",
    ],
];

anomalies! {
    "SCREAMING_SNAKE_CASE";
    #[strum(serialize = "INVALID_SSLV2_HEADER")]
    InvalidSslv2Header,
    InvalidRecordVersion,
    InvalidRecordType,
    InvalidRecordLength,
    InvalidSslRecord,
    InvalidHandshakeMessage,
    HandshakeInvalidLength,
    InvalidAlertMessage,
    ErrorMessageEncountered,
    TooManyRecordsInPacket,
    InvalidHeartbeatMessage,
    OverflowHeartbeatMessage,
    DataleakHeartbeatMismatch,
    MultipleSniExtensions,
    InvalidSniType,
    InvalidSniLength,
    InvalidCertificate,
    CertificateInvalidLength,
    CertificateInvalidVersion,
    CertificateInvalidSerial,
    CertificateInvalidAlgorithmidentifier,
    #[strum(serialize = "CERTIFICATE_INVALID_X509NAME")]
    CertificateInvalidName,
    CertificateInvalidDate,
    CertificateInvalidExtensions,
    CertificateInvalidDer,
    TooManySubjectAlternativeNames,
}

pub(super) const FOREIGN_ANOMALIES: &[&str] = &[
    "invalid_tls_header",
    "heartbeat_message",
    "certificate_invalid_subject",
    "certificate_invalid_issuer",
    "certificate_invalid_validity",
];

#[derive(Clone, Copy)]
pub enum State {
    ClientHello = 1,
    ServerHello = 2,
    ClientKeyExchange = 4,
    ServerKeyExchange = 8,
}

pub(super) const BUFFERS: &[Buffer] = &[
    SNI,
    CERTIFICATES,
    CERTIFICATE_SUBJECT,
    CERTIFICATE_ISSUER,
    CERTIFICATE_SERIAL,
    CERTIFICATE_FINGERPRINT,
    ALTERNATIVE_NAMES,
    ALPN,
    RANDOM,
    RANDOM_TIME,
    RANDOM_BYTES,
    JA3_HASH,
    JA3_STRING,
    JA3S_HASH,
    JA3S_STRING,
    JA4_HASH,
];

pub(super) const KEYWORDS: &[(&str, Keyword)] = &[
    ("ja3_hash", Sticky(JA3_HASH)),
    ("ja3_string", Sticky(JA3_STRING)),
    ("tls_cert_fingerprint", Sticky(CERTIFICATE_FINGERPRINT)),
    ("tls_cert_issuer", Sticky(CERTIFICATE_ISSUER)),
    ("tls_cert_serial", Sticky(CERTIFICATE_SERIAL)),
    ("tls_cert_subject", Sticky(CERTIFICATE_SUBJECT)),
    ("ja4_hash", Sticky(JA4_HASH)),
    ("tls.cert_chain_len", Number(CHAIN_LENGTH, u32::MAX as u64)),
    ("tls_cert_notbefore", Date(NOT_BEFORE)),
    ("tls_cert_notafter", Date(NOT_AFTER)),
    ("tls_cert_valid", Passed(NOT_AFTER, false)),
    ("tls_cert_expired", Passed(NOT_AFTER, true)),
    ("tls.store", Store),
    ("tls_store", Store),
    ("tls_sni", Sticky(SNI)),
    ("tls.subject", Holds(CERTIFICATE_SUBJECT)),
    ("tls.issuerdn", Holds(CERTIFICATE_ISSUER)),
    ("tls.fingerprint", Holds(CERTIFICATE_FINGERPRINT)),
    (
        "tls.version",
        Word(VERSION, &[("1.0", 0x0301), ("1.1", 0x0302), ("1.2", 0x0303), ("1.3", 0x0304)]),
    ),
    ("ssl_version", AnyWord(VERSION, VERSION_NAMES)),
    ("ssl_state", AnyBit(STATES, STATE_NAMES)),
];

const VERSION_NAMES: &[(&str, u16)] = &[
    ("sslv2", 0x0002),
    ("sslv3", 0x0300),
    ("tls1.0", 0x0301),
    ("tls1.1", 0x0302),
    ("tls1.2", 0x0303),
    ("tls1.3", 0x0304),
];

const STATE_NAMES: &[(&str, u16)] = &[
    ("client_hello", State::ClientHello as u16),
    ("server_hello", State::ServerHello as u16),
    ("client_keyx", State::ClientKeyExchange as u16),
    ("server_keyx", State::ServerKeyExchange as u16),
];
