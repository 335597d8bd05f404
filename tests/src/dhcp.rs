//! Builds DHCP messages, and runs a real client and server.

use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::hosts::Host;
use crate::packet::{Packet, UDP};

/// A message of RFC 2131, with the type DISCOVER or OFFER.
fn bootp(operation: u8, transaction: u32, offered: Ipv4Addr, client: [u8; 6]) -> Vec<u8> {
    let mut message = vec![0; 236];
    message[..3].copy_from_slice(&[operation, 1, 6]);
    message[4..8].copy_from_slice(&transaction.to_be_bytes());
    message[16..20].copy_from_slice(&offered.octets());
    message[28..34].copy_from_slice(&client);
    message.extend([99, 130, 83, 99, 53, 1, operation, 255]);
    message
}

pub fn discover(transaction: u32, client: [u8; 6]) -> Packet {
    Packet {
        ports: (68, 67),
        payload: bootp(1, transaction, Ipv4Addr::UNSPECIFIED, client),
        ..Packet::new(UDP, Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::BROADCAST.into())
    }
}

/// From 192.0.2.1 to the address that it offers.
pub fn offer(transaction: u32, client: [u8; 6], offered: Ipv4Addr) -> Packet {
    let payload = bootp(2, transaction, offered, client);
    Packet { ports: (67, 68), dst: offered.into(), payload, ..Packet::v4(UDP) }
}

fn dhcpv6(kind: u8, transaction: u32, ports: (u16, u16), ends: [&str; 2]) -> Packet {
    let payload = (u32::from(kind) << 24 | transaction).to_be_bytes().into();
    let [src, dst] = ends.map(|end| end.parse().unwrap());
    Packet { ports, payload, ..Packet::new(UDP, src, dst) }
}

pub fn solicit(transaction: u32) -> Packet {
    dhcpv6(1, transaction, (546, 547), ["fe80::2", "ff02::1:2"])
}

pub fn advertise(transaction: u32) -> Packet {
    dhcpv6(2, transaction, (547, 546), ["fe80::1", "fe80::2"])
}

/// Has BusyBox's client ask BusyBox's server for an address. Both hosts have this device.
#[track_caller]
pub fn assert_gets_lease(client: &Host, server: &Host, device: &str, address: Ipv4Addr) {
    let settings = tempfile::NamedTempFile::new().unwrap();
    let text =
        format!("interface {device}\nstart {address}\nend {address}\nlease_file /dev/null\n");
    std::fs::write(&settings, text).unwrap();
    let mut command = Command::new("timeout");
    command.args(["120", "busybox", "udhcpd", "-f", "-a", "10"]).arg(settings.path());
    let mut process = server.enter(|| command.stderr(Stdio::null()).spawn().unwrap());
    // It asks for a unicast reply, and then for a broadcast one.
    let answers = ["", "-B"].map(|flag| {
        client.shell(&format!(
            "busybox udhcpc -i {device} -f -n -q -t 20 -T 1 -s /bin/true {flag} 2>&1 || true"
        ))
    });
    kill(Pid::from_raw(process.id() as i32), Signal::SIGTERM).unwrap();
    process.wait().unwrap();
    for answer in answers {
        assert!(answer.contains(&format!("lease of {address} obtained")), "{answer}");
    }
}
