//! Rewriting, a blocklist and ClassBench, beside netfilter and xdp-filter.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use sanitizer_benches::traffic::{self, Frame};
use sanitizer_interpreter::interpret;
use sanitizer_policy::{Action, Host, Policy, Ruleset, json};
use sanitizer_tests::kernel::policy;
use sanitizer_tests::packet::{Packet, TCP, UDP};
use sanitizer_tests::program::{built, run};
use sanitizer_tests::random::Random;
use sanitizer_tests::{classbench, data};

use super::lane::{INTERFACE, Lane};
use super::netfilter;
use super::race::{Contender, mark_for_drop, probe, race};
use crate::driver::{Driver, FRAMES};
use crate::{print_goal, workloads};

const WINDOW: u16 = 4321;
const LISTED: usize = 10_000;

pub fn sanitizer(policy: &Policy) -> Result<Lane> {
    let mut lane = Lane::new("Sanitizer", 1)?;
    lane.daemon.write("policy.json", json::write_policy(policy));
    lane.start_sanitizer("--policy policy.json");
    Ok(lane)
}

pub fn idle(driver: &Driver) -> Result<Lane> {
    Lane::with_program("Only the verdicts", driver, "obey")
}

/// A lane on which `loader` has read these rules.
pub fn netfilter(name: &str, driver: &Driver, loader: &str, rules: &str) -> Result<Lane> {
    let lane = Lane::with_program(name, driver, "empty")?;
    lane.daemon.write("rules", rules);
    lane.server.enter(|| run(&mut lane.command(&format!("{loader} rules")))).ok();
    Ok(lane)
}

fn plain(lane: Lane) -> Contender {
    Contender::new(lane, "")
}

pub fn window(driver: &Driver) -> Result<()> {
    let frames = traffic::syn_flood(1);
    let with_window = |lane, window| Contender::new(lane, &format!("tcp window {window}"));
    let own = sanitizer(&policy(&format!(
        r#""tcp_rules": [{{"normalize": ["force_window"], "window_value": {WINDOW}}}]"#
    )))?;
    let rules = "*raw\n-A PREROUTING -j NFQUEUE\nCOMMIT\n";
    let mut queue = netfilter("NFQUEUE", driver, "iptables-legacy-restore", rules)?;
    queue.start_peer(&format!("'{}' {WINDOW}", built("nfqueue-peer").display()), "ready")?;
    let [own, queue] = race(
        "Rewriting one TCP window:",
        &frames,
        with_window(idle(driver)?, Packet::v4(TCP).window),
        [own, queue].map(|lane| with_window(lane, WINDOW)),
    )?;
    print_goal("Sanitizer / NFQUEUE", own / queue, 0.1);
    Ok(())
}

pub fn blocklist(driver: &Driver) -> Result<()> {
    let mut random = Random::new(1);
    let listed: Vec<_> = (0..LISTED as u32).map(scattered).collect();
    let draw = || {
        let mut frame = Packet { src: random.pick(&listed).into(), ..Packet::v4(UDP) }.frame();
        mark_for_drop(&mut frame);
        frame
    };
    let mut frames: Vec<_> = std::iter::repeat_with(draw).take(8 * FRAMES).collect();
    // One in a hundred is not listed, to show that a contender does not drop everything.
    frames.iter_mut().step_by(100).zip(traffic::udp_flood(1)).for_each(|(old, new)| *old = new);

    let list =
        |form: fn(&Ipv4Addr) -> String| listed.iter().map(form).collect::<Vec<_>>().join(",");
    let own = sanitizer(&policy(&format!(
        r#""sets": {{"blocked": {{"entries": [{}]}}}}, "rules": [{{"src": "@blocked", "action": "drop"}}]"#,
        list(|address| format!("\"{address}\""))
    )))?;
    let set = format!(
        "set blocked {{ type ipv4_addr; size {LISTED}; elements = {{ {} }}; }}",
        list(ToString::to_string)
    );
    let rules = netfilter::at_ingress(&set, "ip saddr @blocked drop\n");
    let nftables = netfilter("nftables set", driver, "nft -f", &rules)?;
    let [own, filter, nftables] = race(
        "Dropping what comes from 10,000 addresses:",
        &frames,
        plain(idle(driver)?),
        [own, xdp_filter(&listed)?, nftables].map(plain),
    )?;
    print_goal("Sanitizer / xdp-filter", own / filter, 1.0);
    print_goal("Sanitizer / nftables", own / nftables, 0.5);
    Ok(())
}

/// A different unicast address for each number, all over 32.0.0.0/3.
fn scattered(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(1 << 29 | number.wrapping_mul(0x9e37_79b9) & ((1 << 29) - 1))
}

fn xdp_filter(listed: &[Ipv4Addr]) -> Result<Lane> {
    let lane = Lane::new("xdp-filter", 1)?;
    lane.daemon.write("list", listed.iter().map(|it| format!("{it}\n")).collect::<String>());
    let script = format!(
        "xdp-filter load --mode native --features ipv4 {INTERFACE}
         xargs -n 1 xdp-filter ip --mode src <list"
    );
    lane.server.enter(|| run(&mut lane.command(&script))).ok();
    Ok(lane)
}

pub fn classbench(driver: &Driver) -> Result<()> {
    for path in data::public("classbench") {
        let mut policy = classbench::read(&path);
        let frames = judged_frames(&mut policy)?;
        let lanes = [
            sanitizer(&policy)?,
            netfilter("nftables", driver, "nft -f", &netfilter::nftables(&policy))?,
            netfilter(
                "iptables",
                driver,
                "iptables-legacy-restore",
                // That comes before connection tracking and routing.
                &netfilter::iptables(&policy, "raw", "PREROUTING"),
            )?,
        ];
        let title = format!("ClassBench {}:", path.file_name().unwrap_or_default().display());
        let [own, nftables, iptables] =
            race(&title, &frames, plain(idle(driver)?), lanes.map(plain))?;
        print_goal("Sanitizer / the better one", own / nftables.min(iptables), 0.05);
    }
    Ok(())
}

/// Lets the probe pass, and gives frames that are aimed at the rules, marked with their verdicts.
fn judged_frames(policy: &mut Policy) -> Result<Vec<Frame>> {
    let judge = |ruleset: &Ruleset, frame: &[u8]| interpret(ruleset, &Host::default(), 0, frame);
    let rank = judge(&Ruleset::new([&*policy]), &probe().frame()).rule.context("no last rule")?;
    Arc::make_mut(&mut policy.rules[rank]).action = Action::Pass;
    let (ruleset, mut frames) = (Ruleset::new([&*policy]), workloads::frames(policy, false));
    frames.retain_mut(|frame| {
        let outcome = judge(&ruleset, frame);
        if outcome.verdict.is_err() {
            mark_for_drop(frame);
        }
        outcome.rule.is_some()
    });
    Ok(frames)
}
