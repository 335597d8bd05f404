//! A mirror port, whose frames are for other hosts.

use nix::sys::signal::Signal;
use sanitizer_tests::cables::Driver::E1000;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::eventually;

use crate::lab::{Lab, NOTED};
use crate::path::BURST;

/// The server's `eth0` alerts on frames for another MAC address, also in a VLAN that it lacks.
pub fn assert_mirrors(lab: &Lab) {
    let wire = lab.client.wire("eth0");
    let mut broadcast = Packet::v4(UDP).frame();
    broadcast[..6].fill(0xff);
    eventually("the link is up", || {
        wire.try_send(&broadcast) && lab.daemon.count("/protocols/udp/packets") > 0
    });
    for vlans in [vec![], vec![100]] {
        lab.assert_alerts(NOTED, "eth0", |payload| {
            let packet =
                Packet { vlans: vlans.clone(), payload: payload.into(), ..Packet::v4(UDP) };
            (0..BURST).for_each(|_| wire.send(&packet.frame()));
        });
    }
    assert_eq!(lab.alerts(NOTED).last().unwrap()["vlan"][0], 100);
    assert_eq!(lab.daemon.count("/total/passed"), 0);
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn a_mirror_takes_frames_for_other_hosts_until_it_is_detached() {
    let mut lab = Lab::new(&[E1000]);
    lab.on_both("ip link set eth0 up");
    let settings = |lab: &Lab| (lab.is_promiscuous("eth0"), lab.strips_tags("eth0"));
    let (default, mirroring) = ((false, true), (true, false));
    assert_eq!(settings(&lab), default);

    lab.start("--interface eth0 --ids mirror");
    assert_mirrors(&lab);
    lab.expect_mode("eth0", "generic");
    assert_eq!(settings(&lab), mirroring);

    lab.daemon.sanctl("interface detach eth0").ok();
    assert_eq!(settings(&lab), default);
    lab.daemon.sanctl("interface attach eth0").ok();
    assert_eq!(settings(&lab), mirroring);

    lab.daemon.stop(Signal::SIGKILL);
    lab.daemon.attempt("detach").ok();
    assert_eq!(settings(&lab), default);
}
