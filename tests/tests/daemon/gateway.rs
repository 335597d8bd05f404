//! `syn_proxy` and `modulate_sequence`, for a server behind a gateway.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_tests::bad_link::BadLink;
use sanitizer_tests::calls::{Call, Fate};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{ACK, Packet, SYN, TCP};
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::transfer::{Feature, Transfer};

use crate::connections::{Network, start};
use crate::support::{MODES, problems, take_answers};

const PROXY: &str = r#""default_action": "drop", "rules": [
    {"state": ["established", "related"], "action": "pass"},
    {"protocol": "tcp", "dst_port": [80, 8080], "action": "syn_proxy"}]"#;
const CLIENT: [&str; 2] = ["198.51.100.2", "2001:db8:1::2"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    Routed,
    Bridged,
    Translated,
}

/// A client, a bad link, the gateway's `eth1`, its `eth0`, and a server.
struct Site {
    layout: Layout,
    client: Host,
    link: BadLink,
    gateway: Host,
    server: Host,
}

impl Site {
    fn new(layout: Layout) -> Self {
        let ((server, gateway), client) = (Host::pair(), Host::create());
        let link = BadLink::between([(&client, "eth0"), (&gateway, "eth1")]);
        let addresses = |last, name| {
            format!(
                "ip address add 198.51.100.{last}/24 dev {name}; ip address add 2001:db8:1::{last}/64 dev {name} nodad"
            )
        };
        client.shell(&addresses(2, "eth0"));
        // The flood's frames go to this address.
        let (target, name) =
            if layout == Layout::Bridged { (&server, "eth0") } else { (&gateway, "eth1") };
        target.shell(&format!(
            "{}; ip link set {name} address 02:00:00:00:00:02",
            addresses(1, name)
        ));
        if layout == Layout::Bridged {
            gateway.shell(
                "ip address flush dev eth0; ip link add br0 up type bridge mcast_snooping 0
                ip link set eth0 master br0; ip link set eth1 master br0",
            );
        } else {
            gateway.shell(
                "ip address add fe80::1/64 dev eth0 nodad; ip address add fe80::1/64 dev eth1 nodad
                echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding",
            );
            server
                .shell("ip route add default via 192.0.2.2; ip route add default via 2001:db8::2");
            client.shell("ip route add 192.0.2.0/24 via 198.51.100.1; ip route add 2001:db8::/64 via 2001:db8:1::1");
        }
        if layout == Layout::Translated {
            gateway.shell(
                "nft 'table inet nat { chain in { type nat hook prerouting priority -100
                    tcp dport 8080 dnat ip to 192.0.2.1:80; tcp dport 8080 dnat ip6 to [2001:db8::1]:80; }; }'",
            );
        }
        server.shell(&format!(
            "nft 'table inet watch {{ counter strangers {{}}; chain in {{ type filter hook prerouting priority -500
                ip saddr {} return; ip6 saddr {} return; meta l4proto tcp counter name strangers; }}; }}'",
            CLIENT[0], CLIENT[1]
        ));
        Self { layout, client, link, gateway, server }
    }

    /// What clients dial, in each family.
    fn service(&self) -> [SocketAddr; 2] {
        match self.layout {
            Layout::Routed => ["192.0.2.1:80", "[2001:db8::1]:80"],
            Layout::Bridged => ["198.51.100.1:80", "[2001:db8:1::1]:80"],
            Layout::Translated => ["198.51.100.1:8080", "[2001:db8:1::1]:8080"],
        }
        .map(|address| address.parse().unwrap())
    }

    fn connect(&self, listener: &TcpListener, address: SocketAddr) -> Transfer {
        let client = self.client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
        Transfer::between(client, listener)
    }

    /// Sends SYNs and ACKs from forged sources, until told to stop or for two minutes.
    fn flood(&self, stop: &AtomicBool) {
        let wire = self.link.host.wire("eth1");
        for number in (0..1_000_000u32).take_while(|_| !stop.load(Relaxed)) {
            let service = self.service()[number as usize % 2];
            let src = match service {
                SocketAddr::V4(_) => [203, 0, 113, (number >> 1) as u8].into(),
                SocketAddr::V6(_) => [0x2001, 0xdb8, 7, number as u16, 0, 0, 0, 1].into(),
            };
            let (ports, flags) = (
                (1024 + (number % 60_000) as u16, service.port()),
                if number % 5 == 0 { ACK } else { SYN },
            );
            let packet = Packet {
                ports,
                flags,
                sequence: number,
                acknowledgment: !number,
                ..Packet::new(TCP, src, service.ip())
            };
            wire.try_send(&packet.frame());
            if number % 16 == 0 {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }

    fn filter(&self, policy: &str, arguments: &str) -> Daemon {
        let daemon = start(&self.gateway, policy, arguments);
        if arguments.contains("native") {
            take_answers(&daemon, &self.link.host, "eth1");
        }
        daemon
    }
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn serves_through_a_flood(layout: Layout, mode: &str) {
    let (site, arguments) = (Site::new(layout), format!("--interface eth1 --xdp-mode {mode}"));
    let mut daemon = site.filter(PROXY, &arguments);
    let (listener, stop) = (site.server.listen("[::]:80"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        scope.spawn(|| site.flood(&stop));
        eventually("the flood is on", || daemon.count("/drops/syn_proxy") > 2000);
        for service in site.service() {
            (0..10).for_each(|_| site.connect(&listener, service).exchange(10_000));
        }

        let transfers = site.service().map(|service| site.connect(&listener, service));
        for host in [&site.client, &site.server] {
            let sockets = host.shell("ss -Htino state established");
            assert_eq!(sockets.matches("ts sack").count(), 2, "{sockets}");
            assert_eq!(sockets.matches("wscale:").count(), 2, "{sockets}");
        }
        std::thread::scope(|scope| {
            transfers.iter().for_each(|transfer| _ = scope.spawn(|| transfer.exchange(20_000_000)));
            eventually("they are under way", || site.link.harm()[0] > 20);
            for signal in [Signal::SIGKILL, Signal::SIGTERM] {
                daemon.stop(signal);
                site.connect(&listener, site.service()[0]).exchange(10_000);
                daemon.start(&arguments);
            }
        });
        transfers.iter().for_each(|transfer| transfer.exchange(100_000));
    });

    let strangers = site.server.shell("nft list counter inet watch strangers");
    assert!(strangers.contains("packets 0 "), "{strangers}");
    assert!(daemon.count("/drops/bad_cookie") > 100);
    assert!(site.link.harm().iter().all(|&count| count > 300), "{:?}", site.link.harm());
    // The server learns of its client's losses from translated blocks.
    let recoveries = site.server.shell("nstat -asz TcpExtTCPSackRecovery TcpExtTCPSACKDiscard");
    let counts =
        Vec::from_iter(recoveries.split_whitespace().filter_map(|it| it.parse::<u64>().ok()));
    assert!(counts[0] > 10 && counts[1] == 0, "{recoveries}");
    assert_eq!(problems(&daemon), [""; 0]);
}

#[test]
fn a_routed_server_serves_through_a_flood() {
    serves_through_a_flood(Layout::Routed, "native");
}

#[test]
fn a_bridged_server_serves_through_a_flood() {
    serves_through_a_flood(Layout::Bridged, "auto");
}

#[test]
fn a_server_behind_dnat_serves_through_a_flood() {
    serves_through_a_flood(Layout::Translated, "generic");
}

#[test]
fn the_proxy_serves_the_host_too_and_passes_a_refusal_on() {
    for mode in MODES.into_iter().chain(["auto"]) {
        let network = Network::new();
        let Network { router, peer, .. } = &network;
        let daemon =
            start(router, PROXY, &format!("--interface eth0 --interface eth1 --xdp-mode {mode}"));
        if mode == "native" {
            take_answers(&daemon, peer, "eth0");
        }
        for ((server, client), own) in
            network.outbound().into_iter().zip(["198.51.100.1", "2001:db8:1::1"])
        {
            for call in [Call::tcp(client, server, 80), Call::tcp(client, (router, own), 80)] {
                call.expect(Fate::Succeeded);
                Call { is_listening: false, ..call }.expect(Fate::Refused);
            }
        }
        assert!(daemon.count("/drops/syn_proxy") >= 8, "{mode}");
    }
}

/// Has a server speak first, to a client whose first SYN it does not get.
fn greets_after_a_lost_syn(client: &Host, server: &Host, address: SocketAddr) {
    let listener = server.listen("[::]:80");
    server.shell("nft 'table inet loss { chain in { type filter hook input priority 0; tcp dport 80 counter drop; }; }'");
    let mut near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
    eventually("the SYN is lost", || {
        !server.shell("nft list ruleset").contains("packets 0 bytes 0 drop")
    });
    server.shell("nft delete table inet loss");
    eventually("the server has the client", || {
        !server.shell("ss -Htn state established").is_empty()
    });
    listener.accept().unwrap().0.write_all(b"220").unwrap();
    near.set_read_timeout(Some(PATIENCE)).and_then(|()| near.read_exact(&mut [0; 3])).unwrap();
}

#[test]
fn a_silent_client_gets_through_when_the_server_misses_its_syn() {
    use Layout::*;
    for (layout, mode, family) in
        [(Routed, "native", 0), (Bridged, "tc", 1), (Translated, "generic", 0)]
    {
        let site = Site::new(layout);
        site.link.mend();
        let _daemon = site.filter(PROXY, &format!("--interface eth1 --xdp-mode {mode}"));
        greets_after_a_lost_syn(&site.client, &site.server, site.service()[family]);
    }
}

#[test]
fn a_forwarded_connection_from_before_the_proxy_goes_on() {
    let network = Network::new();
    let transfers =
        network.outbound().map(|(inner, outer)| Transfer::open(outer, inner, Feature::None));
    let daemon = start(&network.router, PROXY, "--interface eth1");
    for mut transfer in transfers {
        transfer
            .client
            .write_all(b"?")
            .and_then(|()| transfer.server.read_exact(&mut [0]))
            .unwrap();
        transfer.exchange(100_000);
    }
    assert!(daemon.count("/drops/bad_cookie") >= 2);
}

#[test]
fn translated_connections_outlast_a_change_of_the_tables_size() {
    let network = Network::new();
    let mut daemon = start(&network.router, PROXY, "--interface eth1 --max-flows 20000");
    let transfers =
        network.outbound().map(|(inner, outer)| Transfer::open(outer, inner, Feature::None));
    for size in [50_000, 1000, 20_000] {
        std::thread::scope(|scope| {
            scope.spawn(|| transfers[0].exchange(50_000_000));
            daemon.stop(Signal::SIGTERM);
            daemon.start(&format!("--interface eth1 --max-flows {size}"));
        });
        transfers.iter().for_each(|transfer| transfer.exchange(100_000));
    }
}

#[test]
fn a_server_with_other_options_than_its_client_is_served() {
    let network = Network::new();
    let _daemon = start(&network.router, PROXY, "--interface eth1");
    let listener = network.host.listen("[::]:80");
    for setting in ["tcp_timestamps", "tcp_window_scaling", "tcp_sack"] {
        for host in [&network.host, &network.peer] {
            let set = |value| host.shell(&format!("echo {value} >/proc/sys/net/ipv4/{setting}"));
            set(0);
            for address in ["192.0.2.1:80", "192.0.2.1:80", "[2001:db8::1]:80"] {
                let client = network.peer.enter(|| TcpStream::connect(address).unwrap());
                Transfer::between(client, &listener).exchange(2_000_000);
            }
            set(1);
        }
    }
}

#[test]
fn modulated_connections_survive_loss_and_show_other_numbers() {
    let policy = r#""scrub": {"normalize": "modulate_sequence"},
        "rules": [{"direction": "out", "action": "apply", "normalize": "modulate_sequence"}]"#;
    let site = Site::new(Layout::Routed);
    let daemon = site.filter(policy, "--interface eth1");
    let ends = [(&site.client, CLIENT[0]), (&site.server, "192.0.2.1")];
    for (host, _) in ends {
        host.shell(
            "nft 'table ip numbers { set seen { typeof tcp sequence; flags dynamic; }
                chain in { type filter hook input priority 0; tcp flags & syn == syn add @seen { tcp sequence }; }
                chain out { type filter hook output priority 0; tcp flags & syn == syn add @seen { tcp sequence }; }; }'",
        );
    }
    for (client, server) in [(ends[0], ends[1]), (ends[1], ends[0])] {
        Transfer::open(client, server, Feature::None).exchange(3_000_000);
    }
    let [outer, inner] = ends.map(|(host, _)| {
        let listed: serde_json::Value =
            serde_json::from_str(&host.shell("nft -j list set ip numbers seen")).unwrap();
        listed["nftables"][1]["set"]["elem"].as_array().unwrap().clone()
    });
    assert!(outer.len() == 4 && outer.iter().all(|it| !inner.contains(it)), "{outer:?} {inner:?}");
    assert!(daemon.count("/operators/modulate_sequence") >= 2);
}

#[test]
fn syn_cookie_on_a_router_gets_a_warning() {
    let network = Network::new();
    for (host, is_warned) in [(&network.router, true), (&network.host, false)] {
        let daemon = start(host, "", "--interface eth0");
        daemon
            .write_policy("cookies.json", r#""rules": [{"dst_port": 80, "action": "syn_cookie"}]"#);
        let said = daemon.sanctl("apply -f cookies.json");
        assert_eq!((said.stdout + &said.stderr).contains("use syn_proxy"), is_warned);
    }
}
