//! Accepts connections, within bounds that strangers cannot use up.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use sanitizer_api::{ErrorReason, Failure};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::{Connected, UdsConnectInfo};

use super::authority::LocalAuthority;
use super::clients::Proof;
use super::quota::Place;
use super::{Gate, Quota, Tls};

/// The connections over TCP; there may be as many over Unix sockets.
const MAX_CONNECTIONS: u64 = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A TCP connection is closed unless the gate admits a call on it within this time.
const PROBATION: Duration = Duration::from_secs(30);
/// The same, its handshake included, while another connection waits for its slot.
const CROWDED_PROBATION: Duration = Duration::from_secs(1);
/// The wait after a failed accept.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Room for the connections of all listeners. Further ones wait in the listener's queue.
#[derive(Clone)]
pub struct Slots {
    tcp: Quota,
    /// The TCP listeners that have a connection and no slot for it.
    crowded: watch::Sender<usize>,
    /// Apart, so that no crowd from the network keeps the host's administrator out.
    unix: Quota,
}

impl Slots {
    /// Leaves half of the free descriptors to the daemon, which needs some to roll a commit back.
    pub fn within_descriptors() -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
        let count = (descriptors.saturating_sub(open) / 4).clamp(1, MAX_CONNECTIONS) as usize;
        Self { tcp: Quota::new(count), crowded: watch::Sender::new(0), unix: Quota::new(count) }
    }

    /// Waits for a slot. Connections that have proved nothing make room meanwhile.
    async fn take_tcp(&self) -> Place {
        if let Some(slot) = self.tcp.try_take(true) {
            return slot;
        }
        self.crowded.send_modify(|listeners| *listeners += 1);
        let slot = self.tcp.take(true).await;
        self.crowded.send_modify(|listeners| *listeners -= 1);
        slot
    }

    /// Ends when a connection that begins now must have had a call admitted.
    fn probation(&self) -> Probation {
        let (mut crowded, least) = (self.crowded.subscribe(), sleep(CROWDED_PROBATION));
        Box::pin(async move {
            least.await;
            let is_crowded = crowded.wait_for(|listeners| *listeners > 0);
            _ = timeout(PROBATION - CROWDED_PROBATION, is_crowded).await;
        })
    }
}

type Probation = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What the gate knows of the other end.
#[derive(Clone)]
pub struct Peer {
    pub(super) certificate: Option<Proof>,
    pub(super) address: Option<std::net::IpAddr>,
    slots: Quota,
    admitted: Arc<OnceLock<Place>>,
}

impl Peer {
    /// Ends the connection's probation, if there is room for a client with such rights.
    pub(super) fn admit(&self, has_all_rights: bool) -> Result<(), Failure> {
        if self.admitted.get().is_none() {
            let cause = "the last quarter of the connections is kept for unlimited admins";
            let place = self.slots.try_keep(has_all_rights);
            _ = self
                .admitted
                .set(place.ok_or_else(|| Failure::new(ErrorReason::LimitExceeded, cause))?);
        }
        Ok(())
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Connection<P> {
    socket: Box<dyn Socket>,
    peer: P,
    standing: Standing,
    _slot: Place,
}

enum Standing {
    OnProbation { admitted: Arc<OnceLock<Place>>, time: Probation },
    Admitted { _place: Arc<OnceLock<Place>> },
    TimedOut,
}

/// The connections whose handshake, if there is TLS, succeeds. A slow one holds up no other.
pub fn accept_tcp(
    listener: TcpListener,
    tls: Option<Arc<Tls>>,
    slots: Slots,
) -> ReceiverStream<io::Result<Connection<Peer>>> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        loop {
            let (stream, address) = next(|| listener.accept()).await;
            let slot = slots.take_tcp().await;
            let (sender, tls, slots) = (sender.clone(), tls.clone(), slots.clone());
            tokio::spawn(async move {
                match Connection::open(stream, tls.as_deref(), &slots, slot).await {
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
        loop {
            let slot = slots.unix.take(true).await;
            let (stream, _) = next(|| listener.accept()).await;
            let peer = stream.connect_info();
            let Some(place) = slots.unix.try_keep(!gate.only_reads(&peer)) else { continue };
            let standing = Standing::Admitted { _place: Arc::new(place.into()) };
            let (input, output) = stream.into_split();
            let socket = Box::new(tokio::io::join(LocalAuthority::new(input), output));
            _ = sender.send(Ok(Connection { socket, peer, standing, _slot: slot })).await;
        }
    });
    ReceiverStream::new(receiver)
}

async fn next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

impl Connection<Peer> {
    async fn open(
        stream: TcpStream,
        tls: Option<&Tls>,
        slots: &Slots,
        slot: Place,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let mut time = slots.probation();
        let mut peer = Peer {
            certificate: None,
            address: Some(stream.peer_addr()?.ip().to_canonical()),
            slots: slots.tcp.clone(),
            admitted: Arc::default(),
        };
        let socket: Box<dyn Socket> = match tls {
            // Plain text is for loopback only. Under TLS, the authority is the name in the certificate.
            None => {
                let (input, output) = stream.into_split();
                Box::new(tokio::io::join(LocalAuthority::new(input), output))
            }
            Some(tls) => {
                let secured = tokio::select! {
                    secured = timeout(HANDSHAKE_TIMEOUT, tls.acceptor().accept(stream)) => secured??,
                    () = &mut time => return Err(io::ErrorKind::TimedOut.into()),
                };
                let chain = secured.get_ref().1.peer_certificates().unwrap_or_default();
                peer.certificate = chain.first().map(|own| Proof::of_certificate(own));
                Box::new(secured)
            }
        };
        let standing = Standing::OnProbation { admitted: peer.admitted.clone(), time };
        Ok(Self { socket, peer, standing, _slot: slot })
    }
}

impl<P> Connection<P> {
    /// The socket, unless the connection's time is up.
    fn socket(&mut self, context: &mut Context) -> io::Result<Pin<&mut dyn Socket>> {
        if let Standing::OnProbation { admitted, time } = &mut self.standing {
            if admitted.get().is_some() {
                self.standing = Standing::Admitted { _place: admitted.clone() };
            } else if time.as_mut().poll(context).is_ready() {
                self.standing = Standing::TimedOut;
            }
        }
        match self.standing {
            Standing::TimedOut => Err(io::ErrorKind::TimedOut.into()),
            _ => Ok(Pin::new(&mut *self.socket)),
        }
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
