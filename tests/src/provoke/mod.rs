//! Makes up traffic that is meant to match signatures.
//!
//! Nothing checks that it does: that is for the detectors under comparison to say, and a near miss
//! tests them as well as a hit.

mod buffer;
mod dns;
mod http;
mod regex;
mod script;
mod smb;
mod tls;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use crate::protocols::{DNS, FTP, HTTP, SMB, SMTP, SSH, TLS};
use sanitizer_signatures::Direction::{self, ToClient, ToServer};
use sanitizer_signatures::{
    BitChange, Buffer, Endpoint, Protocol, Signature, StateChange, StateTest,
};

pub use self::script::Script;

/// The most times that a conversation is held, to get over a threshold.
const REPEAT_LIMIT: u32 = 12;

type Messages = Vec<(Direction, Vec<u8>)>;

/// What each buffer should hold.
type Buffers = HashMap<Buffer, Vec<u8>>;

pub struct Provoker<'a> {
    /// A signature that sets each flowbit.
    setters: HashMap<&'a str, &'a Signature>,
    /// Gives each signature its own addresses, and each conversation its own port.
    serial: u32,
}

impl<'a> Provoker<'a> {
    pub fn new(signatures: &'a [Signature]) -> Self {
        let mut setters = HashMap::new();
        for signature in signatures {
            for change in &signature.state_changes {
                if let StateChange::FlowBit { name, change: BitChange::Set } = change {
                    setters.entry(&**name).or_insert(signature);
                }
            }
        }
        Self { setters, serial: 0 }
    }

    /// The signatures that must match before this one can.
    fn prerequisites(&self, signature: &Signature) -> Vec<&'a Signature> {
        let setter = |test: &StateTest| match test {
            StateTest::FlowBits { any_of, set: true } => self.setters.get(any_of[0].as_str()),
            _ => None,
        };
        signature.state_tests.iter().filter_map(setter).copied().collect()
    }

    /// None for a signature that is not about TCP or UDP over IPv4.
    pub fn scripts(&mut self, signature: &Signature) -> Vec<Script> {
        let Some(first) = self.script(signature) else { return Vec::new() };
        let count = signature.threshold.map_or(0, |threshold| threshold.rate.count);
        let again = |turn| {
            let mut script = first.clone();
            script.client.set_port(first.client.port().wrapping_add(turn as u16));
            script
        };
        (0..REPEAT_LIMIT.min(count + 1)).map(again).collect()
    }

    fn script(&mut self, signature: &Signature) -> Option<Script> {
        let is_tcp = match signature.protocol {
            Protocol::Tcp => true,
            Protocol::Udp => false,
            // Every tenth query goes over TCP.
            Protocol::Ip => {
                signature.applications.first() != Some(DNS) || signature.sid.is_multiple_of(10)
            }
            _ => return None,
        };
        // Until it knows the protocol, Suricata sets a flowbit only when the flow ends.
        let mut messages = match signature.applications.first() {
            Some(SMB) => Direction::BOTH.map(|way| (way, smb::echo(way))).into(),
            _ => Messages::new(),
        };
        for step in self.prerequisites(signature).into_iter().chain([signature]) {
            let more = self::messages(step, is_tcp);
            // A reply keeps two messages of one side from reading as one.
            if let (Some((last, _)), Some((next, _))) = (messages.last(), more.first())
                && last == next
            {
                let reply = match step.applications.first() {
                    Some(SMB) => smb::echo(last.opposite()),
                    _ => "ok\n".into(),
                };
                messages.push((last.opposite(), reply));
            }
            messages.extend(more);
        }
        let (client, server) = match direction(signature) {
            ToServer => (&signature.source, &signature.destination),
            ToClient => (&signature.destination, &signature.source),
        };
        let service = match signature.applications.first() {
            Some(HTTP) => 80,
            Some(DNS) => 53,
            Some(TLS) => 443,
            _ => 7777,
        };
        self.serial += 2;
        let client = choose(client, self.serial, 20_000 + (self.serial % 30_000) as u16)?;
        let server = choose(server, self.serial + 1, service)?;
        Some(Script { client, server, is_tcp, messages })
    }
}

fn direction(signature: &Signature) -> Direction {
    let implied = || signature.inspections.iter().find_map(|it| it.buffer.direction);
    signature.flow.direction.or_else(implied).unwrap_or(ToServer)
}

/// An address at home or one abroad, and the usual port, as far as the endpoint allows them.
fn choose(endpoint: &Endpoint, serial: u32, port: u16) -> Option<SocketAddrV4> {
    let (addresses, ports) = (&endpoint.addresses.v4, &endpoint.ports);
    let usual =
        [10 << 24 | serial, 11 << 24 | serial].into_iter().find(|&it| addresses.contains(it));
    let address = usual.or_else(|| Some(addresses.ranges().first()?.0))?;
    let port = if ports.contains(port) { port } else { ports.ranges().last()?.0.max(1) };
    Some(SocketAddrV4::new(Ipv4Addr::from_bits(address), port))
}

fn messages(signature: &Signature, is_tcp: bool) -> Messages {
    let direction = direction(signature);
    let mut buffers = Buffers::new();
    for inspection in &signature.inspections {
        buffers.entry(inspection.buffer).or_default().extend(buffer::satisfying(inspection));
    }
    let payload = smb::framed(buffers.remove(&Buffer::PAYLOAD).unwrap_or_default());
    // The seed varies the framing from one signature to the next.
    let seed = signature.sid;
    match signature.applications.first() {
        Some(HTTP) => http::messages(direction, buffers, &payload, seed),
        Some(TLS) => tls::messages(direction, buffers, &payload),
        Some(DNS) if payload.is_empty() => dns::messages(&buffers, is_tcp),
        application => {
            let greeting: &[u8] = match application {
                Some(SMTP) => b"EHLO client\r\n",
                Some(FTP) => b"USER client\r\n",
                Some(SSH) => b"SSH-2.0-client\r\n",
                Some(SMB) => b"",
                _ if direction == ToClient => b"hello\n",
                _ => b"",
            };
            let all = [(ToServer, greeting.to_vec()), (direction, payload)];
            all.into_iter().filter(|(_, bytes)| !bytes.is_empty()).collect()
        }
    }
}

/// `bytes`, after their length in `width` bytes.
fn with_length(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}
