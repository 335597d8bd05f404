//! TLS for the TCP listeners.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use sanitizer_files::{Pem, read_pem};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use super::Reloading;

/// Each new connection gets the certificates that are on disk at the time.
pub struct Tls(Reloading<ServerConfig>);

impl Tls {
    pub fn load(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Self> {
        let files: Vec<_> = [chain, key].into_iter().chain(client_ca).map(Path::to_owned).collect();
        let paths = files.clone();
        Reloading::new(files, move || {
            configure(&paths[0], &paths[1], paths.get(2).map(AsRef::as_ref))
        })
        .map(Self)
    }

    pub fn problem(&self) -> Option<String> {
        self.0.problem("the TLS files")
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.0.get().into()
    }
}

fn configure(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<ServerConfig> {
    // ring lacks post-quantum key exchange, but builds with no more than a C compiler.
    #[allow(deprecated)]
    let provider = Arc::new(ring::default_provider());
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            certificates(path)?
                .into_iter()
                .try_for_each(|root| roots.add(root))
                .with_context(|| path.display().to_string())?;
            // A client without a certificate may have a token. The gate refuses one with neither.
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()?
        }
    };
    let private = parse(key, Pem::PrivateKey, PrivateKeyDer::from_pem_slice)?;
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config =
        config.with_client_cert_verifier(verifier).with_single_cert(certificates(chain)?, private);
    let mut config = config
        .with_context(|| format!("{} and {} do not go together", chain.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        parse(path, Pem::Certificate, |text| CertificateDer::pem_slice_iter(text).collect())?;
    anyhow::ensure!(!all.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(all)
}

fn parse<T>(path: &Path, wanted: Pem, parser: fn(&[u8]) -> Result<T, pem::Error>) -> Result<T> {
    let parse = || anyhow::Ok(parser(read_pem(path, wanted)?.as_bytes())?);
    parse().with_context(|| path.display().to_string())
}
