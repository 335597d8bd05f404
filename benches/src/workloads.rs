//! The policies and signatures that are measured, and the frames that each is measured on.

use std::path::PathBuf;

use rand::RngExt;
use sanitizer_policy::{Policy, json};
use sanitizer_signatures::{Signature, Variables, files, load};
use sanitizer_tests::random::Random;
use sanitizer_tests::{classbench, data};

use crate::driver::{FRAMES, LONG_FRAME, SHORT_FRAME};

/// A named policy.
pub struct Workload {
    pub name: String,
    pub policy: Policy,
}

fn read(path: &str) -> anyhow::Result<Policy> {
    Ok(json::read_file(std::fs::File::open(data::in_repository(path))?)?)
}

pub fn reference() -> anyhow::Result<Policy> {
    read("tests/reference/policy.json")
}

pub fn all() -> anyhow::Result<Vec<Workload>> {
    let mut workloads = Vec::new();
    let mut add = |name: String, policy| workloads.push(Workload { name, policy });
    add("reference".into(), reference()?);
    add("example".into(), read("deploy/policies/server.json")?);
    for path in data::public("classbench") {
        let (name, policy) =
            (path.file_name().unwrap_or_default().to_string_lossy(), classbench::read(&path));
        if policy.rules.len() > 5000 {
            add(format!("{name} as IPv6"), classbench::as_ipv6(&policy));
            add(format!("{name} x 10"), classbench::multiplied(&policy, 10));
        }
        add(name.into(), policy);
    }
    workloads.sort_by_key(|workload| (workload.policy.rules.len().ilog10(), workload.name.len()));
    Ok(workloads)
}

/// The folder of a public set of signatures, if it is there.
pub fn rule_folder(name: &str) -> Option<PathBuf> {
    data::public("rules").into_iter().find(|path| path.ends_with(name))
}

pub fn signatures(name: &str) -> anyhow::Result<Option<Vec<Signature>>> {
    let sources = rule_folder(name).map(|folder| files::read(&[folder])).transpose()?;
    Ok(sources.map(|sources| load(&sources, &Variables::default()).signatures))
}

/// Frames aimed at rules chosen at random; for near misses, with one bit flipped.
pub fn frames(policy: &Policy, near_misses: bool) -> Vec<Vec<u8>> {
    let mut random = Random::new(1);
    let draw = || {
        let (mut packet, rule) = (random.plain_packet(false), random.pick(&policy.rules));
        (packet.window, packet.urgent) = (random.0.random(), random.pick(&[0, 1]));
        random.aim(&mut packet, &rule.matches);
        if near_misses {
            random.nudge(&mut packet);
        }
        let frame = packet.frame();
        (frame.len() <= if packet.src.is_ipv4() { SHORT_FRAME } else { LONG_FRAME })
            .then_some(frame)
    };
    std::iter::repeat_with(draw).flatten().take(FRAMES).collect()
}
