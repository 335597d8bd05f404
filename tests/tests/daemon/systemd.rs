//! The daemon as its unit runs it, and what it tells systemd.

use std::fs;
use std::net::UdpSocket;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{PATIENCE, built, eventually, run};

use crate::stall::stall_engine;
use crate::support::{BLOCK_PORT_9, confined, deployed, signature};

const UNIT: &str = "systemd/sanitizerd.service";
/// Stands for the unit's user, and its group.
const USER: u32 = 64_001;

/// The words of a key, which add up over some files.
fn values(files: &[&str], key: &str) -> Vec<String> {
    let text = files.iter().map(|file| deployed(file)).collect::<String>().replace("\\\n", " ");
    let lines = text.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    lines.flat_map(str::split_whitespace).map(String::from).collect()
}

fn capabilities(files: &[&str]) -> Vec<String> {
    let ambient = values(files, "AmbientCapabilities");
    assert_eq!(ambient, values(files, "CapabilityBoundingSet"));
    ambient
}

/// A daemon with the package's settings and these, and the unit's arguments to start it with.
fn installed(server: &Host, capabilities: &[String], settings: &str) -> (Daemon, String) {
    let mut daemon = Daemon::on(server);
    let packaged = deployed("debian/sanitizerd.toml")
        .replace("\"sanitizer\"", &USER.to_string())
        .replace("\"sanitizer-exporter\"", "\"nobody\"")
        .replace("#interface", "interface");
    daemon.write("sanitizerd.toml", format!("{packaged}signatures = 'test.rules'\n{settings}"));
    let action = if settings.contains("inline") { "drop" } else { "alert" };
    daemon.write("test.rules", signature(1, "").replace("alert", action));
    // A stateful rule brings the tracker's tc hook in.
    let stateful = r#""rules": [{"state": "invalid", "action": "drop"}]"#;
    daemon.write_policy("policy.json", stateful);
    confined(&mut daemon, USER, USER, capabilities);
    let arguments = values(&[UNIT], "ExecStart")[1..].join(" ");
    (daemon, arguments.replace("/etc/sanitizer/", "").replace("/run/sanitizer/", "bpf/"))
}

fn problems(daemon: &Daemon) -> Vec<serde_json::Value> {
    daemon.sanctl("status -o json").json()["problems"].as_array().unwrap().clone()
}

#[test]
fn the_units_capabilities_are_enough_for_each_placement_and_a_restart() {
    for (placement, action) in [("host", "allowed"), ("inline", "blocked")] {
        let (client, server) = Host::pair();
        let (mut daemon, arguments) =
            installed(&server, &capabilities(&[UNIT]), &format!("ids = '{placement}'"));
        daemon.start(&arguments);
        let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
        assert!(status.contains(&format!("Uid:\t{USER}\t{USER}")), "{status}");
        daemon.stop(Signal::SIGTERM);
        assert!(server.has_xdp("eth0"));
        daemon.start(&arguments);
        eventually("all is in place", || problems(&daemon).is_empty());

        client.echo(&server, "192.0.2.2", 100_000);
        let socket = client.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        socket.send_to(b"attack-1.", "192.0.2.2:7").unwrap();
        eventually("it has alerted", || daemon.sanctl("alerts -o json").ok().contains(action));
        daemon.sanctl("trace --src 192.0.2.1 --dst 192.0.2.2 --dst-port 23").ok();
        daemon.sanctl("flow list").ok();
    }
}

#[test]
fn each_of_the_units_capabilities_is_needed() {
    let all = capabilities(&[UNIT]);
    for left_out in &all {
        let fewer: Vec<_> = all.iter().filter(|name| *name != left_out).cloned().collect();
        let (_client, server) = Host::pair();
        server.shell("ethtool -L eth0 rx 2 tx 2");
        let (mut daemon, arguments) = installed(&server, &fewer, "ids = 'inline'");
        daemon.spawn(&arguments);
        let asks = [format!("lacks {left_out}"), format!("takes {left_out}")];
        eventually(&asks[0], || asks.iter().any(|words| daemon.log().contains(words)));
    }
}

#[test]
fn the_drop_in_is_enough_for_sansock() {
    let server = Host::create();
    let settings = format!("sansock-group = {USER}\nsansock-socket = 'sansock'");
    let (mut daemon, arguments) =
        installed(&server, &capabilities(&[UNIT, "systemd/sansock.conf"]), &settings);
    daemon.start(&arguments);
    let socket = server.bind_udp("127.0.0.1:7000");
    let service = daemon.path("sansock");
    let flags = ["--attach", "daemon", "--daemon", service.to_str().unwrap(), "--allow", "::1"];
    server.enter(|| sanitizer_tests::sansock::filter(&socket, &flags)).ok();
    assert!(daemon.sanctl("sockets").ok().contains("udp:127.0.0.1:7000"));
}

