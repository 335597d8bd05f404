//! A conversation for a parser. It keeps the promises that [`Session`] checks, also across gaps,
//! and fills its buffers the same however sound messages are cut.

use std::sync::LazyLock;

use sanitizer_protocols::{AppProtocol, Direction, Needs, Status, Transport};

use super::quic_packets::{self, ONE, TWO, client_hello, crypto, googles_hello, server_hello};
use super::session::{Script, Session};
use super::streams::{self, script};
use super::{Target, excerpts, flagged_pieces, joined};
use crate::protocols::{DNS, QUIC};
use crate::random::Random;

pub const PROTOCOLS: Target = Target { name: "protocols", check, seeds };

/// Room for two bodies at their limit, expanded, in each of a few transactions.
const MAX_MEMORY: usize = 4 << 20;

/// The flag of a piece that holds the frames of a QUIC packet, which no fuzzer could encrypt.
const IS_PLAIN: u8 = 0x02;

/// The one parser that a fuzzer works on. Without it, each gets the input.
static CHOSEN: LazyLock<Option<AppProtocol>> = LazyLock::new(|| {
    std::env::var("SANITIZER_FUZZ_PARSER").ok().map(|name| AppProtocol::named(&name))
});

fn check(input: &[u8]) -> bool {
    let Some(&seed) = input.first() else { return false };
    let mut is_compared = false;
    for protocol in AppProtocol::all().filter(|&it| CHOSEN.is_none_or(|chosen| chosen == it)) {
        let mut random = Random::new(seed.into());
        if protocol.runs_over(Transport::Udp) {
            is_compared |= feed_datagrams(protocol, input, &mut random);
        }
        if protocol.runs_over(Transport::Tcp) {
            let (script, size) = (script(input), random.pick(&[1, 3, 16, 100]));
            feed_roughly(protocol, &script, size, &mut random);
            is_compared |= compare_cuts(protocol, &script, size);
        }
    }
    is_compared
}

fn compare_cuts(protocol: AppProtocol, script: &Script, size: usize) -> bool {
    let [whole, cut] = [usize::MAX, size].map(|size| Session::in_pieces(protocol, script, size));
    // After a broken message, a parser looks for the next at the start of a piece.
    if whole.counters().app_errors + cut.counters().app_errors > 0 {
        return false;
    }
    assert_eq!(whole.seen, cut.seen, "{protocol:?}");
    assert_eq!(whole.described, cut.described, "{protocol:?}");
    assert_eq!(whole.parser.status(), cut.parser.status(), "{protocol:?}");
    !whole.seen.is_empty()
}

/// Inline or not, and with or without the work that only some signatures need.
fn any_session(protocol: AppProtocol, transport: Transport, random: &mut Random) -> Session {
    let mut session = Session::new(protocol, transport, random.one_in(2));
    let [whole_files, file_sizes, anomalies] = [2; 3].map(|odds| random.one_in(odds));
    let transactions = AppProtocol::all().collect();
    let file_data = if random.one_in(4) { Default::default() } else { transactions };
    session.parser.provide(Needs { whole_files, file_sizes, anomalies, transactions, file_data });
    session
}

/// Some pieces are lost.
fn feed_roughly(protocol: AppProtocol, script: &Script, size: usize, random: &mut Random) {
    let mut session = any_session(protocol, Transport::Tcp, random);
    for (direction, message) in script {
        for piece in message.chunks(size) {
            match random.below(100) {
                0 => session.gap(*direction, u64::MAX),
                1..4 => session.gap(*direction, piece.len() as u64),
                _ => session.feed(*direction, piece),
            }
        }
    }
    session.close();
    assert!(session.peak_memory < MAX_MEMORY, "{}", session.peak_memory);
}

fn feed_datagrams(protocol: AppProtocol, input: &[u8], random: &mut Random) -> bool {
    let mut session = any_session(protocol, Transport::Udp, random);
    for (flags, piece) in flagged_pieces(input).filter(|(_, piece)| !piece.is_empty()) {
        let direction = Direction::BOTH[usize::from(flags & 1)];
        match protocol {
            _ if session.parser.status() != Status::Parsing => break,
            QUIC if flags & IS_PLAIN != 0 => {
                let (version, id) = ([ONE, TWO][usize::from(flags >> 7)], [flags >> 6; 8]);
                session.feed(direction, &quic_packets::initial(version, direction, &id, piece));
            }
            // The seeds have the length that goes before a message in TCP.
            DNS => session.feed(direction, piece.get(2..).unwrap_or(piece)),
            _ => session.feed(direction, piece),
        }
    }
    session.close();
    assert!(session.peak_memory < MAX_MEMORY, "{}", session.peak_memory);
    !session.seen.is_empty()
}

fn seeds() -> Vec<Vec<u8>> {
    let hello = client_hello("evil");
    let (start, rest) = hello.split_at(20);
    let handshake = [(0, crypto(20, rest)), (0, crypto(0, start)), (1, crypto(0, &server_hello()))];
    let mut all = streams::seeds();
    all.push(joined(handshake.map(|(direction, frames)| (IS_PLAIN | direction, frames))));
    all.push(joined([(0, googles_hello())]));
    all.push(b"\0\0\x01evil\0octet\0<|>\x01\0\x06blksize\x004\0<|>\x01\0\x03\0\x01evil".into());
    all.extend(CHOSEN.iter().flat_map(|_| excerpts::of_public_cases()));
    all
}
