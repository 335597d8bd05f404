//! Attaching: modes, refusals, and interfaces that come and go.

use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::{built, eventually, run};
use serde_json::json;

use crate::support::{BLOCK_PORT_9, arrives, datagram, foreign_program, modes, problems};

#[test]
fn a_driver_without_native_mode_falls_back_visibly() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon
        .attempt("--interface eth0 --interface lo --xdp-mode native")
        .fails_with("lo refuses native XDP");
    assert!(!server.has_xdp("eth0"));

    daemon.start("--interface eth0 --interface lo");
    assert_eq!(modes(&daemon), json!({"eth0": "native", "lo": "tc"}));
    assert!(daemon.log().contains("filtering lo in tc mode"));
    assert!(daemon.sanctl("status").ok().contains("native mode was refused"));
}

#[test]
fn another_program_is_never_evicted() {
    for theirs in ["native", "generic"] {
        let (_client, server) = Host::pair();
        let mut other = Daemon::on(&server);
        other.start(&format!("--interface eth0 --xdp-mode {theirs}"));
        let program = || server.shell("ip link show eth0 | grep prog/xdp");
        let before = program();
        for ours in ["native", "generic"] {
            Daemon::on(&server)
                .attempt(&format!("--interface eth0 --xdp-mode {ours}"))
                .fails_with("eth0 already has an XDP program");
        }
        let mut beside = Daemon::on(&server);
        beside.start("--interface eth0");
        assert!(matches!(&problems(&beside)[..], [one] if one.contains("also filters eth0")));
        assert_eq!(program(), before);
    }
}

#[test]
fn a_taken_hook_is_left_to_its_program_even_while_that_restarts() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let object = foreign_program(&daemon, "xdp", 2);
    let attach = format!("ip link set eth0 xdpdrv object {} section xdp", object.display());
    server.shell(&attach);
    daemon.start("--interface eth0");
    daemon.apply(BLOCK_PORT_9);
    assert_eq!((modes(&daemon), problems(&daemon)), (json!({"eth0": "tc"}), vec![]));

    server.shell("ip link set eth0 xdpdrv off");
    // The daemon has looked at the host by the time that it answers this.
    daemon.sanctl("interface attach lo").ok();
    server.shell(&attach);
    assert!(
        arrives(&client, &server, "192.0.2.2:10", b"")
            && !arrives(&client, &server, "192.0.2.2:9", b"")
    );
}

#[test]
fn no_packet_gets_through_while_the_mode_changes() {
    let (client, server) = Host::pair();
    let (mut daemon, listener) = (Daemon::on(&server), server.bind_udp("0.0.0.0:9"));
    daemon.start("--interface eth0");
    daemon.apply(BLOCK_PORT_9);
    let flood = client.wire("eth0").flood(datagram(9));
    for mode in ["generic", "tc", "tc", "native", "tc", "generic", "native"] {
        daemon.stop(Signal::SIGKILL);
        daemon.start(&format!("--interface eth0 --xdp-mode {mode}"));
        assert_eq!((modes(&daemon), server.has_xdp("eth0")), (json!({"eth0": mode}), mode != "tc"));
        let before = daemon.count("/interfaces/eth0/dropped");
        eventually("it drops", || daemon.count("/interfaces/eth0/dropped") > before);
    }
    flood.stop();
    listener.set_nonblocking(true).unwrap();
    assert!(listener.recv(&mut [0]).is_err());
    let stats = daemon.stats();
    let dropped = stats["interfaces"]["eth0"]["dropped"].as_u64().unwrap();
    assert_eq!(stats["interfaces"]["eth0"]["dropped_bytes"], dropped * datagram(9).len() as u64);
    assert_eq!(stats["total"]["dropped"], dropped, "an interface's counters outlast restarts");
}

#[test]
fn what_was_changed_on_a_device_is_undone_however_filtering_ends() {
    let (_client, server) = Host::pair();
    server.shell("ip address flush dev eth0");
    let settings = || {
        server.shell("ip -d link show eth0 | grep -o 'promiscuity [0-9]*'; ethtool -k eth0 | grep ^rx-vlan-off")
    };
    let (before, altered) = (settings(), "promiscuity 1\nrx-vlan-offload: off\n");
    assert_ne!(before, altered);
    let mut daemon = Daemon::on(&server);
    let start = |daemon: &mut Daemon, flag| {
        daemon.start(&format!("--interface eth0 --ids mirror {flag}"));
        assert_eq!(settings(), altered);
    };

    start(&mut daemon, "");
    server.shell("ip link set eth0 promisc off; ethtool -K eth0 rxvlan on");
    eventually("the settings are back", || settings() == altered);
    daemon.stop(Signal::SIGKILL);
    start(&mut daemon, "");
    daemon.sanctl("interface detach eth0").ok();
    assert_eq!(settings(), before);
    daemon.stop(Signal::SIGTERM);

    start(&mut daemon, "");
    daemon.stop(Signal::SIGKILL);
    daemon.attempt("detach").ok();
    assert_eq!(settings(), before);

    start(&mut daemon, "--ephemeral");
    daemon.stop(Signal::SIGTERM);
    assert_eq!(settings(), before);

    server.shell("ip link set eth0 promisc on; ethtool -K eth0 rxvlan off");
    start(&mut daemon, "--ephemeral");
    daemon.stop(Signal::SIGTERM);
    assert_eq!(settings(), altered, "they were the operator's");
}

