//! One request of `sansock`.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use sanitizer_dataplane::socket_filter::{Loader, is_locked, request, transport_of};

use super::{Entry, Registry};

/// For the whole request to arrive.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel frees a closed socket's filter a moment later, and a restart should not fail for that.
const RELEASE_WAIT: Duration = Duration::from_secs(1);
const RELEASE_POLL: Duration = Duration::from_millis(20);

pub struct Session {
    pub stream: UnixStream,
    pub uid: u32,
    pub pid: u32,
    pub registry: Arc<Registry>,
    pub quota: usize,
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
        let mut stream = Timed { stream: &self.stream, deadline: Instant::now() + TIMEOUT };
        self.stream.set_read_timeout(Some(TIMEOUT))?;
        let sockets = request::receive_sockets(&self.stream)?;
        ensure!(!sockets.is_empty(), "the request holds no socket");
        self.check_quota(sockets.len())?;

        let mut plans = Vec::new();
        for socket in &sockets {
            let transport = transport_of(socket.as_fd());
            let transport = transport.context("only TCP and UDP sockets can be filtered")?;
            ensure!(!is_locked(socket.as_fd()), "a socket has a locked filter already");
            plans.push(request::read_plan(&mut stream, transport).context("bad request")?);
        }
        let mut loader = Loader::default();
        let loaded = plans.iter().map(|plan| loader.load(plan)).collect::<Result<Vec<_>, _>>()?;
        for ((loaded, plan), socket) in loaded.into_iter().zip(plans).zip(&sockets) {
            self.registry.add(Entry {
                filter: loaded.attach(socket.as_fd())?,
                uid: self.uid,
                pid: self.pid,
                transport: plan.transport,
                address: plan.address,
                hears_knock: plan.knock != 0,
                attach_time: SystemTime::now(),
            });
            let (uid, pid) = (self.uid, self.pid);
            tracing::info!(uid, pid, "filtered {}:{} for sansock", plan.transport, plan.address);
        }
        Ok(())
    }

    fn check_quota(&self, asked: usize) -> Result<()> {
        let (quota, start) = (self.quota, Instant::now());
        loop {
            let held = self.registry.alive().values().filter(|it| it.uid == self.uid).count();
            if held + asked <= quota {
                return Ok(());
            }
            ensure!(
                start.elapsed() < RELEASE_WAIT,
                "this user has {held} filtered sockets and asks for {asked} more, and the quota is \
                 {quota}; close some, or have --sansock-quota raised"
            );
            std::thread::sleep(RELEASE_POLL);
        }
    }
}

/// A stream with one deadline for all reads, which a trickle of bytes does not put off.
struct Timed<'a> {
    stream: &'a UnixStream,
    deadline: Instant,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.checked_duration_since(Instant::now());
        self.stream.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        self.stream.read(buffer)
    }
}
