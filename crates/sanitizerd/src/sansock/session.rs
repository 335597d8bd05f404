//! One request of `sansock`.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use sanitizer_dataplane::socket_filter::{Loader, is_locked, request, transport_of};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{AttachedFilter, Registry};

/// For the whole request to arrive.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel frees a closed socket's filter a moment later, and a restart should not fail for that.
const RELEASE_WAIT: Duration = Duration::from_secs(1);
const RELEASE_POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Limits {
    /// The filters of one user.
    pub quota: usize,
    /// The bytes that are left for those of all. The kernel charges them to the daemon.
    pub memory: Arc<Semaphore>,
}

pub struct Session {
    pub stream: UnixStream,
    pub uid: u32,
    pub pid: u32,
    pub registry: Arc<Registry>,
    pub limits: Limits,
}

impl Session {
    /// A user's sessions must take turns, for the quota to hold.
    pub fn answer(self) {
        let answer = match self.attach() {
            Ok(()) => request::GRANTED.to_owned(),
            Err(error) => {
                tracing::warn!(uid = self.uid, "refused sansock: {error:#}");
                format!("{error:#}")
            }
        };
        _ = (&self.stream).write_all(answer.as_bytes());
    }

    fn attach(&self) -> Result<()> {
        let mut stream = Timed { stream: &self.stream, left: TIMEOUT };
        self.stream.set_read_timeout(Some(TIMEOUT))?;
        let sockets = request::receive_sockets(&self.stream)?;
        ensure!(!sockets.is_empty(), "the request holds no socket");
        self.check_quota(sockets.len())?;

        // One table at a time is in memory, and no socket gets a filter until all are loaded.
        let (mut loader, mut ready) = (Loader::default(), Vec::new());
        for socket in &sockets {
            let transport = transport_of(socket.as_fd());
            let transport = transport.context("only TCP and UDP sockets can be filtered")?;
            ensure!(!is_locked(socket.as_fd()), "a socket has a locked filter already");
            let plan = request::read_plan(&mut stream, transport).context("bad request")?;
            let memory = self.reserve(plan.kernel_bytes())?;
            ready.push((loader.load(&plan)?, memory, transport, plan.address, plan.knock != 0));
        }
        let (uid, pid) = (self.uid, self.pid);
        for (socket, (loaded, _memory, transport, address, hears_knock)) in
            sockets.iter().zip(ready)
        {
            let (filter, attach_time) = (loaded.attach(socket.as_fd())?, SystemTime::now());
            self.registry.add(AttachedFilter {
                filter,
                uid,
                pid,
                transport,
                address,
                hears_knock,
                attach_time,
                _memory,
            });
            tracing::info!(uid, pid, "filtered {transport}:{address} for sansock");
        }
        Ok(())
    }

    fn check_quota(&self, asked: usize) -> Result<()> {
        let quota = self.limits.quota;
        once_released(|| {
            let held = self.registry.alive().values().filter(|it| it.uid == self.uid).count();
            ensure!(
                held + asked <= quota,
                "this user has {held} filtered sockets and asks for {asked} more, and the quota is \
                 {quota}; close some, or have --sansock-quota raised"
            );
            Ok(())
        })
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let take = || self.limits.memory.clone().try_acquire_many_owned(bytes as u32).ok();
        once_released(|| {
            let after_pruning = || {
                drop(self.registry.alive());
                take()
            };
            take().or_else(after_pruning).context(
                "the memory for all users' filters is used up; have --sansock-memory raised",
            )
        })
    }
}

/// Tries for as long as the kernel may take to free the filters of closed sockets.
fn once_released<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < RELEASE_WAIT => std::thread::sleep(RELEASE_POLL),
            outcome => return outcome,
        }
    }
}

/// A stream with one allowance of time for all reads, which a trickle of bytes does not renew.
struct Timed<'a> {
    stream: &'a UnixStream,
    left: Duration,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.stream.set_read_timeout(Some(self.left))?;
        let (start, outcome) = (Instant::now(), self.stream.read(buffer));
        self.left = self.left.saturating_sub(start.elapsed());
        outcome
    }
}
