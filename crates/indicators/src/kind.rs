//! The types of list, and their entries as text and as keys.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use ipnet::IpNet;
use sanitizer_policy::sets::Entry;
use sanitizer_text::{NOT_UTF8, is_damaged, is_unprintable, quoted};

use crate::limits::VALUE_BYTES;
use crate::prefix;

pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    String,
    Md5,
    Sha1,
    Sha256,
    Ipv4,
    /// IPv4 and IPv6.
    Ip,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::String, Self::Md5, Self::Sha1, Self::Sha256, Self::Ipv4, Self::Ip];

    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Md5 => "md5",
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
            Self::Ipv4 => "ipv4",
            Self::Ip => "ip",
        }
    }

    /// As in Suricata, `ipv6` is another name for `ip`.
    pub fn named(name: &str) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case("ipv6") { "ip" } else { name };
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub fn is_address(self) -> bool {
        matches!(self, Self::Ipv4 | Self::Ip)
    }

    pub fn digest_bytes(self) -> Option<usize> {
        match self {
            Self::Md5 => Some(16),
            Self::Sha1 => Some(20),
            Self::Sha256 => Some(32),
            Self::String | Self::Ipv4 | Self::Ip => None,
        }
    }

    /// The keys of an entry in plain text. Only a range of addresses has several.
    pub fn keys(self, text: &str) -> Result<Vec<Vec<u8>>, String> {
        match self {
            Self::String if is_damaged(text) => Err(NOT_UTF8.into()),
            Self::String => check_string(text.as_bytes()).map(|()| vec![text.into()]),
            Self::Ipv4 | Self::Ip => {
                self.keys_of_addresses(text.trim().parse::<Entry>()?.unmapped())
            }
            _ => Ok(vec![self.digest(text.trim(), &mut [0; 32])?.to_vec()]),
        }
    }

    pub(crate) fn keys_of_addresses(self, entry: Entry) -> Result<Vec<Vec<u8>>, String> {
        if self == Self::Ipv4 && entry.first().is_ipv6() {
            return Err(format!("{entry} is not IPv4; a list with both families has `type ip`"));
        }
        Ok(entry.prefixes().map(prefix::key).collect())
    }

    pub(crate) fn digest<'a>(self, text: &str, room: &'a mut [u8; 32]) -> Result<&'a [u8], String> {
        let digest = &mut room[..self.digest_bytes().unwrap_or_default()];
        match hex::decode_to_slice(text, digest) {
            Ok(()) => Ok(digest),
            Err(_) => Err(format!(
                "{} is not the {} hexadecimal digits of {}",
                quoted(text),
                digest.len() * 2,
                self.name()
            )),
        }
    }

    /// Like [`Self::keys`], but a string is in Base64, as in Suricata's files.
    pub fn keys_of_encoded(self, text: &str) -> Result<Vec<Vec<u8>>, String> {
        if self != Self::String {
            return self.keys(text);
        }
        let key = BASE64.decode(text).map_err(|_| format!("{} is not Base64", quoted(text)))?;
        check_string(&key).map(|()| vec![key])
    }

    /// Whether these bytes can be the key of an entry.
    pub fn has_key(self, key: &[u8]) -> bool {
        match self {
            Self::String => check_string(key).is_ok(),
            Self::Ipv4 | Self::Ip => prefix::of_key(key).is_some(),
            _ => Some(key.len()) == self.digest_bytes(),
        }
    }

    /// An entry as plain text, unless it is a string that a line of text would not keep as it is.
    pub fn show(self, key: &[u8]) -> Option<String> {
        if self != Self::String {
            return Some(self.encode(key));
        }
        let text = str::from_utf8(key).ok()?;
        let is_kept = text.trim() == text && !text.starts_with('#') && !is_damaged(text);
        (is_kept && !text.contains(is_unprintable)).then(|| text.into())
    }

    /// An entry as Suricata's files have it.
    pub fn encode(self, key: &[u8]) -> String {
        let show = |prefix: IpNet| match prefix::is_wide(key) {
            true => prefix.to_string(),
            false => prefix.addr().to_string(),
        };
        match self {
            Self::String => BASE64.encode(key),
            Self::Ipv4 | Self::Ip => prefix::of_key(key).map(show).unwrap_or_default(),
            Self::Md5 | Self::Sha1 | Self::Sha256 => hex::encode(key),
        }
    }
}

pub(crate) fn check_string(key: &[u8]) -> Result<(), String> {
    match key.len() {
        1..=VALUE_BYTES => Ok(()),
        length => Err(format!("a string has 1 to {VALUE_BYTES} bytes, and this has {length}")),
    }
}
