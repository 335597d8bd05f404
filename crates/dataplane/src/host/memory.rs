//! How much memory this process can have.

use std::fs::read_to_string;
use std::path::Path;

/// The host's memory, or the lowest limit of this process's cgroups, which are charged for BPF maps.
pub fn usable_bytes() -> Option<u64> {
    let own = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limits = Path::new(group).ancestors().filter_map(|group| {
        let limit = read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max"));
        limit.ok()?.trim().parse().ok()
    });
    limits.chain(nix::sys::sysinfo::sysinfo().ok().map(|host| host.ram_total())).min()
}
