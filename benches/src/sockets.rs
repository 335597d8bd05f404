//! What `sansock`'s filter costs, on the loopback interface of a test host.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::PATIENCE;
use sanitizer_tests::sansock;

use crate::print_table;

/// `None` is the baseline, with no filter.
const SUBNETS: [Option<u32>; 4] = [None, Some(1), Some(10), Some(10_000)];
/// Many short turns, side by side, so that the machine's moods fall on all alike.
const ROUNDS: usize = 101;
const TURN_BYTES: usize = 32 << 20;
const CHUNK_BYTES: usize = 128 << 10;
const TURN_DATAGRAMS: u32 = 2000;

pub fn run() -> Result<()> {
    let header = |first| [first, "No filter", "1 subnet", "10 subnets", "10,000 subnets"];
    let host = Host::create();
    let mut rows = Vec::new();
    for mtu in [1280, 1500, 9000, 65536] {
        host.shell(&format!("ip link set lo mtu {mtu}"));
        let (time, shares) = host.enter(|| compare(bulk_tcp))?;
        let speed = TURN_BYTES as f64 * 8.0 / time.as_secs_f64() / 1e9;
        rows.push([vec![mtu.to_string(), format!("{speed:.1} Gbit/s")], shares].concat());
    }
    print_table("Bulk TCP through sansock's filter, by median:", &header("MTU"), rows);

    let (time, shares) = host.enter(|| compare(small_udp))?;
    let speed = f64::from(TURN_DATAGRAMS) / time.as_secs_f64();
    let row = [vec!["64".to_owned(), format!("{speed:.0} a second")], shares].concat();
    print_table("UDP, where each packet is looked up:", &header("Bytes"), vec![row]);
    Ok(())
}

/// The time of a turn with no filter, and the share of that speed that each filter keeps.
fn compare<Turn: FnMut() -> Result<()>>(
    prepare: impl Fn(Option<u32>) -> Result<Turn>,
) -> Result<(Duration, Vec<String>)> {
    let mut turns = SUBNETS.map(prepare).into_iter().collect::<Result<Vec<_>>>()?;
    let mut rounds = vec![[0.0; SUBNETS.len()]; ROUNDS];
    for (round, times) in rounds.iter_mut().enumerate() {
        for case in (0..SUBNETS.len()).map(|offset| (round + offset) % SUBNETS.len()) {
            let start = Instant::now();
            turns[case]()?;
            times[case] = start.elapsed().as_secs_f64();
        }
    }
    let share = |case: usize| median(rounds.iter().map(|times| times[0] / times[case]));
    let shares = (1..SUBNETS.len()).map(|case| format!("{:.1}%", 100.0 * share(case)));
    Ok((Duration::from_secs_f64(median(rounds.iter().map(|times| times[0]))), shares.collect()))
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Allows loopback, and others spread over the address space so that no two merge.
fn allow(socket: &impl AsFd, subnets: Option<u32>) {
    let Some(count) = subnets else { return };
    let others = (1..count).map(|index| Ipv4Addr::from((index * (0xff_ffff / count)) << 8));
    let flags: Vec<_> = others
        .chain([Ipv4Addr::LOCALHOST])
        .map(|network| format!("--allow={network}/24"))
        .collect();
    sansock::filter(socket, &flags.iter().map(String::as_str).collect::<Vec<_>>()).ok();
}

fn bulk_tcp(subnets: Option<u32>) -> Result<impl FnMut() -> Result<()>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    allow(&listener, subnets);
    let mut buffer = vec![0; CHUNK_BYTES];
    // A connection for each turn, so that no case keeps the luck of one connection's buffers.
    Ok(move || {
        let mut sender = TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?;
        let (mut receiver, _) = listener.accept()?;
        let mut chunks = 0..TURN_BYTES / CHUNK_BYTES;
        let mut sent = chunks.clone();
        let sending =
            std::thread::spawn(move || sent.try_for_each(|_| sender.write_all(&[7; CHUNK_BYTES])));
        chunks.try_for_each(|_| receiver.read_exact(&mut buffer))?;
        Ok(sending.join().expect("the sender does not panic")?)
    })
}

fn small_udp(subnets: Option<u32>) -> Result<impl FnMut() -> Result<()>> {
    let receiver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    receiver.set_read_timeout(Some(PATIENCE))?;
    allow(&receiver, subnets);
    let sender = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    sender.connect(receiver.local_addr()?)?;
    Ok(move || {
        let mut datagram = [0; 64];
        for _ in 0..TURN_DATAGRAMS {
            sender.send(&datagram)?;
            receiver.recv(&mut datagram)?;
        }
        Ok(())
    })
}
