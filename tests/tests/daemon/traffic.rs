//! Real traffic through an attached program.

use nix::sys::signal::Signal;
use sanitizer_api::v1;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::program::eventually;

use crate::support::{BLOCK_PORT_9, MODES, datagram, many_rules, policy};

#[test]
fn tcp_completes_under_the_example_policy_with_jumbo_frames() {
    for (mode, offload) in MODES.into_iter().flat_map(|mode| [(mode, "on"), (mode, "off")]) {
        let (client, server) = Host::pair();
        for host in [&client, &server] {
            host.shell(&format!("ip link set eth0 mtu 9000; ethtool -K eth0 tx {offload}"));
        }
        let mut daemon = Daemon::on(&server);
        std::fs::copy(in_repository("deploy/policies/server.json"), daemon.path("policy.json"))
            .unwrap();
        daemon.start(&format!("--interface eth0 --policy policy.json --xdp-mode {mode}"));
        assert_eq!(daemon.sanctl("status -o json").json()["interfaces"][0]["mode"], mode);

        for address in ["192.0.2.2", "2001:db8::2"] {
            let mss = client.echo(&server, address, 5 << 20);
            assert!(mss <= 1460, "{mode}, offload {offload}, {address}: the MSS is {mss}");
        }
        let stats = daemon.stats();
        assert_eq!(stats["total"]["dropped"], 0, "{mode}, offload {offload}: {}", stats["drops"]);
        assert!(stats["operators"]["clamp_mss"].as_u64() >= Some(2));
    }
}

/// Local delivery never checks a partial checksum. A router that has to complete it shows the damage.
#[test]
fn rewritten_segments_with_partial_checksums_survive_forwarding() {
    for mode in MODES {
        let ((client, router), server) = (Host::pair(), Host::create());
        router.connect("eth1", &server, "eth0");
        router.shell(
            "ip address add 198.51.100.1/24 dev eth1; ip address add 2001:db8:1::1/64 dev eth1 nodad; ethtool -K eth1 tx off
             echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding",
        );
        server.shell(
            "ip address add 198.51.100.2/24 dev eth0; ip address add 2001:db8:1::2/64 dev eth0 nodad
             ip route add 192.0.2.0/24 via 198.51.100.1; ip route add 2001:db8::/64 via 2001:db8:1::1",
        );
        client.shell("ip route add 198.51.100.0/24 via 192.0.2.2; ip route add 2001:db8:1::/64 via 2001:db8::2");
        let mut daemon = Daemon::on(&router);
        daemon.start(&format!("--interface eth0 --xdp-mode {mode}"));
        daemon.apply(r#""scrub": {"normalize": ["clamp_mss", "clamp_window"], "mss_clamp": 1200, "clamp_window_max": 40}"#);

        for address in ["198.51.100.2", "2001:db8:1::2"] {
            assert!(client.echo(&server, address, 1 << 20) <= 1200);
        }
        assert!(daemon.stats()["operators"]["clamp_window"].as_u64() > Some(20));
        let snmp = server.shell("grep ^Tcp: /proc/net/snmp");
        assert!(
            snmp.lines().next().unwrap().ends_with("InCsumErrors") && snmp.ends_with(" 0\n"),
            "{mode}: {snmp}"
        );
    }
}

/// Each policy passes only what its own scrub has made, so a packet that saw both is dropped.
fn stamping(window: u32, filler: u32) -> v1::Policy {
    let mut policy = policy(&format!(
        r#""default_action": "drop", "scrub": {{"normalize": ["force_window"], "window_value": {window}}},
           "rules": [{{"name": "own", "src": "192.0.2.1", "window": {window}, "action": "pass"}}]"#
    ));
    policy.rules.splice(0..0, many_rules(filler));
    policy
}

#[tokio::test]
async fn no_packet_sees_a_mix_of_two_policies_in_a_thousand_swaps() {
    for mode in MODES {
        let (client, server) = Host::pair();
        let mut daemon = Daemon::on(&server);
        daemon.start(&format!("--interface eth0 --xdp-mode {mode}"));
        let api = daemon.client().await;
        api.apply(stamping(1, 0), Default::default()).await.unwrap();

        let flood = client.wire("eth0").flood(Packet::v4(TCP).frame());
        for swap in 0..1000 {
            // Now and then, two in a row are large enough for several pages.
            let filler = if swap % 500 < 2 { 40_000 } else { swap % 7 };
            let result = api.apply(stamping(2 + swap, filler), Default::default()).await.unwrap();
            assert!(result.commit.is_some());
        }
        let sent = flood.stop();

        daemon.expect_count("/protocols/tcp/packets", sent);
        let stats = daemon.stats();
        assert!(sent > 10_000, "{sent}");
        assert_eq!(stats["protocols"]["tcp"]["dropped"], 0, "{mode}: {}", stats["drops"]);
        assert_eq!(stats["rules"].as_array().unwrap().last().unwrap()["packets"], sent, "{mode}");
    }
}

#[test]
fn the_policy_file_is_applied_when_it_changes_and_a_bad_one_changes_nothing() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let arguments = "--interface eth0 --policy policy.json";
    daemon.write("policy.json", r#"{"version": "1", "rule": []}"#);
    daemon.attempt(arguments).fails_with(
        r#"policy.json: line 1, column 18: unknown key "rule"; the nearest is "rules""#,
    );
    assert!(!server.has_xdp("eth0"));

    daemon.write_policy("policy.json", "");
    daemon.start(arguments);
    daemon.write_policy("policy.json", BLOCK_PORT_9);
    daemon.signal(Signal::SIGHUP);
    eventually("the file is applied", || daemon.sanctl("diff -f policy.json").status == Some(0));

    daemon.sanctl(r#"rule add {"name":"by-hand"}"#).ok();
    daemon.signal(Signal::SIGHUP);
    eventually("the signal is seen", || daemon.log().contains("has not changed"));
    daemon.sanctl("rule get by-hand").ok();

    daemon.write("policy.json", "{");
    daemon.signal(Signal::SIGHUP);
    eventually("the error is shown", || {
        daemon.sanctl("status").ok().contains("the document ends too early")
    });
    assert!(daemon.stop(Signal::SIGTERM));
    daemon.start(arguments);
    assert!(daemon.sanctl("status").ok().contains("the document ends too early"));
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/drops/rule", 1);
}

#[test]
fn the_example_policy_leaves_room_for_rules_that_are_added() {
    let (daemon, _client) = Daemon::with_client();
    std::fs::copy(in_repository("deploy/policies/server.json"), daemon.path("policy.json"))
        .unwrap();
    daemon.sanctl("apply -f policy.json").ok();
    daemon.sanctl(r#"rule add {"dst_port":23,"action":"drop"}"#).ok();
    assert!(
        daemon
            .sanctl("trace --src 192.0.2.1 --dst 192.0.2.2 --dst-port 23")
            .ok()
            .contains("drop (rule)")
    );
}
