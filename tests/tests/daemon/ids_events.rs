//! Decoder events, stream events and checksums on a live interface.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use sanitizer_tests::conversation::{CLIENT, Conversation};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Checksum, Packet, TCP, UDP};
use sanitizer_tests::program::eventually;
use sanitizer_tests::replay::{read_eve, sid};

use crate::support::MODES;

const RULES: &str = "
    alert pkthdr any any -> any any (decode-event:ipv4.trunc_pkt; sid:1;)
    alert pkthdr any any -> any any (decode-event:ethernet.unknown_ethertype; sid:2;)
    alert udp any any -> any any (udpv4-csum:invalid; sid:3;)
    alert tcp any any -> any any (tcpv4-csum:invalid; sid:11;)
    alert tcp any any -> any any (tcpv6-csum:invalid; sid:12;)
    alert ip any any -> any any (ipv4-csum:invalid; sid:13;)
    alert tcp any any -> any any (decode-event:tcp.opt_invalid_len; sid:14;)
    alert tcp any any -> any any (stream-event:3whs_ack_data_inject; sid:15;)";

#[test]
fn odd_frames_alert_and_offloaded_traffic_is_still_bypassed() {
    for (mode, placement) in MODES.into_iter().flat_map(|it| [(it, "host"), (it, "inline")]) {
        let (client, server) = Host::pair();
        let mut daemon = Daemon::on(&server);
        daemon.write("test.rules", RULES);
        let ids = format!("--ids {placement} --signatures test.rules --eve eve.json");
        daemon.start(&format!("--interface eth0 --xdp-mode {mode} {ids}"));
        for address in ["192.0.2.2", "2001:db8::2"] {
            client.echo(&daemon.host, address, 30_000_000);
        }
        let interests = daemon.stats()["ids"]["interests"].take();
        assert!(interests["none"].as_u64() > interests["header"].as_u64(), "{mode}: {interests}");

        let datagram = Packet { payload: vec![b'~'; 200], ..Packet::v4(UDP) };
        let wire = client.wire("eth0");
        wire.send(&datagram.frame()[..100]);
        wire.send(&[&datagram.frame()[..12], &[0x88, 0xb6], &[0; 46]].concat());
        wire.send(&Packet { checksum: Checksum::Fixed(1), ..datagram }.frame());
        let sids = || BTreeSet::from_iter(read_eve(&daemon.path("eve.json")).iter().map(sid));
        eventually("each odd frame has alerted", || sids().is_superset(&[1, 2, 3].into()));
        assert_eq!(sids().len(), 3, "{mode}, {placement}: {:?}", sids());
        assert_eq!(daemon.count("/drops/truncated_ip_packet"), 1);
    }
}

#[test]
fn a_stop_ends_the_flows_that_are_open() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.write(
        "test.rules",
        r#"alert tcp any any -> any any (content:"needle"; flow:only_stream; sid:1;)"#,
    );
    daemon.start(
        "--interface eth0 --ids mirror --force-mirror --signatures test.rules --eve eve.json",
    );
    // The match lies behind a hole, which only the flow's end gives up.
    let mut flow = Conversation::open(Packet::v4(TCP));
    flow.send(CLIENT, b"lost");
    flow.frames.pop();
    flow.send(CLIENT, b"needle");
    let wire = client.wire("eth0");
    flow.frames.iter().for_each(|frame| wire.send(frame));
    daemon.expect_count("/ids/counters/packets", 4);
    assert!(read_eve(&daemon.path("eve.json")).is_empty());
    assert!(daemon.stop(Signal::SIGTERM));
    assert_eq!(Vec::from_iter(read_eve(&daemon.path("eve.json")).iter().map(sid)), [1]);
}
