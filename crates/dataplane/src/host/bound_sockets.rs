//! Lists the sockets that are bound to a device, by `SO_BINDTODEVICE` or a link-local address.
//! A look-up from the NIC beneath that device does not find them. Also lists the open ports.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use netlink_bindings::inet_diag::{self, BytecodeOp, BytecodeOpCode, Msg, ReqV2, TcpState};
use nix::libc::{AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP};

use super::conntrack::Known;
use super::netlink::dump;

const TCP: u8 = IPPROTO_TCP as u8;
const UDP: u8 = IPPROTO_UDP as u8;

const LISTENING: &[TcpState] = &[TcpState::Listen];
/// A connected UDP socket counts as established.
const ESTABLISHED: &[TcpState] = &[TcpState::Established];
/// Without SYN_RECV, which any peer can cause, and TIME_WAIT, which awaits no packet.
const CONNECTED: &[TcpState] = {
    use TcpState::*;
    &[Established, SynSent, FinWait1, FinWait2, CloseWait, LastAck, Closing]
};

const TCP_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
const UDP_LIFETIME: Duration = Duration::from_secs(180);

struct BoundSocket {
    device: u32,
    /// The local end and the remote one.
    ends: [SocketAddr; 2],
}

/// The indexes of the devices that a listening TCP socket is bound to.
pub fn devices_with_listeners() -> io::Result<BTreeSet<u32>> {
    let mut devices = BTreeSet::new();
    each_socket(TCP, LISTENING, Some(&only_bound()), |socket| {
        devices.insert(socket.device);
        true
    })?;
    Ok(devices)
}

/// The protocols and ports on which others can call this host, bound to a device or not.
pub fn open_ports() -> io::Result<BTreeSet<(u8, u16)>> {
    let mut ports = BTreeSet::new();
    for (protocol, states) in [(TCP, LISTENING), (UDP, &[TcpState::Close])] {
        each_socket(protocol, states, None, |BoundSocket { ends: [own, _], .. }| {
            ports.extend((!own.ip().is_loopback()).then_some((protocol, own.port())));
            true
        })?;
    }
    Ok(ports)
}

/// Shows `visit` each connected TCP or UDP socket that is bound to a device, for as long as it
/// returns true. The local end stands for the initiator.
pub fn each_connection(mut visit: impl FnMut(Known) -> bool) -> io::Result<()> {
    for (protocol, states, expires_in) in
        [(TCP, CONNECTED, TCP_LIFETIME), (UDP, ESTABLISHED, UDP_LIFETIME)]
    {
        let known = |socket: BoundSocket| Known { protocol, ends: [socket.ends; 2], expires_in };
        if !each_socket(protocol, states, Some(&only_bound()), |socket| visit(known(socket)))? {
            break;
        }
    }
    Ok(())
}

/// Returns false if `visit` did.
fn each_socket(
    protocol: u8,
    states: &[TcpState],
    filter: Option<&[u8]>,
    mut visit: impl FnMut(BoundSocket) -> bool,
) -> io::Result<bool> {
    let states = states.iter().fold(0, |set, &state| set | 1 << state as u32);
    let mut goes_on = true;
    for family in [AF_INET as u8, AF_INET6 as u8] {
        // The header's protocol decides what is listed: UDP takes the same request as TCP.
        let header = ReqV2 { family, protocol, states, ..Default::default() };
        let mut request = inet_diag::Request::new().op_tcp_diag_dump(&header);
        filter.inspect(|filter| _ = request.encode().push_bytecode(filter));
        dump(&request, |(reply, _)| {
            goes_on = visit(socket(&reply));
            goes_on
        })
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(
                error.kind(),
                "the kernel cannot list sockets; load the modules tcp_diag and udp_diag",
            ),
            _ => error,
        })?;
        if !goes_on {
            break;
        }
    }
    Ok(goes_on)
}

/// A filter for the kernel to run. Each operation says how many bytes to jump if it holds, and if
/// not. A socket is listed if the jumps lead exactly to the end.
fn only_bound() -> Vec<u8> {
    let if_device_is = BytecodeOp { code: BytecodeOpCode::DevCond as u8, yes: 8, no: 12 };
    let no_device = 0_u32.to_ne_bytes();
    let reject = BytecodeOp { code: BytecodeOpCode::Jmp as u8, yes: 4, no: 8 };
    [if_device_is.into_array(), no_device, reject.into_array()].concat()
}

