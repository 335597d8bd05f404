//! A directory on the BPF file system that keeps links and counters alive without the daemon.
//!
//! `links/` has a link for each interface. A link holds its program, and that its tables, so
//! neither is pinned: a new daemon brings its own and puts them into the link in one step.
//! `counters-HASH/` has the maps that outlive programs, under a hash of their layout.
//! While a policy needs them, `hooks/` has the tracker's tc links and `flows-HASH` the flow table.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use crate::error::{Doing, Error, log_libbpf};
use crate::link::Link;
use crate::traffic_control::Filter;

const LINKS: &str = "links";
const HOOKS: &str = "hooks";
const FLOWS: &str = "flows-";
const COUNTERS: &str = "counters-";

/// The directory, which one process at a time can have.
pub struct Pins {
    directory: PathBuf,
    _lock: File,
}

impl Pins {
    /// Creates the directory if it is missing.
    pub fn open(directory: &Path) -> Result<Self, Error> {
        log_libbpf();
        if !is_on_bpf_file_system(directory) {
            return Err(Error::NotBpfFileSystem(directory.to_owned()));
        }
        let doing = format!("use the pin directory {}", directory.display());
        let lock =
            fs::create_dir_all(directory).and_then(|()| File::open(directory)).doing(&doing)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::PinsInUse(directory.to_owned())),
            other => other.doing(&doing)?,
        }
        fs::create_dir_all(directory.join(LINKS)).doing(&doing)?;
        fs::create_dir_all(directory.join(HOOKS)).doing(&doing)?;
        Ok(Self { directory: directory.to_owned(), _lock: lock })
    }

    /// The interfaces that have a link here.
    pub fn interfaces(&self) -> Result<Vec<String>, Error> {
        Ok(names_in(&self.directory.join(LINKS))?
            .iter()
            .map(|name| name.replace(':', "."))
            .collect())
    }

    /// Takes the program off an interface, if it has a link here.
    pub fn detach(&self, interface: &str) -> Result<(), Error> {
        let path = self.link(interface);
        if let Some(link) = Link::open(&path) {
            link.detach().doing(&format!("detach from {interface}"))?;
        }
        if let Ok(index) = nix::net::if_::if_nametoindex(interface) {
            crate::traffic_control::remove_filter(index, Filter::Watching);
            crate::traffic_control::remove_filter(index, Filter::Tracking);
        }
        remove(&self.hook(interface))?;
        remove(&path)
    }

    /// Detaches from every interface and deletes the counters and flows. Returns the interfaces.
    pub fn clear(self) -> Result<Vec<String>, Error> {
        let interfaces = self.interfaces()?;
        interfaces.iter().try_for_each(|interface| self.detach(interface))?;
        self.remove_counters(|_| true)?;
        self.remove_flows(|_| true)?;
        remove(&self.directory.join(HOOKS))?;
        remove(&self.directory.join(LINKS))?;
        // It stays if it is a mount point, or if others keep something in it.
        _ = fs::remove_dir(&self.directory);
        Ok(interfaces)
    }

    pub(crate) fn link(&self, interface: &str) -> PathBuf {
        link_in(&self.directory, interface)
    }

    pub(crate) fn hook(&self, interface: &str) -> PathBuf {
        self.directory.join(HOOKS).join(interface.replace('.', ":"))
    }

    /// The place for a flow table of this version's layout.
    pub(crate) fn flows(&self) -> PathBuf {
        let layout = xxhash_rust::xxh3::xxh3_64(sanitizer_abi::flows_layout().as_bytes());
        self.directory.join(format!("{FLOWS}{layout:016x}"))
    }

    /// The directory for counters of this version's layout.
    pub(crate) fn counters(&self) -> PathBuf {
        let layout = xxhash_rust::xxh3::xxh3_64(sanitizer_abi::counters_layout().as_bytes());
        self.directory.join(format!("{COUNTERS}{layout:016x}"))
    }

    pub(crate) fn remove_counters(&self, chosen: impl Fn(&Path) -> bool) -> Result<(), Error> {
        self.remove_all(COUNTERS, chosen)
    }

    pub(crate) fn remove_flows(&self, chosen: impl Fn(&Path) -> bool) -> Result<(), Error> {
        self.remove_all(FLOWS, chosen)
    }

    fn remove_all(&self, prefix: &str, chosen: impl Fn(&Path) -> bool) -> Result<(), Error> {
        let names = names_in(&self.directory)?.into_iter().filter(|name| name.starts_with(prefix));
        names
            .map(|name| self.directory.join(name))
            .filter(|path| chosen(path))
            .try_for_each(|path| remove(&path))
    }
}

/// Whether it is, or would be once it is made.
pub(crate) fn is_on_bpf_file_system(directory: &Path) -> bool {
    let found = directory.ancestors().find_map(|path| statfs(path).ok());
    found.or_else(|| statfs(".").ok()).is_some_and(|it| it.filesystem_type() == BPF_FS_MAGIC)
}

/// The file system allows no dot in a name, and an interface has no colon in its.
pub(crate) fn link_in(directory: &Path, interface: &str) -> PathBuf {
    directory.join(LINKS).join(interface.replace('.', ":"))
}

fn names_in(directory: &Path) -> Result<Vec<String>, Error> {
    let name = |entry: std::io::Result<fs::DirEntry>| {
        Ok(entry?.file_name().to_string_lossy().into_owned())
    };
    let names = directory.read_dir().and_then(|entries| entries.map(name).collect());
    names.doing(&format!("list {}", directory.display()))
}

pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        other => other.doing(&format!("remove {}", path.display())),
    }
}
