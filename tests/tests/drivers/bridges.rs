//! A bridge, most of whose traffic is not for the host.

use sanitizer_tests::cables::Driver::{E1000, Virtio};
use sanitizer_tests::cables::hand_over;

use crate::checks::{OPEN_PORT, block_on, firewall};
use crate::lab::{Lab, NOTED, strict_host};
use crate::path::Path;

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn a_bridge_filters_what_crosses_it_and_what_is_for_the_host() {
    let mut lab = Lab::new(&[Virtio, E1000]);
    let inside = strict_host();
    lab.client.enter(|| hand_over("eth1", &inside, "eth0"));
    lab.server.shell(
        "ip link add br0 address 02:00:00:00:00:02 type bridge mcast_snooping 0
        ip link set eth0 master br0 up; ip link set eth1 master br0 up",
    );
    let to_host = lab.connect_ends("eth0", "br0", 0);
    lab.client
        .shell("ip address add 198.18.1.1/24 dev eth0; ip address add 198.18.2.1/24 dev eth0");
    inside.shell("ip address add 198.18.1.2/24 dev eth0; ip link set eth0 up");
    let across = Path::new(&lab.client, &inside, 1);
    across.wait();

    lab.start("--interface br0");
    lab.apply_rules(&[block_on("br0")]);
    for path in [&across, &across.reversed(), &to_host] {
        lab.assert_filters(path, "br0");
    }
    lab.assert_alerts(NOTED, "br0", |it| across.assert_passes(OPEN_PORT, it));
    lab.assert_inspects(&to_host, "br0");
    lab.expect_hooks("br0", &[("br0", "tc"), ("eth0", "native"), ("eth1", "tc")]);
    lab.expect_mode("br0", "tc");

    let container = strict_host();
    lab.server.connect("veth0", &container, "eth0");
    container.shell("ip address add 198.18.2.2/24 dev eth0");
    lab.server.shell("ip link set veth0 master br0");
    lab.expect_hooks("br0", &[("br0", "tc"), ("eth0", "native"), ("eth1", "tc"), ("veth0", "tc")]);
    let from_container = Path::new(&lab.client, &container, 2).reversed();
    lab.assert_filters(&from_container, "br0");
    from_container.echo();

    lab.assert_finds_bound_sockets(&to_host, "br0");
    lab.daemon.apply(&firewall(Some(r#""interface": "eth1""#)));
    lab.assert_admits_only_replies(&across);
}
