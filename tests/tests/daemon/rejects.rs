//! `reject`, in rules and in signatures.

use std::io::{ErrorKind, Read, Write};
use std::time::Instant;

use sanitizer_tests::calls::{Call, Fate};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{ICMP, Packet, RST, TCP, UDP};
use sanitizer_tests::program::eventually;
use sanitizer_tests::transfer::{Feature, Transfer};

use crate::connections::{Network, start};
use crate::support::{MODES, take_answers};

#[test]
fn a_caller_is_refused_whichever_way_it_calls() {
    let policy = r#""rules": [{"dst_port": 23, "action": "reject"},
        {"direction": "out", "dst_port": 25, "action": "reject"}]"#;
    for mode in MODES.into_iter().chain(["auto"]) {
        let network = Network::new();
        let Network { router, peer, .. } = &network;
        let daemon = start(router, policy, &format!("--interface eth1 --xdp-mode {mode}"));
        if mode == "native" {
            take_answers(&daemon, peer, "eth0");
        }
        for ((inner, outer), own) in
            network.outbound().into_iter().zip(["198.51.100.1", "2001:db8:1::1"])
        {
            for (end, call) in [inner, (router, own)]
                .into_iter()
                .flat_map(|end| [Call::tcp, Call::udp].map(|call| (end, call)))
            {
                println!("{mode}");
                call(outer, end, 23).expect(Fate::Refused);
                call(end, outer, 25).expect(Fate::Refused);
                call(outer, end, 25).expect(Fate::Succeeded);
                call(end, outer, 23).expect(Fate::Succeeded);
            }
        }
        assert_eq!([daemon.count("/drops/reject"), daemon.count("/sent/drops/reject")], [8, 8]);
    }
}

#[test]
fn errors_and_groups_get_no_answer_and_a_flood_gets_few() {
    let (client, server) = Host::pair();
    server.shell("ip link set eth0 address 02:00:00:00:00:02");
    client.shell(
        "ip link set eth0 address 02:00:00:00:00:01
        nft 'table ip watch { counter answers {}; chain in { type filter hook prerouting priority 0; counter name answers; }; }'",
    );
    let daemon = start(
        &server,
        r#""rules": [{"src": "192.0.2.1", "action": "reject"}]"#,
        "--interface eth0",
    );
    let answers = || {
        let listed = client.shell("nft list counter ip watch answers");
        listed.split_whitespace().find_map(|it| it.parse::<u64>().ok()).unwrap()
    };
    let (wire, to) =
        (client.wire("eth0"), |dst: [u8; 4]| Packet { dst: dst.into(), ..Packet::v4(UDP) });
    let mut to_all = Packet::v4(UDP).frame();
    to_all[..6].fill(0xff);
    let silent = [
        Packet { flags: RST, ..Packet::v4(TCP) },
        Packet { ports: (3, 3), ..Packet::v4(ICMP) },
        Packet { fragment: Some((9, false)), ..Packet::v4(UDP) },
        to([224, 0, 0, 251]),
        to([255; 4]),
        to([192, 0, 2, 255]),
    ];
    silent.iter().map(Packet::frame).chain([to_all]).for_each(|frame| wire.send(&frame));
    daemon.expect_count("/drops/reject", 7);
    assert_eq!(answers(), 0);

    let (frame, begun) = (Packet::v4(UDP).frame(), Instant::now());
    (0..20_000).for_each(|_| wire.send(&frame));
    let most = 200 + begun.elapsed().as_millis() as u64;
    daemon.expect_count("/drops/reject", 20_007);
    eventually("each is accounted for", || {
        answers() + daemon.count("/unanswered_rejects") == 20_000
    });
    assert!((1..=most).contains(&answers()), "{} of at most {most}", answers());
}

#[test]
fn a_signature_resets_both_ends() {
    for mode in MODES {
        let network = Network::new();
        let mut daemon = Daemon::on(&network.router);
        daemon.write(
            "test.rules",
            r#"reject tcp any any -> any any (content:"evil payload"; sid:1;)"#,
        );
        daemon.start(&format!(
            "--interface eth1 --xdp-mode {mode} --ids inline --signatures test.rules"
        ));
        for (inner, outer) in network.outbound() {
            for (client, server) in [(inner, outer), (outer, inner)] {
                let transfer = Transfer::open(client, server, Feature::None);
                transfer.exchange(100_000);
                (&transfer.client).write_all(b"an evil payload").unwrap();
                for mut end in [&transfer.client, &transfer.server] {
                    let read = end.read(&mut [0; 100]).map_err(|error| error.kind());
                    assert_eq!(read, Err(ErrorKind::ConnectionReset), "{mode} from {}", client.1);
                }
            }
        }
    }
}
