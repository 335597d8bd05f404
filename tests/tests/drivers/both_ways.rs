//! Outbound rules, answers and reassembly, on drivers and through a VLAN on a bond.

use sanitizer_tests::cables::Driver::{self, E1000, Virtio};
use sanitizer_tests::calls::{Call, Fate};

use crate::checks::{BLOCKED_PORT, OPEN_PORT};
use crate::lab::{EVIL, Lab, SECRET};
use crate::path::{BURST, Path};

const POLICY: &str = r#""scrub": {"normalize": "reassemble"}, "rules": [
    {"fragment": true, "action": "drop"},
    {"dst_port": 23, "action": "reject"},
    {"protocol": "tcp", "action": "syn_proxy"},
    {"direction": "out", "dst_port": 25, "action": "reject"},
    {"direction": "out", "dst_port": 9, "action": "drop"},
    {"direction": "out", "action": "apply", "normalize": "modulate_sequence"}]"#;

fn assert_works_both_ways(lab: &Lab, path: &Path) {
    let (before, back) = (lab.daemon.stats(), path.reversed());
    path.wait();
    back.assert_passes(OPEN_PORT, b"harmless");
    back.assert_blocks(BLOCKED_PORT, b"harmless");
    back.assert_passes(OPEN_PORT, SECRET.0);
    back.assert_blocks(OPEN_PORT, EVIL.0);
    path.assert_passes(OPEN_PORT, &[7; 5000]);
    path.echo();
    back.echo();
    let [src, dst] = [path.src, path.dst].map(|address| address.to_string());
    let (client, server) = ((&path.from, &*src), (&path.to, &*dst));
    for call in [Call::tcp, Call::udp] {
        call(client, server, 23).expect(Fate::Refused);
        call(server, client, 25).expect(Fate::Refused);
    }

    let after = lab.daemon.stats();
    let rise = |pointer| [&after, &before].map(|it| it.pointer(pointer).unwrap().as_u64().unwrap());
    let rise = |pointer| rise(pointer)[0] - rise(pointer)[1];
    assert_eq!([rise("/sent/drops/rule"), rise("/reassembly/reassembled")], [BURST; 2]);
    assert!(rise("/drops/syn_proxy") > 0 && rise("/operators/modulate_sequence") > 0);
}

fn on_a_nic_and_its_vlan(driver: Driver, mode: &str) {
    let mut lab = Lab::new(&[driver]);
    let paths = [lab.connect("eth0", 0), lab.connect_vlan("eth0", 10)];
    lab.start("--interface eth0 --ids inline");
    lab.daemon.apply(POLICY);
    lab.expect_mode("eth0", mode);
    paths.iter().for_each(|path| assert_works_both_ways(&lab, path));
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn on_a_nic_that_strips_tags() {
    on_a_nic_and_its_vlan(E1000, "tc");
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn on_a_nic_with_native_xdp() {
    on_a_nic_and_its_vlan(Virtio, "native");
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn on_a_bond_and_its_vlan() {
    let mut lab = Lab::new(&[Virtio, E1000]);
    let paths = [crate::bonds::bond(&lab), lab.connect_vlan("bond0", 10)];
    lab.start("--interface bond0 --ids inline");
    lab.daemon.apply(POLICY);
    paths.iter().for_each(|path| assert_works_both_ways(&lab, path));
    crate::bonds::fail_over(&lab, "eth0", "eth1");
    paths.iter().for_each(|path| assert_works_both_ways(&lab, path));
}
