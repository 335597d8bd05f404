//! mlx5 with a jumbo MTU gives XDP frames whose first buffer is empty. The property tests hold
//! verdicts to the interpreter; these have what only an attached program does.

use std::net::{TcpListener, TcpStream};

use sanitizer_abi::steering::Port;
use sanitizer_dataplane::host::Snapshot;
use sanitizer_dataplane::{Dataplane, Mode, Socket, SocketOptions, Wish};
use sanitizer_policy::{DropReason, Ruleset};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::kernel::policy;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::{PATIENCE, eventually};

#[test]
fn cookies_and_sockets_need_no_byte_in_the_first_buffer() {
    let (client, server) = Host::pair();
    server.shell("sysctl -q net.ipv4.tcp_syncookies=2");
    let ruleset = Ruleset::new([&policy(
        r#""rules": [{"protocol": "tcp", "action": "syn_cookie"}, {"protocol": "udp", "action": "offload_af_xdp"}]"#,
    )]);
    server.enter(|| {
        let (mut dataplane, snapshot) =
            (Dataplane::load_with_empty_first_buffer().unwrap(), Snapshot::take().unwrap());
        let (host, index) = (snapshot.host(), snapshot.interface("eth0").unwrap().index);
        dataplane.members().set_host(&host.addresses, &Default::default()).unwrap();
        let tables = sanitizer_compiler::compile(&ruleset, &host).unwrap().tables;
        let generation = dataplane.prepare(&ruleset, tables).unwrap();
        dataplane.commit(generation).unwrap();
        let mode = Mode::Generic;
        dataplane.serve(
            snapshot,
            [("eth0".into(), Wish { mode: Some(mode), ..Default::default() })].into(),
        );

        let listener = TcpListener::bind("192.0.2.2:80").unwrap();
        let address = listener.local_addr().unwrap();
        client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
        assert!(dataplane.stats().unwrap().drops(DropReason::SynCookie) > 0);

        let options = SocketOptions {
            interface: "eth0".into(),
            mode,
            queue: 0,
            zero_copy: false,
            ring_size: 64,
            lane: 0,
        };
        let mut socket = Socket::open(dataplane.steering(), options).unwrap();
        let port = Port { lanes: 1, max_buffers: 1, ..Default::default() };
        dataplane.steering().set_port(index, Some(port)).unwrap();
        let (frame, mut taken) = (Packet::v4(UDP).frame(), Vec::new());
        client.wire("eth0").send(&frame);
        eventually("it is held", || {
            socket.read(|metadata, frame| taken.push((metadata.device, frame.to_vec()))) > 0
        });
        assert_eq!(taken, [(index, frame)]);
    });
}