#[test]
fn what_stops_a_start_is_named() {
    let (_client, server) = Host::pair();
    let daemon = Daemon::on(&server);
    daemon
        .attempt("--interface eth9")
        .fails_with(r#"there is no interface "eth9"; this network namespace has: eth0, lo"#);
    server.shell("ip tuntap add tun0 mode tun");
    daemon
        .attempt("--interface tun0 --xdp-mode generic")
        .fails_with("the frames of tun0 have no Ethernet header");
    daemon.attempt("--interface eth0 --pin-dir state").fails_with("is not on a BPF file system");
    assert_eq!(daemon.attempt("--xdp-mode native").status, Some(2));

    // Through a descriptor, since that user may not be able to reach the build directory.
    let program = std::fs::File::open(built("sanitizerd")).unwrap();
    let mut unprivileged = std::process::Command::new("/proc/self/fd/0");
    unprivileged.stdin(program).uid(65_534).args(["--interface", "eth0", "--ephemeral"]);
    server
        .enter(|| run(&mut unprivileged))
        .fails_with("lacks CAP_BPF and CAP_NET_ADMIN and CAP_PERFMON; run it as root");
}

#[test]
fn interfaces_attached_at_run_time_stay_until_detached() {
    let (mut daemon, client) = Daemon::with_client();
    client.connect("eth1", &daemon.host, "lan.7");
    daemon.sanctl("interface attach lan.7 --dry-run").ok();
    assert!(!daemon.host.has_xdp("lan.7"));
    daemon.sanctl("interface attach eth9").fails_with("there is no interface");

    daemon.sanctl("interface attach lan.7 --xdp-mode generic").ok();
    daemon.sanctl("interface attach lan.7").ok();
    daemon.stop(Signal::SIGKILL);
    // As after a reboot, only the store knows the mode.
    daemon.attempt("detach").ok();
    daemon.start("--interface eth0");
    daemon.sanctl("interface detach lan.7 --dry-run").ok();
    assert_eq!(modes(&daemon), json!({"eth0": "native", "lan.7": "generic"}));

    daemon.sanctl("interface detach lan.7").ok();
    assert!(!daemon.host.has_xdp("lan.7"));
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    assert_eq!(modes(&daemon), json!({"eth0": "native"}));
}

#[test]
fn an_interface_that_returns_is_attached_again_and_its_rules_follow_it() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(r#""rules": [{"interface": "eth0", "dst_port": 9, "action": "drop"}]"#);
    client.shell("ip link delete eth0");
    eventually("it is missed", || modes(&daemon) == json!({"eth0": null}));

    client.connect("eth0", &daemon.host, "eth0");
    eventually("it is attached", || modes(&daemon) == json!({"eth0": "native"}));
    let wire = client.wire("eth0");
    eventually("its rule drops", || {
        wire.send(&datagram(9));
        daemon.count("/drops/rule") > 0
    });
}

#[test]
fn self_follows_the_hosts_addresses() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(r#""rules": [{"dst": "@self", "dst_port": 80, "action": "drop"}]"#);
    let verdict = || {
        daemon.sanctl("trace --src 192.0.2.1 --dst 192.0.2.77 -o json").json()["verdict"].clone()
    };
    assert_eq!(verdict(), "pass");

    daemon.host.shell("ip address add 192.0.2.77/24 dev eth0");
    eventually("the address is known", || verdict() == "drop");
    client.wire("eth0").send(&Packet { dst: [192, 0, 2, 77].into(), ..Packet::v4(UDP) }.frame());
    daemon.expect_count("/drops/rule", 1);

    daemon.host.shell("ip address delete 192.0.2.77/24 dev eth0");
    eventually("the address is forgotten", || verdict() == "pass");
}

#[test]
fn a_change_of_mode_that_fails_leaves_the_interface_filtered() {
    let mut daemon = Daemon::on(&Host::create());
    daemon.start("--interface lo --xdp-mode generic");
    daemon.stop(Signal::SIGTERM);
    daemon.attempt("--interface lo --xdp-mode native").fails_with("lo refuses native XDP");
    assert!(daemon.host.has_xdp("lo"));
    daemon.attempt("detach").ok();
    assert!(!daemon.host.has_xdp("lo"));
}

#[test]
fn an_interface_may_take_the_name_of_another() {
    let (daemon, client) = Daemon::with_client();
    client.connect("eth1", &daemon.host, "eth1");
    daemon.sanctl("interface attach eth1").ok();
    daemon.freeze();
    daemon.host.shell("ip link delete eth0; ip link set eth1 down; ip link set eth1 name eth0");
    daemon.signal(Signal::SIGCONT);
    eventually("it is attached", || modes(&daemon) == json!({"eth0": "native", "eth1": null}));
}

#[test]
fn an_interface_that_was_renamed_while_the_daemon_was_away_gets_native_mode_again() {
    let (mut daemon, _client) = Daemon::with_client();
    daemon.stop(Signal::SIGTERM);
    daemon.host.shell("ip link set eth0 down; ip link set eth0 name eth1 up");
    daemon.start("--interface eth1");
    eventually("it is native", || modes(&daemon) == json!({"eth1": "native"}));
    assert_eq!(problems(&daemon), [""; 0]);
}
