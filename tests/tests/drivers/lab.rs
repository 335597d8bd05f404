//! A client and a server with cables between them, and the server's daemon.

use std::fs;
use std::time::Duration;

use sanitizer_tests::cables::{self, Driver, Loan};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::holds_within;
use sanitizer_tests::replay::{read_eve, sid};
use serde_json::Value;

use crate::path::Path;

/// A payload, and the sid of the signature that it matches.
pub type Payload = (&'static [u8], u64);
pub const NOTED: Payload = (b"a noted payload", 1);
pub const SECRET: Payload = (b"a stolen secret", 2);
pub const EVIL: Payload = (b"an evil payload", 3);
const SIGNATURES: &str = r#"
    alert udp any any -> any any (content:"noted payload"; sid:1;)
    alert udp $HOME_NET any -> any any (content:"stolen secret"; sid:2;)
    drop udp any any -> any any (content:"evil payload"; sid:3;)"#;

pub struct Lab {
    pub daemon: Daemon,
    pub client: Host,
    pub server: Host,
    _loan: Loan,
}

/// A host that sends nothing unasked, and takes a packet only on the device that leads to its source.
/// So a frame that has lost its VLAN tag reaches no socket.
pub fn strict_host() -> Host {
    let host = Host::create();
    host.shell(
        "cd /proc/sys/net; echo 1 >ipv6/conf/default/disable_ipv6
        echo 1 >ipv4/conf/all/rp_filter; echo 1 >ipv4/conf/all/arp_ignore",
    );
    host
}

/// The guest's major and minor version of Linux.
pub fn linux() -> (u32, u32) {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// Waits through the daemon's timers and the verifier's work, and does not starve them by asking.
pub fn settles(mut holds: impl FnMut() -> bool) -> bool {
    holds_within(Duration::from_secs(150), || {
        holds() || (std::thread::sleep(Duration::from_millis(500)), false).1
    })
}

impl Lab {
    /// Both hosts have an `ethN` for each driver, which is down. The daemon is not yet started.
    pub fn new(drivers: &[Driver]) -> Self {
        let (client, server) = (strict_host(), strict_host());
        let loan = cables::lend(drivers, [&client, &server]);
        let daemon = Daemon::on(&server);
        daemon.write("test.rules", SIGNATURES);
        Self { daemon, client, server, _loan: loan }
    }

    /// Runs a script on both hosts. `$end` is 1 on the client and 2 on the server, and `$peer` the other.
    pub fn on_both(&self, script: &str) {
        self.client.shell(&format!("end=1 peer=2\n{script}"));
        self.server.shell(&format!("end=2 peer=1\n{script}"));
    }

    /// Brings a device up on both hosts, with addresses. Returns the working path to the server.
    #[track_caller]
    pub fn connect(&self, device: &str, network: u8) -> Path {
        self.connect_ends(device, device, network)
    }

    /// Likewise, where the hosts' devices have different names.
    #[track_caller]
    pub fn connect_ends(&self, on_client: &str, on_server: &str, network: u8) -> Path {
        let path = Path::new(&self.client, &self.server, network);
        for (host, device, address) in
            [(&path.from, on_client, path.src), (&path.to, on_server, path.dst)]
        {
            host.shell(&format!(
                "ip address add {address}/24 dev {device}; ip link set {device} up"
            ));
        }
        path.wait();
        path
    }

    /// Likewise for a new VLAN device, `PARENT.ID`.
    #[track_caller]
    pub fn connect_vlan(&self, parent: &str, id: u8) -> Path {
        self.on_both(&format!(
            "ip link set {parent} up; ip link add {parent}.{id} link {parent} type vlan id {id}"
        ));
        self.connect(&format!("{parent}.{id}"), id)
    }

    /// Starts the daemon with the signatures, and with more patience than `Daemon::start` has.
    pub fn start(&mut self, arguments: &str) {
        self.daemon.spawn(&format!("--signatures test.rules --eve eve.json {arguments}"));
        let stat = format!("/proc/{}/stat", self.daemon.pid());
        let is_ready = || {
            assert!(!fs::read_to_string(&stat).unwrap().contains(") Z"), "the daemon has exited");
            self.daemon.log().contains("ready")
        };
        assert!(settles(is_ready), "the daemon is not ready");
    }

    pub fn apply_rules(&self, rules: &[String]) {
        self.daemon.apply(&format!(r#""rules": [{}]"#, rules.join(",")));
    }

    /// An interface's entry in the status.
    #[track_caller]
    pub fn interface(&self, name: &str) -> Value {
        let status = self.daemon.sanctl("status -o json").json();
        let found = status["interfaces"].as_array().unwrap().iter().find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("{name} is not in {status}")).clone()
    }

    /// Waits until an interface is in this mode.
    #[track_caller]
    pub fn expect_mode(&self, name: &str, mode: &str) {
        let is_in_it = settles(|| self.interface(name)["mode"] == mode);
        assert!(is_in_it, "expected {mode}: {}", self.interface(name));
    }

    /// Waits until an interface has just these hooks: devices, with their modes.
    #[track_caller]
    pub fn expect_hooks(&self, name: &str, expected: &[(&str, &str)]) {
        let has_them = settles(|| {
            let interface = self.interface(name);
            let hooks = interface["hooks"].as_array().expect("the status lists no hooks");
            let has = |&(device, mode): &(&str, &str)| {
                hooks.iter().any(|hook| hook["device"] == device && hook["mode"] == mode)
            };
            hooks.len() == expected.len() && expected.iter().all(has)
        });
        assert!(has_them, "expected {expected:?}: {}", self.interface(name));
    }

    /// The AF_XDP sockets of an interface.
    pub fn sockets(&self, name: &str) -> Vec<Value> {
        let status = self.daemon.sanctl("offload status -o json").json();
        let all = status["interfaces"].as_array().unwrap().iter();
        let own = all.filter(|it| it["interface"] == name);
        own.flat_map(|it| it["sockets"].as_array().unwrap().clone()).collect()
    }

    pub fn alerts(&self, (_, wanted): Payload) -> Vec<Value> {
        let events = read_eve(&self.daemon.path("eve.json")).into_iter();
        events.filter(|it| it["event_type"] == "alert" && sid(it) == wanted).collect()
    }

    /// Whether a NIC of the server takes VLAN tags off the frames that it receives.
    pub fn strips_tags(&self, device: &str) -> bool {
        self.server.shell(&format!("ethtool -k {device}")).contains("rx-vlan-offload: on")
    }

    pub fn is_promiscuous(&self, device: &str) -> bool {
        !self.server.shell(&format!("ip -details link show {device}")).contains("promiscuity 0")
    }
}
