//! The match fields on what follows the transport header.

use sanitizer_abi::contents::{MAX_LABEL_BYTES, MAX_NAME_BYTES};
use sanitizer_abi::limits::MAX_PAYLOAD_BYTES;
use sanitizer_text::quoted;

/// The names in each list of one rule.
const MAX_NAMES: usize = 30_000;

/// Bytes at one place of a packet's payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub offset: u32,
    pub value: PayloadValue,
    /// The bits that are compared, if not all.
    pub mask: Option<Vec<u8>>,
}

/// As it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PayloadValue {
    Hex(Vec<u8>),
    Text(String),
}

impl Payload {
    pub fn bytes(&self) -> &[u8] {
        match &self.value {
            PayloadValue::Hex(bytes) => bytes,
            PayloadValue::Text(text) => text.as_bytes(),
        }
    }

    /// Each byte's mask, and its value under that.
    pub fn masked_bytes(&self) -> impl Iterator<Item = (u8, u8)> {
        let masks = self.mask.iter().flatten().copied().chain(std::iter::repeat(u8::MAX));
        masks.zip(self.bytes()).map(|(mask, byte)| (mask, byte & mask))
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        let there = payload.get(self.offset as usize..).and_then(|it| it.get(..self.bytes().len()));
        there.is_some_and(|there| {
            self.masked_bytes().zip(there).all(|((mask, value), byte)| byte & mask == value)
        })
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let length = self.bytes().len();
        if !(1..=MAX_PAYLOAD_BYTES).contains(&length) {
            return Err(format!("it has {length} bytes, and may have 1 to {MAX_PAYLOAD_BYTES}"));
        }
        if self.offset as usize + length > u16::MAX.into() {
            return Err(format!("at the offset {}, it ends beyond any packet", self.offset));
        }
        match self.mask.as_ref().map(Vec::len).filter(|&own| own != length) {
            Some(own) => Err(format!("the mask has {own} bytes, and the value {length}")),
            None => Ok(()),
        }
    }
}

/// A DNS message over UDP. An empty list fits any question, and a message without one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dns {
    pub response: Option<bool>,
    pub types: Vec<u32>,
    /// Each covers its subdomains.
    pub names: Vec<String>,
    /// Each is that name alone.
    pub except: Vec<String>,
}

impl Dns {
    /// Whether only a message with a question can match.
    pub fn needs_question(&self) -> bool {
        !(self.types.is_empty() && self.names.is_empty() && self.except.is_empty())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some(number) = self.types.iter().find(|&&number| number > u16::MAX.into()) {
            return Err(format!("the type {number} is not from 0 to 65535"));
        }
        if self.names.len().max(self.except.len()).max(self.types.len()) > MAX_NAMES {
            return Err(format!("a list is longer than the limit of {MAX_NAMES}"));
        }
        let check = |name: &String| check_name(name).map_err(|it| format!("{} {it}", quoted(name)));
        self.names.iter().chain(&self.except).try_for_each(check)
    }
}

/// A name's labels, from the left. The root, `.`, has none.
pub fn labels_of(name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
    name.split('.').filter(|label| !label.is_empty()).map(str::as_bytes)
}

/// Whether a rule can have this name.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let bare = name.strip_suffix('.').unwrap_or(name);
    let is_label = |label: &str| (1..=MAX_LABEL_BYTES).contains(&label.len());
    if name.contains('*') {
        Err("has a wildcard, which it does not need: a name covers its subdomains")
    } else if !name.is_ascii() {
        Err("is not ASCII; give it as it is on the wire, with xn--")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        Err("is no name: it may have letters, digits, dots, hyphens and underscores")
    } else if name != "." && !(bare.split('.').all(is_label) && bare.len() + 2 <= MAX_NAME_BYTES) {
        Err("is no name: each label has 1 to 63 characters, and all together 253")
    } else {
        Ok(())
    }
}
