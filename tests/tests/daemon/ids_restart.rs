//! What the inline IDS makes of connections that outlive the daemon.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use nix::sys::signal::Signal;
use sanitizer_tests::conversation::{CLIENT, Conversation};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, TCP, UDP};
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::replay::read_eve;

use crate::support::MODES;

const RULES: &str = r#"
    drop http any any -> any any (flow:established,to_server; http.uri; content:"/evil"; sid:1;)
    drop dns any any -> any any (dns.query; content:"evil"; sid:2;)"#;
const ARGUMENTS: &str = "--interface eth0 --signatures test.rules --eve eve.json --ids inline";

fn start(flags: &str) -> (Daemon, Host) {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.write("test.rules", RULES);
    daemon.start(&format!("{ARGUMENTS} {flags}"));
    (daemon, client)
}

fn alerts(daemon: &Daemon) -> usize {
    read_eve(&daemon.path("eve.json")).len()
}

struct Http {
    near: TcpStream,
    far: TcpStream,
}

impl Http {
    /// A connection that has carried a request and its response.
    fn open(client: &Host, server: &Host, address: &str) -> Self {
        let listener = server.enter(|| TcpListener::bind((address, 0)).unwrap());
        let address = listener.local_addr().unwrap();
        let near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
        let connection = Self { near, far: listener.accept().unwrap().0 };
        for end in [&connection.near, &connection.far] {
            end.set_nodelay(true).and(end.set_read_timeout(Some(PATIENCE))).unwrap();
        }
        connection.ask("GET /good HTTP/1.1\r\n\r\n");
        connection.answer(b"HTTP/1.1 204 No Content\r\n\r\n");
        connection
    }

    fn ask(&self, text: &str) {
        deliver(&self.near, &self.far, text.as_bytes());
    }

    fn answer(&self, bytes: &[u8]) {
        deliver(&self.far, &self.near, bytes);
    }

