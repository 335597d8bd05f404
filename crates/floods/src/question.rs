//! The question of a sampled DNS message.

use sanitizer_abi::contents::{DNS_HEADER_BYTES, MAX_LABEL_BYTES};

const CLASS_INTERNET: [u8; 2] = [0, 1];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub is_response: bool,
    pub kind: u32,
    /// In lower case, with dots between its labels; `.` for the root. A byte that no rule could
    /// name is a question mark.
    pub name: String,
}

impl Question {
    /// `None` unless the payload is plainly DNS, whatever its port.
    pub fn of(payload: &[u8]) -> Option<Self> {
        let (header, mut rest) = payload.split_first_chunk::<DNS_HEADER_BYTES>()?;
        let mut labels = Vec::new();
        while let length @ 1.. = usize::from(*rest.split_off_first()?) {
            let label = rest.split_off(..length).filter(|_| length <= MAX_LABEL_BYTES)?;
            let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
            let shown =
                |byte| if is_plain(byte) { char::from(byte.to_ascii_lowercase()) } else { '?' };
            labels.push(String::from_iter(label.iter().map(shown)));
        }
        let &[high, low, class @ ..] = rest.first_chunk::<4>()?;
        (header[4..6] == [0, 1] && class == CLASS_INTERNET).then(|| Self {
            is_response: header[2] & 0x80 != 0,
            kind: u16::from_be_bytes([high, low]).into(),
            name: if labels.is_empty() { ".".into() } else { labels.join(".") },
        })
    }

    /// The name, and each domain above it but the root.
    pub fn domains(&self) -> impl Iterator<Item = &str> {
        let above = self.name.match_indices('.').map(|(at, _)| &self.name[at + 1..]);
        [&self.name[..]].into_iter().chain(above).filter(|domain| !["", "."].contains(domain))
    }
}
