//! Both kinds of filter give random policies the verdicts that the manual promises.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sanitizer_policy::{Action, AddressField, NumberField, Policy, json};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::PATIENCE;
use sanitizer_tests::sansock::filter;
use serde_json::{Value, json};

/// Neighbours in this list differ in each of an IPv6 address's words.
const SOURCES: [&str; 11] = [
    "127.0.0.1",
    "127.0.0.2",
    "127.0.1.0",
    "127.200.0.0",
    "::1",
    "2001:db8::",
    "2001:db8::5",
    "2001:db8::1:0:4",
    "2001:db8:0:1::3",
    "2001:db9::2",
    "fd00::1",
];
const PORTS: [u16; 3] = [1000, 1001, 1024];
/// Every policy passes this one.
const LAST_PORT: u16 = 9;

fn addresses(random: &mut ChaCha8Rng) -> Value {
    let count = random.random_range(1..4);
    let item = |_| {
        let family = if random.random() { &SOURCES[..4] } else { &SOURCES[4..] };
        let first = random.random_range(0..family.len());
        let longest = if family.len() == 4 { 32 } else { 128 };
        match random.random_range(0..4) {
            0 => format!("{}-{}", family[first], family[first..].choose(random).unwrap()),
            1 => format!("{}/{}", family[first], random.random_range(0..=longest)),
            2 => format!("{}/{}", family[first], 32 * random.random_range(0..=longest / 32)),
            _ => family[first].to_owned(),
        }
    };
    (0..count).map(item).collect()
}

fn random_policy(random: &mut ChaCha8Rng) -> String {
    let mut rules = vec![json!({"priority": 0, "src_port": LAST_PORT})];
    for _ in 0..random.random_range(1..8) {
        let mut rule = json!({"action": *["pass", "drop"].choose(random).unwrap()});
        for (field, chance, values) in [
            ("src", 0.8, vec![addresses(random)]),
            ("not_src", 0.3, vec![addresses(random)]),
            ("interface", 0.2, vec![json!("lo"), json!("eth0"), json!(["eth0", "lo"])]),
            ("src_port", 0.4, vec![json!([1000, "1002-1024"]), json!({"value": 0, "mask": 1})]),
            ("dst_port", 0.2, vec![json!(7000), json!("1-6999")]),
            ("protocol", 0.2, vec![json!("tcp"), json!("udp")]),
            ("priority", 0.3, vec![json!(5), json!(2000)]),
            ("enabled", 0.1, vec![json!(false)]),
        ] {
            if random.random_bool(chance) {
                rule[field] = values.choose(random).unwrap().clone();
            }
        }
        rules.push(rule);
    }
    let default = ["pass", "drop"].choose(random).unwrap();
    json!({"version": "1", "default_action": default, "rules": rules}).to_string()
}

/// What the manual says of a datagram on `lo` to port 7000.
fn passes(policy: &Policy, source: SocketAddr) -> bool {
    let matching = policy.rules.iter().filter(|rule| {
        let listed = |field| {
            let list = rule.matches.addresses.get(&field)?;
            let mut ranges = list.iter().flat_map(|item| item.ranges(&[]));
            Some(ranges.any(|(first, last)| (first..=last).contains(&source.ip())))
        };
        let number = |field| match field {
            NumberField::SrcPort => source.port().into(),
            NumberField::DstPort => 7000,
            _ => 17,
        };
        let mut numbers = rule.matches.numbers.iter();
        rule.is_enabled()
            && listed(AddressField::Src) != Some(false)
            && listed(AddressField::NotSrc) != Some(true)
            && rule.matches.interfaces.as_ref().is_none_or(|names| names.contains(&"lo".into()))
            && numbers.all(|(&field, list)| list.iter().any(|item| item.contains(number(field))))
    });
    let first = matching.min_by_key(|rule| rule.effective_priority());
    first.map_or(!policy.settings.drops_by_default(sanitizer_policy::Direction::In), |rule| {
        rule.action != Action::Drop
    })
}

/// The senders whose datagrams get through a policy's filter.
fn heard(policy: &str, method: &str, senders: &[UdpSocket]) -> Vec<SocketAddr> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, policy).unwrap();
    // A process that another test is starting may still have the last round's socket.
    let mut bound = None;
    sanitizer_tests::program::eventually("the port is free", || {
        bound = UdpSocket::bind("[::]:7000").ok();
        bound.is_some()
    });
    let socket = bound.unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    filter(&socket, &["--attach", method, "--policy", file.path().to_str().unwrap()]).ok();
    for sender in senders {
        sender.send_to(b"?", (sender.local_addr().unwrap().ip(), 7000)).unwrap();
    }
    let arrivals = std::iter::repeat_with(|| socket.recv_from(&mut [0]).unwrap().1);
    let arrivals = arrivals.map(|from| SocketAddr::new(from.ip().to_canonical(), from.port()));
    arrivals.take_while(|from| from.port() != LAST_PORT).collect()
}

#[test]
fn random_policies_mean_the_same_in_ebpf_and_classic_bpf() {
    let host = Host::create();
    host.shell("ip link add eth0 type veth");
    for address in &SOURCES[5..] {
        host.shell(&format!("ip address add {address}/128 dev lo nodad"));
    }
    let addresses = SOURCES.map(|address| address.parse::<IpAddr>().unwrap());
    let sources = addresses.iter().flat_map(|&ip| PORTS.map(|port| SocketAddr::new(ip, port)));
    let sources: Vec<_> = sources.collect();
    host.enter(|| {
        let last = SocketAddr::new(addresses[0], LAST_PORT);
        let senders: Vec<_> =
            sources.iter().chain([&last]).map(|source| UdpSocket::bind(source).unwrap()).collect();
        for seed in 0..60 {
            let text = random_policy(&mut ChaCha8Rng::seed_from_u64(seed));
            let policy = json::read_policy(&text).unwrap();
            let mut expected = sources.clone();
            expected.retain(|&source| passes(&policy, source));
            for method in ["ebpf", "classic"] {
                assert_eq!(heard(&text, method, &senders), expected, "{method}: {text}");
            }
        }
    });
}
