//! Who reaches an unchanged server that runs as an ordinary user.

use std::net::Ipv6Addr;

use sanitizer_tests::program::PATIENCE;
use sanitizer_tests::sansock::filter;

use crate::support::{BOTH, NOBODY, ROOT, Site};

const SUBNETS: &str = "--allow 192.0.2.0/29,2001:db8::/125";
const BY_SUBNET: [(&str, bool); 4] =
    [("192.0.2.1", true), ("192.0.2.9", false), ("2001:db8::1", true), ("2001:db8::9", false)];
const BY_INTERFACE: [(&str, bool); 4] =
    [("192.0.2.1", false), ("198.51.100.1", true), ("2001:db8::1", false), ("2001:db8:1::1", true)];

#[test]
fn only_allowed_subnets_reach_sockets_of_each_family_and_of_both() {
    let site = Site::with_daemon("");
    let apart = format!("{BOTH} --listen tcp:0.0.0.0:7000 --listen udp:0.0.0.0:7000");
    for arguments in [
        format!("{BOTH} {SUBNETS}"),
        format!("{apart} {SUBNETS} --attach daemon"),
        format!("{BOTH} --deny ::ffff:192.0.2.8/125 --deny 2001:db8::8-2001:db8::f"),
    ] {
        let _server = site.serve(NOBODY, &arguments);
        BY_SUBNET.iter().for_each(|&(source, is_served)| site.expect(source, is_served));
    }
}

#[test]
fn only_allowed_interfaces_reach_it() {
    let site = Site::with_daemon("");
    for (user, flags) in [
        (NOBODY, "--allow-interface eth1 --attach daemon"),
        (ROOT, "--deny-interface eth0 --attach classic --user nobody"),
    ] {
        let _server = site.serve(user, &format!("{BOTH} {flags}"));
        BY_INTERFACE.iter().for_each(|&(source, is_served)| site.expect(source, is_served));
    }
}

#[test]
fn udp_needs_neither_root_nor_a_daemon() {
    let site = Site::create();
    for (flags, cases) in [(SUBNETS, BY_SUBNET), ("--allow-interface eth1", BY_INTERFACE)] {
        let _server = site.serve(NOBODY, &format!("--listen udp:[::]:7000 {flags}"));
        cases.iter().for_each(|&(source, is_served)| site.expect_udp(source, is_served));
    }
}

#[test]
fn a_packet_must_satisfy_every_flag_and_the_policy() {
    let site = Site::create();
    site.daemon.write(
        "policy.json",
        r#"{"version": "1", "default_action": "drop", "rules": [
            {"src_port": 1003, "action": "drop"}, {"src": ["192.0.2.0/24", "2001:db8::/64"]}]}"#,
    );
    let flags =
        "--allow 0.0.0.0/0 --deny 192.0.2.9 --allow-src-port 1000-1009 --deny-src-port 1002";
    let _server = site.serve(ROOT, &format!("{BOTH} --user nobody --policy policy.json {flags}"));
    site.expect("192.0.2.1:1009", true);
    for port in [999, 1002, 1003, 1010] {
        site.expect(&format!("192.0.2.1:{port}"), false);
    }
    for source in ["192.0.2.9:1000", "198.51.100.1:1000", "[2001:db8::1]:1000"] {
        site.expect(source, false);
    }
}

#[test]
fn an_ipv6_packet_cannot_pose_as_an_allowed_ipv4_source() {
    let site = Site::create();
    let wire = site.client.wire("eth0");
    let octets = |address: &str| address.parse::<Ipv6Addr>().unwrap().octets();
    for (port, method) in [(7000, "--attach=ebpf"), (7001, "--attach=classic")] {
        let socket = site.daemon.host.bind_udp(("::", port));
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        filter(&socket, &[method, "--allow=192.0.2.1,::/0"]).ok();
        for source in ["::ffff:192.0.2.1", "2001:db8::1"] {
            let mut frame = Vec::new();
            let packet = etherparse::PacketBuilder::ethernet2([2; 6], [0xff; 6]);
            let packet = packet.ipv6(octets(source), octets("2001:db8::2"), 64).udp(1000, port);
            packet.write(&mut frame, b"?").unwrap();
            wire.send(&frame);
        }
        assert_eq!(socket.recv_from(&mut [0]).unwrap().1.to_string(), "[2001:db8::1]:1000");
    }
}

#[test]
fn ten_thousand_subnets_go_through_the_daemon() {
    let site = Site::with_daemon("");
    let mut subnets: Vec<_> = (0..10_000)
        .map(|index| format!("{}.{}.0.0/24", 130 + index / 100, 1 + index % 100))
        .collect();
    subnets.extend(["192.0.2.0/29".into(), "2001:db8::/125".into()]);
    let members = format!(r#""default_action": "drop", "rules": [{{"src": {subnets:?}}}]"#);
    site.daemon.write_policy("policy.json", &members);
    let _server = site.serve(NOBODY, &format!("{BOTH} --policy policy.json"));
    BY_SUBNET.iter().for_each(|&(source, is_served)| site.expect(source, is_served));
    site.run(NOBODY, "--listen udp:[::]:7001 --policy policy.json --attach classic -- true")
        .fails_with("cannot hold this many rules");
}

#[test]
fn an_application_can_bring_its_own_program() {
    let site = Site::create();
    // Passes the source port 1000.
    site.daemon.write(
        "own.c",
        r#"static long (*load)(void *, unsigned, void *, unsigned) = (void *)26;
        __attribute__((section("socket"))) int own(void *packet) {
            unsigned char port[2] = {};
            load(packet, 0, port, 2);
            return port[0] == 1000 / 256 && port[1] == 1000 % 256 ? -1 : 0;
        }"#,
    );
    let directory = site.daemon.path("");
    site.client.shell(&format!("cd {directory:?}; ${{CLANG:-clang}} -O2 -target bpf -c own.c"));
    site.run(ROOT, &format!("{BOTH} --program own.c -- true")).fails_with("as a BPF object");
    let _server = site.serve(ROOT, &format!("{BOTH} --program own.o --user nobody"));
    site.expect("192.0.2.1:1000", true);
    site.expect("192.0.2.1:1001", false);
}
