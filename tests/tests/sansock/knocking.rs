//! Port knocking.

use std::time::Duration;

use crate::support::{BOTH, NOBODY, ROOT, Site, assert_echoes};

const KNOCKS: &str = "9002,tcp:9003,9001";

#[test]
fn only_the_right_knocks_open_and_only_for_who_knocked() {
    let site = Site::with_daemon("");
    let flags = "--open-for 10m --knock-within 10m --deny-interface eth1";
    let _server = site.serve(NOBODY, &format!("{BOTH} --knock {KNOCKS} {flags}"));
    for (server, source, other) in
        [("192.0.2.2", "192.0.2.1", "192.0.2.9"), ("2001:db8::2", "2001:db8::1", "2001:db8::9")]
    {
        site.client.shell(&format!("ip route add {server} dev eth0 src {source}"));
        for wrong in ["9001", "tcp:9003,9001", "9002,9001,tcp:9003,9001", "9002,tcp:9003"] {
            site.knock(&format!("{server} {wrong}"));
            site.expect(source, false);
        }
        site.knock(&format!("{server} 9002,9002,tcp:9003,tcp:9003,9001"));
        site.expect(source, true);
        site.expect(other, false);
    }
    // The rules still hold for who has knocked.
    site.knock(&format!("198.51.100.2 {KNOCKS}"));
    site.expect("198.51.100.1", false);
}

#[test]
fn slow_knocks_open_nothing() {
    let site = Site::create();
    let _server =
        site.serve(ROOT, &format!("{BOTH} --user nobody --knock {KNOCKS} --knock-within 300ms"));
    site.knock(&format!("198.51.100.2 {KNOCKS} --delay 200ms"));
    site.expect("198.51.100.1", false);
}

#[test]
fn the_door_closes_and_connections_go_on() {
    let site = Site::create();
    let _server = site.serve(ROOT, &format!("{BOTH} --user nobody --knock {KNOCKS} --open-for 3s"));
    site.knock(&format!("198.51.100.2 {KNOCKS}"));
    let mut connection = site.connect("198.51.100.1", true).unwrap();
    std::thread::sleep(Duration::from_secs(3));
    site.expect("198.51.100.1", false);
    assert_echoes(&mut connection);
}
