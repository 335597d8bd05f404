//! The hosts, the disks and the daemon.

use std::fs;

use nix::sys::signal::Signal;
use sanitizer_api::Client;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::{Host, Mount};
use tokio::runtime::Runtime;

use crate::traffic::Kind;

/// The IDS is inline on the first, and takes copies on the second.
pub const LINKS: [&str; 2] = ["eth0", "eth1"];
pub const INLINE: usize = 0;
pub const SERVER_ADDRESSES: [&str; 2] = ["192.0.2.2", "203.0.113.2"];
pub const CLIENT_ADDRESSES: [&str; 2] = ["192.0.2.1", "203.0.113.1"];
pub const MOST_QUEUES: u32 = 4;
pub const EVE: &str = "logs/eve.json";
pub const ROTATED_EVE: &str = "logs/eve.json.1";

/// The flow table is small, so that it is full long before memory is compared.
pub const ARGUMENTS: &str = "--interface eth0 --interface eth1 --ids eth0=inline --fail-closed \
    --max-flows 1024 --policy policy.json --signatures test.rules --eve logs/eve.json";

pub struct Rig {
    // These are unmounted before the daemon's directory is removed.
    _disks: [Mount; 2],
    pub daemon: Daemon,
    pub client: Host,
    /// Of each link.
    pub queues: [u32; 2],
    /// Is in both of the daemon's files, and changes with each reload.
    pub edition: u32,
}

/// A connection to the daemon, for threads that block.
pub struct Api {
    pub client: Client,
    pub runtime: Runtime,
}

impl Rig {
    /// The daemon is not yet started.
    pub fn new() -> Self {
        let (client, server) = (Host::create(), Host::create());
        server.shell("sysctl -q net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0");
        for (index, link) in LINKS.into_iter().enumerate() {
            client.connect_with_queues(link, &server, link, Some(MOST_QUEUES));
            client.shell(&format!("ip address add {}/24 dev {link}", CLIENT_ADDRESSES[index]));
            server.shell(&format!("ip address add {}/24 dev {link}", SERVER_ADDRESSES[index]));
        }
        let daemon = Daemon::on(&server);
        let _disks = [("state", "size=256m"), ("logs", "size=64m")]
            .map(|(folder, size)| Mount::new("tmpfs", size, daemon.path(folder)));
        let mut rig = Self { _disks, daemon, client, queues: [MOST_QUEUES; 2], edition: 0 };
        rig.set_queues(INLINE, 2);
        rig.write_next_edition();
        rig
    }

    pub fn start(&mut self) {
        self.daemon.start(ARGUMENTS);
    }

    /// Alert counts begin again with the next daemon, so their file does too.
    pub fn stop(&mut self, signal: Signal) -> bool {
        let has_succeeded = self.daemon.stop(signal);
        for file in [EVE, ROTATED_EVE] {
            fs::write(self.daemon.path(file), "").unwrap();
        }
        has_succeeded
    }

    pub fn api(&self) -> Api {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.unwrap();
        Api { client: runtime.block_on(self.daemon.client()), runtime }
    }

    /// Every edition blocks the same packets.
    pub fn write_next_edition(&mut self) {
        self.edition += 1;
        let (edition, by_rule, offloaded) = (self.edition, Kind::BY_RULE, Kind::OFFLOADED);
        let (mss, by_set) = (1200 + edition % 200, Kind::BY_SET);
        let policy = format!(
            r#"{{"version": "1", "metadata": {{"edition": "{edition}"}},
            "scrub": {{"normalize": ["sanitize_flags", "clamp_mss"], "mss_clamp": {mss}}},
            "sets": {{"listed": {{"files": ["list.txt"]}}}},
            "rules": [
              {{"name": "by-rule", "src": "{by_rule}", "action": "drop"}},
              {{"name": "by-set", "src": "@listed", "action": "drop"}},
              {{"name": "invalid", "state": "invalid", "action": "drop"}},
              {{"name": "offloaded", "src": "{offloaded}", "action": "offload_af_xdp"}}]}}"#
        );
        let signatures = format!(
            "drop udp any any -> any any (content:\"{:?}\"; sid:1;)\n\
             alert udp any any -> any any (content:\"{:?}\"; sid:2;)\n\
             alert tcp any any -> any any (msg:\"edition {edition}.\"; content:\"edition {edition}\"; sid:3;)\n",
            Kind::BySignature,
            Kind::Alerting,
        );
        self.replace("list.txt", &format!("{by_set}\n2001:db8:ffff::{:x}\n", edition as u16));
        self.replace("policy.json", &policy);
        self.replace("test.rules", &signatures);
    }

    /// In one step, since a reload may be reading it.
    pub fn replace(&self, name: &str, content: &str) {
        self.daemon.write("draft", content);
        fs::rename(self.daemon.path("draft"), self.daemon.path(name)).unwrap();
    }

    /// A veth with XDP must have a receive queue for each of its peer's transmit queues.
    pub fn set_queues(&mut self, link: usize, count: u32) {
        let mut ends = [(&self.daemon.host, "rx"), (&self.client, "tx")];
        if count < self.queues[link] {
            ends.reverse();
        }
        for (host, direction) in ends {
            host.shell(&format!("ethtool -L {} {direction} {count}", LINKS[link]));
        }
        self.queues[link] = count;
    }

    pub fn use_all_queues(&mut self) {
        self.set_queues(INLINE, MOST_QUEUES);
    }
}
