//! A SYN proxy and outbound rules, beside netfilter.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use sanitizer_benches::traffic::{self, Frame};
use sanitizer_interpreter::interpret;
use sanitizer_policy::{Direction, Policy, Ruleset, json};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::kernel::policy;
use sanitizer_tests::packet::{Packet, SYN, TCP, checksum};
use sanitizer_tests::program::{eventually, run};
use sanitizer_tests::{classbench, data};

use super::firewalls::{netfilter, sanitizer};
use super::lane::{INTERFACE, Lane};
use super::netfilter::iptables;
use super::race::take_turns;
use super::spread::Spread;
use crate::driver::Driver;
use crate::{print_goal, print_table, workloads};

const SYNPROXY: &str = "*raw
-A PREROUTING -p tcp --dport 80 --syn -j CT --notrack
COMMIT
*filter
-A INPUT -p tcp --dport 80 -m conntrack --ctstate INVALID,UNTRACKED -j SYNPROXY --sack-perm --timestamp --wscale 7 --mss 1460
COMMIT
";
const WAY_OUT: &str = "sanbench1";
/// The TTL with which a frame that should be dropped is sent.
const DROP_TTL: u8 = 200;
const IP_HEADER: std::ops::Range<usize> = 14..34;

/// Prints what each lane costs above the first. Returns the medians, and the frames that each was sent.
fn race(title: &str, lanes: &[Lane; 3], frames: &[Frame]) -> Result<([f64; 2], [usize; 3])> {
    let mut sent = [0; 3];
    let (samples, _) = take_turns(lanes.len(), |index, count| {
        let next = Vec::from_iter((sent[index]..).take(count).map(|at| &frames[at % frames.len()]));
        sent[index] += count;
        lanes[index].cost(&next, None)
    })?;
    let costs = Vec::from_iter(samples.into_iter().map(Spread::of));
    let rows = lanes
        .iter()
        .zip(&costs)
        .skip(1)
        .map(|(lane, cost)| vec![lane.name.clone(), cost.to_string()]);
    print_table(title, &["", "ns a packet"], rows.collect());
    Ok(([costs[1].median, costs[2].median], sent))
}

/// The number that a script prints.
fn count(host: &Host, script: &str) -> usize {
    host.shell(script).split_whitespace().find_map(|word| word.parse().ok()).unwrap_or(0)
}

pub fn syn_proxy(driver: &Driver) -> Result<()> {
    // As Linux sends them.
    let options = [2, 4, 5, 180, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 3, 7].into();
    let frames =
        traffic::flood(&Packet { flags: SYN, acknowledgment: 0, options, ..Packet::v4(TCP) }, 1);
    let lanes = [
        Lane::with_program("Only sends the frame back", driver, "send_back")?,
        sanitizer(&policy(
            r#""rules": [{"protocol": "tcp", "dst_port": 80, "action": "syn_proxy"}]"#,
        ))?,
        netfilter("SYNPROXY", driver, "iptables-legacy-restore", SYNPROXY)?,
    ];
    for lane in &lanes {
        lane.server.shell("ip route add default via 192.0.2.1");
        Lane::attach(&lane.client, driver, "drop_all")?;
    }
    let ([own, theirs], sent) =
        race("Answering a SYN, above a program that sends it back unread:", &lanes, &frames)?;
    for (lane, sent) in lanes.iter().zip(sent) {
        let answers =
            count(&lane.client, &format!("ethtool -S {INTERFACE} | grep rx_queue_0_xdp_drops"));
        ensure!(answers == sent, "{} has answered {answers} of {sent} SYNs", lane.name);
    }
    ensure!(
        lanes[1].daemon.count("/drops/syn_proxy") == sent[1] as u64,
        "the answers were no cookies"
    );
    print_goal("Sanitizer / SYNPROXY", own / theirs, 0.333);
    Ok(())
}