fn socket(Msg { family, sockid, .. }: &Msg) -> BoundSocket {
    let end = |address @ [a, b, c, d, ..]: [u8; 16], port| match i32::from(*family) {
        AF_INET => SocketAddr::from(([a, b, c, d], port)),
        _ => SocketAddr::new(IpAddr::from(address).to_canonical(), port),
    };
    let ends = [end(sockid.src, sockid.sport()), end(sockid.dst, sockid.dport())];
    BoundSocket { device: sockid.r#if, ends }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddrV6, TcpListener, TcpStream, UdpSocket};
    use std::os::fd::AsFd;

    use nix::sys::socket::{setsockopt, sockopt};

    use super::*;
    use crate::test_namespace::{LOOPBACK, isolated, run};

    fn bind_to(socket: &impl AsFd, device: &str) {
        setsockopt(socket, sockopt::BindToDevice, &device.into()).unwrap();
    }

    fn canonical(end: io::Result<SocketAddr>) -> SocketAddr {
        let end = end.unwrap();
        SocketAddr::new(end.ip().to_canonical(), end.port())
    }

    #[test]
    fn only_bound_tcp_listeners_name_their_devices() {
        isolated(|| {
            run("ip tuntap add a mode tap; ip tuntap add b mode tap
                 ip address add fe80::1/64 dev lo nodad");
            let [a, b] = ["a", "b"].map(|name| nix::net::if_::if_nametoindex(name).unwrap());
            let [v4, v6] = ["0.0.0.0:1", "[::]:2"].map(|it| TcpListener::bind(it).unwrap());
            let udp = UdpSocket::bind("0.0.0.0:3").unwrap();
            bind_to(&udp, "a");
            assert_eq!(devices_with_listeners().unwrap(), [].into());

            bind_to(&v4, "a");
            bind_to(&v6, "b");
            let scoped = SocketAddrV6::new("fe80::1".parse().unwrap(), 4, 0, LOOPBACK);
            let _scoped = TcpListener::bind(scoped).unwrap();
            assert_eq!(devices_with_listeners().unwrap(), [LOOPBACK, a, b].into());
        });
    }

    #[test]
    fn only_bound_and_connected_sockets_are_connections() {
        isolated(|| {
            let listener = TcpListener::bind("[::]:1").unwrap();
            bind_to(&listener, "lo");
            let idle = UdpSocket::bind("[::]:2").unwrap();
            bind_to(&idle, "lo");
            let (mut expected, mut streams, mut datagrams) = (BTreeSet::new(), vec![], vec![]);
            for (local, remote) in [("127.0.0.1", "127.0.0.2"), ("::1", "::1")] {
                let (client, (server, _)) =
                    (TcpStream::connect((remote, 1)).unwrap(), listener.accept().unwrap());
                let ends = [server.local_addr(), server.peer_addr()].map(canonical);
                expected.insert((TCP, [ends; 2], TCP_LIFETIME));
                streams.extend([client, server]);

                let [bound, unbound] = [(); 2].map(|()| UdpSocket::bind((local, 0)).unwrap());
                bind_to(&bound, "lo");
                [&bound, &unbound].iter().for_each(|it| it.connect((remote, 2)).unwrap());
                let ends = [bound.local_addr(), bound.peer_addr()].map(canonical);
                expected.insert((UDP, [ends; 2], UDP_LIFETIME));
                datagrams.extend([bound, unbound]);
            }

            let mut found = BTreeSet::new();
            each_connection(|it| found.insert((it.protocol, it.ends, it.expires_in))).unwrap();
            assert_eq!(found, expected);

            let mut visits = 0;
            each_connection(|_| {
                visits += 1;
                false
            })
            .unwrap();
            assert_eq!(visits, 1);
        });
    }

    #[test]
    fn a_protocol_without_its_module_is_an_error() {
        isolated(|| {
            const EXPERIMENTAL: u8 = 253;
            let error =
                each_socket(EXPERIMENTAL, CONNECTED, Some(&only_bound()), |_| true).unwrap_err();
            assert!(error.to_string().contains("tcp_diag"), "{error}");
        });
    }
}