#[test]
fn systemd_accepts_the_units() {
    let folder = tempfile::tempdir().unwrap();
    let programs = built("sanitizerd").with_file_name("").display().to_string();
    let copy = |name: &str, to: &str| {
        let text = deployed(&format!("systemd/{name}")).replace("/usr/bin/", &programs);
        fs::write(folder.path().join(to), text).unwrap();
    };
    let units = [
        "sanitizerd.service",
        "sanitizer-exporter.service",
        "sanitizer-list@feed.service",
        "sanitizer-list@feed.timer",
        "sansock-example.service",
    ];
    for file in units.map(|unit| unit.replace("@feed", "@")) {
        copy(&file, &file);
    }
    fs::create_dir(folder.path().join("sanitizerd.service.d")).unwrap();
    copy("sansock.conf", "sanitizerd.service.d/sansock.conf");

    let mut verify = Command::new("systemd-analyze");
    let said =
        run(verify.args(["verify", "--man=no"]).args(units.map(|it| folder.path().join(it))));
    // An unknown key is only a warning. Those about this machine's own units do not count.
    let folder = folder.path().to_str().unwrap();
    assert!(said.status == Some(0) && !said.stderr.contains(folder), "{said:?}");
}

#[test]
fn the_timers_service_loads_what_its_environment_names() {
    let (daemon, _client) = Daemon::with_client();
    daemon.write("one", "10.0.0.1\n");
    daemon.write("two", "10.0.0.2\n");
    let words = values(&["systemd/sanitizer-list@.service"], "ExecStart")[1..].join(" ");
    let words = words.replace("%i", "feed").replace("$OPTIONS", "--skip-bad-lines");
    let mut command = daemon.sanctl_command(&Vec::from_iter(words.split(' ')));
    run(command.env("SANCTL_SOURCES", " ")).fails_with("name a file or a URL");
    run(command.env("SANCTL_SOURCES", "one  two")).ok();
    assert_eq!(daemon.sanctl("set list feed").ok(), "10.0.0.1\n10.0.0.2\n");
}

#[test]
fn it_reports_readiness_and_reloads_and_is_silent_while_its_engine_is_stuck() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let systemd = UnixDatagram::bind(daemon.path("notify")).unwrap();
    // It reads all the time, as systemd does: a full socket would hold the daemon up.
    let (sender, messages) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut message = [0; 4096];
        while let Ok(length) = systemd.recv(&mut message) {
            _ = sender.send(String::from_utf8(message[..length].to_vec()).unwrap());
        }
    });
    let next = |patience| messages.recv_timeout(patience).ok();
    let until = |words: &str| {
        let mut message = String::new();
        eventually(words, || {
            message = next(PATIENCE).expect(words);
            message.contains(words)
        });
        message
    };
    let socket = daemon.path("notify");
    daemon.launcher = format!("env NOTIFY_SOCKET={} WATCHDOG_USEC=400000", socket.display()).leak();
    daemon.write_policy("policy.json", BLOCK_PORT_9);
    daemon.spawn("--interface eth0 --policy policy.json");
    assert_eq!(next(PATIENCE).unwrap(), "READY=1\nSTATUS=revision 1; filtering eth0\n");
    assert!(server.has_xdp("eth0"));
    daemon.sanctl("status").ok();
    until("WATCHDOG=1");

    let stall = stall_engine(&daemon);
    daemon.write("policy.json", "{");
    daemon.signal(Signal::SIGHUP);
    until("RELOADING=1\nMONOTONIC_USEC=");
    messages.try_iter().for_each(drop);
    // Only an examination that was past the engine already may still be reported.
    let late = std::iter::from_fn(|| next(Duration::from_millis(500)));
    assert!(late.take(2).count() <= 1);
    stall.end();
    assert!(until("READY=1").contains("the policy file was not applied"));
    until("WATCHDOG=1");

    daemon.signal(Signal::SIGTERM);
    until("STOPPING=1");
}

