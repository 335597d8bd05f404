//! Keys and certificates.

use std::path::Path;

use sanitizer_text as text;

/// What a file must hold.
#[derive(Clone, Copy, Debug)]
pub enum Pem {
    Certificate,
    PrivateKey,
}

impl Pem {
    fn label(self) -> &'static str {
        match self {
            Self::Certificate => "CERTIFICATE",
            Self::PrivateKey => "PRIVATE KEY",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PemError {
    #[error(transparent)]
    Unreadable(#[from] text::Error),
    #[error(
        "it holds no {} in PEM; if it is DER or PKCS #12, convert it with openssl",
        .0.label().to_lowercase()
    )]
    Missing(Pem),
    #[error("its PEM is damaged: {}", text::printable(&.0.to_string()))]
    Damaged(#[from] pem::PemError),
    #[error("the key has a passphrase; take that off with `openssl pkey`")]
    Encrypted,
}

/// Reads a PEM file, and returns it in the canonical form that every PEM parser takes.
pub fn read_pem(path: &Path, wanted: Pem) -> Result<String, PemError> {
    match crate::read_commented_text(path) {
        Err(text::Error::NotText(_)) => Err(PemError::Missing(wanted)),
        text => rewrite(&text?, wanted),
    }
}

fn rewrite(text: &str, wanted: Pem) -> Result<String, PemError> {
    let blocks = pem::parse_many(text)?;
    let block = blocks.iter().find(|block| block.tag().ends_with(wanted.label()));
    let block = block.ok_or(PemError::Missing(wanted))?;
    if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
        return Err(PemError::Encrypted);
    }
    Ok(pem::encode_many(&blocks))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

    fn words(text: &str) -> Vec<&str> {
        text.split_whitespace().collect()
    }

    #[test]
    fn a_chain_may_be_joined_from_files_as_they_are() {
        let joined = format!("\u{feff}{}", BLOCK.trim_end()).repeat(2);
        let chain = rewrite(&joined, Pem::Certificate).unwrap();
        assert_eq!(Vec::from_iter(chain.split_whitespace()), [BLOCK; 2].map(words).concat());
    }

    #[test]
    fn what_is_no_usable_key_is_named() {
        let block = |tag, head| format!("-----BEGIN {tag}-----\n{head}AAAA\n-----END {tag}-----");
        let legacy = "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n";
        for (text, words) in [
            (BLOCK.into(), "no private key in PEM"),
            ("0\u{fffd}\x02\x01".into(), "if it is DER"),
            (block("ENCRYPTED PRIVATE KEY", ""), "passphrase"),
            (block("RSA PRIVATE KEY", legacy), "passphrase"),
            (block("PRIVATE KEY", "?"), "is damaged"),
        ] {
            let error = rewrite(&text, Pem::PrivateKey).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
