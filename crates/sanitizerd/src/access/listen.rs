//! The sockets that the API is served on.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use super::{Arguments, Gate, Tls};

const BACKLOG: u32 = 1024;

#[derive(Clone)]
pub enum Address {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let first = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
        first.map(Self::Tcp).ok_or("expected unix:PATH or HOST:PORT".into())
    }
}

pub enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener, Option<Arc<Tls>>),
}

/// Removes a socket's file when dropped.
pub struct SocketFile(pub PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Where to listen and whom to let in, checked and not yet bound.
pub struct Endpoints {
    addresses: Vec<Address>,
    group: Option<u32>,
    tls: Option<Arc<Tls>>,
    gate: Arc<Gate>,
}

impl Endpoints {
    pub fn new(api: &Arguments) -> Result<Self> {
        let tls = api.tls_cert.as_deref().zip(api.tls_key.as_deref());
        for address in &api.listen {
            if let (Address::Tcp(address), None) = (address, tls) {
                ensure!(
                    api.insecure_plaintext,
                    "listening on {address} needs --tls-cert, --tls-key and --access; or, on loopback, --insecure-plaintext"
                );
                ensure!(
                    address.ip().is_loopback(),
                    "--insecure-plaintext is only for loopback, and {address} is not; use TLS"
                );
            }
        }
        let readers = api.read_only_user.iter().map(|user| user_id(user)).collect::<Result<_>>()?;
        Ok(Self {
            addresses: api.listen.clone(),
            group: api.socket_group.as_deref().map(group_id).transpose()?,
            tls: tls
                .map(|(chain, key)| {
                    Tls::load(chain, key, api.tls_client_ca.as_deref()).map(Arc::new)
                })
                .transpose()?,
            gate: Arc::new(Gate::new(api.access.as_deref(), readers)?),
        })
    }

    pub fn gate(&self) -> Arc<Gate> {
        self.gate.clone()
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.gate.problem().into_iter().chain(self.tls.as_deref().and_then(Tls::problem))
    }

    pub async fn bind(&self, before_network: bool) -> Result<(Vec<Listener>, Vec<SocketFile>)> {
        let (mut listeners, mut files) = (Vec::new(), Vec::new());
        for address in &self.addresses {
            match address {
                Address::Unix(path) => {
                    let listener = bind_unix(path, self.group)
                        .with_context(|| format!("cannot listen on unix:{}", path.display()))?;
                    files.push(SocketFile(path.clone()));
                    listeners.push(Listener::Unix(listener));
                    tracing::info!("listening on unix:{}", path.display());
                }
                Address::Tcp(address) => {
                    let listener = bind_tcp(*address, before_network)
                        .with_context(|| format!("cannot listen on {address}"))?;
                    tracing::info!("listening on {}", listener.local_addr()?);
                    listeners.push(Listener::Tcp(listener, self.tls.clone()));
                }
            }
        }
        Ok((listeners, files))
    }
}

fn bind_tcp(address: SocketAddr, before_network: bool) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    match socket.bind(address) {
        Err(error) if before_network && error.kind() == ErrorKind::AddrNotAvailable => {
            tracing::warn!(%address, "the host does not have this address yet; calls are taken once it does");
            setsockopt(&socket, sockopt::IpFreebind, &true)?;
            socket.bind(address)?;
        }
        outcome => outcome?,
    }
    socket.listen(BACKLOG)
}

fn user_id(user: &str) -> Result<u32> {
    let named = nix::unistd::User::from_name(user)?.map(|user| user.uid.as_raw());
    named.or(user.parse().ok()).with_context(|| format!("there is no user {user:?}"))
}

pub fn group_id(group: &str) -> Result<u32> {
    let named = nix::unistd::Group::from_name(group)?.map(|group| group.gid.as_raw());
    named.or(group.parse().ok()).with_context(|| format!("there is no group {group:?}"))
}

pub fn bind_unix(path: &Path, group: Option<u32>) -> Result<UnixListener> {
    if let Some(parent) =
        path.parent().filter(|parent| !parent.as_os_str().is_empty() && !parent.exists())
    {
        fs::create_dir_all(parent)?;
        fs::set_permissions(parent, Permissions::from_mode(0o755))?;
    }
    match path.symlink_metadata() {
        Ok(found) if !found.file_type().is_socket() => {
            bail!("a file that is not a socket is there; choose another path")
        }
        Ok(_) if std::os::unix::net::UnixStream::connect(path).is_ok() => {
            bail!("another daemon is listening there; stop it, or choose another path")
        }
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    let listener = UnixListener::bind(path)?;
    if group.is_some() {
        chown(path, None, group).context(
            "cannot give the socket to the group; make the daemon's user a member of it",
        )?;
    }
    fs::set_permissions(path, Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }))?;
    Ok(listener)
}
