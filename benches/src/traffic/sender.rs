//! Sends frames from a packet socket, at a steady rate.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, MultiHeaders};
use sanitizer_tests::hosts::packet_socket;

use super::Frame;

const LONGEST_BURST: usize = 32;
const BURSTS_PER_SECOND: u32 = 4000;
/// How long an interface may refuse frames.
const PATIENCE: Duration = Duration::from_secs(5);

/// How the time between bursts is spent.
#[derive(Clone, Copy)]
pub enum Waiting {
    Asleep,
    /// Keeps the CPU and its caches.
    Spinning,
}

pub struct Sender(OwnedFd);

impl Sender {
    /// On an interface of the calling thread's network namespace.
    pub fn open(interface: &str) -> Result<Self> {
        packet_socket(interface).map(Self).with_context(|| {
            format!("cannot send from {interface:?}; it must exist, and this takes CAP_NET_RAW")
        })
    }

    /// Sends at so many packets a second, or as fast as it can. Returns the time in system calls.
    pub fn send<'a>(
        &self,
        frames: impl IntoIterator<Item = &'a Frame>,
        pace: Option<(u32, Waiting)>,
    ) -> Result<Duration> {
        let burst_length = pace.map_or(LONGEST_BURST, |(rate, _)| {
            ((rate / BURSTS_PER_SECOND) as usize).clamp(1, LONGEST_BURST)
        });
        let mut headers = MultiHeaders::preallocate(LONGEST_BURST, None);
        let mut frames = frames.into_iter().map(|frame| [IoSlice::new(frame)]);
        let (start, mut sent, mut busy, mut burst) =
            (Instant::now(), 0, Duration::ZERO, Vec::new());
        loop {
            burst.clear();
            burst.extend(frames.by_ref().take(burst_length));
            if burst.is_empty() {
                return Ok(busy);
            }
            if let Some((rate, waiting)) = pace {
                waiting.until(start + Duration::from_secs(sent) / rate);
            }
            busy += self.send_burst(&burst, &mut headers)?;
            sent += burst.len() as u64;
        }
    }

    fn send_burst(
        &self,
        mut burst: &[[IoSlice; 1]],
        headers: &mut MultiHeaders<()>,
    ) -> Result<Duration> {
        let (start, nowhere) = (Instant::now(), [None; LONGEST_BURST]);
        while !burst.is_empty() {
            let to = &nowhere[..burst.len()];
            match socket::sendmmsg(self.0.as_raw_fd(), headers, burst, to, [], MsgFlags::empty()) {
                Ok(sent) => burst = &burst[sent.count()..],
                Err(Errno::ENOBUFS | Errno::EAGAIN | Errno::EINTR) => {
                    ensure!(start.elapsed() < PATIENCE, "the interface takes no more frames");
                    std::thread::yield_now();
                }
                Err(error) => return Err(error).context("cannot send"),
            }
        }
        Ok(start.elapsed())
    }
}

impl Waiting {
    pub fn until(self, due: Instant) {
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            match self {
                Self::Asleep => std::thread::sleep(left),
                Self::Spinning => std::hint::spin_loop(),
            }
        }
    }
}
