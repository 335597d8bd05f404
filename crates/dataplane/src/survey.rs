//! The facts that decide whether, and how well, this host can filter. Gathering them changes nothing.

use std::collections::BTreeMap;
use std::path::Path;

use nix::unistd::{AccessFlags, eaccess};

use crate::Dataplane;
use crate::error::{Doing, Error, lacking};
use crate::hooks::link::{Link, is_sanitizer};
use crate::host::{self, Channels, Driver, Interface, Snapshot, ethtool};
use crate::pins::{self, DevicePins};

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// As `uname -r` prints it.
    pub kernel: String,
    /// Why the kernel refuses the program. Without the capabilities, it is not asked.
    pub refusal: Option<String>,
    /// Known only in the first network namespace.
    pub has_jit: Option<bool>,
    pub cpus: u32,
    /// The capabilities that this process lacks for filtering, and for AF_XDP.
    pub lacks_to_filter: Vec<&'static str>,
    pub lacks_for_sockets: Vec<&'static str>,
    pub pin_directory: PinDirectory,
    pub snapshot: Snapshot,
    /// By index.
    pub devices: BTreeMap<u32, Device>,
    /// The interfaces that PPPoE sessions run over.
    pub pppoe_carriers: Vec<String>,
}

/// What is known of an interface beyond the snapshot.
#[derive(Clone, Debug, Default)]
pub struct Device {
    pub driver: Driver,
    pub channels: Channels,
    pub strips_tags: bool,
    pub cannot_keep_tags: bool,
    pub merges_segments: bool,
    /// The origin of the device's XDP program, if it has one.
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// Its link is in the pin directory.
    Pinned,
    /// A daemon with other pins, or none.
    OtherDaemon,
    Foreign,
    /// Only CAP_SYS_ADMIN may look at a program.
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PinDirectory {
    #[default]
    Usable,
    NotOnBpfFileSystem,
    NotWritable,
}

impl Survey {
    /// Loads a private instance of the program, and attaches it to nothing.
    pub fn take(pin_directory: &Path) -> Result<Self, Error> {
        let setting = |name| {
            std::fs::read_to_string(format!("/proc/sys/{name}")).map(|text| text.trim().to_owned())
        };
        let (lacks_to_filter, refusal) = match Dataplane::load() {
            Ok(_) => (Vec::new(), None),
            Err(Error::MissingCapabilities(names)) => (names, None),
            Err(Error::Load(cause)) => (Vec::new(), Some(format!("{cause:#}"))),
            Err(other) => (Vec::new(), Some(other.to_string())),
        };
        let snapshot = Snapshot::take()?;
        let device =
            |interface: &Interface| (interface.index, Device::of(interface, pin_directory));
        Ok(Self {
            kernel: setting("kernel/osrelease").doing("read the kernel's version")?,
            refusal,
            has_jit: setting("net/core/bpf_jit_enable").ok().map(|value| value != "0"),
            cpus: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
            lacks_to_filter,
            lacks_for_sockets: lacking(&[("CAP_NET_RAW", 1 << 13), ("CAP_IPC_LOCK", 1 << 14)]),
            pin_directory: PinDirectory::at(pin_directory),
            devices: snapshot.interfaces().map(device).collect(),
            snapshot,
            pppoe_carriers: host::pppoe_carriers(),
        })
    }

    /// Whether the kernel has this version or a later one.
    pub fn is_at_least(&self, version: (u32, u32)) -> bool {
        let mut numbers = self.kernel.split(|character: char| !character.is_ascii_digit());
        let mut next = || numbers.next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
        (next(), next()) >= version
    }
}

impl PinDirectory {
    fn at(path: &Path) -> Self {
        let nearest = path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        if !pins::is_on_bpf_file_system(path) {
            Self::NotOnBpfFileSystem
        } else if eaccess(nearest, AccessFlags::W_OK | AccessFlags::X_OK).is_err() {
            Self::NotWritable
        } else {
            Self::Usable
        }
    }
}

impl Device {
    fn of(interface: &Interface, pin_directory: &Path) -> Self {
        let (name, program) = (&interface.name, interface.xdp_program);
        let tags = ethtool::feature(name, ethtool::STRIPS_TAGS);
        let origin =
            program.map(|(id, _)| origin(id, &DevicePins::within(pin_directory, name).xdp));
        Self {
            driver: Driver::of(interface),
            channels: ethtool::channels(name),
            strips_tags: tags.is_on,
            cannot_keep_tags: tags.is_on && tags.is_fixed,
            merges_segments: ethtool::feature(name, ethtool::LRO).is_on,
            origin: origin.unwrap_or_default(),
        }
    }
}

fn origin(id: u32, pinned_link: &Path) -> Origin {
    if Link::open(pinned_link).and_then(|link| link.ends()).is_some_and(|ends| ends.program == id) {
        return Origin::Pinned;
    }
    match is_sanitizer(id) {
        Some(true) => Origin::OtherDaemon,
        Some(false) => Origin::Foreign,
        None => Origin::Unknown,
    }
}