#[test]
fn the_package_writes_the_policy_on_its_first_install_only() {
    let root = tempfile::tempdir().unwrap();
    let put = |path: &str, text: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    let policy_after = |script: &str, arguments: &[&str]| {
        let text = deployed(&format!("debian/scripts/{script}"));
        let mut shell = Command::new("sh");
        run(shell.env("DPKG_ROOT", root.path()).args(["-c", &text, script]).args(arguments)).ok();
        fs::read_to_string(root.path().join("etc/sanitizer/policy.json")).ok()
    };
    put("etc/sanitizer/sanitizerd.toml", "");
    put("usr/lib/sysusers.d/sanitizer.conf", &deployed("debian/sysusers.conf"));
    put("usr/share/sanitizer/policy.json", "first");
    assert_eq!(policy_after("postinst", &["configure", ""]).unwrap(), "first");
    put("usr/share/sanitizer/policy.json", "second");
    assert_eq!(policy_after("postinst", &["configure", "1.0"]).unwrap(), "first");
    assert_eq!(policy_after("postrm", &["remove"]).unwrap(), "first");
    assert_eq!(policy_after("postrm", &["purge"]), None);
}

#[test]
fn at_boot_a_mirror_that_gets_an_address_falls_back_to_host() {
    let (client, server) = Host::pair();
    server.shell("ip address flush dev eth0");
    let mut daemon = Daemon::on(&server);
    daemon.start("--before-network --interface eth0 --ids mirror");
    server.shell("ip address add 192.0.2.2/24 dev eth0");
    eventually("it says so", || format!("{:?}", problems(&daemon)).contains("falls back"));
    client.echo(&server, "192.0.2.2", 1000);
}

#[test]
fn at_boot_missing_signatures_wait_for_a_reload() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.start("--before-network --interface eth0 --signatures late.rules");
    assert!(server.has_xdp("eth0"));
    assert!(format!("{:?}", problems(&daemon)).contains("late.rules"));
    daemon.write("late.rules", signature(1, ""));
    daemon.sanctl("signatures reload").ok();
    eventually("all is in place", || problems(&daemon).is_empty());
}

#[test]
fn at_boot_the_policy_is_attached_before_a_missing_file_ends_the_start() {
    for flags in [
        "--eve policy.json/absent",
        "--listen 127.0.0.1:7443 --tls-cert absent --tls-key absent --access absent",
    ] {
        let (_client, server) = Host::pair();
        let daemon = Daemon::on(&server);
        daemon.write_policy("policy.json", BLOCK_PORT_9);
        let flags = format!("--interface eth0 --policy policy.json {flags}");
        daemon.attempt(&flags).fails_with("absent");
        assert!(!server.has_xdp("eth0"));
        daemon.attempt(&format!("--before-network {flags}")).fails_with("absent");
        assert!(server.has_xdp("eth0"));
    }
}

#[test]
fn at_boot_a_bad_first_policy_ends_the_start_and_systemd_is_told_why() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let systemd = UnixDatagram::bind(daemon.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    daemon.launcher = format!("env NOTIFY_SOCKET={}", daemon.path("notify").display()).leak();
    daemon.write("policy.json", "{");
    daemon.spawn("--before-network --interface eth0 --policy policy.json");
    let mut message = [0; 4096];
    let length = systemd.recv(&mut message).unwrap();
    let message = String::from_utf8_lossy(&message[..length]);
    assert!(message.starts_with("STATUS=no interface was attached"), "{message}");
    assert!(message.contains("policy.json: line 1") && !server.has_xdp("eth0"), "{message}");
}

#[test]
fn at_boot_a_missing_interface_is_a_problem_once_another_is_in_use() {
    let (_client, server) = Host::pair();
    server.shell("ip address flush dev eth0");
    let mut daemon = Daemon::on(&server);
    daemon.start("--before-network --interface eht0");
    assert!(problems(&daemon).is_empty());

    server.shell("ip address add 192.0.2.2/24 dev eth0");
    let words = "eht0 has not appeared, while eth0 has an address and is unfiltered now";
    eventually("it says so", || format!("{:?}", problems(&daemon)).contains(words));
    assert_eq!(daemon.log().matches(&format!("ERROR {words}")).count(), 1);
    server.shell("ip link add eht0 type veth");
    eventually("all is in place", || problems(&daemon).is_empty());
}

#[test]
fn a_pinned_interface_stays_filtered_while_a_named_one_is_missing() {
    let (mut daemon, client) = Daemon::with_client();
    daemon.stop(Signal::SIGTERM);
    daemon.start("--before-network --interface eht0");
    let status = daemon.sanctl("status").ok();
    assert!(status.contains("no longer named") && status.contains("unfiltered after a reboot"));
    daemon.apply(BLOCK_PORT_9);
    client.wire("eth0").send(&crate::support::datagram(9));
    daemon.expect_count("/drops/rule", 1);

    daemon.host.shell("ip link add eht0 type veth");
    eventually("it has moved", || daemon.host.has_xdp("eht0") && !daemon.host.has_xdp("eth0"));
}
