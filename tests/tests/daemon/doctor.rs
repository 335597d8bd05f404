//! `sanitizerd doctor` on test hosts. The daemon's unit tests have the hardware that these lack.

use std::process::Command;

use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{Finished, built, run};
use serde_json::Value;

use crate::support::foreign_program;

/// The interface, the check and the level of each finding that is not `ok`.
#[track_caller]
fn troubles(finished: &Finished) -> Vec<String> {
    let report: Value =
        serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    assert_eq!(finished.status, Some(if report["can_filter"] == true { 0 } else { 1 }));
    let findings = report["findings"].as_array().unwrap().iter();
    let words = |finding: &Value| {
        ["interface", "check", "level"].map(|key| finding[key].as_str().unwrap_or("host")).join(" ")
    };
    findings.filter(|finding| finding["level"] != "ok").map(words).collect()
}

#[test]
fn the_printed_fixes_work_and_the_doctor_itself_changes_nothing() {
    let (_client, server) = Host::pair();
    let daemon = Daemon::on(&server);
    server.shell("ip link set eth0 down");
    let state = || server.shell("ip -d link show eth0; ethtool -k eth0");
    let before = state();
    let report = daemon.attempt("doctor --interface eth0").ok();
    assert_eq!(state(), before);
    assert!(!daemon.path("bpf/pins").exists());

    let fixes = report.lines().filter_map(|line| line.split_once("fix: `")?.1.strip_suffix('`'));
    let fixes: Vec<_> = fixes.collect();
    assert_eq!(fixes, ["ip link set dev eth0 up", "ethtool -K eth0 rxvlan off"], "{report}");
    server.shell(&fixes.join(";"));
    let after = daemon.attempt("doctor --json");
    assert!(troubles(&after).is_empty() && after.stdout.contains("veth runs XDP natively"));
}

#[test]
fn interfaces_that_cannot_be_filtered_as_asked_are_failures() {
    let host = Host::create();
    host.shell("ip tuntap add tun0 mode tun");
    let flags =
        "--interface tun0 --interface lo --interface eth9 --xdp-mode native --pin-dir state";
    let finished = Daemon::on(&host).attempt(&format!("doctor --json {flags}"));
    let expected = [
        "host bpffs failure",
        "eth9 interface failure",
        "lo driver_mode failure",
        "tun0 interface failure",
    ];
    assert_eq!(troubles(&finished), expected);
    finished.fails_with("4 of these findings");
}

#[test]
fn its_own_program_is_told_from_another_daemons_and_a_strangers() {
    let (daemon, _client) = Daemon::with_client();
    daemon.host.shell("ethtool -K eth0 rxvlan off");
    let own = daemon.attempt("doctor --json");
    assert!(troubles(&own).is_empty() && own.stdout.contains("filters it in native mode"));
    let other = daemon.attempt("doctor --json --pin-dir bpf/other");
    assert_eq!(troubles(&other), ["eth0 xdp_program failure"]);

    let object = foreign_program(&daemon, "xdp", 2);
    daemon
        .host
        .shell(&format!("ip link set lo xdpgeneric object {} section xdp", object.display()));
    let foreign = daemon.attempt("doctor --json --interface lo --xdp-mode generic");
    assert_eq!(troubles(&foreign), ["lo xdp_program failure"]);
    assert!(foreign.stdout.contains("ip link set dev lo xdpgeneric off"));
}

#[test]
fn missing_capabilities_are_named() {
    let host = Host::create();
    for (dropped, level, named) in [
        ("-all", "failure", "CAP_BPF, CAP_NET_ADMIN"),
        ("-net_raw", "warning", "lacks CAP_NET_RAW,"),
    ] {
        let mut command = Command::new("setpriv");
        command.args(["--bounding-set", dropped, "--inh-caps", "-all"]).arg(built("sanitizerd"));
        command.args("doctor --json --ephemeral --interface lo --xdp-mode generic".split(' '));
        let finished = host.enter(|| run(&mut command));
        assert_eq!(troubles(&finished), [format!("host capabilities {level}")]);
        assert!(finished.stdout.contains(named), "{finished:?}");
    }
}
