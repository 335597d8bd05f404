//! What sets and limits cost: for a packet, to load, and to ban.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use rand::RngExt;
use sanitizer_api::v1;
use sanitizer_dataplane::Dataplane;
use sanitizer_policy::Ruleset;
use sanitizer_policy::sets::{Entry, List};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::kernel::policy;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::random::Random;

use crate::control::memory_bytes;
use crate::driver::{Driver, FRAMES};
use crate::{packets, print_table};

const ENTRIES: usize = 1_000_000;
const BANS: u32 = 101;
const BLOCKLIST: &str =
    r#""sets": {"blocked": {}}, "rules": [{"src": "@blocked", "action": "drop"}]"#;

type Draw = fn(&mut Random) -> IpNet;

/// The kinds of list. An entry's first address is what is sent.
const KINDS: [(&str, Draw); 4] = [
    ("IPv4 addresses, spread", |random| {
        IpAddr::from(Ipv4Addr::from_bits(random.0.random())).into()
    }),
    ("IPv4 addresses in 4,000 /20s", |random| {
        let network = (random.below(4000) as u32).wrapping_mul(0x9e37_79b1) << 12;
        IpAddr::from(Ipv4Addr::from_bits(network | random.below(1 << 12) as u32)).into()
    }),
    ("IPv6 /64s, spread over 2000::/3", |random| {
        let high = 1 << 61 | random.0.random::<u64>() >> 3;
        IpNet::new_assert(Ipv6Addr::from_bits(u128::from(high) << 64).into(), 64)
    }),
    ("IPv6 addresses in 4,000 /48s", |random| {
        let network =
            0x2001 << 32 | u128::from((random.below(4000) as u32).wrapping_mul(0x9e37_79b1));
        IpAddr::from(Ipv6Addr::from_bits(network << 80 | random.0.random::<u128>() >> 48)).into()
    }),
];

pub fn run(driver: &Driver) -> Result<()> {
    let (mut lookups, mut loads) = (Vec::new(), Vec::new());
    let runtime = tokio::runtime::Runtime::new()?;
    for (name, draw) in KINDS {
        let mut random = Random::new(1);
        let prefixes: Vec<_> = (0..ENTRIES).map(|_| draw(&mut random)).collect();
        lookups.push([vec![name.to_owned()], look_up(&prefixes, draw)?].concat());
        loads.push([vec![name.to_owned()], runtime.block_on(load(&prefixes))?].concat());
    }
    print_table(
        "Nanoseconds a packet under a blocklist of a million entries, half of the sources on it:",
        &["Entries", "Sanitizer", "LPM trie", "Ratio"],
        lookups,
    );
    print_table(
        "The same lists from a file, through a real daemon with its store on disk:",
        &[
            "Entries",
            "sanctl set load ms",
            "Kernel MB",
            "Daemon MB more",
            "One ban: median / worst ms",
        ],
        loads,
    );
    limits(driver)
}

fn enforcing(members: &str, list: List) -> Result<Dataplane> {
    let (mut ruleset, list) = (Ruleset::new([&policy(members)]), Arc::new(list));
    ruleset.sets.iter_mut().for_each(|set| set.lists = vec![list.clone()]);
    Ok(packets::enforcing(&ruleset)?.0)
}

fn frame_from(src: IpAddr) -> Vec<u8> {
    Packet { src, ..if src.is_ipv4() { Packet::v4(UDP) } else { Packet::v6(UDP) } }.frame()
}

