//! Bonds, whose members come, go and fail.

use nix::sys::signal::Signal;
use sanitizer_tests::cables::Driver::{E1000, Virtio};

use crate::checks::{BLOCKED_PORT, block_on};
use crate::lab::{Lab, settles};
use crate::path::Path;

/// Bonds `eth0` and `eth1` on both hosts. Each uses `eth0`, until that goes down.
pub fn bond(lab: &Lab) -> Path {
    lab.on_both(
        "ip link add bond0 type bond mode active-backup miimon 100
        ip link set eth0 master bond0; ip link set eth1 master bond0
        ip link set bond0 type bond primary eth0",
    );
    lab.connect("bond0", 0)
}

#[track_caller]
pub fn fail_over(lab: &Lab, from: &str, to: &str) {
    lab.on_both(&format!("ip link set {from} down"));
    for host in [&lab.client, &lab.server] {
        let active = format!("active_slave {to}");
        assert!(settles(|| host.shell("ip -details link show bond0").contains(&active)));
    }
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn a_bond_is_filtered_by_its_name_through_each_of_its_members() {
    let mut lab = Lab::new(&[Virtio, Virtio, Virtio]);
    let path = bond(&lab);
    lab.start("--interface bond0");
    lab.apply_rules(&[block_on("bond0")]);
    lab.assert_filters(&path, "bond0");
    lab.assert_inspects(&path, "bond0");
    lab.expect_hooks("bond0", &[("bond0", "tc"), ("eth0", "native"), ("eth1", "native")]);
    lab.expect_mode("bond0", "native");

    lab.apply_rules(&[block_on("eth1")]);
    path.assert_passes(BLOCKED_PORT, b"through eth0");
    fail_over(&lab, "eth0", "eth1");
    lab.assert_filters(&path, "bond0");
    lab.apply_rules(&[block_on("bond0")]);
    lab.assert_filters(&path, "bond0");

    lab.on_both("ip link set eth2 master bond0; ip link set eth0 nomaster");
    fail_over(&lab, "eth1", "eth2");
    path.wait();
    path.assert_blocks(BLOCKED_PORT, b"through a new member");
    assert!(settles(|| lab.server.has_xdp("eth2")), "the new member is not in native mode");
    lab.assert_filters(&path, "bond0");
    lab.assert_inspects(&path, "bond0");
    assert!(!lab.server.has_xdp("eth0"), "a former member is still filtered");

    assert!(lab.daemon.stop(Signal::SIGTERM));
    lab.on_both("ip link set eth0 master bond0");
    fail_over(&lab, "eth2", "eth0");
    path.wait();
    path.assert_blocks(BLOCKED_PORT, b"through a member that the daemon has not seen");
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn a_bond_that_is_named_while_empty_takes_any_mode_and_member() {
    let mut lab = Lab::new(&[E1000, Virtio]);
    lab.server.shell(
        "for bond in bond0 bond1; do ip link add $bond type bond mode active-backup miimon 100; done",
    );
    lab.start("--interface bond0 --interface bond1 --before-network");
    lab.apply_rules(&[block_on("bond0"), block_on("bond1")]);

    lab.server.shell(
        "ip link set eth0 master bond0
        ip link set bond1 type bond mode balance-alb; ip link set eth1 master bond1",
    );
    let paths = [lab.connect_ends("eth0", "bond0", 0), lab.connect_ends("eth1", "bond1", 1)];
    paths.iter().for_each(|path| path.assert_blocks(BLOCKED_PORT, b"from the first moment"));
    lab.expect_hooks("bond0", &[("bond0", "tc"), ("eth0", "tc")]);
    lab.expect_hooks("bond1", &[("bond1", "tc"), ("eth1", "native")]);
    lab.assert_filters(&paths[0], "bond0");
    lab.assert_filters(&paths[1], "bond1");
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn a_bond_has_the_ids_inline_and_finds_the_sockets_that_are_bound_to_it() {
    let mut lab = Lab::new(&[Virtio, Virtio]);
    let path = bond(&lab);
    let tagged = lab.connect_vlan("bond0", 100);
    lab.start("--interface bond0 --ids inline");
    lab.assert_is_inline(&path, "bond0");
    let mut devices: Vec<_> = lab.sockets("bond0").iter().map(|it| it["device"].clone()).collect();
    devices.sort_by_key(ToString::to_string);
    assert_eq!(devices, ["eth0", "eth1"]);

    fail_over(&lab, "eth0", "eth1");
    lab.assert_is_inline(&path, "bond0");
    lab.assert_is_inline(&tagged, "bond0");
    lab.assert_finds_bound_sockets(&path, "bond0");
}
