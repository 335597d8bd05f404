//! Rules on where packets come from: connections for each source, the reverse path and wildcards.

use std::net::TcpStream;
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_tests::calls::{Call, Fate};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::eventually;
use sanitizer_tests::transfer::Transfer;

use crate::connections::{Network, start};
use crate::support::MODES;

#[test]
fn a_source_gets_its_connections_and_no_more() {
    for action in ["pass", "syn_proxy"] {
        let (client, server) = Host::pair();
        client.shell("ip address add 192.0.2.3/24 dev eth0");
        let policy = format!(
            r#""rules": [{{"dst_port": [80, 81], "limit": {{"connections": 5, "per": "src"}}, "action": "{action}"}}]"#
        );
        let mut daemon = start(&server, &policy, "--interface eth0");
        let listener = server.listen("192.0.2.2:80");
        let connect = |_| {
            Transfer::between(
                client.enter(|| TcpStream::connect("192.0.2.2:80").unwrap()),
                &listener,
            )
        };
        let mut open = Vec::from_iter((0..5).map(connect));
        let from = |address| Call::tcp((&client, address), (&server, "192.0.2.2"), 81);

        daemon.stop(Signal::SIGKILL);
        daemon.start("--interface eth0");
        from("192.0.2.1").expect(Fate::TimedOut);
        from("192.0.2.3").expect(Fate::Succeeded);
        open.iter().for_each(|transfer| transfer.exchange(10_000));
        assert!(daemon.count("/drops/connection_limit") > 0);
        open.pop();
        (0..20).for_each(|_| from("192.0.2.1").expect(Fate::Succeeded));
    }
}

#[test]
fn a_source_needs_a_route_back_by_the_same_interface() {
    for mode in MODES {
        let network = Network::new();
        let Network { host, router, peer } = &network;
        let daemon = start(
            router,
            r#""scrub": {"normalize": "drop_spoofed"}"#,
            &format!("--interface eth1 --xdp-mode {mode}"),
        );
        peer.shell(
            "for it in 192.0.2.9 203.0.113.9; do ip address add $it/32 dev lo; done
            for it in 2001:db8::9 2001:db8:7::9; do ip address add $it/128 dev eth0 nodad preferred_lft 0; done",
        );
        let call = |from: &'static str| {
            Call::udp(
                (peer, from),
                (host, if from.contains(':') { "2001:db8::1" } else { "192.0.2.1" }),
                80,
            )
        };
        host.shell("ip route add default via 192.0.2.2; ip route add default via 2001:db8::2");
        for from in ["198.51.100.2", "2001:db8:1::2"] {
            call(from).expect(Fate::Succeeded);
        }
        for from in ["192.0.2.9", "2001:db8::9", "203.0.113.9", "2001:db8:7::9"] {
            call(from).expect(Fate::TimedOut);
        }
        daemon.expect_count("/drops/spoofed_source", 4);

        // A second table and a backup route must not open the way for the inside's addresses.
        router.shell(
            "ip route add 192.0.2.0/24 via 198.51.100.2 metric 500
            ip route add default via 198.51.100.2 table 7; ip rule add iif eth0 table 7
            ip route add default nexthop via 192.0.2.1 weight 200 nexthop via 198.51.100.2
            ip route add default via 2001:db8:1::2",
        );
        for from in ["203.0.113.9", "2001:db8:7::9"] {
            eventually("the new route counts", || {
                call(from).fate(Duration::from_millis(300)) == Fate::Succeeded
            });
        }
        let before = daemon.count("/drops/spoofed_source");
        call("192.0.2.9").expect(Fate::TimedOut);
        daemon.expect_count("/drops/spoofed_source", before + 1);
    }
}

#[test]
fn a_host_that_does_not_forward_checks_sources_too() {
    let network = Network::new();
    let daemon =
        start(&network.host, r#""scrub": {"normalize": "drop_spoofed"}"#, "--interface eth0");
    network.router.shell("ip address add 203.0.113.9/32 dev lo");
    for (inner, outer) in network.outbound() {
        Call::tcp(outer, inner, 80).expect(Fate::Succeeded);
    }
    Call::udp((&network.router, "203.0.113.9"), (&network.host, "192.0.2.1"), 80)
        .expect(Fate::TimedOut);
    daemon.expect_count("/drops/spoofed_source", 1);
}

#[test]
fn a_wildcard_takes_in_devices_as_they_come() {
    let host = Host::create();
    host.shell("ip link add br0 up type bridge; ip address add 192.0.2.100/24 dev br0");
    let _daemon = start(
        &host,
        r#""rules": [{"interface": "veth*", "dst_port": 80, "action": "drop"}]"#,
        "--interface br0",
    );
    for (name, address, fate) in
        [("veth1a2b", "192.0.2.1", Fate::TimedOut), ("tap0", "192.0.2.2", Fate::Succeeded)]
    {
        let guest = Host::create();
        host.connect(name, &guest, "eth0");
        host.shell(&format!("ip link set {name} master br0"));
        guest.shell(&format!("ip address add {address}/24 dev eth0"));
        let call = |port| Call::udp((&guest, address), (&host, "192.0.2.100"), port);
        eventually("it is connected", || {
            call(81).fate(Duration::from_millis(300)) == Fate::Succeeded
        });
        eventually("the rule has its way", || call(80).fate(Duration::from_millis(500)) == fate);
        call(81).expect(Fate::Succeeded);
    }
}
