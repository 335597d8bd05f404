//! What `sansock`'s filter costs, on the loopback interface of a test host.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::seq::{IndexedRandom, SliceRandom};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::PATIENCE;
use sanitizer_tests::random::Random;
use sanitizer_tests::sansock;

use crate::print_table;

/// `None` is no filter: first as the baseline, and then against that, to show the noise.
const SUBNETS: [Option<u32>; 5] = [None, None, Some(1), Some(10), Some(10_000)];
/// Many short turns, side by side, so that the machine's moods fall on all alike.
const ROUNDS: usize = 301;
/// With segmentation offload, as is usual, loopback carries packets of 64 KiB whatever its MTU.
/// Without, the filter meets each segment. Each has the bytes of a turn.
const OFFLOADS: [(&str, usize); 2] = [("on", 4 << 20), ("off", 1 << 20)];
const CHUNK_BYTES: usize = 128 << 10;
const TURN_DATAGRAMS: u32 = 500;
const SENDERS: u32 = 100;

pub fn run() -> Result<()> {
    let header = |first| [first, "No filter", "The same again", "1 subnet", "10", "10,000"];
    let (host, mut rows) = (Host::create(), Vec::new());
    for (offload, bytes) in OFFLOADS {
        for mtu in [1280, 1500, 9000, 65536] {
            host.shell(&format!("ip link set lo mtu {mtu}; ethtool -K lo tso {offload}"));
            let (time, shares) = host.enter(|| compare(|subnets| bulk_tcp(subnets, bytes)))?;
            let speed = bytes as f64 * 8.0 / time.as_secs_f64() / 1e9;
            let start = vec![format!("{mtu}, {offload}"), format!("{speed:.1} Gbit/s")];
            rows.push([start, shares].concat());
        }
    }
    print_table("Bulk TCP through sansock's filter, by median:", &header("MTU, offload"), rows);

    let (time, shares) = host.enter(|| compare(small_udp))?;
    let speed = f64::from(TURN_DATAGRAMS) / time.as_secs_f64();
    let row = [vec!["64".to_owned(), format!("{speed:.0} a second")], shares].concat();
    print_table("UDP, where each packet is looked up:", &header("Bytes"), vec![row]);
    Ok(())
}

/// The time of a turn with no filter, and the share of that speed that each other case keeps.
fn compare<Turn: FnMut() -> Result<Duration>>(
    prepare: impl Fn(Option<u32>) -> Result<Turn>,
) -> Result<(Duration, Vec<String>)> {
    let mut turns = SUBNETS.map(prepare).into_iter().collect::<Result<Vec<_>>>()?;
    let (mut rounds, mut random) = (vec![[0.0; SUBNETS.len()]; ROUNDS], Random::new(0));
    let mut order: Vec<_> = (0..SUBNETS.len()).collect();
    for times in &mut rounds {
        order.shuffle(&mut random.0);
        for &case in &order {
            times[case] = turns[case]()?.as_secs_f64();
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

/// An address in one of the /24s of loopback that are allowed. No two of them merge.
fn subnet(index: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + (index << 9))
}

fn allow(socket: &impl AsFd, subnets: Option<u32>) {
    let Some(count) = subnets else { return };
    let flags: Vec<_> = (0..count).map(|index| format!("--allow={}/24", subnet(index))).collect();
    sansock::filter(socket, &flags.iter().map(String::as_str).collect::<Vec<_>>()).ok();
}

/// One thread is both ends, so that the filter's time adds to the total, and no scheduler has a say.
fn bulk_tcp(subnets: Option<u32>, bytes: usize) -> Result<impl FnMut() -> Result<Duration>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    allow(&listener, subnets);
    // A connection for each turn, so that no case keeps the luck of one connection's buffers.
    Ok(move || {
        let mut sender = TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?;
        let (mut receiver, _) = listener.accept()?;
        sender.set_nodelay(true)?;
        sender.set_nonblocking(true)?;
        receiver.set_read_timeout(Some(PATIENCE))?;
        let mut buffer = [7; CHUNK_BYTES];
        let mut transfer = |mut left: usize| -> Result<Duration> {
            let start = Instant::now();
            while left > 0 {
                let sent = sender.write(&buffer[..left.min(CHUNK_BYTES)])?;
                receiver.read_exact(&mut buffer[..sent])?;
                left -= sent;
            }
            Ok(start.elapsed())
        };
        // Slow start is not what is measured.
        transfer(bytes / 2)?;
        transfer(bytes)
    })
}

/// The senders are in different subnets, so that the CPU cannot guess the way of a search.
fn small_udp(subnets: Option<u32>) -> Result<impl FnMut() -> Result<Duration>> {
    let receiver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    receiver.set_read_timeout(Some(PATIENCE))?;
    allow(&receiver, subnets);
    let connect = |index| -> Result<UdpSocket> {
        let sender = UdpSocket::bind((subnet(index % subnets.unwrap_or(1)), 0))?;
        sender.connect(receiver.local_addr()?)?;
        Ok(sender)
    };
    let senders = (0..SENDERS).map(|index| connect(index * 97)).collect::<Result<Vec<_>>>()?;
    let mut random = Random::new(1);
    Ok(move || {
        let order: Vec<_> =
            (0..TURN_DATAGRAMS).filter_map(|_| senders.choose(&mut random.0)).collect();
        let (mut datagram, start) = ([0; 64], Instant::now());
        for sender in order {
            sender.send(&datagram)?;
            receiver.recv(&mut datagram)?;
        }
        Ok(start.elapsed())
    })
}
