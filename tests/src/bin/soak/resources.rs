//! What the daemon holds, and whether that grows.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::path::Path;

use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType};
use sanitizer_tests::daemon::Daemon;

use crate::checks::Check;

pub struct Resources {
    /// Anonymous memory, which leaves out the pages of files and of the kernel's tables.
    memory_kib: u64,
    descriptors: u64,
    threads: u64,
    bpf_objects: u64,
}

impl Resources {
    pub fn of(daemon: &Daemon) -> Self {
        let process = Path::new("/proc").join(daemon.pid().to_string());
        let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        let status = read(&process.join("status"));
        let descriptors = process.join("fdinfo").read_dir().unwrap().flatten();
        let descriptors: Vec<_> = descriptors.map(|entry| read(&entry.path())).collect();
        let ids = |key| BTreeSet::from_iter(descriptors.iter().filter_map(|it| field(it, key)));

        // The kernel's own lists would also hold the objects of whatever else runs on the machine.
        let mut maps = ids("map_id:");
        maps.extend(maps.iter().flat_map(|&id| inner_maps(id as u32)).collect::<Vec<_>>());
        let mappings = read(&process.join("maps")).matches("bpf-map").count();
        let held = maps.len() + ids("prog_id:").len() + ids("link_id:").len() + mappings;
        Self {
            memory_kib: field(&status, "RssAnon:").unwrap(),
            descriptors: descriptors.len() as u64,
            threads: field(&status, "Threads:").unwrap(),
            bpf_objects: (held + count_files(&daemon.path("bpf/pins"))) as u64,
        }
    }
}

fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// The ids of the maps in a map of maps.
fn inner_maps(id: u32) -> Vec<u64> {
    let map = MapHandle::from_map_id(id).ok();
    let Some(outer) = map.filter(|it| it.map_type() == MapType::ArrayOfMaps) else {
        return Vec::new();
    };
    let values = outer.keys().filter_map(|key| outer.lookup(&key, MapFlags::ANY).ok()?);
    values.map(|id| u32::from_ne_bytes(id.try_into().unwrap()).into()).collect()
}

fn count_files(path: &Path) -> usize {
    path.read_dir().map_or(1, |entries| entries.flatten().map(|it| count_files(&it.path())).sum())
}

/// Compares the medians of the second and the last quarter; the first is for caches to fill.
///
/// The samples from `last_life` on are of one process. Only pins and what they hold outlive it.
pub fn assert_flat(samples: &[Resources], last_life: usize) -> String {
    let trend = |check: Check, what, samples: &[Resources], of: fn(&Resources) -> u64, slack| {
        let [early, late] = [1, 3].map(|quarter| {
            let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
            let mut values: Vec<_> = part.iter().map(of).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        if late > early + slack {
            check.fail(format!("{what} grew from {early} to {late}"));
        }
        format!("{early} to {late} {what}")
    };
    let life = &samples[last_life..];
    let trends = [
        trend(Check::BpfObjects, "BPF objects", samples, |it| it.bpf_objects, 4),
        trend(Check::Memory, "KiB of memory", life, |it| it.memory_kib, 12 << 10),
        trend(Check::Descriptors, "descriptors", life, |it| it.descriptors, 4),
        trend(Check::Descriptors, "threads", life, |it| it.threads, 4),
    ];
    format!("Flat: {}", trends.join(", "))
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { memory_kib, descriptors, threads, bpf_objects } = self;
        write!(
            f,
            "{memory_kib:>7} KiB, {descriptors} descriptors, {threads} threads, {bpf_objects} BPF objects"
        )
    }
}
