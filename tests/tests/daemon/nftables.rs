//! Random policies, enforced here and by nftables, do the same to real connections.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use nix::sys::socket::SockType;
use sanitizer_tests::calls::{Call, Fate};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::random::Random;
use serde_json::{Value, json};

use crate::support::take_answers;

const POLICIES: u64 = 12;
const CALLS: u16 = 32;
const PEER_MAC: &str = "02:00:00:00:00:01";
/// Every call has ports of its own, from one of these ranges.
const PORT_RANGES: [u16; 3] = [10_000, 20_000, 30_000];

/// The host's addresses end in 2, 4 and 6, and its peer's in 1, 3 and 5.
fn address(is_ipv6: bool, last: usize) -> String {
    format!("{}{last}", if is_ipv6 { "2001:db8::" } else { "192.0.2." })
}

/// The host, and its peer.
fn hosts() -> [Host; 2] {
    let (peer, host) = Host::pair();
    for (end, last) in [(&peer, 3), (&peer, 5), (&host, 4), (&host, 6)] {
        let (v4, v6) = (address(false, last), address(true, last));
        end.shell(&format!(
            "ip address add {v4}/24 dev eth0; ip address add {v6}/64 dev eth0 nodad"
        ));
    }
    peer.shell(&format!("ip link set eth0 address {PEER_MAC}"));
    for end in [&peer, &host] {
        end.shell(
            "cd /proc/sys/net; echo 0 >ipv4/icmp_ratemask; echo 0 >ipv6/icmp/ratelimit
            echo 1 >ipv4/fwmark_reflect; echo 1 >ipv6/fwmark_reflect",
        );
    }
    [host, peer]
}

