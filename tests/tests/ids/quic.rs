//! A QUIC flow stays in the kernel, and no handshake in it does.

use std::collections::BTreeMap;

use sanitizer_signatures::Direction::{ToClient, ToServer};
use sanitizer_tests::fuzz::quic_packets::{ONE, client_hello, crypto, initial, server_hello};
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};

#[test]
fn a_hello_is_seen_behind_noise_and_behind_an_earlier_connection() {
    let up = |payload| Packet { ports: (40_000, 443), payload, ..Packet::v4(UDP) };
    let down = |payload| {
        let Packet { src, dst, .. } = up(Vec::new());
        Packet { src: dst, dst: src, ports: (443, 40_000), ..up(payload) }
    };
    let mut packets = Vec::new();
    for id in [b"first id", b"other id"] {
        packets.extend((0..1_000).flat_map(|_| [up(vec![0x40; 40]), down(vec![0x41; 1_200])]));
        packets.push(up(initial(ONE, ToServer, id, &crypto(0, &client_hello("evil")))));
        packets.push(down(initial(ONE, ToClient, id, &crypto(0, &server_hello()))));
    }
    let frames = Vec::from_iter(packets.iter().map(Packet::frame));
    let rule = r#"alert quic any any -> any any (quic.sni; content:"evil"; sid:1;)"#;
    for mode in PREFILTER_MODES {
        let replayed = Replayed::frames(&frames, rule, mode);
        assert_eq!(replayed.by_sid(), BTreeMap::from([(1, 2)]), "{mode}");
        assert!(!mode.is_empty() || replayed.count("inspected") < 100, "{}", replayed.summary);
    }
}
