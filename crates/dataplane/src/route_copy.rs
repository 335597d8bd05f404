//! Keeps the kernel program's copy of the host's routes current, for `drop_spoofed`.

use std::collections::BTreeMap;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use sanitizer_abi::ReprC;
use sanitizer_abi::routes::{MAX_ROUTES, ROUTE_FAMILY_BITS, RouteDevices, RouteKey};

use crate::error::{Doing, Error};
use crate::host::Changes;
use crate::host::routes::{Devices, Family, Routes};

/// A removed address or device takes IPv4 routes along unannounced, a moment after its own news.
const ROUND: Duration = Duration::from_secs(5);
/// After copying, the thread rests for so many times as long. A full table is always changing.
const REST: u32 = 10;

/// Dropping it stops its thread.
pub struct RouteCopy {
    problem: Arc<Mutex<Option<String>>>,
    /// Closing the pipe wakes the thread.
    running: Option<(PipeWriter, JoinHandle<()>)>,
}

impl RouteCopy {
    /// The first copy is complete when this returns.
    pub fn start(map: Arc<MapHandle>) -> Result<Self, Error> {
        let changes = Changes::of_routes()?;
        let problem = Arc::new(Mutex::new(copy(&map)?));
        let (stopped, stop) = std::io::pipe().doing("follow the routes")?;
        let reported = problem.clone();
        let work = move || follow(&map, &changes, &stopped, &reported);
        let thread = std::thread::Builder::new().name("routes".into()).spawn(work);
        Ok(Self { problem, running: Some((stop, thread.doing("follow the routes")?)) })
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }
}

impl Drop for RouteCopy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

fn follow(
    map: &MapHandle,
    changes: &Changes,
    stopped: &PipeReader,
    problem: &Mutex<Option<String>>,
) {
    let mut rest = Duration::ZERO;
    loop {
        let mut both =
            [stopped.as_fd(), changes.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        for (count, wait) in [(1, rest), (2, ROUND)] {
            _ = poll(&mut both[..count], PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX));
        }
        if both[0].any() == Some(true) {
            return;
        }
        let start = Instant::now();
        *problem.lock() = (changes.discard().and_then(|()| copy(map)))
            .unwrap_or_else(|error| Some(format!("drop_spoofed goes by old routes: {error}")));
        rest = start.elapsed() * REST;
    }
}

/// Returns what is wrong with the new copy, if anything is.
fn copy(map: &MapHandle) -> Result<Option<String>, Error> {
    let (mut wanted, mut problem) = (BTreeMap::new(), None);
    for family in [Family::Ipv4, Family::Ipv6] {
        let routes = Routes::of(family, MAX_ROUTES).doing("list the routes")?;
        if routes.is_partial && !family.is_forwarded() {
            problem = Some(format!(
                "drop_spoofed goes by the default routes alone, since the host has more than \
                 {MAX_ROUTES} {family} routes and does not forward; turn forwarding on"
            ));
        }
        wanted.extend(routes.devices().map(|(to, by)| (key(to), value(&by))));
    }
    for (key, value) in &wanted {
        if map.lookup(key, MapFlags::ANY).ok().flatten().as_ref() != Some(value) {
            map.update(key, value, MapFlags::ANY).doing("copy a route")?;
        }
    }
    for key in Vec::from_iter(map.keys().filter(|key| !wanted.contains_key(key))) {
        map.delete(&key).doing("forget a route")?;
    }
    Ok(problem)
}

fn key(prefix: IpNet) -> Vec<u8> {
    let bits = match prefix {
        IpNet::V4(prefix) => u128::from(prefix.network().to_bits()) << 96,
        IpNet::V6(prefix) => prefix.network().to_bits(),
    };
    let key = RouteKey {
        bits: ROUTE_FAMILY_BITS + u32::from(prefix.prefix_len()),
        ipv6: prefix.addr().is_ipv6().into(),
        address: ReprC::read(&bits.to_be_bytes()),
    };
    key.to_bytes()
}

fn value(Devices { all, multipath }: &Devices) -> Vec<u8> {
    let mut devices = multipath.iter().chain(all.difference(multipath)).copied();
    let devices = std::array::from_fn(|_| devices.next().unwrap_or(0));
    RouteDevices { multipath: multipath.len() as u32, devices }.to_bytes()
}