/// A match's field and value, and nftables' ways to say it, of which any may fit.
type Condition = (&'static str, Value, Vec<String>);

fn condition(random: &mut Random, is_out: bool) -> Condition {
    let not = |is_negated| if is_negated { "!=" } else { "" };
    let (is_source, is_negated) = (random.one_in(2), random.one_in(3));
    let pick =
        |names: [&'static str; 4]| names[2 * usize::from(is_negated) + usize::from(is_source)];
    let side = if is_source { 's' } else { 'd' };
    match random.below(10) {
        0 | 1 => {
            let last = 2 * random.below(3) + if is_source == is_out { 2 } else { 1 };
            let both = [("ip", address(false, last)), ("ip6", address(true, last))];
            let ways = both
                .iter()
                .map(|(family, it)| format!("{family} {side}addr {} {it}", not(is_negated)));
            (
                pick(["dst", "src", "not_dst", "not_src"]),
                json!([both[0].1, both[1].1]),
                ways.collect(),
            )
        }
        2..=4 => {
            let first = random.pick(&PORT_RANGES);
            let range = format!("{first}-{}", first + 9999);
            let way =
                format!("meta l4proto {{ tcp, udp }} th {side}port {} {range}", not(is_negated));
            (
                pick(["dst_port", "src_port", "not_dst_port", "not_src_port"]),
                json!(range),
                vec![way],
            )
        }
        5 => {
            let protocol = random.pick(&["tcp", "udp"]);
            ("protocol", json!(protocol), vec![format!("meta l4proto {protocol}")])
        }
        6 => {
            let states = random.pick(&[&["new"][..], &["new"], &["established", "related"]]);
            ("state", json!(states), vec![format!("ct state {}", states.join(","))])
        }
        7 => {
            let (number, family) = random.pick(&[(0x0800, "ipv4"), (0x86dd, "ipv6")]);
            ("ether_type", json!(number), vec![format!("meta nfproto {family}")])
        }
        8 if !is_out => {
            let mac = random.pick(&[PEER_MAC, PEER_MAC, "02:00:00:00:00:09"]);
            ("src_mac", json!(mac), vec![format!("ether saddr {mac}")])
        }
        _ => {
            let (name, key) = (
                random.pick(&["eth*", "eth0", "veth*"]),
                if is_out { "oifname" } else { "iifname" },
            );
            ("interface", json!(name), vec![format!("{key} \"{name}\"")])
        }
    }
}

/// A rule, and its lines for nftables.
fn rule(
    random: &mut Random,
    direction: &str,
    conditions: Vec<Condition>,
    action: &str,
) -> (Value, String) {
    let mut rule = json!({"name": format!("r{}", random.below(1 << 30)), "direction": direction, "action": action});
    let mut lines = vec![String::new()];
    for (field, value, ways) in conditions {
        if rule.get(field).is_none() {
            rule[field] = value;
            lines = lines
                .iter()
                .flat_map(|line| ways.iter().map(move |way| format!("{line} {way}")))
                .collect();
        }
    }
    lines.retain(|line| {
        ![[" ip ", "ipv4"], ["ip6", "ipv6"]]
            .iter()
            .all(|words| words.iter().any(|it| line.contains(it)))
    });
    // The mark gets an answer past the rules, as ours meet none.
    let verdicts: &[_] = match action {
        "pass" => &["accept"],
        "drop" => &["drop"],
        _ => &["meta mark set 1 meta l4proto 6 reject with tcp reset", "reject"],
    };
    let is_udp = rule["protocol"] == "udp";
    let verdicts = verdicts
        .iter()
        .map(|it| if is_udp && action == "reject" { "meta mark set 1 reject" } else { it });
    let lines =
        verdicts.flat_map(|verdict| lines.iter().map(move |line| format!("{line} {verdict}\n")));
    (rule, lines.collect())
}

/// A policy, and the same for nftables.
fn policies(random: &mut Random) -> (Value, String) {
    let mut policy = json!({"version": "1", "tracking": "strict", "rules": []});
    let mut script = "flush ruleset\ntable inet filter {\n".to_owned();
    for (direction, hook, setting) in
        [("in", "input", "default_action"), ("out", "output", "default_action_out")]
    {
        let (default, verdict) =
            random.pick(&[("pass", "accept"), ("pass", "accept"), ("drop", "drop")]);
        policy[setting] = json!(default);
        script += &format!(
            "chain {hook} {{ type filter hook {hook} priority 0; policy {verdict}
            {}if lo accept; meta mark 1 accept; icmpv6 type 130-143 accept; ct state untracked drop\n",
            &hook[..1]
        );
        let known = (
            "state",
            json!(["established", "related"]),
            vec!["ct state established,related".into()],
        );
        let mut rules = Vec::from_iter(
            (!random.one_in(4)).then(|| rule(random, direction, vec![known], "pass")),
        );
        for _ in 0..2 + random.below(5) {
            let conditions =
                (0..=random.below(3)).map(|_| condition(random, direction == "out")).collect();
            let action = random.pick(&["pass", "pass", "drop", "reject"]);
            rules.push(rule(random, direction, conditions, action));
        }
        for (rule, lines) in rules {
            policy["rules"].as_array_mut().unwrap().push(rule);
            script += &lines;
        }
        script += "}\n";
    }
    (policy, script + "}\n")
}

/// The call that a seed stands for. `serial` tells its ports from those of all others.
fn call([host, peer]: &[Host; 2], seed: u64, serial: u16) -> Call<'_> {
    let random = &mut Random::new(seed);
    let (is_ipv6, is_outbound, kind) =
        (random.one_in(2), random.one_in(2), random.pick(&[SockType::Stream, SockType::Datagram]));
    let mut ends = [(peer, 1), (host, 2)].map(|(end, first)| {
        let ip = address(is_ipv6, first + 2 * random.below(3)).parse().unwrap();
        (end, SocketAddr::new(ip, random.pick(&PORT_RANGES) + serial))
    });
    ends.rotate_left(is_outbound.into());
    let [client, server] = ends;
    Call { kind, client, server, dialled: server.1, is_listening: !random.one_in(6) }
}

fn compare(arguments: &str, seeds: std::ops::Range<u64>) {
    let rigs = [hosts(), hosts()];
    let mut daemon = Daemon::on(&rigs[0][0]);
    daemon.start(&format!("--interface eth0 {arguments}"));
    if arguments.contains("native") {
        take_answers(&daemon, &rigs[0][1], "eth0");
    }
    let (mut seen, mut serial) = (BTreeMap::new(), 0);
    for seed in seeds {
        let (policy, script) = policies(&mut Random::new(seed));
        daemon.write("policy.json", policy.to_string());
        daemon.write("policy.nft", &script);
        daemon.sanctl("apply -f policy.json").ok();
        rigs[1][0].shell(&format!("nft -f {}", daemon.path("policy.nft").display()));

        // On a busy machine an answer can be late, so a difference gets another, longer try.
        let mut open = Vec::from_iter((0..CALLS.into()).map(|index| seed << 8 | index));
        for patience in [300, 2500].map(Duration::from_millis) {
            let fates: Vec<_> = std::thread::scope(|scope| {
                let tries = Vec::from_iter(open.iter().map(|&seed| {
                    serial += 1;
                    let calls = rigs.each_ref().map(|rig| call(rig, seed, serial));
                    (seed, calls[0], calls.map(|call| scope.spawn(move || call.fate(patience))))
                }));
                tries
                    .into_iter()
                    .map(|(seed, call, both)| (seed, call, both.map(|it| it.join().unwrap())))
                    .collect()
            });
            open.clear();
            for (seed, Call { kind, client, server, is_listening, .. }, [ours, theirs]) in fates {
                if ours == theirs {
                    *seen.entry(ours).or_insert(0) += 1;
                } else {
                    println!(
                        "{kind:?} from {} to {} ({is_listening}): {ours:?}, not {theirs:?}",
                        client.1, server.1
                    );
                    open.push(seed);
                }
            }
        }
        assert!(open.is_empty(), "seed {seed}:\n{script}");
    }
    for fate in [Fate::Succeeded, Fate::Refused, Fate::TimedOut] {
        assert!(seen.get(&fate) > Some(&30), "{seen:?}");
    }
}

#[test]
fn at_xdp() {
    compare("--xdp-mode native", 0..POLICIES);
}

#[test]
fn at_tc() {
    compare("--xdp-mode tc", POLICIES..2 * POLICIES);
}
