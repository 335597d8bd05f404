//! The facts that decide whether, and how well, this host can filter. Gathering them changes nothing.

mod device;

use std::path::Path;

use nix::unistd::{AccessFlags, eaccess};

pub use crate::ethtool::{Channels, Offloads, Queues};
pub use device::{Device, Framing, Kind, NativeSupport, Occupant, Origin};

use crate::error::{Doing, Error, lacking};
use crate::{Dataplane, pins};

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
    pub devices: Vec<Device>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PinDirectory {
    #[default]
    Usable,
    NotOnBpfFileSystem,
    NotWritable,
}

impl Survey {
    /// It loads a private instance of the program, which it attaches to nothing.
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
        let mut survey = Self {
            kernel: setting("kernel/osrelease").doing("read the kernel's version")?,
            refusal,
            has_jit: setting("net/core/bpf_jit_enable").ok().map(|value| value != "0"),
            cpus: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
            lacks_to_filter,
            lacks_for_sockets: lacking(&[("CAP_NET_RAW", 1 << 13), ("CAP_IPC_LOCK", 1 << 14)]),
            pin_directory: PinDirectory::at(pin_directory),
            devices: Vec::new(),
        };
        let drivers_tell = survey.is_at_least((6, 3));
        survey.devices = device::all(pin_directory, drivers_tell).doing("list the interfaces")?;
        Ok(survey)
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
