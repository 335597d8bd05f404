//! Hooks that hold another program, or another's filters.

use std::process::Command;

use sanitizer_tests::cables::Driver::{E1000, Virtio};
use sanitizer_tests::program::run;

use crate::checks::{block_on, firewall};
use crate::lab::Lab;

const DEVICES: [&str; 2] = ["eth0", "eth1"];

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn sent_packets_are_seen_beside_an_ingress_qdisc_whose_filters_stay() {
    let mut lab = Lab::new(&[Virtio, E1000]);
    let paths = [lab.connect("eth0", 0), lab.connect("eth1", 1)];
    lab.server.shell(
        "for device in eth0 eth1; do
            tc qdisc add dev $device ingress
            tc filter add dev $device parent ffff: protocol ip u32 match ip dport 11 0xffff action drop
        done",
    );
    let assert_their_filters_drop =
        || paths.iter().for_each(|path| path.assert_blocks(11, b"for their filter"));
    assert_their_filters_drop();

    lab.start("--interface eth0 --interface eth1");
    lab.daemon.apply(&firewall(Some(r#""protocol": "udp", "dst_port": 11"#)));
    paths.iter().for_each(|path| lab.assert_admits_only_replies(path));
    assert_their_filters_drop();

    lab.apply_rules(&[]);
    for (path, device) in paths.iter().zip(DEVICES) {
        lab.assert_inspects(path, device);
        lab.daemon.sanctl(&format!("interface detach {device}")).ok();
    }
    assert_their_filters_drop();
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn an_interface_whose_xdp_hook_is_taken_is_filtered_at_tc() {
    let mut lab = Lab::new(&[Virtio, E1000]);
    lab.daemon
        .write("pass.c", r#"__attribute__((section("xdp"))) int pass(void *frame) { return 2; }"#);
    let [source, object] = ["pass.c", "pass.o"].map(|name| lab.daemon.path(name));
    run(Command::new("clang").args(["--target=bpf", "-O2", "-c", "-o"]).args([&object, &source]))
        .ok();
    lab.server.shell(&format!(
        "ip link set eth0 xdpdrv object {0} section xdp; ip link set eth1 xdpgeneric object {0} section xdp",
        object.display()
    ));
    let paths = [lab.connect("eth0", 0), lab.connect("eth1", 1)];
    let programs = |lab: &Lab| lab.server.shell("ip link | grep prog/xdp");
    let theirs = programs(&lab);

    lab.start("--interface eth0 --interface eth1 --ids inline");
    lab.apply_rules(&DEVICES.map(block_on));
    for (path, device) in paths.iter().zip(DEVICES) {
        lab.assert_filters(path, device);
        lab.assert_is_inline(path, device);
        lab.expect_mode(device, "tc");
        assert_eq!(programs(&lab), theirs);
        lab.daemon.sanctl(&format!("interface detach {device}")).ok();
        lab.assert_untouched(path);
    }
    assert_eq!(programs(&lab), theirs);
}
