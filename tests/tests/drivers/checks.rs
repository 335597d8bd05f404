//! What must hold on any kind of interface, and the rules that those checks need.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, sockopt,
};
use nix::sys::time::TimeVal;
use sanitizer_tests::program::{PATIENCE, eventually};
use serde_json::Value;

use crate::lab::{EVIL, Lab, NOTED, Payload, SECRET};
use crate::path::{BURST, MARKER_PORT, Path};

pub const OPEN_PORT: u16 = 8;
pub const BLOCKED_PORT: u16 = 9;
pub const COOKIES: &str = r#"{"protocol": "tcp", "action": "syn_cookie"}"#;

/// A rule that drops the blocked port where these members of its JSON object match too.
pub fn block(members: &str) -> String {
    format!(r#"{{{members}, "protocol": "udp", "dst_port": {BLOCKED_PORT}, "action": "drop"}}"#)
}

pub fn block_on(interface: &str) -> String {
    block(&format!(r#""interface": "{interface}""#))
}

/// The stateful policy of docs/connections.md, which also passes markers and what `more` matches.
pub fn firewall(more: Option<&str>) -> String {
    let more = more.map_or(String::new(), |it| format!(r#", {{{it}, "action": "pass"}}"#));
    format!(
        r#""default_action": "drop", "scrub": {{"profile": "safe"}}, "rules": [
            {{"state": ["established", "related"], "action": "pass"}},
            {{"state": "new", "protocol": "tcp", "dst_port": [22, 443], "action": "pass"}},
            {{"protocol": "udp", "dst_port": {MARKER_PORT}, "action": "pass"}}{more}]"#
    )
}

fn number(stats: &Value, pointer: &str) -> u64 {
    stats.pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
}

fn exchange(client: &TcpStream, server: &TcpStream) {
    for (mut from, mut to) in [(client, server), (server, client)] {
        let mut received = [0; 5];
        to.set_read_timeout(Some(PATIENCE)).unwrap();
        from.write_all(b"hello").unwrap();
        to.read_exact(&mut received).expect("the connection has stalled");
        assert_eq!(&received, b"hello");
    }
}

/// Both ends of a connection that has carried data.
fn open(path: &Path, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let address = listener.local_addr().unwrap();
    let mut client = path.from.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
    // A server that has lost the last step of the handshake finds it again in data.
    client.write_all(b"!").unwrap();
    socket::setsockopt(
        listener,
        sockopt::ReceiveTimeout,
        &TimeVal::new(PATIENCE.as_secs() as _, 0),
    )
    .unwrap();
    let mut server = listener.accept().expect("the handshake did not end").0;
    server.read_exact(&mut [0]).unwrap();
    exchange(&client, &server);
    (client, server)
}

fn listen_on_device(path: &Path, device: &str) -> TcpListener {
    let create =
        || socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None);
    let listener = path.to.enter(create).unwrap();
    socket::setsockopt(&listener, sockopt::BindToDevice, &device.into()).unwrap();
    socket::bind(listener.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(path.dst, 0)))
        .unwrap();
    socket::listen(&listener, Backlog::MAXCONN).unwrap();
    listener.into()
}

impl Lab {
    /// The blocked port is dropped, the open one passes, and each packet counts once, under `name`.
    #[track_caller]
    pub fn assert_filters(&self, path: &Path, name: &str) {
        path.wait();
        let before = self.daemon.stats();
        path.assert_passes(OPEN_PORT, b"harmless");
        path.assert_blocks(BLOCKED_PORT, b"harmless");
        let after = self.daemon.stats();
        let rise = |pointer: &str| number(&after, pointer) - number(&before, pointer);
        let own = |counter: &str| rise(&format!("/interfaces/{name}/{counter}"));
        assert_eq!(rise("/drops/rule"), BURST, "drops on {name}");
        assert_eq!(rise("/protocols/udp/packets"), 2 * BURST + 1, "datagrams on {name}");
        assert_eq!(own("dropped"), BURST, "{name} in {}", after["interfaces"]);
        assert!(own("dropped_bytes") >= BURST * 36, "{name} in {}", after["interfaces"]);
        // The rest are the marker, and perhaps ARP.
        let rest = own("passed") + own("offloaded");
        assert!((BURST + 1..2 * BURST + 1).contains(&rest), "{}", after["interfaces"]);
    }

    /// The path's datagrams meet no hook.
    #[track_caller]
    pub fn assert_untouched(&self, path: &Path) {
        path.wait();
        let before = self.daemon.count("/protocols/udp/packets");
        path.assert_passes(BLOCKED_PORT, b"harmless");
        assert_eq!(self.daemon.count("/protocols/udp/packets"), before);
    }

    /// Each datagram that `send` sends, a burst, raises one alert under `name`.
    #[track_caller]
    pub fn assert_alerts(&self, payload: Payload, name: &str, send: impl FnOnce(&[u8])) {
        let before = self.alerts(payload).len();
        send(payload.0);
        eventually(&format!("sid {} has alerted on {name}", payload.1), || {
            self.alerts(payload).len() >= before + BURST as usize
        });
        let interfaces: Vec<_> =
            self.alerts(payload)[before..].iter().map(|it| it["in_iface"].clone()).collect();
        assert_eq!(interfaces, [name; BURST as usize]);
    }

    /// The IDS sees what the server receives, and what it sends from an address in `HOME_NET`.
    #[track_caller]
    pub fn assert_inspects(&self, path: &Path, name: &str) {
        path.wait();
        self.assert_alerts(NOTED, name, |it| path.assert_passes(OPEN_PORT, it));
        self.assert_alerts(SECRET, name, |it| path.reversed().assert_passes(OPEN_PORT, it));
    }

    /// The IDS holds packets, returns those that only alert, and drops the others.
    #[track_caller]
    pub fn assert_is_inline(&self, path: &Path, name: &str) {
        path.wait();
        let held = self.daemon.count("/total/offloaded");
        self.assert_alerts(NOTED, name, |it| path.assert_passes(OPEN_PORT, it));
        assert!(self.daemon.count("/total/offloaded") >= held + BURST, "{name} held too few");

        let before = self.alerts(EVIL).len();
        path.assert_blocks(OPEN_PORT, EVIL.0);
        eventually("the drop has alerted", || self.alerts(EVIL).len() > before);
        let alert = &self.alerts(EVIL)[before];
        assert!(alert["in_iface"] == name && alert["alert"]["action"] == "blocked", "{alert}");
        path.echo();
    }

    /// The firewall lets in the replies to the sender at the far end of `path`, and no stranger.
    #[track_caller]
    pub fn assert_admits_only_replies(&self, path: &Path) {
        path.wait();
        path.reversed().assert_is_answered();
        path.reversed().echo();
        path.assert_blocks(OPEN_PORT, b"stranger");
    }

    /// Under the rule `COOKIES`, the daemon's cookie opens a connection that works.
    #[track_caller]
    pub fn assert_sends_cookies(&self, path: &Path) {
        let listener = path.to.enter(|| TcpListener::bind((path.dst, 0)).unwrap());
        self.assert_gets_cookies(path, &listener);
    }

    #[track_caller]
    fn assert_gets_cookies(&self, path: &Path, listener: &TcpListener) {
        path.wait();
        self.server.shell("echo 2 >/proc/sys/net/ipv4/tcp_syncookies");
        let before = self.daemon.count("/drops/syn_cookie");
        eventually("the daemon has answered a SYN", || {
            open(path, listener);
            self.daemon.count("/drops/syn_cookie") > before
        });
        self.server.shell("echo 1 >/proc/sys/net/ipv4/tcp_syncookies");
    }

    /// A listener that is bound to a device gets cookies, and its connection outlives the start of
    /// the firewall, which is left in force.
    #[track_caller]
    pub fn assert_finds_bound_sockets(&self, path: &Path, device: &str) {
        self.apply_rules(&[COOKIES.into()]);
        let listener = listen_on_device(path, device);
        self.assert_gets_cookies(path, &listener);

        self.apply_rules(&[]);
        let (client, server) = open(path, &listener);
        self.daemon.apply(&firewall(None));
        // The client speaks first, so only the server's socket tells that this is a connection.
        exchange(&client, &server);
        self.assert_admits_only_replies(path);
    }
}
