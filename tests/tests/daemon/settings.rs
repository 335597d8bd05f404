//! The settings file, the log, following files, starting early, and what the programs say of themselves.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{built, eventually, run};
use serde_json::Value;

use crate::support::{BLOCK_PORT_9, datagram, signatures};

fn events(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn a_settings_file_starts_a_daemon_that_logs_json() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    fs::create_dir(daemon.path("etc")).unwrap();
    daemon.write_policy("etc/policy.json", BLOCK_PORT_9);
    let settings = r#"
        interface = ["eth0"]
        policy = "policy.json"
        xdp-mode = "native"
        max-flows = 1_024
        log-format = "json"
        log-level = "error""#;
    daemon.write("etc/daemon.toml", settings);
    daemon.launcher = "env SANITIZER_LOG=info";
    daemon.start("--config etc/daemon.toml --xdp-mode generic");
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/total/dropped", 1);
    daemon.stop(Signal::SIGTERM);
    let log = events(&daemon.log());
    assert!(log.iter().any(|event| event["interface"] == "eth0" && event["mode"] == "generic"));
    assert!(log.iter().any(|it| it["author"] == "file etc/policy.json" && it["revision"] == 1));

    let failed = daemon.attempt("--config etc/daemon.toml --interface eth9");
    failed.fails_with("there is no interface");
    assert_eq!(events(&failed.stderr)[0]["level"], "ERROR");

    for (settings, words) in [
        ("\npolcy = 'a'", r#"bad.toml:2: unknown setting "polcy"; the nearest is "policy""#),
        ("ids = ['eth0=on']", r#"bad.toml:1: ids: "eth0=on": expected host, inline"#),
        ("interface = 'eth0'\ntls-cert = 'a'", "--tls-key"),
    ] {
        daemon.write("bad.toml", settings);
        let refused = daemon.attempt("--config bad.toml");
        assert!(refused.status == Some(2) && refused.stderr.contains(words), "{refused:?}");
    }
}

#[test]
fn watch_follows_the_policy_its_sets_and_the_signatures() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    fs::create_dir(daemon.path("rules")).unwrap();
    daemon.write("rules/a.rules", signatures(1..=2));
    daemon.write_policy("policy.json", BLOCK_PORT_9);
    daemon.start("--interface eth0 --policy policy.json --signatures rules --watch");
    let is_listed = |address| daemon.sanctl(&format!("set test bad {address}")).status == Some(0);

    daemon.write("policy.json", "{");
    eventually("the error shows", || daemon.sanctl("status").ok().contains("was not applied"));
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/total/dropped", 1);

    daemon.write("bad.txt", "203.0.113.1\n");
    daemon.write("policy.json", r#"{"version": "1", "sets": {"bad": {"files": ["bad.txt"]}}}"#);
    eventually("the policy is applied", || is_listed("203.0.113.1"));
    daemon.write("bad.txt", "203.0.113.2\n");
    eventually("the set's file is read", || is_listed("203.0.113.2"));
    daemon.write("rules/b.rules", signatures(3..=3));
    eventually("the new file is loaded", || daemon.log().contains(r#""--watch" loaded=3"#));
}

#[test]
fn a_file_that_an_unconfirmed_commit_held_back_is_applied_after_it() {
    for (restarts, end) in [(false, "rollback"), (true, "confirm")] {
        let mut daemon = Daemon::on(&Host::create());
        let arguments = "--interface lo --policy policy.json --watch";
        daemon.write_policy("policy.json", "");
        daemon.start(arguments);
        daemon.sanctl(r#"rule add {"action":"pass"} --confirm-within 1h"#).ok();
        daemon.write_policy("policy.json", r#""rules": [{"name": "edited", "action": "pass"}]"#);
        if restarts {
            daemon.stop(Signal::SIGKILL);
            daemon.start(arguments);
        }
        let is_held = || daemon.sanctl("status").ok().contains("will be applied once");
        eventually("the file waits", is_held);
        daemon.sanctl(end).ok();
        eventually("the file is applied", || daemon.sanctl("rule get edited").status == Some(0));
        eventually("the problem is gone", || !is_held());
    }
}

#[test]
fn before_the_network_an_interface_and_an_address_may_come_later() {
    let (client, server) = (Host::create(), Host::create());
    let mut daemon = Daemon::on(&server);
    daemon.write_policy("policy.json", BLOCK_PORT_9);
    let keys = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    daemon.write("cert.pem", keys.cert.pem());
    daemon.write("key.pem", keys.signing_key.serialize_pem());
    daemon.write("access.json", r#"{"clients": []}"#);
    let flags = "--policy policy.json --listen unix:socket --listen 192.0.2.2:7443 \
        --listen [2001:db8::2]:7443 --tls-cert cert.pem --tls-key key.pem --access access.json";
    daemon.attempt(&format!("--interface lo {flags}")).fails_with("cannot listen on 192.0.2.2");

    daemon.start(&format!("--before-network --interface eth0 --ids eth0=inline {flags}"));
    assert!(daemon.sanctl("status").ok().contains("it will be attached when it appears"));
    client.connect("eth0", &server, "eth0");
    eventually("it is attached", || server.has_xdp("eth0"));
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/total/dropped", 1);

    server.shell(
        "ip address add 192.0.2.2/24 dev eth0; ip address add 2001:db8::2/64 dev eth0 nodad",
    );
    for address in ["192.0.2.2:7443", "[2001:db8::2]:7443"] {
        eventually("it listens", || server.enter(|| std::net::TcpStream::connect(address).is_ok()));
    }
}

#[test]
fn every_program_writes_its_completions_and_manual_pages() {
    let folder = tempfile::tempdir().unwrap();
    for (program, page, flag) in [
        ("sanitizerd", "sanitizerd-replay.1", "midstream"),
        ("sanctl", "sanctl-rule-add.1", "comment"),
        ("sansock", "sansock.1", "allow"),
        ("sanitizer-exporter", "sanitizer-exporter.1", "server"),
    ] {
        let command = || Command::new(built(program));
        run(command().arg("manual").arg(folder.path())).ok();
        assert!(fs::read_to_string(folder.path().join(page)).unwrap().contains(flag), "{page}");
        for shell in ["zsh", "fish", "bash"] {
            let script = run(command().args(["completions", shell])).ok();
            assert!(script.contains(flag), "{program} in {shell}");
            fs::write(folder.path().join(shell), script).unwrap();
        }
        let complete = format!(
            "source ./bash; COMP_WORDS=({program} man) COMP_CWORD=1
            $(complete -p {program} | sed 's/.*-F //; s/ .*//') {program} man {program}
            echo $COMPREPLY"
        );
        let offered = run(Command::new("bash").current_dir(&folder).args(["-c", &complete]));
        assert_eq!(offered.ok(), "manual\n", "{program}");
    }
}
