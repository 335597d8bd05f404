//! Devices whose packets have no Ethernet header.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use sanitizer_tests::cables::Driver::Virtio;
use sanitizer_tests::cables::hand_over;

use crate::checks::{COOKIES, block_on, firewall};
use crate::lab::Lab;
use crate::path::Path;

const DEVICES: [&str; 4] = ["tun0", "wg0", "gre1", "ipip1"];

/// A process that copies packets between the server's `tun0` and the client's, as a VPN would.
struct Relay(Child);

impl Relay {
    fn start(lab: &Lab) -> Self {
        let mut command = Command::new("python3");
        command.args(["-ISc", include_str!("relay.py"), "tun0", "tun1"]).stdout(Stdio::piped());
        let mut relay = Self(lab.server.enter(|| command.spawn().unwrap()));
        let said = BufReader::new(relay.0.stdout.take().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "ready");
        lab.server.enter(|| hand_over("tun1", &lab.client, "tun0"));
        relay
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Makes each of the devices, starts the daemon on them, and returns their paths.
fn start(lab: &mut Lab, placement: &str) -> (Vec<Path>, Relay) {
    lab.connect("eth0", 0);
    let relay = Relay::start(lab);
    let keys = lab.daemon.path("key").display().to_string();
    lab.on_both(&format!("umask 77; wg genkey >{keys}$end"));
    lab.on_both(&format!(
        "ip link add gre1 type gre local 198.18.0.$end remote 198.18.0.$peer
        ip link add ipip1 type ipip local 198.18.0.$end remote 198.18.0.$peer
        ip link add wg0 type wireguard
        wg set wg0 listen-port 51820 private-key {keys}$end peer $(wg pubkey <{keys}$peer) \
            endpoint 198.18.0.$peer:51820 allowed-ips 198.18.0.0/16"
    ));
    let paths = DEVICES.iter().zip(1..).map(|(it, network)| lab.connect(it, network)).collect();
    lab.start(&format!("--ids {placement} --interface {}", DEVICES.join(" --interface ")));
    (paths, relay)
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn tunnels_are_filtered_inspected_and_tracked() {
    let mut lab = Lab::new(&[Virtio]);
    let (paths, _relay) = start(&mut lab, "host");
    lab.apply_rules(&DEVICES.map(block_on));
    for (path, device) in paths.iter().zip(DEVICES) {
        lab.assert_filters(path, device);
        lab.assert_inspects(path, device);
        lab.expect_mode(device, "tc");
    }
    lab.daemon.apply(&firewall(None));
    paths.iter().for_each(|path| lab.assert_admits_only_replies(path));
}

#[test]
#[ignore = "needs the guest: tests/run --drivers"]
fn tunnels_carry_returned_packets_and_cookies() {
    let mut lab = Lab::new(&[Virtio]);
    let (paths, _relay) = start(&mut lab, "inline");
    paths.iter().zip(DEVICES).for_each(|(path, device)| lab.assert_is_inline(path, device));
    lab.apply_rules(&[COOKIES.into()]);
    paths.iter().for_each(|path| lab.assert_sends_cookies(path));
}