fn look_up(prefixes: &[IpNet], draw: Draw) -> Result<Vec<String>> {
    // A driver of its own, whose tries are empty.
    let (driver, mut random) = (Driver::load()?, Random::new(2));
    for prefix in prefixes {
        let (trie, address) = match prefix.network() {
            IpAddr::V4(address) => ("ipv4_trie", address.octets().to_vec()),
            IpAddr::V6(address) => ("ipv6_trie", address.octets().to_vec()),
        };
        let length = u32::from(prefix.prefix_len()).to_ne_bytes();
        driver.put_under(trie, &[&length[..], &address].concat(), &[1])?;
    }
    let dataplane =
        enforcing(BLOCKLIST, prefixes.iter().map(|&prefix| Entry::from(prefix)).collect())?;
    let source =
        |_| if random.one_in(2) { random.pick(prefixes) } else { draw(&mut random) }.addr();
    let frames: Vec<_> = (0..FRAMES).map(source).map(frame_from).collect();

    let trie = driver.program("trie")?;
    let (_, [ours, theirs]) = driver.measure([dataplane.program(), trie.as_fd()], &frames)?;
    let total = dataplane.stats()?.total();
    let share = total.matched as f64 / total.received.packets as f64;
    ensure!((0.45..0.6).contains(&share), "{share} of the frames were found on the list");
    Ok(vec![format!("{ours:.0}"), format!("{theirs:.0}"), format!("{:.2}", ours / theirs)])
}

async fn load(prefixes: &[IpNet]) -> Result<Vec<String>> {
    let (daemon, _client) = Daemon::with_client();
    daemon.apply(BLOCKLIST);
    let mut text = Vec::new();
    prefixes.iter().try_for_each(|&prefix| writeln!(text, "{}", Entry::from(prefix)))?;
    daemon.write("list.txt", text);
    let kernel_bytes =
        || daemon.sanctl("status -o json").json()["table_bytes"].as_f64().unwrap_or(0.0);
    let (kernel_before, resident_before) = (kernel_bytes(), memory_bytes(&daemon, "VmRSS")?);

    let start = Instant::now();
    daemon.sanctl("set load blocked list.txt").ok();
    let (load, api, mut bans) = (start.elapsed(), daemon.client().await, Vec::new());
    for index in 0..BANS {
        let request = v1::AddSetEntriesRequest {
            name: "blocked".into(),
            entries: vec![Ipv4Addr::from_bits(0xc612_0000 + index).to_string()],
            ttl: Some(Duration::from_secs(600).try_into()?),
            ..Default::default()
        };
        let start = Instant::now();
        api.sets().add_set_entries(request).await?;
        bans.push(start.elapsed());
    }
    bans.sort();

    tokio::time::sleep(Duration::from_secs(3)).await;
    let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    Ok(vec![
        format!("{:.0}", milliseconds(load)),
        format!("{:.1}", (kernel_bytes() - kernel_before) / 1e6),
        format!("{:.1}", (memory_bytes(&daemon, "VmRSS")? - resident_before) / 1e6),
        format!(
            "{:.1} / {:.1}",
            milliseconds(bans[bans.len() / 2]),
            milliseconds(bans[bans.len() - 1])
        ),
    ])
}

fn limits(driver: &Driver) -> Result<()> {
    let mut random = Random::new(3);
    let frames: Vec<_> = (0..FRAMES).map(|_| frame_from(KINDS[0].1(&mut random).addr())).collect();
    let row = |(name, limit): (&str, &str)| {
        let rules = format!(r#""rules": [{{"protocol": "udp", {limit} "action": "pass"}}]"#);
        let dataplane = enforcing(&rules, List::from_iter([]))?;
        let (scan, [cost]) = driver.measure([dataplane.program()], &frames)?;
        Ok(vec![name.to_owned(), format!("{cost:.0} / {scan:.0}"), format!("{:.2}", cost / scan)])
    };
    let limits = [
        ("none", ""),
        ("for the rule", r#""limit": {"packets_per_second": 1000},"#),
        ("for each source", r#""limit": {"packets_per_second": 10, "per": "src"},"#),
    ];
    print_table(
        "Nanoseconds a packet in a flood that meets one rule, beside the linear scan:",
        &["Limit", "Cost / scan", "Ratio"],
        limits.into_iter().map(row).collect::<Result<_>>()?,
    );
    Ok(())
}