/// A lane whose server routes everything on, to a host that counts it.
fn router(name: &str) -> Result<(Lane, Host)> {
    let (lane, sink) = (Lane::new(name, 1)?, Host::create());
    sink.shell("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6");
    lane.server.connect(WAY_OUT, &sink, INTERFACE);
    lane.server.shell(&format!(
        "echo 1 >/proc/sys/net/ipv4/ip_forward; ip route add default via 192.0.2.9 dev {WAY_OUT} onlink
         ip neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev {WAY_OUT}"
    ));
    sink.shell(&format!(
        "nft 'table netdev sink {{ counter right {{}}; counter wrong {{}}; chain sink {{
            type filter hook ingress device {INTERFACE} priority 0
            ip ttl != {} counter name right drop; counter name wrong drop; }}; }}'",
        DROP_TTL - 1
    ));
    Ok((lane, sink))
}

/// Frames that are aimed at the rules and can be routed, with their verdicts in their TTLs.
fn routed_frames(policy: &Policy) -> Vec<Frame> {
    let is_unicast = |bytes: &[u8]| {
        let address = Ipv4Addr::new(bytes[0], bytes[1], bytes[2], bytes[3]);
        (1..224).contains(&bytes[0]) && !address.is_loopback() && !address.is_documentation()
    };
    let (ruleset, mut frames) = (Ruleset::new([policy]), workloads::frames(policy, false));
    frames.retain_mut(|frame| {
        let outcome = interpret(&ruleset, &Default::default(), 0, frame);
        let header = &mut frame[IP_HEADER];
        header[8] = if outcome.verdict.is_err() { DROP_TTL } else { 64 };
        header[10..12].fill(0);
        let sum = checksum(header);
        header[10..12].copy_from_slice(&sum.to_be_bytes());
        outcome.rule.is_some() && header[12..].chunks(4).all(is_unicast)
    });
    frames
}

pub fn outbound(_: &Driver) -> Result<()> {
    for path in data::public("classbench") {
        let mut policy = classbench::read(&path);
        if policy.rules.len() < 5000 {
            continue;
        }
        let frames = routed_frames(&policy);
        let [(idle, idle_sink), (mut own, own_sink), (theirs, their_sink)] =
            [router("Only the verdicts")?, router("Sanitizer")?, router("iptables")?];
        let obey =
            format!("*filter\n-A FORWARD -m ttl --ttl-eq {} -j DROP\nCOMMIT\n", DROP_TTL - 1);
        for (lane, rules) in [(&idle, obey), (&theirs, iptables(&policy, "filter", "FORWARD"))] {
            lane.daemon.write("rules", rules);
            lane.server.enter(|| run(&mut lane.command("iptables-legacy-restore rules"))).ok();
        }
        for rule in &mut policy.rules {
            Arc::make_mut(rule).matches.direction = Some(Direction::Out);
        }
        own.daemon.write("policy.json", json::write_policy(&policy));
        own.daemon.start(&format!("--interface {WAY_OUT} --policy policy.json"));

        let title =
            format!("ClassBench {}, outbound:", path.file_name().unwrap_or_default().display());
        let lanes = [idle, own, theirs];
        let ([own, theirs], sent) = race(&title, &lanes, &frames)?;
        for ((lane, sink), sent) in lanes.iter().zip([idle_sink, own_sink, their_sink]).zip(sent) {
            let counted = |name| count(&sink, &format!("nft list counter netdev sink {name}"));
            let due = frames
                .iter()
                .cycle()
                .take(sent)
                .filter(|frame| frame[IP_HEADER][8] != DROP_TTL)
                .count();
            ensure!(counted("wrong") == 0, "{} has passed wrong packets", lane.name);
            eventually(&format!("{} has passed {due} packets", lane.name), || {
                counted("right") == due
            });
        }
        print_goal("Sanitizer / iptables", own / theirs, 0.05);
    }
    Ok(())
}
