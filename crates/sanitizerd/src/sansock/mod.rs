//! Attaches filters to sockets for users who may not. It has a Unix socket and threads of its own,
//! and shares nothing with the management API but the list of what it has attached.

mod registry;
mod session;

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use parking_lot::Mutex;
use sanitizer_dataplane::socket_filter::{Filter, request};
use tokio::sync::Semaphore;

use crate::access::listen::{SocketFile, bind_unix, group_id};
pub use registry::{AttachedFilter, Registry};
use session::{Limits, Session};

/// One request of a user is served at a time, and the others wait.
const MAX_REQUESTS_PER_USER: usize = 16;
/// Each request takes a thread, and one person may have many user ids.
const MAX_REQUESTS: usize = 256;
/// The wait after a failure to accept, as for want of descriptors.
const RETRY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "sansock")]
#[group(id = "sansock")]
pub struct Arguments {
    /// Attach filters to the sockets of this group's members. It gives them no other right
    #[arg(long, value_name = "GROUP")]
    sansock_group: Option<String>,
    /// Where they ask for that
    #[arg(long, value_name = "PATH", default_value = request::DEFAULT_PATH, requires = "sansock_group")]
    sansock_socket: PathBuf,
    /// The filtered sockets that one user may have at a time
    #[arg(long, value_name = "COUNT", default_value = "32", requires = "sansock_group")]
    sansock_quota: usize,
    /// The kernel memory that all users' filters may take together
    #[arg(long, value_name = "MIB", default_value = "1024", requires = "sansock_group")]
    sansock_memory: u16,
}

/// Bound, and not yet answering.
pub struct Service {
    listener: UnixListener,
    file: SocketFile,
    limits: Limits,
}

impl Service {
    /// `None` unless it is switched on.
    pub fn bind(arguments: &Arguments) -> Result<Option<Self>> {
        let Some(group) = &arguments.sansock_group else { return Ok(None) };
        ensure!(
            Filter::can_be_followed(),
            "--sansock-group needs CAP_SYS_ADMIN, to learn when a filter's sockets have closed"
        );
        let path = &arguments.sansock_socket;
        let listener = bind_unix(path, Some(group_id(group)?))
            .with_context(|| format!("cannot listen for sansock on {}", path.display()))?
            .into_std()?;
        listener.set_nonblocking(false)?;
        tracing::info!("listening for sansock on {}", path.display());
        let memory = Arc::new(Semaphore::new(usize::from(arguments.sansock_memory) << 20));
        let limits = Limits { quota: arguments.sansock_quota, memory };
        Ok(Some(Self { listener, file: SocketFile(path.clone()), limits }))
    }

    /// Answers until the process ends.
    pub fn serve(self, registry: Arc<Registry>) -> SocketFile {
        let Self { listener, file, limits } = self;
        std::thread::spawn(move || {
            let mut turns = Turns::default();
            for stream in listener.incoming() {
                let begun = stream.and_then(|it| turns.begin(it, registry.clone(), limits.clone()));
                if let Err(error) = begun {
                    tracing::warn!("cannot take a request of sansock: {error}");
                    std::thread::sleep(RETRY);
                }
            }
        });
        file
    }
}

/// A lock for each user who has requests in progress, so that a slow one delays no other user.
#[derive(Default)]
struct Turns(HashMap<u32, Weak<Mutex<()>>>);

impl Turns {
    fn begin(
        &mut self,
        mut stream: UnixStream,
        registry: Arc<Registry>,
        limits: Limits,
    ) -> std::io::Result<()> {
        let peer = getsockopt(&stream, sockopt::PeerCredentials)?;
        self.0.retain(|_, turn| turn.strong_count() > 0);
        if self.0.values().map(Weak::strong_count).sum::<usize>() >= MAX_REQUESTS {
            _ = write!(stream, "{MAX_REQUESTS} requests are waiting; try again");
            return Ok(());
        }
        let turn = self.0.get(&peer.uid()).and_then(Weak::upgrade).unwrap_or_default();
        if Arc::strong_count(&turn) > MAX_REQUESTS_PER_USER {
            _ = write!(stream, "this user has {MAX_REQUESTS_PER_USER} requests waiting; try again");
            return Ok(());
        }
        self.0.insert(peer.uid(), Arc::downgrade(&turn));
        let session = Session { stream, uid: peer.uid(), pid: peer.pid() as u32, registry, limits };
        let answer = move || {
            let _turn = turn.lock();
            session.answer();
        };
        std::thread::Builder::new().name("sansock".into()).spawn(answer).map(drop)
    }
}
