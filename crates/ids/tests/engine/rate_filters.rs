//! Each track and each action of `rate_filter`.

use crate::rig::{CLIENT, Rig, SERVER, Talk};

fn rig(action: &str, track: &str, new_action: &str) -> Rig {
    Rig::inline(&format!(
        "{action} udp any any -> any any (dsize:1; sid:1;)
         alert udp any any -> any any (dsize:1; sid:2;)
         ---rate_filter gen_id 1, sig_id 1, track {track}, count 1, seconds 60, \
         new_action {new_action}, timeout 10"
    ))
}

#[test]
fn each_track_counts_its_own_matches() {
    let first = Talk::between("10.0.0.1:1", "10.0.0.2:7");
    let seconds = [
        first.udp(SERVER, b"a"),
        Talk::between("10.0.0.1:2", "10.0.0.2:7").udp(CLIENT, b"a"),
        Talk::between("10.0.0.1:1", "10.0.0.3:7").udp(CLIENT, b"a"),
        Talk::between("10.0.0.3:1", "10.0.0.2:7").udp(CLIENT, b"a"),
    ];
    for (track, expected) in [
        ("by_src", [false, true, true, false]),
        ("by_dst", [false, true, false, true]),
        ("by_both", [true, true, false, false]),
        ("by_flow", [true, false, false, false]),
        ("by_rule", [true; 4]),
    ] {
        let drops = seconds.each_ref().map(|second| {
            let mut rig = rig("alert", track, "drop");
            assert!(!rig.send(&first.udp(CLIENT, b"a")).drop);
            rig.send(second).drop
        });
        assert_eq!(drops, expected, "{track}");
    }
}

#[test]
fn each_new_action_holds_until_the_timeout() {
    let packet = Talk::new().udp(CLIENT, b"a");
    for (action, new_action, before, during) in [
        ("alert", "drop", (false, &[1, 2][..]), (true, &[1, 2][..])),
        ("alert", "reject", (false, &[1, 2]), (true, &[1, 2])),
        ("alert", "pass", (false, &[1, 2]), (false, &[])),
        ("drop", "alert", (true, &[1, 2]), (false, &[1, 2])),
        ("pass", "drop", (false, &[]), (true, &[1, 2])),
    ] {
        let mut rig = rig(action, "by_src", new_action);
        for (wait, expected) in [(0, before), (1, during), (9, during), (2, before)] {
            rig.wait(wait);
            assert_eq!(
                (rig.send(&packet).drop, &rig.sids()[..]),
                expected,
                "{action} to {new_action}"
            );
        }
    }
}
