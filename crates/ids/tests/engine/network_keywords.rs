//! The keywords on VLAN tags and on a flow's size and age, and `bypass`.

use serde_json::json;

use crate::rig::*;

fn tagged(frame: &[u8], ids: &[u16]) -> Vec<u8> {
    let tags = ids.iter().flat_map(|id| [0x8100, *id]).flat_map(u16::to_be_bytes);
    frame[..12].iter().copied().chain(tags).chain(frame[12..].iter().copied()).collect()
}

#[test]
fn a_vlan_id_is_tested_in_the_layers_that_are_named() {
    let mut rig = Rig::new(&rules(&[
        "vlan.id:300;",
        "vlan.id:300,0;",
        "vlan.id:300,-1;",
        "vlan.id:>100,all;",
        "vlan.id:!300,1;",
        "vlan.layers:0;",
        "vlan.layers:>1;",
    ]));
    let cases: [(&[u16], &[u64]); 4] = [
        (&[], &[6]),
        (&[300], &[1, 2, 3, 4]),
        (&[7, 300], &[1, 3, 7]),
        (&[300, 200, 400], &[1, 2, 4, 5, 7]),
    ];
    for (ids, sids) in cases {
        rig.send(&tagged(&Talk::new().udp(CLIENT, b"a"), ids));
        assert_eq!(rig.sids(), sids, "{ids:?}");
    }
}

#[test]
fn a_flow_is_measured_with_each_packet() {
    let mut rig = Rig::new(&rules(&[
        "flow.pkts:toserver,2;",
        "flow.pkts:both,>=1;",
        "flow.pkts_toclient:0;",
        "flow.bytes:either,>80;",
        "flow.bytes_toclient:43;",
        "flow.age:>9;",
    ]));
    let steps: [(_, &[u64]); 3] = [(CLIENT, &[3]), (SERVER, &[2, 5]), (CLIENT, &[1, 2, 4, 5, 6])];
    for (side, sids) in steps {
        rig.send(&Talk::new().udp(side, b"a"));
        assert_eq!(rig.sids(), sids);
        rig.wait(5);
    }
}

#[test]
fn the_ip_version_and_the_window_scale_are_tested() {
    let mut rig =
        Rig::new(&rules(&["l3_proto:ipv4;", "l3_proto:ip6;", "tcp.wscale:>6;", "tcp.wscale:<7;"]));
    let header = [0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0x60, SYN, 1, 0, 0, 0, 0, 0, 1, 3, 3, 7];
    rig.send(&Talk::v6().raw(6, &header));
    assert_eq!(rig.sids(), [2, 3]);
    rig.connect(Talk::new());
    assert_eq!(rig.sids(), [1, 1], "once for each side, as any rule on addresses");
}

#[test]
fn a_bypassed_flow_is_inspected_no_further() {
    let mut rig = Rig::new(&rules(&[
        r#"content:"first"; bypass;"#,
        r#"content:"first";"#,
        r#"content:"second";"#,
    ]));
    let mut talk = rig.connect(Talk::new());
    assert!(rig.send(&talk.data(CLIENT, b"first")).bypass.unwrap().is_passed);
    rig.send(&talk.data(CLIENT, b"second"));
    assert_eq!(rig.finish(), [1, 2]);
}

#[test]
fn an_alert_in_a_tunnel_names_the_tunnel() {
    let mut rig = Rig::new(r#"alert udp any any -> any 80 (content:"inside"; sid:1;)"#);
    let inner = Talk::new().udp(CLIENT, b"inside");
    rig.send(&Talk::between("10.1.1.1:0", "10.2.2.2:0").raw(4, &inner[14..]));
    let tunnel = &rig.alerts[0]["tunnel"];
    let shown = ["src_ip", "dest_ip", "proto", "depth"].map(|key| &tunnel[key]);
    assert_eq!(json!(shown), json!(["10.1.1.1", "10.2.2.2", "IP-in-IP", 1]));
}
