//! Intel's igb, which has native XDP with VLAN offload, several queues and zero-copy AF_XDP.

use sanitizer_tests::cables::Driver::Igb;

use crate::checks::{BLOCKED_PORT, COOKIES, block};
use crate::lab::{Lab, linux};
use crate::mirror::assert_mirrors;
use crate::mtu::boot_with_a_jumbo_mtu;

fn has_zero_copy() -> bool {
    linux() >= (6, 14)
}

/// `eth0` is in native mode, with a socket on each of several queues.
#[track_caller]
fn assert_sockets(lab: &Lab, zero_copy: bool) {
    lab.expect_mode("eth0", "native");
    let sockets = lab.sockets("eth0");
    assert!(sockets.len() > 1, "{sockets:?}");
    assert!(sockets.iter().all(|it| it["zero_copy"] == zero_copy), "{sockets:?}");
}

#[test]
#[ignore = "needs the guest with an igb: tests/run --newest-linux"]
fn a_vlan_rule_and_cookies_get_tags_in_native_mode() {
    let mut lab = Lab::new(&[Igb]);
    let (untagged, tagged) = (lab.connect("eth0", 0), lab.connect_vlan("eth0", 100));
    lab.start("--interface eth0");
    lab.expect_mode("eth0", "native");
    lab.assert_inspects(&untagged, "eth0");
    assert!(lab.strips_tags("eth0"), "nothing needs tags yet");

    lab.apply_rules(&[COOKIES.into()]);
    lab.assert_sends_cookies(&untagged);
    lab.assert_sends_cookies(&tagged);
    lab.apply_rules(&[block(r#""vlan": 100"#)]);
    lab.assert_filters(&tagged, "eth0");
    untagged.assert_passes(BLOCKED_PORT, b"not in that VLAN");
    lab.expect_mode("eth0", "native");
    assert!(!lab.strips_tags("eth0"));

    lab.daemon.sanctl("interface detach eth0").ok();
    assert!(lab.strips_tags("eth0"));
    lab.assert_untouched(&tagged);
}

fn assert_is_inline(arguments: &str, zero_copy: bool) {
    let mut lab = Lab::new(&[Igb]);
    let (untagged, tagged) = (lab.connect("eth0", 0), lab.connect_vlan("eth0", 100));
    lab.start(&format!("--interface eth0 --ids inline {arguments}"));
    assert_sockets(&lab, zero_copy);
    lab.assert_is_inline(&untagged, "eth0");
    lab.assert_is_inline(&tagged, "eth0");
}

#[test]
#[ignore = "needs the guest with an igb: tests/run --newest-linux"]
fn the_ids_is_inline_with_zero_copy() {
    assert_is_inline("", has_zero_copy());
}

#[test]
#[ignore = "needs the guest with an igb: tests/run --newest-linux"]
fn zero_copy_can_be_turned_off() {
    assert_is_inline("--no-zero-copy", false);
}

#[test]
#[ignore = "needs the guest with an igb: tests/run --newest-linux"]
fn a_mirror_has_zero_copy() {
    let mut lab = Lab::new(&[Igb]);
    lab.on_both("ip link set eth0 up");
    lab.start("--interface eth0 --ids mirror");
    assert_mirrors(&lab);
    assert_sockets(&lab, has_zero_copy());
    lab.daemon.sanctl("interface detach eth0").ok();
    assert!(!lab.is_promiscuous("eth0") && lab.strips_tags("eth0"));
}

#[test]
#[ignore = "needs the guest with an igb: tests/run --newest-linux"]
fn a_jumbo_mtu_can_be_set_at_boot() {
    boot_with_a_jumbo_mtu(Igb, false);
}
