//! Records and evidence, on a live interface.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{PATIENCE, eventually, run};
use sanitizer_tests::replay::{read_eve, sid};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::credentials::{ADDRESS, secured_daemon, secured_flags};
use crate::support::{MODES, problems};

/// The daemon's host fetches a file over HTTP.
fn download(daemon: &Daemon, server: &Host, file: &[u8]) {
    let listener = server.listen("192.0.2.1:80");
    let address = listener.local_addr().unwrap();
    let mut near = daemon.host.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
    let (mut far, _) = listener.accept().unwrap();
    near.set_read_timeout(Some(PATIENCE)).and(far.set_read_timeout(Some(PATIENCE))).unwrap();
    let mut pass = |bytes: &[u8], is_request| {
        let (from, to) = if is_request { (&mut near, &mut far) } else { (&mut far, &mut near) };
        from.write_all(bytes).and_then(|()| to.read_exact(&mut vec![0; bytes.len()])).unwrap();
    };
    pass(b"GET /setup.exe HTTP/1.1\r\nHost: example.org\r\n\r\n", true);
    pass(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", file.len()).as_bytes(), false);
    file.chunks(10_000).for_each(|piece| pass(piece, false));
}

fn large_file() -> Vec<u8> {
    (0..150_000u32).flat_map(u32::to_be_bytes).collect()
}

fn of_type(daemon: &Daemon, name: &str) -> Vec<Value> {
    let mut events = read_eve(&daemon.path("eve.json"));
    events.retain(|event| event["event_type"] == name);
    events
}

#[test]
fn records_need_no_signatures_and_a_stop_ends_the_flows() {
    let file = large_file();
    for (mode, placement) in MODES.into_iter().zip(["host", "inline"].into_iter().cycle()) {
        let (server, own) = Host::pair();
        let mut daemon = Daemon::on(&own);
        let events = "--eve eve.json --eve-types flow,http,fileinfo,stats";
        daemon.start(&format!("--interface eth0 --xdp-mode {mode} --ids {placement} {events}"));
        download(&daemon, &server, &file);
        eventually("the file has a record", || !of_type(&daemon, "fileinfo").is_empty());
        assert_eq!(problems(&daemon), [""; 0]);
        assert!(daemon.stop(Signal::SIGTERM));

        let [http, fileinfo] = ["http", "fileinfo"].map(|name| of_type(&daemon, name).remove(0));
        assert_eq!([&http["http"]["url"], &http["in_iface"]], ["/setup.exe", "eth0"]);
        let facts = ["state", "size", "sha256"].map(|key| &fileinfo["fileinfo"][key]);
        let expected = json!(["CLOSED", file.len(), hex::encode(Sha256::digest(&file))]);
        assert_eq!(json!(facts), expected, "{mode}");
        let flows = of_type(&daemon, "flow");
        let flow = flows.iter().find(|it| it["flow_id"] == http["flow_id"]).unwrap();
        assert!(flow["flow"]["bytes_toclient"].as_u64() > Some(file.len() as u64), "{flow}");
        assert_eq!(flow["community_id"], http["community_id"]);
        let stats = of_type(&daemon, "stats").pop().unwrap();
        assert!(stats["stats"]["decoder"]["bytes"].as_u64() > Some(file.len() as u64), "{stats}");
    }
}

#[test]
fn a_hash_matches_a_file_that_is_longer_than_what_is_searched() {
    let ((server, own), file) = (Host::pair(), large_file());
    let (mut daemon, hash) = (Daemon::on(&own), hex::encode(Sha256::digest(&file)));
    daemon.write("bad.sha256", &hash);
    daemon.write(
        "test.rules",
        "alert http any any -> any any (filesha256:bad.sha256; sid:1;)
         alert http any any -> any any (filesha256:!bad.sha256; sid:2;)",
    );
    daemon.start("--interface eth0 --signatures test.rules --eve eve.json");
    download(&daemon, &server, &file);
    eventually("it has alerted", || !of_type(&daemon, "alert").is_empty());
    assert!(daemon.stop(Signal::SIGTERM));
    let events = read_eve(&daemon.path("eve.json"));
    assert_eq!(Vec::from_iter(events.iter().map(sid)), [1]);
    assert_eq!(events[0]["files"][0]["sha256"], hash);
}

#[test]
fn payloads_reach_only_clients_that_may_capture() {
    let (mut daemon, _) = secured_daemon();
    daemon.stop(Signal::SIGTERM);
    daemon.write("test.rules", r#"alert udp any any -> any 7 (content:"user="; sid:1;)"#);
    daemon.start(&format!("{} --signatures test.rules --eve-payload", secured_flags()));
    let socket = daemon.host.bind_udp("127.0.0.1:7");
    socket.send_to(b"user=root secret", "127.0.0.1:7").unwrap();
    let latest = |words: &[&str], token: &str| {
        let mut command = daemon.sanctl_command(&[words, &["-o", "json", "--last", "1"]].concat());
        command.env("SANCTL_SERVER", format!("https://{ADDRESS}")).env("SANCTL_CA", "ca.pem");
        daemon.host.enter(|| run(command.env("SANCTL_TOKEN", token))).ok()
    };
    eventually("it has alerted", || !latest(&["alerts"], "admin-token").is_empty());
    for command in ["alerts", "events"] {
        let [mut full, bare] = ["admin-token", "viewer-token"]
            .map(|token| latest(&[command], token).parse::<Value>().unwrap());
        assert_eq!(full["payload_printable"], "user=root secret");
        for key in ["payload", "payload_printable", "payload_length", "packet", "packet_info"] {
            full.as_object_mut().unwrap().remove(key).unwrap();
        }
        assert_eq!(bare, full);
    }
}
