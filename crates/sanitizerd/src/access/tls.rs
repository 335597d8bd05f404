//! TLS for the TCP listeners.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;

use super::Reloading;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 256;
/// The wait after a failed accept, as when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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

    /// The connections whose handshake succeeds. A slow one holds up no other.
    pub fn accept(
        self: Arc<Self>,
        listener: TcpListener,
    ) -> ReceiverStream<std::io::Result<TlsStream<TcpStream>>> {
        let (sender, receiver) = mpsc::channel(1);
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        tokio::spawn(async move {
            while let Ok(permit) = handshakes.clone().acquire_owned().await {
                let Ok((stream, peer)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                };
                _ = stream.set_nodelay(true);
                let (handshake, sender) =
                    (TlsAcceptor::from(self.0.get()).accept(stream), sender.clone());
                tokio::spawn(async move {
                    match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake)
                        .await
                        .unwrap_or_else(|late| Err(late.into()))
                    {
                        Ok(stream) => _ = sender.send(Ok(stream)).await,
                        Err(error) => {
                            tracing::info!("the TLS handshake with {peer} failed: {error}")
                        }
                    }
                    drop(permit);
                });
            }
        });
        ReceiverStream::new(receiver)
    }
}

fn configure(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<ServerConfig> {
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
    let private = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("{} holds no private key in PEM", key.display()))?;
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
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| path.display().to_string())?;
    anyhow::ensure!(!all.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(all)
}
