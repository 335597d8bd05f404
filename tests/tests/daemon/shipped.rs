//! The policies in `deploy/policies`, each where it belongs.

use sanitizer_tests::calls::{Call, Fate};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::PATIENCE;
use sanitizer_tests::transfer::{Feature, Transfer};

use crate::connections::{Network, echo_datagram};
use crate::support::{deployed, problems};

fn enforce(name: &str, host: &Host, interface: &str) -> Daemon {
    let mut daemon = Daemon::on(host);
    daemon.start(&format!("--interface {interface}"));
    daemon.write(name, deployed(&format!("policies/{name}")));
    let applied = daemon.sanctl(&format!("apply -f {name}"));
    assert!(!format!("{applied:?}").contains("warning"), "{applied:?}");
    applied.ok();
    assert_eq!(problems(&daemon), [""; 0]);
    daemon
}

#[test]
fn the_server_serves_and_takes_no_reflection() {
    let network = Network::new();
    let _daemon = enforce("server.json", &network.host, "eth0");
    for (own, other) in network.outbound() {
        Transfer::open(other, own, Feature::None).exchange(1_000_000);
        Call::udp(own, other, 53).expect(Fate::Succeeded);
        Call::udp(own, other, 19).expect(Fate::TimedOut);
    }
}

#[test]
fn the_docker_host_opens_only_the_ports_that_it_names() {
    let Network { host: container, router: host, peer } = &Network::new();
    host.shell(
        "nft 'table ip docker { chain in { type nat hook prerouting priority -100
            iif eth1 tcp dport { 443, 6379 } dnat to 192.0.2.1:8000; }
            chain out { type nat hook postrouting priority 100; ip saddr 192.0.2.0/24 oif eth1 masquerade; }; }'",
    );
    let daemon = enforce("docker-host.json", host, "eth1");
    let (inner, outer) = ((container, "192.0.2.1"), (peer, "198.51.100.2"));
    let published =
        |port| Call { dialled: ([198, 51, 100, 1], port).into(), ..Call::tcp(outer, inner, 8000) };
    published(443).expect(Fate::Succeeded);
    published(6379).expect(Fate::TimedOut);
    Call::tcp(outer, inner, 80).expect(Fate::TimedOut);
    Call::tcp(outer, (host, "198.51.100.1"), 22).expect(Fate::Succeeded);
    Transfer::open(inner, outer, Feature::None).exchange(1_000_000);
    Call::tcp(inner, outer, 25).expect(Fate::Refused);
    peer.shell("ping -c 1 -w 20 198.51.100.1; ping -c 1 -w 20 2001:db8:1::1");
    assert!(daemon.count("/drops/syn_proxy") >= 2);
}

#[test]
fn the_gateway_lets_its_inside_out_and_only_the_web_in() {
    let network = Network::new();
    let daemon = enforce("gateway.json", &network.router, "eth1");
    for (inner, outer) in network.outbound() {
        for (client, server) in [(inner, outer), (outer, inner)] {
            Transfer::open(client, server, Feature::None).exchange(1_000_000);
            client.0.shell(&format!("ping -c 1 -w 20 {}", server.1));
        }
        assert!(echo_datagram(inner, outer, 53, 20_000, PATIENCE));
        Call::tcp(outer, inner, 22).expect(Fate::TimedOut);
        Call::tcp(outer, inner, 113).expect(Fate::Refused);
        Call::tcp(inner, outer, 445).expect(Fate::Refused);
    }
    network.host.shell("ip address add 203.0.113.9/32 dev lo");
    Call::udp((&network.host, "203.0.113.9"), (&network.peer, "198.51.100.2"), 53)
        .expect(Fate::TimedOut);
    daemon.expect_count("/sent/drops/default_action", 1);
    assert!(
        daemon.count("/operators/modulate_sequence") > 0
            && daemon.count("/reassembly/reassembled") == 2
    );
}
