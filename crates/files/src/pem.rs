//! Keys and certificates.

use std::path::Path;

use sanitizer_policy::text;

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
    #[error("the key has a passphrase; take that off with `openssl pkey`")]
    Encrypted,
}

/// The file in the one spelling that every PEM parser takes.
pub fn read_pem(path: &Path, wanted: Pem) -> Result<String, PemError> {
    tidy(&crate::read_bytes(path)?, wanted)
}

fn tidy(bytes: &[u8], wanted: Pem) -> Result<String, PemError> {
    // The remarks between the blocks may be in any encoding.
    let text = text::decode_mixed(bytes).map_err(|_| PemError::Missing(wanted))?;
    if !text.contains(&format!("{}-----", wanted.label())) {
        return Err(PemError::Missing(wanted));
    }
    let is_encrypted = ["BEGIN ENCRYPTED", "4,ENCRYPTED"].iter().any(|mark| text.contains(mark));
    if is_encrypted && matches!(wanted, Pem::PrivateKey) {
        return Err(PemError::Encrypted);
    }
    // Files that were joined have byte-order marks in the middle, and may lack a line break there.
    let text = text.replace('\u{feff}', "").replace("----------", "-----\n-----");
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

    #[test]
    fn a_chain_may_be_joined_from_files_as_they_are() {
        let joined = format!("\u{feff}{}", BLOCK.trim_end()).repeat(2);
        assert_eq!(tidy(joined.as_bytes(), Pem::Certificate).unwrap(), BLOCK.repeat(2));
    }

    #[test]
    fn what_is_no_usable_key_is_named() {
        for (bytes, words) in [
            (BLOCK.as_bytes(), "no private key in PEM"),
            (b"\x30\x81\x87\x02\x01\x00", "if it is DER"),
            (b"-----BEGIN ENCRYPTED PRIVATE KEY-----", "passphrase"),
            (b"-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED", "passphrase"),
        ] {
            let error = tidy(bytes, Pem::PrivateKey).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
