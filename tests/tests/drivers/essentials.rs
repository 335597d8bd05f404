//! What keeps links and addresses up, under a policy that drops all that it can.

use sanitizer_tests::cables::Driver::{E1000, Virtio};
use sanitizer_tests::dhcp::assert_gets_lease;
use sanitizer_tests::packet::{ICMPV6, Packet};
use sanitizer_tests::program::eventually;

use crate::checks::firewall;
use crate::lab::{Lab, settles};

/// The members of the bond, and of the bridge. The first of each is in native mode, the other at tc.
const BONDED: [&str; 2] = ["eth0", "eth1"];
const BRIDGED: [&str; 2] = ["eth2", "eth3"];

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn links_and_addresses_come_up_although_all_else_is_dropped() {
    let mut lab = Lab::new(&[Virtio, E1000, Virtio, E1000]);
    // LACP joins only members of one speed, and virtio has none until it is told.
    lab.on_both(
        "ethtool -s eth0 speed 1000 duplex full
        ip link add bond0 address 02:00:00:00:00:0$end type bond mode 802.3ad miimon 100 lacp_rate fast
        ip link add br0 type bridge stp_state 1 priority $((end * 4096)) hello_time 100 mcast_snooping 0",
    );
    let join = "ip link set eth0 master bond0; ip link set eth1 master bond0; ip link set bond0 up
        ip link set eth2 master br0 up; ip link set eth3 master br0 up; ip link set br0 up";
    lab.server.shell(join);
    lab.server.shell(
        "cd /proc/sys/net/ipv6/conf; echo 1 >all/forwarding
        for id in 100 200; do
            ip link add vlan$id link bond0 up type vlan id $id; echo 0 >vlan$id/disable_ipv6
            ip address add 2001:db8:$id::2/64 dev vlan$id nodad
        done",
    );
    lab.start("--interface bond0 --interface br0");
    lab.daemon.apply(&format!(r#""non_ip": "drop", {}"#, firewall(None)));
    lab.expect_hooks("bond0", &[("bond0", "tc"), ("eth0", "native"), ("eth1", "tc")]);
    lab.expect_hooks("br0", &[("br0", "tc"), ("eth2", "native"), ("eth3", "tc")]);
    lab.client.shell(join);

    assert_lacp_joins_both_members(&lab);
    assert_spanning_tree_breaks_the_loop(&lab);
    assert_only_eapol_arrives(&lab);
    lab.connect("bond0", 0);
    assert_gets_lease(&lab.server, &lab.client, "bond0", [198, 18, 0, 77].into());
    assert_discovery_stays_in_its_vlan(&lab);
}

#[track_caller]
fn expect_details(lab: &Lab, device: &str, expected: &str) {
    let details = || lab.server.shell(&format!("ip -details link show {device}"));
    assert!(settles(|| details().contains(expected)), "expected {expected}: {}", details());
}

fn assert_lacp_joins_both_members(lab: &Lab) {
    expect_details(lab, "bond0", "ad_partner_mac 02:00:00:00:00:01");
    expect_details(lab, "bond0", "ad_num_ports 2");
    for member in BONDED {
        let state = "ad_partner_oper_port_state_str <active,short_timeout,aggregating,in_sync";
        expect_details(lab, member, state);
    }
}

fn assert_spanning_tree_breaks_the_loop(lab: &Lab) {
    BRIDGED.iter().for_each(|port| expect_details(lab, port, "designated_bridge 1000."));
    assert_eq!(lab.server.shell("bridge link show").matches("state blocking").count(), 1);
}

/// Netfilter's ingress hook comes after tc, and so counts what a supplicant would get.
fn assert_only_eapol_arrives(lab: &Lab) {
    let [eapol, lldp] = [0x888e_u16, 0x88cc];
    lab.server.shell(&format!(
        "ip maddress add 01:80:c2:00:00:03 dev bond0
        nft 'table netdev arrivals {{ chain in {{
            type filter hook ingress devices = {{ eth0, eth1 }} priority 0
            ether type {{ {eapol}, {lldp} }} counter; }}; }}'"
    ));
    for member in BONDED {
        for kind in [lldp, eapol] {
            let addresses = [1, 0x80, 0xc2, 0, 0, 3, 2, 0, 0, 0, 0, 1];
            lab.client.wire(member).send(&[&addresses[..], &kind.to_be_bytes(), &[0; 46]].concat());
        }
    }
    lab.daemon.expect_count("/drops/non_ip", 2);
    eventually("EAPOL has arrived", || lab.server.shell("nft list ruleset").contains("packets 2 "));
}

fn assert_discovery_stays_in_its_vlan(lab: &Lab) {
    let before = lab.daemon.count("/drops/default_action");
    for (round, member) in (1..).zip(BONDED) {
        // For the router, for another in the same VLAN, as an ipvlan is, and for one beyond.
        for dst in ["2001:db8:100::2", "2001:db8:100::7", "2001:db8:200::7"] {
            let plain =
                Packet::new(ICMPV6, "2001:db8:100::1".parse().unwrap(), dst.parse().unwrap());
            let solicitation = Packet { vlans: vec![100], ports: (135, 0), ttl: 255, ..plain };
            lab.client.wire(member).send(&solicitation.frame());
        }
        lab.daemon.expect_count("/drops/default_action", before + round);
    }
}
