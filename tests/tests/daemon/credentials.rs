//! A daemon that serves TLS on its own host's loopback, and the credentials to call it.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use sanitizer_api::{Client, ConnectError, Credentials};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use serde_json::json;
use sha2::{Digest, Sha256};

pub const ADDRESS: &str = "127.0.0.1:7443";

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key.
    pub fn issue(&self, name: &str) -> (Vec<u8>, Vec<u8>) {
        let (mut parameters, key) = (
            CertificateParams::new(["127.0.0.1".into(), "192.0.2.2".into()]).unwrap(),
            KeyPair::generate().unwrap(),
        );
        parameters.distinguished_name.push(DnType::CommonName, name);
        (parameters.signed_by(&key, &self.0).unwrap().pem().into(), key.serialize_pem().into())
    }

    /// Writes `NAME.pem` and `NAME.key`.
    pub fn install(&self, daemon: &Daemon, name: &str) {
        let (certificate, key) = self.issue(name);
        daemon.write(&format!("{name}.pem"), certificate);
        daemon.write(&format!("{name}.key"), key);
    }

    /// Trusts this authority, and proves nothing.
    pub fn anonymous(&self) -> Credentials {
        let mut credentials = Credentials::default();
        credentials.ca = Some(self.0.pem().into());
        credentials
    }

    pub fn certified(&self, name: &str) -> Credentials {
        let mut credentials = self.anonymous();
        credentials.identity = Some(self.issue(name));
        credentials
    }

    pub fn with_token(&self, token: &str) -> Credentials {
        let mut credentials = self.anonymous();
        credentials.token = Some(token.into());
        credentials
    }
}

pub fn secured_daemon() -> (Daemon, Authority) {
    let (mut daemon, authority) = (Daemon::on(&Host::create()), Authority::new());
    authority.install(&daemon, "server");
    daemon.write("ca.pem", authority.0.pem());
    let hash = |token| hex::encode(Sha256::digest(token));
    let clients = json!([
        {"name": "admin", "role": "admin", "certificate": "admin"},
        {"name": "viewer", "role": "read_only", "certificate": "viewer"},
        {"name": "controller", "role": "admin", "certificate": "controller", "owners": ["controller"]},
        {"name": "banner", "role": "admin", "certificate": "banner", "sets": ["blocked"]},
        {"name": "script", "role": "admin", "token_sha256": hash("admin-token")},
        {"name": "dashboard", "role": "read_only", "token_sha256": hash("viewer-token")},
    ]);
    daemon.write("access.json", json!({"clients": clients}).to_string());
    daemon.start(&secured_flags());
    (daemon, authority)
}

pub fn secured_flags() -> String {
    format!(
        "--interface lo --listen unix:socket --listen {ADDRESS} --access access.json \
         --tls-cert server.pem --tls-key server.key --tls-client-ca ca.pem"
    )
}

pub async fn connect(credentials: &Credentials) -> Result<Client, ConnectError> {
    Client::connect(&format!("https://{ADDRESS}"), credentials).await
}

/// Runs a test's body on the daemon's host, where its TCP port is.
pub fn beside(daemon: &Daemon, body: impl Future<Output = ()> + Send) {
    daemon.host.enter(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(body)
    });
}
