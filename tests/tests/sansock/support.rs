//! A server host with two links to a client, and an ordinary user on it.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{Finished, PATIENCE, built, run};

pub const NOBODY: u32 = 65534;
pub const ROOT: u32 = 0;
/// The daemon's --sansock-group. Users from this number up are in it.
pub const GROUP: u32 = 60000;
pub const BOTH: &str = "--listen tcp:[::]:7000 --listen udp:[::]:7000";
/// How long no answer is waited for.
pub const SILENCE: Duration = Duration::from_millis(200);

pub struct Site {
    pub client: Host,
    pub daemon: Daemon,
}

impl Site {
    /// The client has .1 and .9 on `eth0` (192.0.2.0/24, 2001:db8::/64), and .1 on `eth1`
    /// (198.51.100.0/24, 2001:db8:1::/64). The server has .2 on each.
    pub fn create() -> Self {
        let (client, server) = Host::pair();
        client.connect("eth1", &server, "eth1");
        client.shell("ip a add 192.0.2.9/24 dev eth0; ip a add 2001:db8::9/64 dev eth0 nodad");
        for (host, end) in [(&client, 1), (&server, 2)] {
            host.shell(&format!(
                "ip a add 198.51.100.{end}/24 dev eth1; ip a add 2001:db8:1::{end}/64 dev eth1 nodad"
            ));
        }
        // With neighbours known, silence can only be the filter's.
        for address in ["192.0.2.2", "2001:db8::2", "198.51.100.2", "2001:db8:1::2"] {
            client.echo(&server, address, 1);
        }
        let daemon = Daemon::on(&server);
        fs::set_permissions(daemon.path(""), Permissions::from_mode(0o755)).unwrap();
        // Other users may have no way into the build directory.
        run(Command::new("install").arg(built("sansock")).arg(daemon.path("sansock"))).ok();
        Self { client, daemon }
    }

    pub fn with_daemon(flags: &str) -> Self {
        let mut site = Self::create();
        site.start_daemon(flags);
        site
    }

    pub fn start_daemon(&mut self, flags: &str) {
        self.daemon.start(&format!(
            "--interface lo --sansock-group {GROUP} --sansock-socket service {flags}"
        ));
    }

    fn command(&self, user: u32, arguments: &str) -> Command {
        let groups =
            if user >= GROUP { format!("--groups={GROUP}") } else { "--clear-groups".into() };
        let mut command = Command::new("setpriv");
        command
            .args([format!("--reuid={user}"), format!("--regid={user}"), groups])
            .arg("./sansock")
            .args(arguments.split_whitespace())
            .env("SANSOCK_DAEMON", "service")
            .env("PATH", "/usr/bin:/bin")
            .current_dir(self.daemon.path(""));
        command
    }

    /// Runs a `sansock` on the server that ends by itself.
    pub fn run(&self, user: u32, arguments: &str) -> Finished {
        self.daemon.host.enter(|| run(&mut self.command(user, arguments)))
    }

    pub fn knock(&self, arguments: &str) {
        self.client.enter(|| run(&mut self.command(NOBODY, &format!("knock {arguments}")))).ok();
    }

    /// Starts the echo server, and asserts that it is not root.
    pub fn serve(&self, user: u32, arguments: &str) -> Server {
        let mut command = self.command(user, arguments);
        command.args(["--", "python3", "-c", include_str!("echo.py")]).stdout(Stdio::piped());
        let mut server = Server(self.daemon.host.enter(|| command.spawn().unwrap()));
        let mut line = String::new();
        BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, format!("serving as {}\n", if user == ROOT { NOBODY } else { user }));
        server
    }

    /// Asserts that a source gets its echo over TCP and UDP, or else no answer of any kind.
    #[track_caller]
    pub fn expect(&self, source: &str, is_served: bool) {
        assert_eq!(self.connect(source, is_served).is_some(), is_served, "TCP from {source}");
        self.expect_udp(source, is_served);
    }

    #[track_caller]
    pub fn expect_udp(&self, source: &str, is_served: bool) {
        let (from, to) = ends(source);
        let socket = self.client.bind_udp(from);
        socket.connect(to).unwrap();
        socket.set_read_timeout(Some(if is_served { PATIENCE } else { SILENCE })).unwrap();
        socket.send(b"hello").unwrap();
        let expected = if is_served { Ok(5) } else { Err(ErrorKind::WouldBlock) };
        assert_eq!(socket.recv(&mut [0; 9]).map_err(|it| it.kind()), expected, "UDP from {source}");
    }

    /// `None` if nothing answers. A reset is a failure.
    pub fn connect(&self, source: &str, is_expected: bool) -> Option<TcpStream> {
        let (from, to) = ends(source);
        let family = if from.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let open = || socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None);
        let mut stream = TcpStream::from(self.client.enter(open).unwrap());
        stream.set_write_timeout(Some(if is_expected { PATIENCE } else { SILENCE })).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        sanitizer_tests::program::once_free(|| {
            Ok(socket::bind(stream.as_raw_fd(), &SockaddrStorage::from(from))?)
        });
        match socket::connect(stream.as_raw_fd(), &SockaddrStorage::from(to)) {
            Err(Errno::EINPROGRESS) => return None,
            outcome => outcome.unwrap(),
        }
        assert_echoes(&mut stream);
        Some(stream)
    }
}

/// An address of the client's, perhaps with a port; and the server's port 7000 on the same link.
fn ends(source: &str) -> (SocketAddr, SocketAddr) {
    let from = source.parse().unwrap_or_else(|_| SocketAddr::new(source.parse().unwrap(), 0));
    let address = from.ip().to_string();
    (from, SocketAddr::new(format!("{}2", &address[..address.len() - 1]).parse().unwrap(), 7000))
}

pub fn assert_echoes(stream: &mut TcpStream) {
    let mut echo = [0; 5];
    stream.write_all(b"hello").unwrap();
    stream.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"hello");
}

pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
