//! TLS's buffers and fields, and their names in rules.

use crate::Direction::{ToClient, ToServer};
use crate::Keyword::{self, AnyBit, AnyWord, Holds, Sticky, Word};
use crate::{Buffer, Case, Field};

pub const SNI: Buffer = Buffer::new("tls.sni").only(ToServer);
/// Each certificate of the chain, in DER.
pub const CERTIFICATES: Buffer = Buffer::new("tls.certs").repeated();
pub const CERTIFICATE_SUBJECT: Buffer = Buffer::new("tls.cert_subject");
pub const CERTIFICATE_ISSUER: Buffer = Buffer::new("tls.cert_issuer");
pub const CERTIFICATE_SERIAL: Buffer = Buffer::new("tls.cert_serial").in_case(Case::Hexadecimal);
pub const CERTIFICATE_FINGERPRINT: Buffer =
    Buffer::new("tls.cert_fingerprint").in_case(Case::Hexadecimal);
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

/// As on the wire: that of a side's hello, and until then that of its first record.
pub const VERSION: Field = Field("tls.version");
/// A bit for each [`State`] that the latest piece with a handshake message went through.
pub const STATES: Field = Field("ssl_state");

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
    RANDOM,
    RANDOM_TIME,
    RANDOM_BYTES,
    JA3_HASH,
    JA3_STRING,
    JA3S_HASH,
    JA3S_STRING,
];

pub(super) const KEYWORDS: &[(&str, Keyword)] = &[
    ("ja3_hash", Sticky(JA3_HASH)),
    ("ja3_string", Sticky(JA3_STRING)),
    ("tls_cert_fingerprint", Sticky(CERTIFICATE_FINGERPRINT)),
    ("tls_cert_issuer", Sticky(CERTIFICATE_ISSUER)),
    ("tls_cert_serial", Sticky(CERTIFICATE_SERIAL)),
    ("tls_cert_subject", Sticky(CERTIFICATE_SUBJECT)),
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
