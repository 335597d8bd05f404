//! `offload_af_xdp` and its consumers.

use std::net::UdpSocket;
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_api::v1::consume_packets_request::{Drop, Pass, Verdict};
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::frames;
use sanitizer_tests::hosts::{Host, Wire};
use sanitizer_tests::program::{PATIENCE, eventually};
use serde_json::Value;
use tokio_stream::wrappers::ReceiverStream;

use crate::support::{MODES, datagram_with, refusal};

const PORT: u16 = 9;

struct Lab {
    daemon: Daemon,
    wire: Wire,
    listener: UdpSocket,
    _client: Host,
}

fn datagram(payload: &[u8]) -> Vec<u8> {
    datagram_with(PORT, payload)
}

impl Lab {
    fn new(arguments: &str) -> Self {
        let (client, server) = Host::pair();
        for host in [&client, &server] {
            host.shell("ip link set eth0 mtu 9000; ethtool -L eth0 rx 2 tx 2");
        }
        let mut daemon = Daemon::on(&server);
        daemon.write("test.rules", r#"drop udp any any -> any any (content:"evil"; sid:1;)"#);
        daemon.start(&format!("--interface eth0 {arguments}"));
        daemon
            .apply(r#""rules": [{"protocol": "udp", "dst_port": 9, "action": "offload_af_xdp"}]"#);
        let listener = server.bind_udp(("0.0.0.0", PORT));
        listener.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { daemon, wire: client.wire("eth0"), listener, _client: client }
    }

    fn send(&self, payload: &[u8]) {
        self.wire.send(&datagram(payload));
    }

    #[track_caller]
    fn expect(&self, payload: &[u8]) {
        let mut buffer = [0; 10_000];
        let length = self.listener.recv(&mut buffer).unwrap();
        assert_eq!(&buffer[..length], payload);
    }

    fn status(&self) -> Value {
        self.daemon.sanctl("offload status -o json").json()["interfaces"][0].clone()
    }

    #[track_caller]
    fn expect_fate(&self, fate: &str, count: u64) {
        eventually(&format!("{fate} is {count}"), || self.status()["fates"][fate] == count);
    }
}

#[test]
fn a_file_takes_copies_up_to_its_limit_and_the_packets_go_on() {
    for mode in MODES {
        let lab = Lab::new(&format!("--xdp-mode {mode}"));
        lab.daemon.sanctl("offload start eth0 --consumer file --max-file-bytes 10000").ok();
        let payloads =
            [b"short".to_vec(), (0..8900).map(|index| index as u8).collect(), vec![7; 2000]];
        for payload in &payloads {
            lab.send(payload);
            lab.expect(payload);
        }
        lab.expect_fate("passed", 3);
        let status = lab.status();
        assert_eq!(status["fates"]["not_copied"], 1);
        lab.daemon.expect_count("/total/offloaded", 3);

        lab.daemon.sanctl("offload stop eth0").ok();
        assert_eq!(
            frames(status["file"].as_str().unwrap().as_ref()),
            [0, 1].map(|it| datagram(&payloads[it]))
        );
        assert_eq!(lab.status()["sockets"], Value::Array(Vec::new()));
        assert!(!lab.daemon.host.shell("ip link").contains("sanitizer0"));
    }
}

#[test]
fn the_ids_decides_on_offloaded_packets() {
    let lab = Lab::new("--signatures test.rules");
    lab.daemon.sanctl("offload start eth0").ok();
    lab.send(b"evil");
    lab.expect_fate("dropped", 1);
    lab.send(b"good");
    lab.expect(b"good");
}

#[test]
fn without_a_socket_or_room_offload_fails_closed_unless_told_otherwise() {
    let mut lab = Lab::new("");
    lab.send(b"no socket");
    lab.daemon.expect_count("/drops/offload_unavailable", 1);

    lab.daemon.sanctl("offload start eth0 --consumer watch --ring-size 64").ok();
    lab.daemon.freeze();
    for _ in 0..200 {
        lab.send(b"waits");
        std::thread::sleep(Duration::from_micros(200));
    }
    lab.daemon.signal(Signal::SIGCONT);
    eventually("each packet has passed or been dropped", || {
        let [full, passed] = [
            lab.daemon.stats()["drops"]["offload_full"].clone(),
            lab.status()["fates"]["passed"].clone(),
        ];
        full.as_u64().unwrap() + passed.as_u64().unwrap() == 200 && passed.as_u64() <= Some(128)
    });

    lab.daemon.sanctl("offload start eth0 --consumer watch --fail-open").ok();
    lab.daemon.stop(Signal::SIGTERM);
    lab.listener.set_nonblocking(true).unwrap();
    while lab.listener.recv(&mut [0]).is_ok() {}
    lab.listener.set_nonblocking(false).unwrap();
    lab.send(b"bypass");
    lab.expect(b"bypass");

    lab.daemon.start("--interface eth0");
    lab.daemon.expect_count("/offload_bypassed", 1);
    lab.send(b"after the restart");
    lab.expect(b"after the restart");
    lab.expect_fate("passed", 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_passes_drops_and_replaces_while_another_watches() {
    let lab = Lab::new("");
    lab.daemon.sanctl("offload start eth0 --consumer stream").ok();
    lab.send(b"nobody listens");
    lab.expect_fate("failed_closed", 1);

    let mut service = lab.daemon.client().await.offload();
    let mut copies = service.watch_packets(v1::WatchPacketsRequest {}).await.unwrap().into_inner();
    let (answers, receiver) = tokio::sync::mpsc::channel(1);
    let mut questions =
        service.consume_packets(ReceiverStream::new(receiver)).await.unwrap().into_inner();
    assert_eq!(
        refusal(service.consume_packets(tokio_stream::pending()).await).0,
        ErrorReason::LimitExceeded
    );

    for (payload, verdict) in [
        ("drop", Some(Verdict::Drop(Drop {}))),
        ("unanswered", None),
        ("pass", Some(Verdict::Pass(Pass {}))),
        ("replace", Some(Verdict::Replacement(datagram(b"sanitized")))),
    ] {
        lab.send(payload.as_bytes());
        let question = questions.message().await.unwrap().unwrap();
        assert_eq!(question.packet.as_ref().unwrap().frame, datagram(payload.as_bytes()));
        assert_eq!(copies.message().await.unwrap().unwrap().packet, question.packet);
        if verdict.is_some() {
            answers.send(v1::ConsumePacketsRequest { id: question.id, verdict }).await.unwrap();
        }
    }
    lab.expect(b"pass");
    lab.expect(b"sanitized");
    lab.expect_fate("dropped", 1);
    lab.expect_fate("failed_closed", 2);

    answers.send(v1::ConsumePacketsRequest { id: 1, verdict: None }).await.unwrap();
    assert_eq!(refusal(questions.message().await), (ErrorReason::InvalidField, "verdict".into()));
}

#[test]
fn a_sender_cannot_pass_a_frame_off_as_returned() {
    let lab = Lab::new("--xdp-mode generic");
    lab.daemon.sanctl("offload start eth0 --consumer stream").ok();
    lab.wire.send(&[&[0xff; 12][..], &[0x88, 0xb5], &[0; 16], &datagram(b"forged")].concat());
    lab.daemon.expect_count("/protocols/non_ip/packets", 1);
    lab.daemon.sanctl("offload start eth0 --consumer watch").ok();
    lab.send(b"honest");
    lab.expect(b"honest");
}

#[test]
fn bad_settings_change_nothing() {
    let lab = Lab::new("");
    lab.daemon.sanctl("offload start eth0 --queues 1").ok();
    let before = lab.status();
    assert_eq!(before["sockets"].as_array().unwrap().len(), 1);
    lab.daemon.sanctl("offload start eth0 --ring-size 1000").fails_with("power of two");
    lab.daemon.sanctl("offload start eth7").fails_with("eth7");
    lab.daemon.sanctl("offload stop eth7").fails_with("eth7");
    lab.daemon.sanctl("offload start eth0 --consumer file --dry-run").ok();
    lab.daemon.sanctl("offload stop eth0 --dry-run").ok();
    assert_eq!(lab.status(), before);
}
