//! Accepts connections, within bounds that strangers cannot use up.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Sleep, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::{Connected, UdsConnectInfo};

use super::clients::Proof;
use super::{Gate, Tls, is_kept_for_admins};

/// Over TCP, and as many over Unix sockets.
const MAX_CONNECTIONS: u64 = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A TCP connection is closed unless the gate admits a call on it within this time.
const PROBATION: Duration = Duration::from_secs(30);
/// The wait after a failed accept.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Room for the connections of all listeners. Further ones wait in the listener's queue.
#[derive(Clone)]
pub struct Slots {
    tcp: Arc<Semaphore>,
    /// Apart, so that no crowd from the network keeps the host's administrator out.
    unix: Arc<Semaphore>,
    /// Of each kind.
    count: usize,
}

impl Slots {
    /// Leaves half of the free descriptors to the daemon, which needs some to roll a commit back.
    pub fn within_descriptors() -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
        let count = (descriptors.saturating_sub(open) / 4).clamp(1, MAX_CONNECTIONS) as usize;
        Self { tcp: Arc::new(Semaphore::new(count)), unix: Arc::new(Semaphore::new(count)), count }
    }
}

/// What the gate knows of the other end.
#[derive(Clone, Default)]
pub struct Peer {
    pub(super) certificate: Option<Proof>,
    pub(super) address: Option<std::net::IpAddr>,
    pub(super) admitted: Arc<AtomicBool>,
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Connection<P> {
    socket: Box<dyn Socket>,
    peer: P,
    /// Whether a call was admitted, and the time for that.
    probation: Option<(Arc<AtomicBool>, Pin<Box<Sleep>>)>,
    _slot: OwnedSemaphorePermit,
}

/// The connections whose handshake, if there is TLS, succeeds. A slow one holds up no other.
pub fn accept_tcp(
    listener: TcpListener,
    tls: Option<Arc<Tls>>,
    slots: Slots,
) -> ReceiverStream<io::Result<Connection<Peer>>> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Some(((stream, address), slot)) = next(&slots.tcp, || listener.accept()).await {
            let (sender, tls) = (sender.clone(), tls.clone());
            tokio::spawn(async move {
                match Connection::open(stream, tls.as_deref(), slot).await {
                    Ok(connection) => _ = sender.send(Ok(connection)).await,
                    Err(error) => tracing::info!(peer = %address, "the handshake failed: {error}"),
                }
            });
        }
    });
    ReceiverStream::new(receiver)
}

/// The connections to a Unix socket, whose permissions have kept strangers out.
pub fn accept_unix(
    listener: UnixListener,
    gate: Arc<Gate>,
    slots: Slots,
) -> ReceiverStream<io::Result<Connection<UdsConnectInfo>>> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Some(((stream, _), slot)) = next(&slots.unix, || listener.accept()).await {
            let (peer, socket) = (stream.connect_info(), Box::new(stream));
            if gate.only_reads(&peer) && is_kept_for_admins(&slots.unix, slots.count) {
                continue;
            }
            _ = sender.send(Ok(Connection { socket, peer, probation: None, _slot: slot })).await;
        }
    });
    ReceiverStream::new(receiver)
}

/// Waits for a slot, and then for a connection to fill it.
async fn next<T, F: Future<Output = io::Result<T>>>(
    slots: &Arc<Semaphore>,
    accept: impl Fn() -> F,
) -> Option<(T, OwnedSemaphorePermit)> {
    let slot = slots.clone().acquire_owned().await.ok()?;
    loop {
        match accept().await {
            Ok(accepted) => return Some((accepted, slot)),
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

impl Connection<Peer> {
    async fn open(
        stream: TcpStream,
        tls: Option<&Tls>,
        slot: OwnedSemaphorePermit,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let mut peer =
            Peer { address: Some(stream.peer_addr()?.ip().to_canonical()), ..Peer::default() };
        let socket: Box<dyn Socket> = match tls {
            None => Box::new(stream),
            Some(tls) => {
                let secured = timeout(HANDSHAKE_TIMEOUT, tls.acceptor().accept(stream)).await??;
                let chain = secured.get_ref().1.peer_certificates().unwrap_or_default();
                peer.certificate = chain.first().map(|own| Proof::of_certificate(own));
                Box::new(secured)
            }
        };
        let probation = Some((peer.admitted.clone(), Box::pin(sleep(PROBATION))));
        Ok(Self { socket, peer, probation, _slot: slot })
    }
}

impl<P> Connection<P> {
    /// The socket, unless the connection's time is up.
    fn socket(&mut self, context: &mut Context) -> io::Result<Pin<&mut dyn Socket>> {
        if let Some((admitted, time)) = &mut self.probation
            && !admitted.load(Relaxed)
            && time.as_mut().poll(context).is_ready()
        {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut *self.socket))
    }
}

impl<P: Clone + Send + Sync + 'static> Connected for Connection<P> {
    type ConnectInfo = P;

    fn connect_info(&self) -> P {
        self.peer.clone()
    }
}

impl<P: Unpin> AsyncRead for Connection<P> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.socket(context)?.poll_read(context, buffer)
    }
}

impl<P: Unpin> AsyncWrite for Connection<P> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.socket(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.socket(context)?.poll_shutdown(context)
    }
}
