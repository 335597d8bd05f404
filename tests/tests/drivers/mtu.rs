//! Jumbo frames, which native mode does not take on every driver.

use nix::sys::signal::Signal;
use sanitizer_tests::cables::Driver::{self, Virtio};

use crate::checks::{BLOCKED_PORT, OPEN_PORT, block_on};
use crate::lab::{Lab, linux};
use crate::path::Path;

const JUMBO: &[u8] = &[0xaa; 8900];

#[track_caller]
fn assert_filters_jumbo_frames(lab: &Lab, path: &Path, name: &str) {
    path.wait_for(JUMBO);
    path.assert_passes(OPEN_PORT, JUMBO);
    path.assert_blocks(BLOCKED_PORT, JUMBO);
    lab.assert_filters(path, name);
}

/// Starts as at boot, and then gives `eth0` a jumbo MTU. Returns the path of `eth1`, which keeps
/// its MTU and so has gone to native mode.
pub fn boot_with_a_jumbo_mtu(driver: Driver, has_multi_buffer_xdp: bool) -> (Lab, Path) {
    let mut lab = Lab::new(&[driver, driver]);
    lab.start("--interface eth0 --interface eth1 --before-network");
    lab.apply_rules(&[block_on("eth0"), block_on("eth1")]);
    let while_down = lab.interface("eth0");

    lab.on_both("ip link set eth0 mtu 9000");
    let (jumbo, plain) = (lab.connect("eth0", 0), lab.connect("eth1", 1));
    assert_filters_jumbo_frames(&lab, &jumbo, "eth0");
    plain.assert_blocks(BLOCKED_PORT, b"while it is being configured");

    lab.expect_mode("eth1", "native");
    lab.assert_filters(&plain, "eth1");
    assert_filters_jumbo_frames(&lab, &jumbo, "eth0");
    // virtio-net refuses no MTU, so it need not wait.
    assert_eq!(while_down["mode"], if driver == Virtio { "native" } else { "tc" });
    if !has_multi_buffer_xdp {
        assert_eq!(lab.interface("eth0")["mode"], "tc");
    }
    (lab, plain)
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn a_jumbo_mtu_can_be_set_at_boot_and_under_native_mode() {
    let has_multi_buffer_xdp = linux() >= (6, 3);
    let (lab, path) = boot_with_a_jumbo_mtu(Virtio, has_multi_buffer_xdp);
    let tagged = lab.connect_vlan("eth1", 100);
    // The daemon finds both raised, and must leave them so.
    lab.daemon.freeze();
    lab.on_both("ip link set eth1 mtu 9000; ip link set eth1.100 mtu 9000");
    lab.daemon.signal(Signal::SIGCONT);
    if !has_multi_buffer_xdp {
        lab.expect_mode("eth1", "tc");
    }
    assert_filters_jumbo_frames(&lab, &path, "eth1");
    assert_filters_jumbo_frames(&lab, &tagged, "eth1");
    assert!(lab.server.shell("ip link show eth1.100").contains("mtu 9000"));
}
