//! A conversation for a parser. It keeps the promises that [`Session`] checks, also across gaps,
//! and fills its buffers the same however sound messages are cut.

use sanitizer_protocols::AppProtocol;
use sanitizer_protocols::{Detection, Transport, detect};

use super::Target;
use super::session::{Script, Session, endpoints};
use super::streams::{script, seeds};
use crate::protocols::{
    DCERPC, DNS, FTP, FTP_DATA, HTTP, HTTP2, KRB5, POP3, QUIC, SMB, SMTP, SSH, TLS, WEBSOCKET,
};
use crate::random::Random;

pub const PROTOCOLS: Target = Target { name: "protocols", check, seeds };

const PARSED: [AppProtocol; 14] =
    [HTTP, DNS, TLS, SSH, SMTP, FTP, FTP_DATA, POP3, SMB, DCERPC, KRB5, HTTP2, WEBSOCKET, QUIC];
/// Room for two bodies at their limit, expanded, in each of a few transactions.
const MAX_MEMORY: usize = 4 << 20;

fn check(input: &[u8]) -> bool {
    let script = script(input);
    let Some((direction, first)) = script.first() else { return false };
    let mut random = Random::new(input[0].into());
    let protocol = match detect(&endpoints(Transport::Tcp, 53), *direction, first) {
        Detection::Found { protocol, .. } if PARSED.contains(&protocol) => protocol,
        _ => random.pick(&PARSED),
    };
    let size = random.pick(&[1, 3, 16, 100]);
    feed_roughly(protocol, &script, size, &mut random);
    if !protocol.runs_over(Transport::Tcp) {
        return false;
    }

    let [whole, cut] = [usize::MAX, size].map(|size| Session::in_pieces(protocol, &script, size));
    // After a broken message, a parser looks for the next at the start of a piece.
    if whole.counters().app_errors + cut.counters().app_errors > 0 {
        return false;
    }
    assert_eq!(whole.seen, cut.seen);
    assert_eq!(whole.described, cut.described);
    assert_eq!(whole.parser.status(), cut.parser.status());
    !whole.seen.is_empty()
}

/// Inline or not, with pieces lost; DNS, DCE/RPC and Kerberos also as datagrams.
fn feed_roughly(protocol: AppProtocol, script: &Script, size: usize, random: &mut Random) {
    let mut stream = Session::new(protocol, Transport::Tcp, random.one_in(2));
    for (direction, message) in script {
        for piece in message.chunks(size) {
            match random.below(100) {
                0 => stream.gap(*direction, u64::MAX),
                1..4 => stream.gap(*direction, piece.len() as u64),
                _ => stream.feed(*direction, piece),
            }
        }
        if protocol == DNS {
            let without_length = message.get(2..).unwrap_or_default();
            Session::new(DNS, Transport::Udp, false).feed(*direction, without_length);
        }
        if [DCERPC, KRB5].contains(&protocol) {
            Session::new(protocol, Transport::Udp, false).feed(*direction, message);
        }
    }
    stream.close();
    assert!(stream.peak_memory < MAX_MEMORY, "{}", stream.peak_memory);
}
