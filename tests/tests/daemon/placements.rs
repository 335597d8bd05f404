//! Placements that are set through the API.

use std::fs;

use nix::sys::signal::Signal;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::{Host, Mount};
use sanitizer_tests::program::eventually;

use crate::support::{MODES, arrives, problems, refusal, signature};

const START: &str = "--interface eth0 --signatures test.rules";

/// Its daemon is not yet started.
fn lab() -> (Daemon, Host) {
    let (client, server) = Host::pair();
    let daemon = Daemon::on(&server);
    daemon.write("test.rules", signature(1, "").replace("alert", "drop"));
    (daemon, client)
}

/// The placement of `eth0`, its origin, and what is in effect.
fn placed(daemon: &Daemon) -> String {
    let json = daemon.sanctl("placement get eth0 -o json").json();
    ["placement", "origin", "effective_placement"].map(|key| json[key].as_str().unwrap()).join(" ")
}

/// Whether a harmless datagram arrives, and whether an attack does.
fn arrivals(daemon: &Daemon, client: &Host) -> [bool; 2] {
    [&b"hello"[..], b"attack-1."]
        .map(|payload| arrives(client, &daemon.host, "192.0.2.2:0", payload))
}

#[test]
fn each_placement_takes_effect_at_once() {
    for mode in MODES {
        let (mut daemon, client) = lab();
        daemon.start(&format!("{START} --xdp-mode {mode}"));
        assert_eq!(placed(&daemon), "host default host");
        assert_eq!(arrivals(&daemon, &client), [true, true]);
        let mut alerts = 1;
        for (placement, expected) in [
            ("inline", [true, false]),
            ("mirror --force", [false, false]),
            ("inline", [true, false]),
            ("off", [true, true]),
            ("host", [true, true]),
        ] {
            daemon.expect_count("/ids/alerts/total", alerts);
            daemon.sanctl(&format!("placement set eth0 {placement}")).ok();
            assert_eq!(arrivals(&daemon, &client), expected, "{mode}: {placement}");
            alerts += u64::from(placement != "off");
            let link = daemon.host.shell("ip -d link show eth0");
            assert_eq!(link.contains("promiscuity 1"), placement.starts_with("mirror"), "{link}");
        }
        daemon.expect_count("/ids/alerts/total", alerts);
    }
}

#[test]
fn a_placement_outlasts_restarts_until_it_is_reset_or_the_flag_is_edited() {
    let (mut daemon, client) = lab();
    daemon.start(&format!("{START} --ids off"));
    let restart = |daemon: &mut Daemon, flags| {
        daemon.stop(Signal::SIGKILL);
        daemon.start(&format!("{START} {flags}"));
        placed(daemon)
    };
    daemon.sanctl("placement set eth0 inline").ok();
    assert_eq!(restart(&mut daemon, "--ids off"), "inline api inline");
    assert_eq!(arrivals(&daemon, &client), [true, false]);
    assert_eq!(restart(&mut daemon, ""), "inline api inline");
    assert_eq!(restart(&mut daemon, "--ids eth0=off"), "off flag off");
    assert!(daemon.log().contains("replaces the stored placement"));
    assert_eq!(restart(&mut daemon, ""), "host default host");

    daemon.sanctl("placement set eth0 inline").ok();
    daemon.sanctl("interface detach eth0").ok();
    assert_eq!(placed(&daemon), "inline api off");
    daemon.sanctl("placement reset eth0").ok();
    daemon.sanctl("placement get eth0").fails_with("not one of the daemon's interfaces");
    assert_eq!(restart(&mut daemon, ""), "host default host");
}

#[test]
fn a_stored_mirror_cuts_no_address_off_unless_it_is_forced() {
    let (mut daemon, client) = lab();
    daemon.start(START);
    for flag in ["", "--dry-run"] {
        daemon.sanctl(&format!("placement set eth0 mirror {flag}")).fails_with("192.0.2.2");
    }
    daemon.host.shell("ip address flush dev eth0");
    daemon.sanctl("placement set eth0 mirror").ok();
    assert_eq!(placed(&daemon), "mirror api mirror");
    daemon.host.shell("ip address add 192.0.2.2/24 dev eth0");
    eventually("it falls back", || placed(&daemon) == "mirror api host");

    daemon.stop(Signal::SIGTERM);
    daemon.start(START);
    assert!(format!("{:?}", problems(&daemon)).contains("sanctl placement set eth0 host"));
    assert_eq!(arrivals(&daemon, &client), [true, true]);
}

#[tokio::test]
async fn a_write_that_is_refused_changes_nothing() {
    let (mut daemon, client) = lab();
    let _disk = Mount::new("tmpfs", "size=1m", daemon.path("state"));
    // This daemon has no TUN device, which `inline` needs.
    daemon.write("without-tun", "mount -t tmpfs none /dev/net; exec \"$@\"");
    daemon.launcher = "unshare --mount --propagation private sh -e without-tun";
    daemon.start(START);
    let mut service = daemon.client().await.placements();
    let listed = service.list_placements(v1::ListPlacementsRequest {}).await.unwrap();
    let [read] = &listed.get_ref().placements[..] else { panic!("{listed:?}") };
    let mut update = async |placement: v1::Placement, change: fn(&mut v1::InterfacePlacement)| {
        let mut placement = v1::InterfacePlacement { placement: placement.into(), ..read.clone() };
        change(&mut placement);
        let request =
            v1::UpdatePlacementRequest { placement: Some(placement), validate_only: false };
        service.update_placement(request).await
    };
    use v1::Placement::{Inline, Off, Unspecified};
    for (outcome, reason, field) in [
        (update(Unspecified, |_| {}).await, ErrorReason::InvalidField, "placement.placement"),
        (update(Off, |it| it.force = true).await, ErrorReason::InvalidField, "placement.force"),
        (
            update(Off, |it| it.interface = "lo".into()).await,
            ErrorReason::InterfaceNotFound,
            "placement.interface",
        ),
        (update(Inline, |_| {}).await, ErrorReason::KernelFailed, ""),
    ] {
        assert_eq!(refusal(outcome), (reason, field.into()));
    }
    daemon.sanctl("placement set eth0 off --dry-run").ok();
    let filler = daemon.path("state/filler");
    fs::write(&filler, vec![0; 2 << 20]).unwrap_err();
    assert_eq!(refusal(update(Off, |_| {}).await).0, ErrorReason::StoreFull);
    assert_eq!(placed(&daemon), "host default host");
    assert_eq!(arrivals(&daemon, &client), [true, true]);
    daemon.expect_count("/ids/alerts/total", 1);

    fs::remove_file(filler).unwrap();
    update(Off, |_| {}).await.unwrap();
    let stale = refusal(update(Off, |_| {}).await);
    assert_eq!(stale, (ErrorReason::EtagMismatch, "placement.etag".into()));
}
