//! The tc programs. Each is loaded when first needed, with the XDP program's maps.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libbpf_rs::{MapHandle, ObjectBuilder, Program};
use parking_lot::Mutex;
use sanitizer_abi::test_run::Variant;
use sanitizer_abi::{Named, ReprC, named_enum};

use crate::error::{Doing, Error};

/// Each CPU's work space, which has another layout at tc.
const PRIVATE_MAPS: [&str; 3] = ["drafts", "trackers", "trials"];
pub const VARIANT_MAP: &str = ".rodata.variant";

named_enum! {
    /// Each name begins with that of its function in bpf/.
    enum TcProgram {
        /// The policy and the IDS's kernel stage, for received packets.
        Engine = "sanitizer_tc",
        /// The same behind XDP, where it takes only reassembled datagrams, and marks the rest.
        BehindXdp = "sanitizer_tc behind XDP",
        /// The policy, the IDS's kernel stage and the translation, for sent packets.
        Out = "sanitizer_out",
        /// The same as an XDP program, which a test run can give longer frames.
        OutInTestRun = "sent_in_test_run",
        /// Marks what the XDP program has handled.
        Mark = "sanitizer_mark",
        /// Drops everything.
        Shut = "sanitizer_shut",
        /// Returns the frames that are written to a TAP device.
        Back = "sanitizer_back",
        /// Sends a frame of the daemon's.
        Emit = "sanitizer_emit",
        /// Shows the IDS what the host sends.
        Sent = "sanitizer_sent",
        /// Shows the tracker what the host sends.
        Track = "sanitizer_track",
        /// Puts a connection into the flow table.
        Adopt = "sanitizer_adopt",
    }
}

impl TcProgram {
    fn object(self) -> &'static [u8] {
        match self {
            Self::Engine | Self::BehindXdp => {
                include_bytes!(concat!(env!("OUT_DIR"), "/ingress.o"))
            }
            Self::Out => include_bytes!(concat!(env!("OUT_DIR"), "/egress.o")),
            Self::OutInTestRun => include_bytes!(concat!(env!("OUT_DIR"), "/sent_in_test_run.o")),
            Self::Track | Self::Adopt => include_bytes!(concat!(env!("OUT_DIR"), "/tracking.o")),
            _ => include_bytes!(concat!(env!("OUT_DIR"), "/traffic_control.o")),
        }
    }
}

pub struct Loaded {
    descriptor: OwnedFd,
    pub id: u32,
}

impl AsFd for Loaded {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// An object's global variables are in a map that is named after the object.
pub fn shared_name(map: &std::ffi::OsStr) -> Option<String> {
    let name = map.to_string_lossy();
    let name = if name.ends_with(".bss") { "switches" } else { &name };
    (!name.contains(".rodata") && !PRIVATE_MAPS.contains(&name)).then(|| name.to_owned())
}

pub struct TcPrograms {
    maps: BTreeMap<String, Arc<MapHandle>>,
    pub variant: Variant,
    loaded: Mutex<BTreeMap<TcProgram, Arc<Loaded>>>,
}

impl TcPrograms {
    /// `maps` go by their [`shared_name`].
    pub fn new(maps: BTreeMap<String, Arc<MapHandle>>, variant: Variant) -> Self {
        Self { maps, variant, loaded: Mutex::default() }
    }

    pub fn get(&self, which: TcProgram) -> Result<Arc<Loaded>, Error> {
        let mut loaded = self.loaded.lock();
        if let Some(program) = loaded.get(&which) {
            return Ok(program.clone());
        }
        let program = self.load(which).doing(&format!("load the tc program {which}"))?;
        Ok(loaded.entry(which).or_insert(Arc::new(program)).clone())
    }

    pub fn with_id(&self, id: u32) -> Option<Arc<Loaded>> {
        self.loaded.lock().values().find(|program| program.id == id).cloned()
    }

    fn load(&self, which: TcProgram) -> libbpf_rs::Result<Loaded> {
        // A skeleton would not know its own variables once they have the shared map's name.
        let mut open = ObjectBuilder::default().open_memory(which.object())?;
        let function = which.name().split(' ').next().unwrap_or_default();
        let is_behind_xdp = (which == TcProgram::BehindXdp).into();
        for mut map in open.maps_mut() {
            if map.name() == VARIANT_MAP {
                map.set_initial_value(&Variant { is_behind_xdp, ..self.variant }.to_bytes())?;
            } else if let Some(name) = shared_name(map.name()) {
                map.reuse_fd(self.maps[&name].as_fd())?;
            }
        }
        for mut program in open.progs_mut() {
            let is_wanted = program.name() == function;
            program.set_autoload(is_wanted);
        }
        let loaded = open.load()?;
        let program = loaded.progs().find(|program| program.name() == function);
        let program = program.ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        let descriptor = program.as_fd().try_clone_to_owned()?;
        Ok(Loaded { id: Program::id_from_fd(descriptor.as_fd())?, descriptor })
    }
}
