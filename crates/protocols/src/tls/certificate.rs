//! A chain of certificates, and the facts of its first.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Map, Value};
use sha1::{Digest, Sha1};
use x509_parser::certificate::X509CertificateParser;
use x509_parser::nom::Parser;

use crate::Counters;
use crate::support::reader::Reader;

/// The most certificates of a chain that are kept.
const CHAIN_LIMIT: usize = 32;

pub(super) struct Chain {
    /// In DER.
    pub certificates: Vec<Vec<u8>>,
    pub leaf: Option<Leaf>,
}

pub(super) struct Leaf {
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    pub fingerprint: String,
    /// Seconds since 1970.
    not_before: i64,
    not_after: i64,
}

impl Chain {
    /// Takes the whole certificates of a message, which may have been cut short.
    pub fn parse(message: &[u8], counters: &mut Counters) -> Self {
        let mut reader = Reader(message.get(3..).unwrap_or_default());
        let mut all = std::iter::from_fn(|| Some(reader.vector(3)?.0.to_vec()));
        let certificates: Vec<_> = all.by_ref().take(CHAIN_LIMIT).collect();
        counters.app_limit_hits +=
            u64::from(certificates.len() == CHAIN_LIMIT && all.next().is_some());
        let leaf = certificates.first().and_then(|der| Leaf::parse(der));
        counters.app_errors += u64::from(leaf.is_none() && !certificates.is_empty());
        Self { certificates, leaf }
    }

    pub fn describe(&self, object: &mut Map<String, Value>) {
        let Some(leaf) = &self.leaf else { return };
        let facts = [
            ("subject", Some(leaf.subject.clone())),
            ("issuerdn", Some(leaf.issuer.clone())),
            ("serial", Some(leaf.serial.clone())),
            ("fingerprint", Some(leaf.fingerprint.clone())),
            ("notbefore", date(leaf.not_before)),
            ("notafter", date(leaf.not_after)),
        ];
        object.extend(facts.into_iter().filter_map(|(key, text)| Some((key.into(), text?.into()))));
    }

    pub fn memory(&self) -> usize {
        let texts = self.leaf.iter().flat_map(|it| [&it.subject, &it.issuer, &it.serial]);
        texts.map(String::capacity).chain(self.certificates.iter().map(Vec::capacity)).sum()
    }
}

impl Leaf {
    fn parse(der: &[u8]) -> Option<Self> {
        let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
        let (_, certificate) = parser.parse(der).ok()?;
        Some(Self {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            serial: with_colons(certificate.raw_serial()).to_ascii_uppercase(),
            fingerprint: with_colons(&Sha1::digest(der)),
            not_before: certificate.validity().not_before.timestamp(),
            not_after: certificate.validity().not_after.timestamp(),
        })
    }
}

fn with_colons(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(3 * bytes.len());
    for byte in bytes {
        let digits = [byte >> 4, byte & 0xf].map(|it| char::from_digit(it.into(), 16));
        text.extend(digits.into_iter().flatten().chain([':']));
    }
    text.pop();
    text
}

/// As `2024-01-31T12:00:00`, for the years 1970 to 9999.
fn date(seconds: i64) -> Option<String> {
    const YEAR_10000: u64 = 253_402_300_800;
    let seconds = u64::try_from(seconds).ok().filter(|&seconds| seconds < YEAR_10000)?;
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
    Some(time.to_string().trim_end_matches('Z').into())
}
