//! Damaged conversations must not panic, break a promise that `Session` checks, or hold much.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sanitizer_protocols::{Detection, Direction, Transport};

use crate::session::{Script, Session, endpoints};
use crate::windows::{self, DCERPC, KRB5};
use crate::{DNS, HTTP, HTTP2, QUIC, SSH, TLS, WEBSOCKET};
use crate::{dns, http, http_bodies, http2, quic_packets, ssh, tls, websocket};

fn damage(script: &mut Script, random: &mut ChaCha8Rng) {
    const TELLING: &[u8] = b"\r\n\r\n :;%/\\.\"=0f\0\x01\x80\xc0\xff";
    let piece = random.random_range(0..script.len());
    let bytes = &mut script[piece].1;
    let start = random.random_range(0..=bytes.len());
    let end = bytes.len().min(start + random.random_range(0..4));
    let replacement = match random.random_range(0..4) {
        0 => vec![random.random()],
        1 => vec![TELLING[random.random_range(0..TELLING.len())]],
        2 => bytes[random.random_range(0..=start)..start].to_vec(),
        _ => Vec::new(),
    };
    bytes.splice(start..end, replacement);
}

#[test]
fn damaged_conversations_are_survived() {
    let seeds = std::env::var("SANITIZER_TEST_SEEDS").map_or(1000, |text| text.parse().unwrap());
    let originals = [
        (HTTP, [http::ordinary(), http::ordinary()].concat()),
        (HTTP, http_bodies::upload()),
        (HTTP2, http2::ordinary()),
        (WEBSOCKET, websocket::ordinary()),
        (DNS, dns::ordinary()),
        (TLS, tls::ordinary()),
        (SSH, ssh::ordinary()),
        (crate::SMTP, crate::smtp::ordinary()),
        (crate::FTP, crate::ftp::ordinary()),
        (crate::POP3, crate::pop3::ordinary()),
        (crate::SMB, windows::files()),
        (crate::SMB, windows::pipes()),
        (crate::SMB, windows::version_1()),
        (DCERPC, windows::calls()),
        (KRB5, windows::tickets()),
    ];
    for (seed, (protocol, original)) in
        (0..seeds).flat_map(|n| originals.iter().map(move |it| (n, it)))
    {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut script = original.clone();
        (0..random.random_range(1..8)).for_each(|_| damage(&mut script, &mut random));
        let mut session = Session::new(*protocol, Transport::Tcp, random.random());
        for (direction, bytes) in &script {
            for piece in bytes.chunks(random.random_range(1..400)) {
                let udp =
                    sanitizer_protocols::detect(&endpoints(Transport::Udp, 53), *direction, piece);
                assert_ne!(udp, Detection::NotYet);
                sanitizer_protocols::detect(&endpoints(Transport::Tcp, 53), *direction, piece);
                match random.random_range(0..100) {
                    0 => session.gap(*direction, u64::MAX),
                    1..4 => session.gap(*direction, piece.len() as u64),
                    _ => session.feed(*direction, piece),
                }
            }
        }
        session.close();
        assert!(session.peak_memory < 300_000, "seed {seed}: {}", session.peak_memory);
    }
}

/// A packet is damaged before it is encrypted as well as after, or no damage would reach its frames.
#[test]
fn damaged_quic_packets_are_survived() {
    use quic_packets::{ONE, client_hello, crypto, googles_hello, initial};
    let hello = client_hello("example.org");
    for seed in 0..5_000 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let frames = [crypto(40, &hello[40..]), crypto(0, &hello[..40])];
        let mut script = Script::from(frames.map(|frames| (Direction::ToServer, frames)));
        (0..random.random_range(1..4)).for_each(|_| damage(&mut script, &mut random));
        for (direction, bytes) in &mut script {
            *bytes = initial(ONE, *direction, b"first id", bytes);
        }
        script.push((Direction::ToServer, googles_hello()));
        (0..random.random_range(0..4)).for_each(|_| damage(&mut script, &mut random));
        let session = Session::in_pieces(QUIC, &script, usize::MAX);
        assert!(session.peak_memory < 20_000, "seed {seed}: {}", session.peak_memory);
    }
}
