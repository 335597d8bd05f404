//! VLAN tags that a NIC strips or a returned frame needs, and devices that are stacked on a NIC.

use nix::sys::signal::Signal;
use sanitizer_tests::cables::Driver::{self, E1000, Virtio};
use sanitizer_tests::packet::{Packet, UDP};

use crate::checks::{BLOCKED_PORT, COOKIES, block, block_on};
use crate::lab::Lab;

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn a_vlan_rule_drops_on_a_nic_that_strips_tags() {
    let mut lab = Lab::new(&[E1000, E1000]);
    let tagged = [lab.connect_vlan("eth0", 100), lab.connect_vlan("eth1", 101)];
    let others = [lab.connect_vlan("eth0", 200), lab.connect("eth1", 1)];
    assert!(lab.strips_tags("eth0") && lab.strips_tags("eth1"));
    lab.start("--interface eth0 --ephemeral");
    lab.daemon.sanctl("interface attach eth1 --xdp-mode generic").ok();
    assert!(lab.strips_tags("eth1"), "nothing needs tags yet");

    lab.apply_rules(&[block(r#""vlan": "100-101""#)]);
    lab.assert_filters(&tagged[0], "eth0");
    lab.assert_filters(&tagged[1], "eth1");
    others.iter().for_each(|path| path.assert_passes(BLOCKED_PORT, b"not in that VLAN"));
    lab.expect_mode("eth0", "tc");
    lab.expect_mode("eth1", "generic");
    assert!(!lab.strips_tags("eth1"));

    lab.daemon.sanctl("interface detach eth1").ok();
    assert!(lab.strips_tags("eth1"));
    lab.assert_untouched(&tagged[1]);

    lab.daemon.sanctl("interface attach eth1 --xdp-mode generic").ok();
    lab.assert_filters(&tagged[1], "eth1");
    assert!(lab.daemon.stop(Signal::SIGTERM));
    assert!(lab.strips_tags("eth0") && lab.strips_tags("eth1"));
    tagged.iter().for_each(|path| path.assert_passes(BLOCKED_PORT, b"no longer filtered"));
}

/// Has one NIC in the mode that `auto` should choose, and another in a mode that is asked for.
fn assert_tags_are_kept(driver: Driver, chosen: &str, asked: &str) {
    let mut lab = Lab::new(&[driver, driver]);
    let paths = [lab.connect_vlan("eth0", 100), lab.connect_vlan("eth1", 101)];
    let untagged = lab.connect("eth0", 0);
    lab.start("--interface eth0 --ids inline");
    lab.assert_is_inline(&untagged, "eth0");
    lab.assert_is_inline(&paths[0], "eth0");
    lab.daemon.sanctl(&format!("interface attach eth1 --xdp-mode {asked}")).ok();
    lab.assert_is_inline(&paths[1], "eth1");

    lab.apply_rules(&[COOKIES.into()]);
    paths.iter().chain([&untagged]).for_each(|path| lab.assert_sends_cookies(path));
    lab.expect_mode("eth0", chosen);
    lab.expect_mode("eth1", asked);
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn returned_frames_and_cookies_keep_their_vlan_on_virtio() {
    assert_tags_are_kept(Virtio, "native", "tc");
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn returned_frames_and_cookies_keep_their_vlan_on_e1000() {
    assert_tags_are_kept(E1000, "tc", "generic");
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn a_stacked_device_is_filtered_under_its_own_name_with_or_without_its_parent() {
    let mut lab = Lab::new(&[Virtio]);
    let (named, other) = (lab.connect_vlan("eth0", 100), lab.connect_vlan("eth0", 200));
    let untagged = lab.connect("eth0", 0);
    lab.on_both("ip link add macvlan0 link eth0 type macvlan");
    let macvlan = lab.connect("macvlan0", 1);
    lab.start("--interface eth0.100 --interface macvlan0");

    lab.apply_rules(&[block(r#""vlan": "100-200""#), block_on("macvlan0")]);
    lab.assert_filters(&named, "eth0.100");
    lab.assert_filters(&macvlan, "macvlan0");
    // The kernel would take the inner tag off, and deliver it in VLAN 100.
    let mut frame =
        Packet { vlans: vec![100, 0], ports: (9, BLOCKED_PORT), ..Packet::v4(UDP) }.frame();
    frame[..6].fill(0xff);
    frame[12..14].copy_from_slice(&[0x81, 0]); // 802.1Q outside too, as the device is.
    let dropped = lab.daemon.count("/interfaces/eth0.100/dropped");
    lab.client.wire("eth0").send(&frame);
    lab.daemon.expect_count("/interfaces/eth0.100/dropped", dropped + 1);
    lab.assert_untouched(&other);
    lab.assert_untouched(&untagged);
    lab.expect_hooks("eth0.100", &[("eth0.100", "tc")]);
    lab.expect_hooks("macvlan0", &[("macvlan0", "tc")]);

    lab.daemon.sanctl("interface attach eth0").ok();
    lab.expect_mode("eth0", "native");
    lab.apply_rules(&[block_on("eth0.100"), block_on("macvlan0")]);
    lab.assert_filters(&named, "eth0.100");
    lab.assert_filters(&macvlan, "macvlan0");
    lab.assert_inspects(&named, "eth0.100");

    lab.apply_rules(&[block_on("eth0")]);
    lab.assert_filters(&other, "eth0");
    lab.assert_filters(&untagged, "eth0");
    named.assert_passes(BLOCKED_PORT, b"not under the parent's name");
    lab.assert_finds_bound_sockets(&named, "eth0.100");
}
