//! The name that this host reports under.

use anyhow::{Result, ensure};
use sanitizer_text::quoted;

const MAX_NAME_BYTES: usize = 253;

#[derive(Clone)]
pub struct Name {
    pub text: String,
    is_hostname: bool,
}

impl Name {
    /// The one given, or else the hostname.
    pub fn new(given: Option<String>) -> Result<Self> {
        let is_hostname = given.is_none();
        let text = match given {
            Some(text) => text,
            None => nix::sys::utsname::uname()?.nodename().to_string_lossy().into_owned(),
        };
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().all(is_allowed),
            "--follow-name must be 1 to {MAX_NAME_BYTES} letters, digits, dots, hyphens and underscores, which {} is not",
            quoted(&text)
        );
        Ok(Self { text, is_hostname })
    }

    /// The new one, if the hostname has changed to a valid name. DHCP and cloud-init set it late.
    pub fn successor(&self) -> Option<Self> {
        self.is_hostname.then(|| Self::new(None))?.ok().filter(|now| now.text != self.text)
    }
}
