//! The emulated NICs of `tests/in-guest`, which are cabled in pairs, and lent to test hosts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Condvar, LazyLock, Mutex};

use crate::hosts::Host;
use crate::program::run;

/// How the MAC address of a cabled NIC begins. The numbers of its cable and of its end follow.
const MAC_PREFIX: &str = "02:ca:b1:e0:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Has no native XDP. Strips VLAN tags, and filters addresses and VLANs.
    E1000,
    /// Has native XDP and one queue. Leaves tags in the frame, and filters addresses and VLANs.
    Virtio,
    /// Has native XDP and several queues, strips tags, and refuses a jumbo MTU under XDP.
    Igb,
}

impl Driver {
    fn module(self) -> &'static str {
        match self {
            Self::E1000 => "e1000",
            Self::Virtio => "virtio_net",
            Self::Igb => "igb",
        }
    }
}

/// A NIC, by the folders in sysfs of its device and its driver.
#[derive(Clone)]
struct Nic {
    device: PathBuf,
    driver: PathBuf,
}

impl Nic {
    /// Its name in the guest's first network namespace.
    fn name(&self) -> String {
        let entry = fs::read_dir(self.device.join("net")).unwrap().next();
        entry.expect("a NIC did not come back").unwrap().file_name().into_string().unwrap()
    }

    /// Has its driver probe it again, which brings it back from any host with default settings.
    fn reset(&self) -> std::io::Result<()> {
        let id = self.device.file_name().unwrap().as_encoded_bytes();
        fs::write(self.driver.join("unbind"), id)?;
        fs::write(self.driver.join("bind"), id)
    }
}

#[derive(Clone)]
struct Cable {
    ends: [Nic; 2],
    is_lent: bool,
}

impl Cable {
    fn has(&self, driver: Driver) -> bool {
        self.ends[0].driver.ends_with(driver.module())
    }
}

static CABLES: LazyLock<Mutex<Vec<Cable>>> = LazyLock::new(|| Mutex::new(find_cables()));
static RETURNED: Condvar = Condvar::new();

fn find_cables() -> Vec<Cable> {
    let mut by_address = BTreeMap::new();
    for interface in fs::read_dir("/sys/class/net").unwrap().map(|entry| entry.unwrap().path()) {
        let address = fs::read_to_string(interface.join("address")).unwrap_or_default();
        if address.starts_with(MAC_PREFIX) {
            let [device, driver] =
                ["device", "device/driver"].map(|it| interface.join(it).canonicalize().unwrap());
            by_address.insert(address, Nic { device, driver });
        }
    }
    let nics: Vec<_> = by_address.into_values().collect();
    let cable = |ends: &[Nic]| Cable { ends: [ends[0].clone(), ends[1].clone()], is_lent: false };
    nics.chunks(2).map(cable).collect()
}

/// Cables that go back to the pool when this is dropped.
pub struct Loan(Vec<(usize, [Nic; 2])>);

/// Joins two hosts by a cable for each driver, and waits for other tests if they have too many.
///
/// On both hosts the NICs are `eth0`, `eth1` and so on, and down.
pub fn lend(drivers: &[Driver], hosts: [&Host; 2]) -> Loan {
    assert!(
        std::env::var_os("SANITIZER_GUEST").is_some(),
        "only the guest has NICs for tests; use tests/run --drivers"
    );
    let loan = reserve(drivers).unwrap_or_else(|| panic!("the guest lacks cables of {drivers:?}"));
    for (number, (_, ends)) in loan.0.iter().enumerate() {
        for (nic, host) in ends.iter().zip(hosts) {
            hand_over(&nic.name(), host, &format!("eth{number}"));
        }
    }
    loan
}

/// Takes all the cables at once, so that no two tests wait for each other.
fn reserve(drivers: &[Driver]) -> Option<Loan> {
    let choose = |cables: &[Cable], lent_too: bool| {
        drivers.iter().try_fold(Vec::new(), |mut chosen, &driver| {
            let suits = |index: &usize| {
                let cable = &cables[*index];
                cable.has(driver) && (lent_too || !cable.is_lent) && !chosen.contains(index)
            };
            chosen.push((0..cables.len()).find(suits)?);
            Some(chosen)
        })
    };
    let cables = CABLES.lock().unwrap();
    choose(&cables, true)?;
    let mut cables = RETURNED.wait_while(cables, |it| choose(it, false).is_none()).unwrap();
    let chosen = choose(&cables, false)?;
    chosen.iter().for_each(|&index| cables[index].is_lent = true);
    Some(Loan(chosen.into_iter().map(|index| (index, cables[index].ends.clone())).collect()))
}

impl Drop for Loan {
    fn drop(&mut self) {
        let resets: Vec<_> = self.0.iter().flat_map(|(_, ends)| ends).map(Nic::reset).collect();
        let mut cables = CABLES.lock().unwrap();
        self.0.iter().for_each(|(index, _)| cables[*index].is_lent = false);
        drop(cables);
        RETURNED.notify_all();
        assert!(std::thread::panicking() || resets.iter().all(Result::is_ok), "{resets:?}");
    }
}

/// Moves a device from the calling thread's network namespace to a host, and names it there.
pub fn hand_over(device: &str, host: &Host, name: &str) {
    let namespace = host.enter(|| File::open("/proc/thread-self/ns/net").unwrap());
    let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
    run(Command::new("ip").args(["link", "set", device, "netns", &path, "name", name])).ok();
}
