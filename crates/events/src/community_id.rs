//! The Community ID, version 1 with the seed 0, by which Zeek, Suricata and others name a flow alike.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use sanitizer_flows::decode::ICMPV6;
use sha1::{Digest, Sha1};

use crate::Event;

/// The types of ICMP's requests and their answers.
const ICMP_PAIRS: &[[u8; 2]] = &[[8, 0], [10, 9], [13, 14], [15, 16], [17, 18]];
const ICMPV6_PAIRS: &[[u8; 2]] =
    &[[128, 129], [130, 131], [133, 134], [135, 136], [139, 140], [144, 145]];

pub fn community_id(event: &Event<'_>) -> String {
    let ports = [event.source.port(), event.destination.port()];
    let numbers = match event.details.icmp_type_and_code {
        Some((kind, code)) => Numbers::Icmp { kind, code },
        None if event.details.has_ports => Numbers::Ports(ports),
        None => Numbers::None,
    };
    hash(event.protocol, [event.source.ip(), event.destination.ip()], numbers)
}

#[derive(Clone, Copy)]
enum Numbers {
    None,
    Ports([u16; 2]),
    Icmp { kind: u8, code: u8 },
}

fn hash(protocol: u8, addresses: [IpAddr; 2], numbers: Numbers) -> String {
    let (ports, is_one_way) = match numbers {
        Numbers::None => ([0; 2], false),
        Numbers::Ports(ports) => (ports, false),
        Numbers::Icmp { kind, code } => {
            let pairs = if protocol == ICMPV6 { ICMPV6_PAIRS } else { ICMP_PAIRS };
            let other = pairs.iter().find(|pair| pair.contains(&kind)).map(|[a, b]| a ^ b ^ kind);
            ([kind, other.unwrap_or(code)].map(u16::from), other.is_none())
        }
    };
    let mut ends = [0, 1].map(|end| (addresses[end], ports[end]));
    if !is_one_way {
        ends.sort_unstable();
    }
    let mut hasher = Sha1::new_with_prefix([0; 2]);
    for (address, _) in ends {
        match address {
            IpAddr::V4(address) => hasher.update(address.octets()),
            IpAddr::V6(address) => hasher.update(address.octets()),
        }
    }
    hasher.update([protocol, 0]);
    if !matches!(numbers, Numbers::None) {
        ends.iter().for_each(|(_, port)| hasher.update(port.to_be_bytes()));
    }
    let mut id = String::with_capacity(32);
    id.push_str("1:");
    BASE64_STANDARD.encode_string(hasher.finalize(), &mut id);
    id
}

#[test]
fn it_is_the_same_both_ways_and_as_the_specification_has_it() {
    let addresses = |texts: [&str; 2]| texts.map(|text| text.parse().unwrap());
    let (there, back) =
        (["128.232.110.120", "66.35.250.204"], ["66.35.250.204", "128.232.110.120"]);
    let tcp = "1:LQU9qZlK+B5F3KDmev6m5PMibrg=";
    assert_eq!(hash(6, addresses(there), Numbers::Ports([34_855, 80])), tcp);
    assert_eq!(hash(6, addresses(back), Numbers::Ports([80, 34_855])), tcp);
    let echo = |texts, kind| hash(1, addresses(texts), Numbers::Icmp { kind, code: 0 });
    assert_eq!(echo(["192.168.0.89", "192.168.0.1"], 8), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk=");
    assert_eq!(echo(["192.168.0.1", "192.168.0.89"], 0), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk=");
}