    fn attempt(&self, text: &str) {
        (&self.near).write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    fn assert_nothing_has_come(&self) {
        for mut end in [&self.near, &self.far] {
            end.set_nonblocking(true).unwrap();
            let read = end.read(&mut [0; 100]).map_err(|error| error.kind());
            assert_eq!(read, Err(ErrorKind::WouldBlock));
        }
    }
}

fn deliver(mut from: &TcpStream, mut to: &TcpStream, bytes: &[u8]) {
    let mut received = vec![0; bytes.len()];
    std::thread::scope(|scope| {
        scope.spawn(|| from.write_all(bytes).unwrap());
        to.read_exact(&mut received).unwrap();
    });
    assert!(received == bytes);
}

fn retransmissions(client: &Host) -> u64 {
    client.shell("nstat -asz TcpRetransSegs").split_whitespace().nth(2).unwrap().parse().unwrap()
}

fn await_retransmissions(client: &Host, count: u64) {
    let before = retransmissions(client);
    eventually("the client has tried again", || retransmissions(client) >= before + count);
}

#[test]
fn nothing_that_was_blocked_gets_through_a_restart() {
    let cases = MODES.into_iter().flat_map(|mode| [(mode, ""), (mode, "--fail-closed")]);
    for ((mode, flag), signal) in
        cases.zip([Signal::SIGTERM, Signal::SIGKILL, Signal::SIGKILL].repeat(2))
    {
        let flags = format!("--xdp-mode {mode} {flag}");
        let (mut daemon, client) = start(&flags);
        // Retransmissions keep coming, however long a start takes.
        client.shell("sysctl -qe net.ipv4.tcp_rto_max_ms=1000");
        let [whole, split] =
            ["192.0.2.2", "2001:db8::2"].map(|it| Http::open(&client, &daemon.host, it));
        whole.attempt("GET /evil HTTP/1.1\r\n\r\n");
        split.ask("GET /ev");
        split.attempt("il HTTP/1.1\r\n\r\n");
        eventually("both are blocked", || alerts(&daemon) == 2);

        daemon.stop(signal);
        await_retransmissions(&client, 2);
        // Another size takes another flow table, as an upgrade may.
        daemon.start(&format!("{ARGUMENTS} {flags} --max-flows 5000"));
        let counted = daemon.count("/drops/signature");
        for connection in [&whole, &split] {
            (&connection.far).write_all(b"what the host sends lifts nothing").unwrap();
        }
        await_retransmissions(&client, 2);
        eventually("they are counted", || daemon.count("/drops/signature") >= counted + 2);
        assert!(daemon.count("/sent/drops/signature") >= 2);
        [whole, split].iter().for_each(Http::assert_nothing_has_come);
        Http::open(&client, &daemon.host, "192.0.2.2");
    }
}

#[test]
fn open_connections_are_picked_up_between_messages_and_within_them() {
    // With a stateful policy the kernel's flow table outlives the daemon.
    for policy in [r#""rules": []"#] {
        let (mut daemon, client) = start("");
        daemon.apply(policy);
        let all @ [idle, download, upload] =
            &[0; 3].map(|_| Http::open(&client, &daemon.host, "192.0.2.2"));
        let half = "~".repeat(500_000);
        download.ask("GET /file HTTP/1.1\r\n\r\n");
        download
            .answer(format!("HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n{half}").as_bytes());
        upload.ask(&format!("PUT /file HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n{half}"));

        daemon.stop(Signal::SIGTERM);
        daemon.start(ARGUMENTS);
        idle.ask("GET /good HTTP/1.1\r\n\r\n");
        for piece in half.as_bytes().chunks(10_000) {
            download.answer(piece);
            deliver(&upload.near, &upload.far, piece);
        }
        upload.answer(b"HTTP/1.1 204 No Content\r\n\r\n");
        all.iter().for_each(|connection| connection.attempt("GET /evil HTTP/1.1\r\n\r\n"));
        eventually("all are blocked", || alerts(&daemon) == 3);
        all.iter().for_each(Http::assert_nothing_has_come);
    }
}

#[test]
fn a_flow_in_a_tunnel_stays_blocked() {
    let (mut daemon, client) = start("");
    let mut flow = Conversation::open(Packet::v4(TCP));
    ["GET /ev", "il HTTP/1.1\r\n\r\n"].iter().for_each(|piece| flow.send(CLIENT, piece.as_bytes()));
    let wire = client.wire("eth0");
    let send = |inner: &Vec<u8>| {
        let payload = [&[8, 0, 0, 0, 0, 0, 1, 0], &inner[..]].concat();
        wire.send(&Packet { ports: (5555, 4789), payload, ..Packet::v4(UDP) }.frame());
    };
    flow.frames.iter().for_each(send);
    daemon.expect_count("/ids/counters/dropped_packets", 1);
    daemon.stop(Signal::SIGKILL);
    daemon.start(ARGUMENTS);
    send(flow.frames.last().unwrap());
    daemon.expect_count("/ids/counters/dropped_packets", 1);
}

#[test]
fn a_restart_without_the_signature_lets_its_flows_go() {
    let (mut daemon, client) = start("");
    let server = daemon.host.bind_udp("192.0.2.2:53");
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let resolver = client.enter(|| UdpSocket::bind("192.0.2.1:0").unwrap());
    let query = |name: &[u8; 4]| {
        [&[0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 4], &name[..], &[0, 0, 1, 0, 1]].concat()
    };
    let ask = |name| resolver.send_to(&query(name), "192.0.2.2:53").unwrap();
    ask(b"evil");
    eventually("it is blocked", || alerts(&daemon) == 1);

    daemon.stop(Signal::SIGTERM);
    daemon.start(ARGUMENTS);
    ask(b"more");
    daemon.expect_count("/drops/signature", 1);

    daemon.stop(Signal::SIGTERM);
    daemon.write("test.rules", RULES.replace("drop dns", "alert dns"));
    daemon.start(ARGUMENTS);
    ask(b"last");
    let mut received = [0; 22];
    server.recv(&mut received).unwrap();
    assert_eq!(received[..], query(b"last"));
}

#[test]
fn a_forged_segment_does_not_keep_a_connection_from_its_ports() {
    let (mut daemon, client) = start("");
    let listener = daemon.host.listen("192.0.2.2:80");
    let ports = [40_000, 40_001];
    for port in ports {
        let mut flow = Conversation::open(Packet { ports: (port, 80), ..Packet::v4(TCP) });
        flow.send(CLIENT, b"GET /evil HTTP/1.1\r\n\r\n");
        client.wire("eth0").send(flow.frames.last().unwrap());
    }
    eventually("both are blocked", || alerts(&daemon) == 2);
    for port in ports {
        client.shell(&format!("sysctl -q net.ipv4.ip_local_port_range='{port} {port}'"));
        let address = listener.local_addr().unwrap();
        let near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
        (&near).write_all(b"GET /good").unwrap();
        listener.set_nonblocking(true).unwrap();
        eventually("the connection is accepted", || listener.accept().is_ok());
        daemon.stop(Signal::SIGTERM);
        daemon.start(ARGUMENTS);
    }
}
