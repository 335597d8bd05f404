//! A directory on the BPF file system that keeps links and counters alive without the daemon.
//!
//! `links/` has each device's XDP link, and `ingress/` its tc link for received packets. A link
//! holds its program, and that its tables, so neither is pinned: a new daemon brings its own and
//! puts them into the link in one step. `undo/` says which settings of devices are to be undone.
//! `counters-HASH/` has the counters, under a hash of their layout, and `bans`, `ban-causes` and
//! `blocked-flows` outlive any layout.
//! While they are needed, `hooks/` has the tc links for sent packets, and `flows-HASH` is the flow
//! table, with its side tables under longer names.
//! `replaceable/` is there while the filter has nothing that the daemon's policy file lacks.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use crate::error::{Doing, Error, log_libbpf};

const LINKS: &str = "links";
const INGRESS: &str = "ingress";
const HOOKS: &str = "hooks";
const UNDO: &str = "undo";
const FOLDERS: [&str; 4] = [LINKS, INGRESS, HOOKS, UNDO];
const REPLACEABLE: &str = "replaceable";
const FLOWS: &str = "flows-";
const COUNTERS: &str = "counters-";
const BANS: &str = "bans";
const BAN_CAUSES: &str = "ban-causes";
const BLOCKED_FLOWS: &str = "blocked-flows";

/// The directory, which one process at a time can have.
pub struct Pins {
    directory: PathBuf,
    _lock: File,
}

/// Where one device's links are.
pub(crate) struct DevicePins {
    pub xdp: PathBuf,
    pub receiving: PathBuf,
    pub tracking: PathBuf,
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
        FOLDERS.iter().try_for_each(|it| fs::create_dir_all(directory.join(it))).doing(&doing)?;
        Ok(Self { directory: directory.to_owned(), _lock: lock })
    }

    /// The devices that have a hook here.
    pub fn interfaces(&self) -> Result<Vec<String>, Error> {
        let mut names = BTreeSet::new();
        for folder in [LINKS, INGRESS, HOOKS] {
            names.extend(names_in(&self.directory.join(folder))?);
        }
        Ok(names.iter().map(|name| name.replace(':', ".")).collect())
    }

    /// Whether a daemon without a store loses nothing by replacing the filter.
    pub fn is_replaceable(&self) -> bool {
        self.directory.join(REPLACEABLE).exists()
    }

    pub fn set_replaceable(&self, is_replaceable: bool) -> Result<(), Error> {
        let mark = self.directory.join(REPLACEABLE);
        if is_replaceable { fs::create_dir_all(mark).doing("mark the pins") } else { remove(&mark) }
    }

    /// Deletes all that is pinned here. The hooks have been detached.
    pub(crate) fn remove_directory(self) -> Result<(), Error> {
        self.remove_counters(|_| true)?;
        remove(&self.bans())?;
        remove(&self.ban_causes())?;
        remove(&self.blocked_flows())?;
        self.remove_flows(|_| true)?;
        self.set_replaceable(false)?;
        FOLDERS.iter().try_for_each(|folder| remove(&self.directory.join(folder)))?;
        // The directory stays if it is a mount point, or if others keep something in it.
        _ = fs::remove_dir(&self.directory);
        Ok(())
    }

    pub(crate) fn device(&self, name: &str) -> DevicePins {
        DevicePins::within(&self.directory, name)
    }

    pub(crate) fn undo(&self) -> PathBuf {
        self.directory.join(UNDO)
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

    pub(crate) fn bans(&self) -> PathBuf {
        self.directory.join(BANS)
    }

    pub(crate) fn ban_causes(&self) -> PathBuf {
        self.directory.join(BAN_CAUSES)
    }

    pub(crate) fn blocked_flows(&self) -> PathBuf {
        self.directory.join(BLOCKED_FLOWS)
    }

    /// Version 0.1.0 has pinned the bans among its counters.
    pub(crate) fn move_bans_out_of_counters(&self) -> Result<(), Error> {
        let folders = names_in(&self.directory)?.into_iter().filter(|it| it.starts_with(COUNTERS));
        let old = folders.map(|it| self.directory.join(it).join(BANS)).find(|it| it.exists());
        old.map_or(Ok(()), |old| fs::rename(old, self.bans())).doing("keep the bans")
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

impl DevicePins {
    /// The file system allows no dot in a name, and an interface has no colon in its.
    pub fn within(directory: &Path, name: &str) -> Self {
        let [xdp, receiving, tracking] =
            [LINKS, INGRESS, HOOKS].map(|it| directory.join(it).join(name.replace('.', ":")));
        Self { xdp, receiving, tracking }
    }
}

pub(crate) fn names_in(directory: &Path) -> Result<Vec<String>, Error> {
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
