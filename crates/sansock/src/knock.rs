//! Port knocking: the sockets that hear it, and the client.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sanitizer_dataplane::socket_filter::{Plan, Transport};

use crate::rules::{Rule, Rules, always};
use crate::sockets::{Listen, Socket};
use crate::table;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Knock {
    transport: Transport,
    port: u16,
}

impl FromStr for Knock {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (transport, port) = match text.strip_prefix("tcp:") {
            Some(port) => (Transport::Tcp, port),
            None => (Transport::Udp, text.strip_prefix("udp:").unwrap_or(text)),
        };
        let port = port.parse().ok().filter(|&port| port != 0);
        Ok(Self { transport, port: port.ok_or("expected PORT, udp:PORT or tcp:PORT")? })
    }
}

impl Knock {
    fn at(socket: &Socket) -> Self {
        Self { transport: socket.transport, port: socket.address.port() }
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero());
    time.ok_or("expected a time above zero, such as 500ms, 30s or 2h")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Knocking")]
pub struct Knocking {
    /// Let a source in only after it has knocked on these ports, in order; UDP, or tcp:PORT
    #[arg(long = "knock", value_name = "PORT,...", value_delimiter = ',')]
    knocks: Vec<Knock>,
    /// The time from the first knock to the last, at most
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration, requires = "knocks")]
    knock_within: Duration,
    /// How long the source is then let in. TCP connections go on after that
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration, requires = "knocks")]
    open_for: Duration,
}

impl Knocking {
    /// A socket for each knock, at an address that covers those of the program's sockets.
    pub fn open_sockets(&self, served: &[Socket]) -> Result<Vec<Socket>> {
        let mut address = served[0].address;
        if served.iter().any(|socket| socket.address.ip() != address.ip()) {
            address = (anywhere(served.iter().all(|socket| socket.address.is_ipv4())), 0).into();
        }
        let mut taken: Vec<_> = served.iter().map(Knock::at).collect();
        let open = |&knock: &Knock| {
            let Knock { transport, port } = knock;
            ensure!(!taken.contains(&knock), "{transport}:{port} is used twice; knock on another");
            taken.push(knock);
            address.set_port(port);
            Socket::open(Listen { name: String::new(), transport, address, is_ipv6_only: false })
        };
        self.knocks.iter().map(open).collect()
    }

    /// What a socket's filter is to do, be it the program's or a knock's.
    pub fn plan(&self, socket: &Socket, rules: &Rules) -> Result<Plan> {
        let position = self.knocks.iter().position(|&knock| knock == Knock::at(socket));
        let closed = [Rule::for_all(vec![always(false)])];
        let rules = if position.is_some() { &closed[..] } else { &rules.0 };
        Ok(Plan {
            transport: socket.transport,
            address: socket.address,
            table: table::compile(rules, socket.transport, socket.address.port())?,
            knocks: self.knocks.len() as u32,
            knock: position.map_or(0, |position| position as u32 + 1),
            knock_within: self.knock_within,
            open_for: self.open_for,
        })
    }
}

fn anywhere(is_ipv4: bool) -> IpAddr {
    if is_ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

#[derive(clap::Args)]
pub struct Client {
    /// An address, or a name, of which the first address is used
    host: String,
    /// As the server's --knock
    #[arg(value_name = "PORT,...", value_delimiter = ',', required = true)]
    knocks: Vec<Knock>,
    /// The pause after each knock, so that they arrive in order
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = duration)]
    delay: Duration,
}

impl Client {
    pub fn run(&self) -> Result<()> {
        let found = (self.host.trim_matches(['[', ']']), 0).to_socket_addrs();
        let mut address = (found.ok().and_then(|mut addresses| addresses.next()))
            .with_context(|| format!("cannot find the host {:?}", self.host))?;
        for &Knock { transport, port } in &self.knocks {
            address.set_port(port);
            self.knock(transport, address)
                .with_context(|| format!("cannot knock on {transport}:{address}"))?;
        }
        Ok(())
    }

    fn knock(&self, transport: Transport, address: SocketAddr) -> std::io::Result<()> {
        match transport {
            Transport::Udp => {
                UdpSocket::bind((anywhere(address.is_ipv4()), 0))?.send_to(&[0], address)?;
                std::thread::sleep(self.delay);
                Ok(())
            }
            // A knock is never answered, so waiting for the answer is the pause.
            Transport::Tcp => match TcpStream::connect_timeout(&address, self.delay) {
                Err(error) if error.kind() != ErrorKind::TimedOut => Err(error),
                _ => Ok(()),
            },
        }
    }
}
