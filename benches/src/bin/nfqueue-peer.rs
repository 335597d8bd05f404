//! A peer for the benchmarks: sets the TCP window of the IPv4 packets in netfilter's queue 0.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use nfq::{Queue, Verdict};
use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};
use sanitizer_tests::packet::TCP;

const WINDOW_OFFSET: usize = 14;

fn main() -> Result<()> {
    let window: u16 = std::env::args().nth(1).context("usage: nfqueue-peer WINDOW")?.parse()?;
    let mut queue = open_with_room()?;
    queue.bind(0)?;
    queue.set_queue_max_len(0, 1 << 16)?;
    queue.set_recv_gso(0, true)?;
    println!("ready");
    loop {
        let mut message = queue.recv()?;
        if let [first, _, _, _, _, _, _, _, _, TCP, ..] = *message.get_payload() {
            let start = usize::from(first & 0xf) * 4 + WINDOW_OFFSET;
            let fields = message.get_payload_mut().get_mut(start..);
            fields.and_then(|it| it.first_chunk_mut()).into_iter().for_each(|it| set(it, window));
        }
        message.set_verdict(Verdict::Accept);
        queue.verdict(message)?;
    }
}

/// The default receive buffer holds only some hundred packets, and nfq hides its socket.
#[allow(unsafe_code)]
fn open_with_room() -> Result<Queue> {
    let next_descriptor = File::open("/dev/null")?.as_raw_fd();
    let queue = Queue::open()?;
    // SAFETY: with one thread, the queue's socket has the lowest free number, and it is still open.
    let socket = unsafe { BorrowedFd::borrow_raw(next_descriptor) };
    setsockopt(&socket, RcvBufForce, &(8 << 20))?;
    Ok(queue)
}

/// Sets the window, and mends the checksum behind it as RFC 1624 says.
fn set(fields: &mut [u8; 4], window: u16) {
    let [old, checksum] = [0, 2].map(|at| u16::from_be_bytes([fields[at], fields[at + 1]]));
    let sum = u32::from(!checksum) + u32::from(!old) + u32::from(window);
    let folded = (sum & 0xffff) + (sum >> 16);
    let checksum = !((folded + (folded >> 16)) as u16);
    *fields = (u32::from(window) << 16 | u32::from(checksum)).to_be_bytes();
}
