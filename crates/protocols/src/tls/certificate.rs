//! A chain of certificates, and the facts of its first.

use std::net::IpAddr;

use sha1::{Digest, Sha1};
use x509_parser::certificate::X509CertificateParser;
use x509_parser::error::X509Error;
use x509_parser::extensions::GeneralName;
use x509_parser::nom::{self, Parser};
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME;
use x509_parser::prelude::{FromDer, SubjectAlternativeName, X509Certificate};
use x509_parser::time::ASN1Time;

use super::keywords::Odd;
use crate::support::reader::Reader;
use crate::support::text::with_colons;
use crate::{Anomalies, Counters};

/// The most certificates of a chain that are kept.
const CHAIN_LIMIT: usize = 32;

/// The most alternative names that are kept.
const NAME_LIMIT: usize = 4_096;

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
    pub alternative_names: Vec<String>,
    pub not_before: ASN1Time,
    pub not_after: ASN1Time,
}

impl Chain {
    /// Takes the whole certificates of a message, which may have been cut short.
    pub fn parse(message: &[u8], anomalies: &mut Anomalies, counters: &mut Counters) -> Self {
        let mut reader = Reader(message.get(3..).unwrap_or_default());
        let mut all = std::iter::from_fn(|| Some(reader.vector(3)?.0.to_vec()));
        let certificates: Vec<_> = all.by_ref().take(CHAIN_LIMIT).collect();
        counters.app_limit_hits +=
            u64::from(certificates.len() == CHAIN_LIMIT && all.next().is_some());
        let leaf = match certificates.first() {
            Some(der) => Leaf::parse(der, anomalies).map(Some),
            None if message.len() > 3 => Err(Odd::InvalidCertificate),
            None => Ok(None),
        };
        let leaf = leaf.unwrap_or_else(|fault| {
            anomalies.add(fault);
            anomalies.add(Odd::InvalidHandshakeMessage);
            counters.app_errors += u64::from(!certificates.is_empty());
            None
        });
        Self { certificates, leaf }
    }

    pub fn memory(&self) -> usize {
        let texts = self.leaf.iter().flat_map(|leaf| {
            [&leaf.subject, &leaf.issuer, &leaf.serial].into_iter().chain(&leaf.alternative_names)
        });
        let texts = texts.map(|text| size_of::<String>() + text.capacity());
        texts.chain(self.certificates.iter().map(Vec::capacity)).sum()
    }
}

impl Leaf {
    fn parse(der: &[u8], anomalies: &mut Anomalies) -> Result<Self, Odd> {
        let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
        let (_, certificate) = parser.parse(der).map_err(fault)?;
        let mut alternative_names = alternative_names(&certificate).unwrap_or_default();
        anomalies.add_if(alternative_names.len() > NAME_LIMIT, Odd::TooManySubjectAlternativeNames);
        alternative_names.truncate(NAME_LIMIT);
        Ok(Self {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            serial: with_colons(certificate.raw_serial()).to_ascii_uppercase(),
            fingerprint: with_colons(&Sha1::digest(der)),
            alternative_names,
            not_before: certificate.validity().not_before,
            not_after: certificate.validity().not_after,
        })
    }
}

fn alternative_names(certificate: &X509Certificate<'_>) -> Option<Vec<String>> {
    let mut extensions = certificate.extensions().iter();
    let extension = extensions.find(|it| it.oid == OID_X509_EXT_SUBJECT_ALT_NAME)?;
    let (_, names) = SubjectAlternativeName::from_der(extension.value).ok()?;
    let address = |bytes: &[u8]| {
        let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        ipv4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    };
    let spell = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(text) | GeneralName::URI(text) => text.into(),
        GeneralName::IPAddress(bytes) => {
            address(bytes).map_or(with_colons(bytes), |it| it.to_string())
        }
        _ => name.to_string(),
    };
    Some(names.general_names.iter().map(spell).collect())
}

fn fault(error: nom::Err<X509Error>) -> Odd {
    let (nom::Err::Error(error) | nom::Err::Failure(error)) = error else {
        return Odd::CertificateInvalidLength;
    };
    match error {
        X509Error::InvalidVersion => Odd::CertificateInvalidVersion,
        X509Error::InvalidSerial => Odd::CertificateInvalidSerial,
        X509Error::InvalidAlgorithmIdentifier => Odd::CertificateInvalidAlgorithmidentifier,
        X509Error::InvalidX509Name => Odd::CertificateInvalidName,
        X509Error::InvalidDate => Odd::CertificateInvalidDate,
        X509Error::InvalidExtensions => Odd::CertificateInvalidExtensions,
        X509Error::Der(_) => Odd::CertificateInvalidDer,
        _ => Odd::InvalidCertificate,
    }
}
