//! Tunnels, and other headers around IP.

use crate::rig::*;

const RULE: &str =
    r#"alert tcp any any -> any 80 (flow:established; content:"evil payload"; sid:1;)"#;

fn over_udp(port: u16, header: &[u8], inner: &[u8]) -> Vec<u8> {
    Talk::between("172.16.0.1:50000", &format!("172.16.0.2:{port}"))
        .udp(CLIENT, &[header, inner].concat())
}

fn over_ip(protocol: u8, header: &[u8], inner: &[u8]) -> Vec<u8> {
    Talk::between("[fd00::1]:0", "[fd00::2]:0").raw(protocol, &[header, inner].concat())
}

fn vxlan(frame: &[u8]) -> Vec<u8> {
    over_udp(4789, b"\x08\0\0\0\0\0\x01\0", frame)
}

fn after_addresses(header: &[u8], frame: &[u8]) -> Vec<u8> {
    [&frame[..12], header, &frame[14..]].concat()
}

#[test]
fn streams_are_followed_inside() {
    type Wrap = fn(&[u8]) -> Vec<u8>;
    let wrappings: [(&str, Wrap); 13] = [
        ("VXLAN", vxlan),
        ("VXLAN twice", |frame| vxlan(&vxlan(frame))),
        ("Geneve", |frame| over_udp(6081, b"\x01\0\x65\x58\0\0\x01\0opts", frame)),
        ("Geneve with IP", |frame| over_udp(6081, b"\0\0\x08\0\0\0\x01\0", &frame[14..])),
        ("GRE", |frame| over_ip(47, b"\xa0\0\x08\0sum key.", &frame[14..])),
        ("GRE with Ethernet", |frame| over_ip(47, b"\0\0\x65\x58", frame)),
        ("ERSPAN I", |frame| over_ip(47, b"\0\0\x88\xbe", frame)),
        ("ERSPAN II", |frame| over_ip(47, b"\x10\0\x88\xbeseq.\x10\0\0\0\0\0\0\0", frame)),
        ("ERSPAN III", |frame| over_ip(47, b"\0\0\x22\xeb\x20\0\0\0time\0\0\0\x01platform", frame)),
        ("IP in IP", |frame| over_ip(4, b"", &frame[14..])),
        ("two VLAN tags", |frame| after_addresses(b"\x88\xa8\0\x07\x81\0\0\x08\x08\0", frame)),
        ("MPLS", |frame| after_addresses(b"\x88\x47\0\x01\0\x40\0\x02\x01\x40", frame)),
        ("PPPoE", |frame| after_addresses(b"\x88\x64\x11\0\0\x01\0\0\0\x21", frame)),
    ];
    for (name, wrap) in wrappings {
        let (mut rig, mut talk) = (Rig::new(RULE), Talk::new());
        for (side, flags, text) in [
            (CLIENT, SYN, ""),
            (SERVER, SYN | ACK, ""),
            (CLIENT, ACK, "evil p"),
            (CLIENT, ACK, "ayload"),
        ] {
            assert_eq!(rig.send(&wrap(&talk.next(side, flags, text.as_bytes()))).bypass, None);
        }
        assert_eq!(rig.alerts.len(), 1, "{name}");
        assert_eq!(rig.alerts[0]["src_ip"], "10.0.0.1", "{name}");
    }
}

#[test]
fn a_drop_inside_drops_the_outer_packet_even_in_fragments() {
    let mut rig = Rig::inline(r#"drop udp any any -> any 80 (content:"evil"; sid:1;)"#);
    let outer = vxlan(&Talk::v6().udp(CLIENT, b"evil"));
    let drops = [0..32, 32..fragmentable(&outer)].map(|it| rig.send(&fragment(&outer, 1, it)).drop);
    assert_eq!(drops, [false, true]);
}

#[test]
fn nesting_has_a_limit() {
    let mut rig = Rig::new(r#"alert udp any any -> any 80 (content:"evil"; sid:1;)"#);
    let mut frame = Talk::new().udp(CLIENT, b"evil");
    for _ in 0..8 {
        frame = vxlan(&frame);
        rig.send(&frame);
    }
    assert_eq!((rig.sids().len(), rig.engine.counters().tracking.tunnel_depth_hits), (6, 2));
}
