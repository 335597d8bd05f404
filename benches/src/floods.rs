//! What it costs to see a flood, and to tell its packets by their contents.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use sanitizer_dataplane::{Dataplane, SampleReader};
use sanitizer_policy::Ruleset;
use sanitizer_tests::floods::{datagram, dns_message};
use sanitizer_tests::kernel::policy;
use sanitizer_tests::random::Random;

use crate::driver::{Driver, FRAMES};
use crate::packets::enforcing;
use crate::{print_goal, print_table, workloads};

/// As in the daemon.
const READING: Duration = Duration::from_millis(100);

pub fn run(driver: &Driver) -> Result<()> {
    samples(&Driver::sustained()?)?;
    contents(driver)?;
    logging(driver)
}

fn with_rule(keys: &str) -> Result<Dataplane> {
    let policy = policy(&format!(
        r#""rules": [{{"protocol": "udp", "dst_port": 53, "action": "drop"{keys}}}]"#
    ));
    Ok(enforcing(&Ruleset::new([&policy]))?.0)
}

/// Queries from forged sources.
fn flood() -> Vec<Vec<u8>> {
    let mut random = Random::new(1);
    (0..FRAMES)
        .map(|_| datagram(&mut random, 53, dns_message("a1b2c3.example.org", 1, None)).frame())
        .collect()
}

/// Measures an instance beside one that is read as the daemon reads it. Returns their costs.
fn beside_a_reader(
    driver: &Driver,
    instances: &[Dataplane; 2],
    frames: &[Vec<u8>],
    takes_samples: bool,
) -> Result<[f64; 2]> {
    let (steering, is_over) = (instances[1].steering().clone(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let (mut reader, mut records) = (SampleReader::new(steering)?, 0);
            while !is_over.load(Relaxed) {
                reader.read(|_, _| records += 1);
                takes_samples.then(|| reader.adapt());
                std::thread::sleep(READING);
            }
            anyhow::Ok(records)
        });
        let measured = driver.measure(instances.each_ref().map(Dataplane::program), frames);
        is_over.store(true, Relaxed);
        ensure!(
            reader.join().expect("the reader ends")? >= 100,
            "the kernel has told of too few packets"
        );
        Ok(measured?.1)
    })
}

fn print_pair(title: &str, names: [&str; 2], costs: [f64; 2]) {
    let row = |(name, cost): (&str, f64)| vec![name.into(), format!("{cost:.1}")];
    print_table(title, &["", "ns"], names.into_iter().zip(costs).map(row).collect());
}

fn samples(driver: &Driver) -> Result<()> {
    let policy = workloads::reference()?;
    let instance = || anyhow::Ok(enforcing(&Ruleset::new([&policy]))?.0);
    let costs = beside_a_reader(
        driver,
        &[instance()?, instance()?],
        &workloads::frames(&policy, false),
        true,
    )?;
    print_pair(
        "Samples for talkers, under the reference rules:",
        ["none", "as the daemon takes them"],
        costs,
    );
    print_goal("With samples / without", costs[1] / costs[0], 1.05);
    Ok(())
}

fn contents(driver: &Driver) -> Result<()> {
    let instances = [
        with_rule("")?,
        with_rule(r#", "payload": {"offset": 2, "hex": "0100000100"}"#)?,
        with_rule(r#", "dns": {"response": false, "type": "A", "name": "example.org"}"#)?,
    ];
    let (scan, costs) = driver.measure(instances.each_ref().map(Dataplane::program), &flood())?;
    for instance in &instances {
        ensure!(
            instance.rule_stats()[0].packets == instance.stats()?.total().received.packets,
            "the rule has missed packets"
        );
    }
    let added = costs.map(|cost| (cost - costs[0]) / scan);
    let row = |index: usize| {
        let name = ["a port", "and 5 bytes of payload", "and a DNS name and type"][index];
        vec![name.into(), format!("{:.1}", costs[index]), format!("{:.2}", added[index])]
    };
    print_table(
        "A rule that drops a flood:",
        &["It matches", "ns", "Added / scan"],
        (0..3).map(row).collect(),
    );
    print_goal("A payload match / scan", added[1], 0.3);
    Ok(())
}

fn logging(driver: &Driver) -> Result<()> {
    let costs = beside_a_reader(
        driver,
        &[with_rule("")?, with_rule(r#", "log": true"#)?],
        &flood(),
        false,
    )?;
    print_pair("The same rule by its port:", ["without log", "with log"], costs);
    print_goal("A logged flood / an unlogged one", costs[1] / costs[0], 2.0);
    Ok(())
}
