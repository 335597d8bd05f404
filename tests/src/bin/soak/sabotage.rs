//! Ways to break what each check guards, from outside the daemon.

use std::fs;

use nix::sys::signal::Signal;

use crate::checks::Check;
use crate::faults::Reader;
use crate::rig::{EVE, INLINE, LINKS, Rig};
use crate::traffic::Kind;

/// Runs in each round, under traffic and writes.
pub fn commit(check: Check, rig: &mut Rig, round: usize) {
    let daemon = &rig.daemon;
    match check {
        Check::Blocking => {
            daemon.sanctl("interface detach eth1").ok();
            daemon.sanctl("interface attach eth1").ok();
        }
        Check::Writes => {
            rig.stop(Signal::SIGKILL);
            fs::remove_file(rig.daemon.path("state/store.sqlite")).unwrap();
            rig.start();
        }
        Check::Counters => rig.client.wire(LINKS[INLINE]).send(&Kind::ByRule.frame(INLINE, 1)),
        Check::Alerts => fs::write(daemon.path(EVE), "").unwrap(),
        Check::Service => {
            daemon.apply(r#""owner": "saboteur", "rules": [{"src_port": 40001, "action": "drop"}]"#)
        }
        Check::Memory => {
            let comments = format!("# {}\n", "-".repeat(1000)).repeat(3000);
            let rule = format!(
                "alert tcp any any -> any any (content:\"x{round}\"; sid:{};)",
                100 + round
            );
            daemon.write("more.rules", comments + &rule);
            daemon.sanctl(&format!("signatures upload more-{round} more.rules")).ok();
        }
        // It ends with the daemon.
        Check::Descriptors => std::mem::forget(Reader::start(rig, "stats --watch -o json")),
        Check::BpfObjects => daemon.apply(&format!(
            r#""owner": "saboteur-{round}", "sets": {{"more": {{"entries": ["100.0.0.1"]}}}},
            "rules": [{{"src": "@more", "action": "drop"}}]"#
        )),
    }
}
