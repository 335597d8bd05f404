//! Real connections through a policy that drops by default.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::socket::{getsockopt, sockopt};
use sanitizer_api::v1;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{ICMPV6, Packet};
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::replay::{read_eve, sid};
use sanitizer_tests::transfer::{End, Feature, Transfer};
use serde_json::json;

use crate::support::{MODES, problems};

const RULES: &str = r#""default_action": "drop", "rules": [
    {"name": "known", "state": ["established", "related"], "action": "pass"},
    {"name": "web", "state": "new", "dst_port": 80, "action": "pass"},
    {"name": "inside", "interface": "eth0", "src": ["192.0.2.1", "2001:db8::1"], "action": "pass"}]"#;

pub fn firewall(scrub: &str) -> String {
    format!(r#""scrub": {{"profile": "safe" {scrub}}}, {RULES}"#)
}

/// A host, and a router that joins it to a peer. The first two face each other on `eth0`.
pub struct Network {
    pub host: Host,
    pub router: Host,
    pub peer: Host,
}

impl Network {
    pub fn new() -> Self {
        let ((host, router), peer) = (Host::pair(), Host::create());
        router.connect("eth1", &peer, "eth0");
        router.shell(
            "ip address add 198.51.100.1/24 dev eth1; ip address add 2001:db8:1::1/64 dev eth1 nodad
             ip address add fe80::1/64 dev eth0 nodad; ip address add fe80::1/64 dev eth1 nodad
             echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding",
        );
        peer.shell(
            "ip address add 198.51.100.2/24 dev eth0; ip address add 2001:db8:1::2/64 dev eth0 nodad
             ip route add 192.0.2.0/24 via 198.51.100.1; ip route add 2001:db8::/64 via 2001:db8:1::1",
        );
        host.shell("ip route add 198.51.100.0/24 via 192.0.2.2; ip route add 2001:db8:1::/64 via 2001:db8::2");
        Self { host, router, peer }
    }

    /// The host as client, and the peer, in each family.
    pub fn outbound(&self) -> [(End<'_>, End<'_>); 2] {
        [("192.0.2.1", "198.51.100.2"), ("2001:db8::1", "2001:db8:1::2")]
            .map(|(own, other)| ((&self.host, own), (&self.peer, other)))
    }

    fn in_both_roles(&self) -> impl Iterator<Item = (End<'_>, End<'_>)> {
        self.outbound().into_iter().flat_map(|(own, other)| [(own, other), (other, own)])
    }

    fn transfer(&self, feature: Feature, bytes: usize) {
        for (client, server) in self.in_both_roles() {
            println!("{feature:?} from {} to {}", client.1, server.1);
            Transfer::open(client, server, feature).exchange(bytes);
        }
    }

    fn set_sysctl(&self, name: &str, value: u32) {
        for host in [&self.host, &self.peer] {
            host.shell(&format!("echo {value} > /proc/sys/net/ipv4/{name}"));
        }
    }
}

pub fn start(host: &Host, policy: &str, arguments: &str) -> Daemon {
    let mut daemon = Daemon::on(host);
    daemon.write_policy("policy.json", policy);
    daemon.start(&format!("--policy policy.json {arguments}"));
    daemon
}

/// One of the host's counters, as `nstat` names it.
fn counter(host: &Host, name: &str) -> u64 {
    let line = host.shell(&format!("nstat -asz {name} | tail -1"));
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Has a datagram echoed, if it gets through.
pub fn echo_datagram(
    client: End,
    server: End,
    port: u16,
    bytes: usize,
    patience: Duration,
) -> bool {
    let [near, far] = [(client, 0), (server, port)].map(|((host, address), port)| {
        let socket = host.bind_udp((address, port));
        socket.set_read_timeout(Some(patience)).unwrap();
        socket
    });
    let mut buffer = vec![7; bytes];
    near.send_to(&buffer, far.local_addr().unwrap()).unwrap();
    let echoed = far
        .recv_from(&mut buffer)
        .and_then(|(_, from): (_, SocketAddr)| far.send_to(&buffer, from));
    echoed.and_then(|_| near.recv(&mut buffer)).is_ok_and(|length| length == bytes)
}

#[test]
fn a_host_works_as_client_and_as_server_with_every_feature() {
    for mode in MODES {
        let network = Network::new();
        let (host, router) = (&network.host, &network.router);
        let daemon = start(host, &firewall(""), &format!("--interface eth0 --xdp-mode {mode}"));
        for (client, server) in network.in_both_roles() {
            assert!(echo_datagram(client, server, 80, 20_000, PATIENCE), "{}", client.1);
        }

        network.set_sysctl("tcp_ecn", 1);
        // Fast Open for every listener, and with no cookie.
        network.set_sysctl("tcp_fastopen", 0x607);
        for feature in [Feature::FastOpen, Feature::Md5, Feature::SlowReader] {
            network.transfer(feature, 300_000);
        }
        network.set_sysctl("tcp_syncookies", 2);
        network.transfer(Feature::None, 300_000);
        network.set_sysctl("tcp_syncookies", 1);

        router.shell(
            "ip route replace 198.51.100.0/24 dev eth1 mtu lock 1300
             ip route add 2001:db8:1::2 dev eth1 mtu lock 1300
             for name in eth0 eth1; do tc qdisc add dev $name root tbf rate 100mbit burst 10k limit 20k; done",
        );
        network.transfer(Feature::None, 2_000_000);

        let used = [
            "IpExtInECT0Pkts",
            "TcpExtTCPFastOpenActive",
            "TcpExtTCPFastOpenPassive",
            "TcpExtSyncookiesRecv",
            "TcpExtTCPWinProbe",
            "TcpRetransSegs",
            "IcmpInDestUnreachs",
            "Icmp6InPktTooBigs",
        ];
        used.iter().for_each(|name| assert!(counter(host, name) > 0, "{mode}: {name}"));
        let stats = daemon.stats();
        assert!(stats["signed_segments"].as_u64() > Some(0));
        assert_eq!(stats["total"]["dropped"], 0, "{mode}: {} {}", stats["states"], stats["drops"]);

        let (own, other) = network.outbound()[0];
        assert!(!echo_datagram(other, own, 81, 10, Duration::from_millis(100)));
        daemon.expect_count("/drops/default_action", 1);
    }
}

#[test]
fn a_lowered_window_scale_does_not_stall_and_a_clamp_works_both_ways() {
    let network = Network::new();
    let scrub = r#", "normalize": ["enforce_wscale", "clamp_mss", "clamp_sent_mss"],
        "window_scale_max": 4, "mss_clamp": 1200"#;
    // The router has to complete the partial checksums that the clamp has met.
    network.router.shell("ethtool -K eth1 tx off");
    let daemon = start(&network.host, &firewall(scrub), "--interface eth0");
    for (client, server) in network.in_both_roles() {
        let transfer = Transfer::open(client, server, Feature::None);
        transfer.exchange(20_000_000);
        for end in [&transfer.client, &transfer.server] {
            assert!(getsockopt(end, sockopt::TcpMaxSeg).unwrap() <= 1200);
        }
    }
    let stats = daemon.stats();
    assert!(stats["operators"]["enforce_wscale"].as_u64() > Some(100));
    assert_eq!(
        (&stats["operators"]["clamp_sent_mss"], &stats["total"]["dropped"]),
        (&json!(4), &json!(0))
    );
    assert_eq!(counter(&network.peer, "TcpInCsumErrors"), 0);
}

#[test]
fn connections_outlive_the_start_of_tracking_and_the_daemon() {
    let network = Network::new();
    let open = || -> Vec<_> {
        let open = |(client, server)| Transfer::open(client, server, Feature::None);
        network.in_both_roles().map(open).collect()
    };
    let use_all = |all: &[Transfer]| all.iter().for_each(|transfer| transfer.exchange(200_000));
    let mut transfers = open();
    let mut daemon = start(&network.host, "", "--interface eth0");
    daemon.apply(&firewall(r#", "normalize": "enforce_wscale", "window_scale_max": 0"#));
    use_all(&transfers);

    // Only the table knows the scales of these, and no socket the replies to the datagrams.
    daemon.stop(Signal::SIGKILL);
    transfers.extend(open());
    let (own, other) = network.outbound()[0];
    assert!(echo_datagram(own, other, 53, 10, PATIENCE));
    daemon.start("--interface eth0");
    use_all(&transfers);
    assert!(echo_datagram(own, other, 53, 10, PATIENCE));
    let flows = daemon.sanctl("flow list --protocol tcp -o json").json();
    let picked_up =
        flows["flows"].as_array().unwrap().iter().filter(|flow| flow["picked_up"] == true);
    assert_eq!((picked_up.count(), flows["flows"].as_array().unwrap().len()), (4, 8));
    assert_eq!(daemon.stats()["total"]["dropped"], 0);

    daemon.apply("");
    assert_eq!(daemon.sanctl("flow list -o json").json()["flows"], json!([]));
    let pins = daemon.host.shell(&format!("cd {}; ls . hooks", daemon.path("bpf/pins").display()));
    assert!(!pins.contains("flows-") && !pins.contains("eth0"), "{pins}");
    daemon.apply(&firewall(""));
    daemon.stop(Signal::SIGTERM);
    daemon.attempt("detach").ok();
    assert!(!daemon.path("bpf/pins").exists());
    assert_eq!(daemon.host.shell("tc filter show dev eth0 egress"), "");
}

#[test]
fn a_masquerading_router_works_and_raises_each_alert_once() {
    for interfaces in ["--interface eth1", "--interface eth1 --interface eth0"] {
        let network = Network::new();
        network.router.shell(
            "nft 'table inet nat { chain out { type nat hook postrouting priority 100; oifname eth1 masquerade; }; }'",
        );
        network.peer.shell("ip route delete 192.0.2.0/24; ip route delete 2001:db8::/64");
        let earlier = network
            .outbound()
            .map(|(client, server)| Transfer::open(client, server, Feature::None));
        let mut daemon = Daemon::on(&network.router);
        daemon.write_policy("policy.json", &firewall(""));
        daemon.write(
            "test.rules",
            r#"
            alert tcp any any -> any any (content:"stolen secret"; sid:1;)
            alert tcp any any -> any any (content:"evil payload"; sid:2;)"#,
        );
        daemon.start(&format!(
            "{interfaces} --policy policy.json --signatures test.rules --eve eve.json"
        ));

        // The peer speaks first, and the router has no socket to know these by.
        for mut transfer in earlier {
            transfer
                .server
                .write_all(b"!")
                .and_then(|()| transfer.client.read_exact(&mut [0]))
                .unwrap();
            transfer.exchange(100_000);
        }
        for (client, server) in network.outbound() {
            assert!(echo_datagram(client, server, 53, 5000, PATIENCE));
            let mut transfer = Transfer::open(client, server, Feature::None);
            transfer
                .client
                .write_all(b"stolen secret")
                .and_then(|()| transfer.server.read_exact(&mut [0; 13]))
                .unwrap();
            transfer
                .server
                .write_all(b"evil payload")
                .and_then(|()| transfer.client.read_exact(&mut [0; 12]))
                .unwrap();
            transfer.exchange(2_000_000);
        }
        let sids = || Vec::from_iter(read_eve(&daemon.path("eve.json")).iter().map(sid));
        eventually("the alerts are raised", || sids().len() >= 4);
        assert_eq!(daemon.stats()["total"]["dropped"], 0, "{interfaces}");
        daemon.stop(Signal::SIGTERM);
        let mut sids = Vec::from_iter(read_eve(&daemon.path("eve.json")).iter().map(sid));
        sids.sort();
        assert_eq!(sids, [1, 1, 2, 2], "{interfaces}");
    }
}

#[tokio::test]
async fn flows_are_listed_and_deleted() {
    let network = Network::new();
    let daemon = start(&network.host, &firewall(""), "--interface eth0");
    let [mut v4, v6] =
        network.outbound().map(|(client, server)| Transfer::open(client, server, Feature::None));
    let table = daemon.sanctl("flow list --dst 2001:db8:1::/64 --port 80").ok();
    assert!(
        table.contains("[2001:db8:1::2]:80") && table.contains("open") && !table.contains("198."),
        "{table}"
    );

    let (mut service, mut request) = (
        daemon.client().await.flows(),
        v1::ListFlowsRequest { page_size: 1, ..Default::default() },
    );
    for is_last in [false, true] {
        let page = service.list_flows(request.clone()).await.unwrap().into_inner();
        assert_eq!((page.flows.len(), page.next_page_token.is_empty()), (1, is_last));
        request.page_token = page.next_page_token;
    }

    daemon.sanctl("flow delete --dry-run").fails_with("either set one of its fields");
    daemon.sanctl("flow delete --src nowhere").fails_with("neither an address nor a prefix");
    assert_eq!(daemon.sanctl("flow delete --all --dry-run -o json").json()["deleted"], 2);
    assert_eq!(daemon.sanctl("flow delete --address 192.0.2.1 -o json").json()["deleted"], 1);
    v4.server.write_all(b"cut off").unwrap();
    eventually("its segments are dropped", || daemon.count("/drops/default_action") > 0);
    v6.exchange(1000);
    assert_eq!(daemon.sanctl("flow list -o json").json()["flows"].as_array().unwrap().len(), 1);
}

#[test]
fn trace_and_stats_tell_of_states_and_audits() {
    let network = Network::new();
    let policy =
        format!(r#""audit": true, {}"#, firewall(r#", "normalize": "set_dscp", "dscp_value": 8"#));
    let daemon = start(&network.host, &policy, "--interface eth0");
    let (own, other) = network.outbound()[0];
    assert!(echo_datagram(other, own, 81, 10, PATIENCE));
    daemon.expect_count("/audit/drops/default_action", 1);
    assert!(daemon.sanctl("status").ok().contains("The policy is audited, not enforced"));
    assert!(daemon.sanctl("stats").ok().contains("AUDIT: WOULD DROP"));

    let trace = "trace --src 198.51.100.2 --dst 192.0.2.1 --tcp-flags ack";
    let text = daemon.sanctl(trace).ok();
    for line in
        ["state     invalid", "would run set_dscp", "would drop (default_action)", "verdict   pass"]
    {
        assert!(text.contains(line), "{text}");
    }
    daemon.apply(&firewall(r#", "normalize": "set_dscp", "dscp_value": 8"#));
    let text = daemon.sanctl(&format!("{trace} --state established")).ok();
    assert!(text.contains(r#"rule      "known""#) && text.contains("dscp: 0 -> 8"), "{text}");
}

#[test]
fn forged_discovery_is_not_forwarded_whatever_the_interfaces_own_switch_says() {
    for switches in ["echo 1 >all/forwarding", "echo 1 >all/forwarding; echo 0 >eth0/forwarding"] {
        let network = Network::new();
        network.router.shell(&format!(
            "ip link set eth0 address 02:00:00:00:00:02; cd /proc/sys/net/ipv6/conf; {switches}"
        ));
        let mut daemon = Daemon::on(&network.router);
        daemon.start("--interface eth0");
        daemon.apply(r#""default_action": "drop""#);
        let before = daemon.count("/drops/default_action");
        for dst in ["2001:db8::2", "2001:db8:1::2"] {
            let plain = Packet::new(ICMPV6, "2001:db8::1".parse().unwrap(), dst.parse().unwrap());
            network.host.wire("eth0").send(&Packet { ports: (135, 0), ttl: 255, ..plain }.frame());
        }
        println!("{switches}");
        daemon.expect_count("/drops/default_action", before + 1);
    }
}

#[test]
fn forced_forwarding_alone_is_a_problem() {
    let (daemon, _client) = Daemon::with_client();
    let switch = "/proc/sys/net/ipv6/conf/eth0/force_forwarding";
    if daemon.host.shell(&format!("test -e {switch} || echo absent")).contains("absent") {
        return println!("skipped: Linux has this switch from 6.17 on");
    }
    daemon.host.shell(&format!("echo 1 >{switch}"));
    eventually("it is reported", || problems(&daemon).concat().contains("force_forwarding"));
    daemon.host.shell("echo 1 >/proc/sys/net/ipv6/conf/all/forwarding");
    eventually("all is well", || problems(&daemon).is_empty());
}
